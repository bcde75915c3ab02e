"""The Python package with PyTorch and JAX arrays on the CPU. Each test is skipped if its framework is absent."""

import pytest
from python_support import kernels, tilec


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    return torch


@pytest.mark.parametrize("host", ["eval", "sim"])
def test_torch_views_and_types(torch, host):
    a, b = torch.randn(40, 24).bfloat16().T, torch.nn.Parameter(torch.randn(16, 40).bfloat16())
    c = tilec.library("gemm", host=host).gemm(a, b)
    torch.testing.assert_close(c, (a.float() @ b.float().T).bfloat16())


def test_torch_narrow_types(torch):
    x = torch.arange(32.0).reshape(2, 16) % 7
    y, scales = tilec.library("quantize_nvfp4").quantize_nvfp4(x.bfloat16(), 1)
    assert (y.dtype, y.shape, scales.dtype) == (torch.uint8, (2, 8), torch.float8_e4m3fn)
    gemm = tilec.library("gemm", defines={"T": "fp4e2m1", "OUT": "f32"}).gemm
    rounded = x.where(x != 5, 4)
    assert torch.equal(gemm(y.view(torch.float4_e2m1fn_x2), y), rounded @ rounded.T)


def test_torch_refuses_strangers(torch):
    x = torch.ones(2, 2)
    for step in (1, 2):  # the second call, like those below, first tries where the one before it ran
        assert (kernels().axpy(step, x, torch.ones(2, 2)) == step + 1).all()
        assert (kernels().both(x, None, None)[0] == 2).all()
    with pytest.raises(tilec.Error, match="`y`"):
        kernels().axpy(1, x, torch.ones(2, 3))
    with pytest.raises(TypeError, match="`y` must be an array of the same framework"):
        kernels().axpy(1, x, x.numpy().copy())
    with pytest.raises(ValueError, match="not on meta"):
        kernels().both(x.to("meta"))


def compiled(torch, function, **options):
    """The function under torch.compile, and the graphs that it traces."""
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    return torch.compile(function, backend=backend, fullgraph=True, **options), graphs


def test_compile_keeps_lengths_symbolic_where_it_can(torch):
    both, every_fourth = kernels().both, kernels().every_fourth
    function, graphs = compiled(torch, lambda x: every_fourth(both(x + 1)[1]).flatten(), dynamic=True)
    for rows, columns, traced in ((3, 9, 1), (5, 9, 1), (5, 14, 2)):
        x = torch.randn(rows, columns)
        assert torch.equal(function(x), -(x + 1)[:, ::4].flatten())
        assert len(graphs) == traced
    assert "tilec.both" in graphs[0].code


def test_compile_sees_writes_scalars_and_dimensions(torch):
    axpy, both, prefix, narrow = kernels().axpy, kernels().both, kernels().prefix, kernels().narrow

    def function(x, y):
        before, negated = y.sum(), torch.empty_like(x)
        axpy(0.5, x, y)
        doubled, _ = both(y, negated=negated)
        return before, y.sum(), doubled, negated, prefix(x[0], 2, L=5), narrow(x.int())

    x = torch.arange(8.0).reshape(2, 4)
    torch.testing.assert_close(compiled(torch, function)[0](x, torch.ones(2, 4)), function(x, torch.ones(2, 4)))


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices("cpu")[0]):
        yield jax


@pytest.mark.parametrize("host", ["eval", "sim"])
def test_jax_arrays_are_never_written(jax, host):
    x, y = jax.numpy.arange(6.0).reshape(2, 3), jax.numpy.ones((2, 3))
    axpy = kernels(host=host).axpy
    assert (axpy(2, x, y) == 2 * x + 1).all() and (axpy(3, y, y) == 4).all()
    assert (y == 1).all()
    assert axpy.name in axpy.emit("hir", 2, x, y)


def test_jax_transformations(jax):
    both, prefix = kernels().both, kernels().prefix
    x = jax.numpy.arange(24.0).reshape(2, 3, 4)
    doubled, negated = jax.jit(jax.vmap(lambda x: both(x.T + 1)))(x)
    assert (doubled == 2 * (x.mT + 1)).all() and (negated == -(x.mT + 1)).all()
    assert jax.jit(lambda x: prefix(x, 2, L=3))(x[1, 0]).tolist() == [12, 13, 0]
    with pytest.raises(TypeError, match="`count` cannot be traced"):
        jax.jit(lambda x, count: prefix(x, count, L=3))(x[0, 0], 2)


def test_jax_hears_of_a_failed_launch(jax):
    racing = tilec.loads("kernel k(x: f32[N], out y: f32[1]) { parallel n in range(N) { y[0] = x[n] } }").k
    with pytest.raises(Exception, match="tilec: .*race"):
        racing(jax.numpy.arange(4.0)).block_until_ready()
