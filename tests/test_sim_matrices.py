"""Tensor-core forms and tensor copies that the oracle files lack, with layouts restated from the PTX ISA."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from simulator import BAD_ARGUMENT, Map, SimError, kernel, run

RNG = np.random.default_rng(3)
TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
    "s32": np.int32,
}
G, Q = np.arange(32) // 4, np.arange(32) % 4


def small(shape, name):
    return RNG.integers(-3, 4, shape).astype(TYPES[name])


def product(a, b):
    return a.astype(float) @ b.astype(float).T


def fragment(matrix, run_length):
    """[lane, element]: lane 4g + q holds run q of row g of each block; blocks go down, then across."""
    rows, columns = matrix.shape
    blocks = itertools.product(range(0, columns, 4 * run_length), range(0, rows, 8))
    parts = [matrix[top + G, left + run_length * Q + e] for left, top in blocks for e in range(run_length)]
    return np.ascontiguousarray(np.stack(parts, axis=1))


def through_registers(verb, pointer, array, first, bits=32):
    """Text that loads or stores each thread's row of `array`, and the list of registers that it uses."""
    size = bits // 8
    names = [f"%{'r' if bits == 32 else 'x'}{first + i}" for i in range(array[0].nbytes // size)]
    form = "ld.global.b{0} {1}, [%x15+{2}];" if verb == "ld" else "st.global.b{0} [%x15+{2}], {1};"
    text = "".join(form.format(bits, name, size * i) for i, name in enumerate(names))
    return f"mad.wide.u32 %x15, %t, {array[0].nbytes}, {pointer}; {text}", "{" + ", ".join(names) + "}"


@pytest.mark.parametrize(
    ("m", "k", "inputs", "result"),
    [
        (16, 8, "f16", "f32"),
        (16, 16, "f16", "f16"),
        (16, 16, "bf16", "f32"),
        (16, 8, "tf32", "f32"),
        (16, 32, "s8", "s32"),
        (16, 32, "e5m2", "f32"),
        (8, 16, "s8", "s32"),
        (8, 4, "f64", "f64"),
    ],
)
def test_mma_sync(m, k, inputs, result):
    a, b, c = small((m, k), inputs), small((8, k), inputs), small((m, 8), result)
    bits, run_length = (64, 1) if inputs == "f64" else (32, 4 // a.itemsize)
    arrays = [fragment(a, run_length), fragment(b, run_length), fragment(c, 2)]
    loads = [through_registers("ld", f"%p{i}", x, 4 * i, bits) for i, x in enumerate(arrays)]
    store, d = through_registers("st", "%p2", arrays[2], 8, bits)
    mma = f"mma.sync.aligned.m{m}n8k{k}.row.col.{result}.{inputs}.{inputs}.{result} {d}, "
    run(kernel("".join(x for x, _ in loads) + mma + ", ".join(x for _, x in loads) + ";" + store, 3), *arrays)
    np.testing.assert_array_equal(arrays[2], fragment(product(a, b) + c, 2))


def staged(matrix, mn_major, width, start):
    """Plans the TMA panels of an operand [mn, k]. Gives its map, each panel's (offset, x) and descriptor(step)."""
    stored = np.ascontiguousarray(matrix.T if mn_major else matrix)
    rows, panel = len(stored), width // stored.itemsize
    panels = [(start + i * rows * width, i * panel) for i in range(stored.shape[1] // panel)]
    code = {16: 0, 32: 3, 64: 2, 128: 1}[width]

    def descriptor(step):
        if mn_major:
            leading, stride = (128, 16 * rows) if width == 16 else (width * rows, 8 * width)
            offset = 16 * width * step
        else:
            leading, stride = 16 * rows, 8 * width
            offset = 32 * step // width * rows * width + 32 * step % width
        return (1024 + start + offset) >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | code << 62

    return Map(stored, (rows, panel), -code % 4), panels, descriptor


def wgmma_cases():
    for width, (a_major, b_major) in itertools.product((16, 32, 64, 128), ((0, 1), (1, 0))):
        yield "bf16", "f32", width, a_major, b_major, False
    yield from [("f16", "f16", 128, 0, 0, False), ("f16", "f32", 64, 0, 1, True), ("tf32", "f32", 128, 0, 0, True)]
    yield from [("e4m3", "f32", 32, 0, 0, True), ("s8", "s32", 128, 0, 0, False)]


@pytest.mark.parametrize(("inputs", "result", "width", "a_major", "b_major", "a_in_registers"), list(wgmma_cases()))
def test_wgmma(inputs, result, width, a_major, b_major, a_in_registers):
    k = 128 // np.dtype(TYPES[inputs]).itemsize
    a, b = small((64, k), inputs), small((64, k), inputs)
    (map_a, panels_a, describe_a), (map_b, panels_b, describe_b) = (
        staged(a, a_major, width, 0),
        staged(b, b_major, width, 8192),
    )
    a_fragments = np.concatenate([fragment(rows, 4 // a.itemsize) for rows in np.split(a, 4)])
    d = np.zeros((128, 32), TYPES[result])
    store, accumulator = through_registers("st", "%p1", d, 16)
    body = """setp.eq.u32 %q0, %t, 0; @%q0 mbarrier.init.shared.b64 [%s+16384], 1; bar.sync 0;
              @%q0 mbarrier.arrive.expect_tx.shared.b64 _, [%s+16384], 16384;"""
    for tensor, panels in (("%p2", panels_a), ("%p3", panels_b)):
        for offset, x in panels:
            body += "@%q0 cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes "
            body += f"[%s+{offset}], [{tensor}, {{{x}, 0}}], [%s+16384];"
    body += "WAIT: mbarrier.try_wait.parity.shared.b64 %q1, [%s+16384], 0; @!%q1 bra WAIT;"
    body += through_registers("ld", "%p0", a_fragments, 0)[0] + "wgmma.fence.sync.aligned;"
    for step in range(4):
        source = "{" + ", ".join(f"%r{4 * step + i}" for i in range(4)) + "}" if a_in_registers else describe_a(step)
        options = [int(step > 0)] + [1, 1] * (inputs != "s8") + [a_major, b_major][a_in_registers:] * (a.itemsize == 2)
        body += f"wgmma.mma_async.sync.aligned.m64n64k{k // 4}.{result}.{inputs}.{inputs} {accumulator}, "
        body += ", ".join(map(str, [source, describe_b(step), *options])) + ";"
    body += "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" + store
    run(kernel(body, 2, 2), a_fragments, d, map_a, map_b, block=128, shared=16392)
    np.testing.assert_array_equal(d, np.concatenate([fragment(rows, 2) for rows in np.split(product(a, b), 4)]))


def test_stmatrix_then_transposing_ldmatrix():
    values = np.arange(256, dtype=np.uint16).reshape(32, 8)
    load, registers = through_registers("ld", "%p0", values, 0)
    body = f"""{load} mad.lo.u32 %r9, %t, 16, %s; stmatrix.sync.aligned.m8n8.x4.shared.b16 [%r9], {registers};
               ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {registers}, [%r9];"""
    got = values.copy()
    run(kernel(body + through_registers("st", "%p0", values, 0)[0], 1), got, shared=512)
    for j in range(0, 8, 2):
        np.testing.assert_array_equal(got[:, j : j + 2].reshape(8, 8), values[:, j : j + 2].reshape(8, 8).T)


@pytest.mark.parametrize(
    ("shape", "place"),
    [
        ("16x64b.x4", lambda t, i: (t // 4 + 8 * (t % 2), 2 * i + t // 2 % 2)),
        ("16x128b.x2", lambda t, i: (t // 4 + 8 * (i % 2), 4 * (i // 2) + t % 4)),
        ("16x256b.x1", lambda t, i: (t // 4 + 8 * (i // 2), 2 * (t % 4) + i % 2)),
    ],
)
def test_tensor_memory_shapes(shape, place):
    cells, got = np.arange(256, dtype=np.uint32).reshape(32, 8), np.zeros((32, 4), np.uint32)
    (load, source), (store, result) = through_registers("ld", "%p0", cells, 0), through_registers("st", "%p1", got, 8)
    body = f"""tcgen05.alloc.cta_group::1.sync.aligned.b32 [%s], 32; bar.warp.sync -1; ld.shared.u32 %r20, [%s]; {load}
        tcgen05.st.sync.aligned.32x32b.x8.b32 [%r20], {source}; tcgen05.wait::st.sync.aligned;
        tcgen05.ld.sync.aligned.{shape}.b32 {result}, [%r20+{16 << 16}]; tcgen05.wait::ld.sync.aligned; {store}
        tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r20, 32;"""
    run(kernel(body, 2, target="sm_100a"), cells, got, shared=4)
    np.testing.assert_array_equal(got, cells[16:][place(*np.indices(got.shape))])


def round_trip(source, destination, at, to, store="cp.async.bulk.tensor.2d.global.shared::cta.bulk_group"):
    box_bytes = int(np.prod(source.box)) * source.array.itemsize
    body = f"""mbarrier.init.shared.b64 [%s+2048], 1; mbarrier.arrive.expect_tx.shared.b64 _, [%s+2048], {box_bytes};
        cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes [%s], [%p0, {{{at}}}], [%s+2048];
        WAIT: mbarrier.try_wait.parity.shared.b64 %q0, [%s+2048], 0; @!%q0 bra WAIT;
        {store} [%p1, {{{to}}}], [%s]; cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"""
    run(kernel(body, 0, 2), source, destination, block=1, shared=2056)


def test_loads_fill_with_zeros_exactly():
    source, out = RNG.integers(1, 255, (5, 32), np.uint8), np.ones((8, 64), np.uint8)
    round_trip(Map(source, (8, 64), 2, (5, 21)), Map(out, (8, 64), 2), "-16, -1", "0, 0")
    np.testing.assert_array_equal(out, np.pad(source[:, :21], ((1, 2), (16, 27))))


def test_stores_overrun_a_row_to_16_bytes():
    out = np.zeros((4, 512), np.uint8)
    round_trip(Map(np.ones((8, 64), np.uint8), (8, 64)), Map(out, (8, 64), 0, (3, 466)), "0, 0", "448, 0")
    np.testing.assert_array_equal(out, np.pad(np.ones((3, 32)), ((0, 1), (448, 32))))


def test_reduce_adds():
    source, out = small((8, 32), "f32"), small((8, 32), "f32")
    expected, store = source + out, "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group"
    round_trip(Map(source, (8, 32), 3), Map(out, (8, 32), 3), "0, 0", "0, 0", store)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("shape", "box", "swizzle", "message"),
    [
        ((4, 24), (4, 16), 0, "stride 1 is 24"),
        ((4, 32), (4, 24), 0, "24 bytes is not a multiple of 16"),
        ((4, 256), (4, 256), 3, "wider than the swizzle"),
        ((4, 32), (257, 16), 0, "box side 1 is 257"),
    ],
)
def test_bad_tensor_map(shape, box, swizzle, message):
    with pytest.raises(SimError, match=message) as error:
        run(kernel("", 0, 1), Map(np.zeros(shape, np.uint8), box, swizzle))
    assert error.value.status == BAD_ARGUMENT
