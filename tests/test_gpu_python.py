"""The Python package on a GPU, in one process with PyTorch, Triton, CuPy and JAX."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import ROOT
from python_support import example_errors, kernels, tilec

pytestmark = pytest.mark.gpu
BUSY_CYCLES = 50_000_000  # long enough that a launch on another stream would overtake


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def operands(torch, m=131, n=200, k=328):
    return (torch.randn(rows, k, device="cuda").bfloat16() for rows in (m, n))


def assert_product(c, a, b):
    reference = a.float() @ b.float().T
    assert (c - reference).abs().max() <= 1e-2 * reference.abs().max()


def test_gemm_beside_triton(torch):
    pytest.importorskip("triton")
    sys.path.insert(0, str(ROOT))
    from bench import triton_peers

    a, b = operands(torch)
    gemm = tilec.library("gemm").gemm
    c = gemm(a, b)
    assert_product(c, a, b)
    assert_product(triton_peers.strided_gemm(triton_peers.Config(64, 64, 64, 4, 2), a, b, torch.empty_like(c)), a, b)
    assert_product(gemm(a.T.contiguous().T, b), a, b)


def test_torch_current_stream(torch):
    x = torch.zeros(64, 64, device="cuda")
    kernels().both(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        assert (kernels().both(x.fill_(3))[0] == 6).all()


def test_graph_replays_see_new_data(torch):
    a, b = operands(torch, 16, 256, 8192)  # deep enough for a split sum
    gemm, graph = tilec.library("gemm").gemm, torch.cuda.CUDAGraph()
    gemm.warm(a, b)
    with torch.cuda.graph(graph):
        c = gemm(a, b)
    for _ in range(2):
        a.normal_()
        graph.replay()
        assert_product(c, a, b)


def test_fresh_threads(torch):
    a, b = operands(torch)
    with ThreadPoolExecutor(8) as pool:
        for c in pool.map(lambda _: tilec.library("gemm", cache=False).gemm(a, b), range(8)):
            assert_product(c, a, b)


def test_unwritten_elements_are_zero(torch):
    x = torch.ones(1000, device="cuda")
    torch.full_like(x, 7)  # leaves a used block for the allocator to hand out again
    assert kernels().prefix(x, 10, L=1000).sum() == 10


def test_packed_and_interleaved_tensors(torch):
    x = torch.randint(16, (130, 6), device="cuda", dtype=torch.int32)
    assert torch.equal(kernels().widen(kernels().narrow(x)), x)
    assert torch.equal(kernels().deinterleave(kernels().interleave(x.float()), M=130, S=6), x.float())


def test_a_host_tensor_among_device_tensors_is_refused(torch):
    with pytest.raises(ValueError, match="`y` is not on the same device"):
        kernels().axpy(1, torch.ones(2, 2, device="cuda"), torch.ones(2, 2))


def test_torch_compile_example(torch):
    errors = example_errors("torch_mlp.py")
    assert len(errors) == 2 and max(errors) < 0.1


def test_cupy_current_stream():
    cupy = pytest.importorskip("cupy")
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin(long long n) { for (long long t = clock64(); clock64() - t < n;); }', "spin"
    )
    x = cupy.zeros((64, 48), cupy.float32)
    kernels().both(x.T)
    x.fill(0)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        spin((1,), (1,), (cupy.int64(BUSY_CYCLES),))
        x.fill(3)
        doubled, _ = kernels().both(x.T)
        assert doubled.shape == (48, 64) and (doubled.get() == 6).all()


def test_jax():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax = pytest.importorskip("jax")
    x, y = jax.numpy.arange(6000.0).reshape(20, 300), jax.numpy.ones((20, 300))
    assert x.device.platform == "gpu"
    assert (kernels().axpy(2, x, y) == 2 * x + 1).all() and (y == 1).all()
    assert (jax.jit(lambda x: kernels().both(x.T + 1)[1] * 2)(x) == -2 * (x.T + 1)).all()
