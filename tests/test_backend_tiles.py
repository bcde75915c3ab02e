"""Hand-made TIR through the backend: shared memory, reductions and products in many layouts, and global accesses."""

import math
import random

import numpy as np
import pytest
from tir import BITS, TARGETS, Kernel, Mode, counted, extent, layout_text, map_axes, tile

UNITS = ["reg", "lane", "warp"]


def random_layout(rng, shape, warps=4):
    """Covers `shape`, in any order of digits, with some padding and replication."""
    axes = [*range(len(shape))] * 3 + [None]
    threads = [("lane", 2, rng.choice(axes)) for _ in range(5)]
    threads += [("warp", size, rng.choice(axes)) for size in {1: [], 4: [2, 2], 6: [3, 2]}[warps]]
    registers = []
    for axis, length in enumerate(shape):
        count = -(-length // math.prod(size for _, size, along in threads if along == axis))
        run = rng.choice([size for size in (1, 2, 4, 8) if count % size == 0])
        registers += [("reg", run, axis), ("reg", count // run, axis)]
    modes = registers + threads
    rng.shuffle(modes)
    layout = counted(modes)
    rng.shuffle(layout)
    return layout


def fragment_layout(rng, shape, bits, axis):
    """Like a matrix instruction's, with each thread's run along `axis`."""
    run = max(1, 32 // bits)
    modes = [("reg", run, axis), ("lane", 4, axis), ("lane", 8, 1 - axis), ("reg", 2, 1 - axis)]
    modes += [("warp", 2, rng.choice([1 - axis, None])), ("warp", 2, axis)]
    covered = counted(modes)
    return counted(modes + [("reg", -(-shape[i] // extent(covered, i)), i) for i in (axis, 1 - axis)])


def check_outputs(outputs, expected):
    assert expected and outputs.keys() == expected.keys()
    for param, got in outputs.items():
        np.testing.assert_array_equal(got, expected[param], param)


def small_integers(seed, shape, low=-3, end=4):
    return np.random.default_rng(seed).integers(low, end, shape)


@pytest.mark.parametrize("target", ["sm_75", "sm_90a"])
@pytest.mark.parametrize("elem", ["bool", "u4", "u8", "u16", "f32", "i64"])
def test_any_layout_passes_through_shared_memory(tilec, tmp_path, target, elem):
    rng, bits = random.Random(target + elem), BITS[elem]
    kernel, expected = Kernel(target), {}
    for case in range(6):
        swizzle = rng.choice([0, 32, 64, 128])
        panel = (swizzle or rng.choice([16, 48])) * 8 // bits
        shape = [rng.choice([16, 32, 21]), min(128, panel * rng.choice([1, 2]))]
        starts = [rng.choice([0, 3, 8]), rng.choice([0, 0, 2, panel])]
        whole = [shape[0] + starts[0], -(-(shape[1] + starts[1]) // panel) * panel]
        kernel.shared_bytes = 0
        buffer = kernel.buffer(elem, whole, panel, swizzle)
        layouts = [
            fragment_layout(rng, shape, bits, rng.randrange(2)) if rng.randrange(2) else random_layout(rng, shape)
            for _ in range(2)
        ]
        if bits == 4:
            layouts[0] = fragment_layout(rng, shape, bits, 1)
        data = small_integers(case, shape, 0, 2 if elem == "bool" else 1 << min(bits, 20))
        kernel.op(
            f"shared_store {kernel.window(buffer, elem, shape, starts=starts)}, {kernel.load(elem, data, layouts[0])}"
        )
        kernel.op("sync")
        turned = map_axes(layouts[1], [1, 0])
        window = kernel.window(buffer, elem, shape[::-1], [1, 0], starts)
        value = kernel.op(f"shared_load {window}", tile(elem, shape[::-1], turned))
        wide = kernel.op(f"cast {value}", tile("i32", shape[::-1], turned))
        expected[kernel.store(wide, "i32", shape[::-1], turned)] = data.T
        kernel.op("sync")
    kernel.shared_bytes = 48 << 10
    check_outputs(kernel.run(tilec, tmp_path), expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_fragments_move_as_matrices(tilec, axis):
    shape, kernel = [32, 64], Kernel("sm_90a")
    layout = fragment_layout(random.Random(1), shape, 16, axis)
    window = kernel.window(kernel.buffer("f16", shape, 64, 128), "f16", shape)
    kernel.op(f"shared_store {window}, {kernel.load('f16', np.zeros(shape), layout)}")
    kernel.store(kernel.op(f"shared_load {window}", tile("f16", shape, layout)), "f16", shape, layout)
    ptx = kernel.ptx(tilec)
    assert ".shared.b" not in ptx.replace("x4.shared.b16", "").replace("x4.trans.shared.b16", "")
    assert all(f"{name}.sync.aligned.m8n8.x4{'.trans' * (1 - axis)}.shared" in ptx for name in ("ldmatrix", "stmatrix"))


@pytest.mark.parametrize("warps", [1, 4, 6])
@pytest.mark.parametrize("elem", ["i16", "f32", "f64"])
def test_reductions_and_scans_in_any_layout(tilec, tmp_path, elem, warps):
    rng = random.Random(f"{elem}{warps}")
    kernel, expected = Kernel("sm_75", warps), {}
    scratch = kernel.buffer(elem, [6144])
    for case in range(6):
        shape = rng.choice([[100], [7, 24], [16, 32], [3, 5, 8]])
        layout, axis = random_layout(rng, shape, warps), rng.randrange(len(shape))
        if math.prod(m.size for m in layout) > 6144:
            continue
        data = small_integers(case, shape, 1, 300) * rng.choice([-1, 1])
        value = kernel.load(elem, data, layout)
        rest = shape[:axis] + shape[axis + 1 :]
        reduced = map_axes(layout, [None if i == axis else i - (i > axis) for i in range(len(shape))])
        for name, function in {"sum": np.sum, "reduce_min": np.min, "reduce_max": np.max, "cumsum": np.cumsum}.items():
            form = (elem, shape, layout) if name == "cumsum" else (elem, rest, reduced)
            result = kernel.op(f"{name} {value} axis={axis} buffer={scratch}", tile(*form))
            expected[kernel.store(result, *form)] = function(data, axis)
    check_outputs(kernel.run(tilec, tmp_path), expected)


def sum_layout(m, n, warps, repeats):
    """An instruction's m x n result, then (size, axis) digits for the warps and for the repeats."""
    modes = [("reg", 2, 1), ("lane", 4, 1), ("lane", 8, 0), ("reg", min(m, 16) // 8, 0), ("reg", n // 8, 1)]
    modes += [
        ("warp", m // 16 or 1, 0),
        *(("warp", *digit) for digit in warps),
        *(("reg", *digit) for digit in repeats),
    ]
    return counted(modes)


def operand_layout(result, elem, k, k_axis):
    """The result's rows, or its columns, beside `k` terms."""
    run = max(1, 32 // BITS[elem])
    along = [Mode("reg", run, k_axis, 1), Mode("lane", 4, k_axis, run), Mode("lane", 8, 1 - k_axis, 1)]
    rest = [m for m in map_axes(result, [0, None] if k_axis else [None, 1]) if m.unit == "warp" or m.stride >= 8]
    return [*along, *(m for m in rest if m.unit != "lane"), Mode("reg", k // (4 * run), k_axis, 4 * run)]


def staged(kernel, elem, data, k_axis, k_major, swizzle):
    """A window that holds `data`, with K or with the other axis contiguous."""
    axes = [0, 1] if k_major == (k_axis == 1) else [1, 0]
    stored = data.transpose(axes)
    panel = max(16, swizzle) * 8 // BITS[elem]
    buffer = kernel.buffer(elem, [stored.shape[0], -(-stored.shape[1] // panel) * panel], panel, swizzle)
    modes = [("reg", 4, 1), ("lane", 4, 1), ("lane", 8, 0), ("warp", kernel.warps, 0)]
    layout = counted(modes + [("reg", -(-stored.shape[i] // extent(counted(modes), i)), i) for i in (0, 1)])
    kernel.op(f"shared_store {kernel.window(buffer, elem, stored.shape)}, {kernel.load(elem, stored, layout)}")
    return kernel.window(buffer, elem, data.shape, axes)


def check_product(tilec, ptxas, folder, kernel, fields, types, layout, k, operand):
    """`operand(elem, data, k_axis)` places A and B. The second product adds to the first."""
    shape = [extent(layout, 0), extent(layout, 1)]
    a, b = small_integers(1, [shape[0], k], 0), small_integers(2, [k, shape[1]])
    operands = f"{operand(types[0], a, 1)}, {operand(types[1], b, 0)}"
    asynchronous, result = "wgmma" in fields, tile(types[2], shape, layout)
    if asynchronous:
        kernel.op("fence")
    kernel.op("sync")
    value = kernel.op(f"mma {operands}, {kernel.op(f'mma {operands} {fields}', result)} {fields}", result)
    param = kernel.store(kernel.op(f"await {value}", result) if asynchronous else value, types[2], shape, layout)
    ptxas(kernel.ptx(tilec))
    np.testing.assert_array_equal(kernel.run(tilec, folder)[param], 2 * a @ b)


@pytest.mark.parametrize(
    ("target", "atom", "m", "types"),
    [
        ("sm_75", "k8.f16", 16, "f16 f16 f32"),
        ("sm_75", "k8.f16.f16", 16, "f16 f16 f16"),
        ("sm_75", "k16.i8", 8, "u8 i8 i32"),
        ("sm_80", "f16", 16, "f16 f16 f32"),
        ("sm_80", "f16.f16", 16, "f16 f16 f16"),
        ("sm_86", "bf16", 16, "bf16 bf16 f32"),
        ("sm_80", "tf32", 16, "tf32 tf32 f32"),
        ("sm_80", "i8", 16, "u8 i8 i32"),
        ("sm_80", "f64", 8, "f64 f64 f64"),
        ("sm_89", "fp8", 16, "fp8e5m2 fp8e4m3 f32"),
    ],
)
def test_mma_sync(tilec, ptxas, tmp_path, target, atom, m, types):
    kernel, layout, k = Kernel(target), sum_layout(m, 8, [(2, 1), (2, 0)], [(3, 1), (2, 0)]), 64

    def operand(elem, data, k_axis):
        window = staged(kernel, elem, data, k_axis, k_axis == 1, 64)
        kernel.op("sync")
        return kernel.op(f"shared_load {window}", tile(elem, data.shape, operand_layout(layout, elem, k, k_axis)))

    check_product(tilec, ptxas, tmp_path, kernel, f"atom=mma.{atom} n=8", types.split(), layout, k, operand)


@pytest.mark.parametrize(
    ("atom", "types", "n", "places", "swizzle", "warps", "repeats"),
    [
        *(("bf16", "bf16 bf16 f32", 64, "mn mn", width, [(2, 0)], [(2, 1)]) for width in (0, 32, 64, 128)),
        *(("f16", "f16 f16 f32", 24, "k k", width, [(2, 1)], [(2, 0)]) for width in (0, 32, 64, 128)),
        ("f16.f16", "f16 f16 f16", 128, "registers mn", 128, [(2, 1)], []),
        ("tf32", "tf32 tf32 f32", 8, "registers k", 128, [], [(2, 0)]),
        ("fp8", "fp8e4m3 fp8e5m2 f32", 40, "k k", 64, [(2, 0)], []),
        ("i8", "u8 i8 i32", 48, "registers k", 32, [], []),
    ],
)
def test_wgmma(tilec, ptxas, tmp_path, atom, types, n, places, swizzle, warps, repeats):
    kernel, layout, k = Kernel("sm_90a", 8 if warps else 4), sum_layout(64, n, warps, repeats), 64

    def operand(elem, data, k_axis):
        place = places.split()[1 - k_axis]
        if place == "registers":
            return kernel.load(elem, data, operand_layout(layout, elem, k, k_axis))
        return staged(kernel, elem, data, k_axis, place == "k", swizzle)

    check_product(tilec, ptxas, tmp_path, kernel, f"atom=wgmma.{atom} n={n}", types.split(), layout, k, operand)


@pytest.mark.parametrize(("elem", "k"), [("f32", 24), ("f32", 7), ("f64", 10)])
def test_fma(tilec, ptxas, tmp_path, elem, k):
    kernel = Kernel("sm_75")
    layout = counted([("reg", 4, 1), ("lane", 8, 1), ("lane", 4, 0), ("warp", 4, 0), ("reg", 3, 0)])

    def operand(elem, data, k_axis):
        return staged(kernel, elem, data, k_axis, k_axis == 1, 32)

    check_product(tilec, ptxas, tmp_path, kernel, f"atom=fma.{elem}", [elem] * 3, layout, k, operand)


LINE = counted([("reg", 4, 0), ("lane", 32, 0), ("warp", 4, 0)])


@pytest.mark.parametrize("facts", ["narrow", ""])
@pytest.mark.parametrize("elem", ["i4", "f16"])
def test_indices_of_any_type_gather_and_scatter(tilec, tmp_path, elem, facts):
    kernel, data, expected = Kernel("sm_80"), small_integers(0, [120], -8, 8), {}
    source = kernel.param("in", elem, [120], data, facts)
    for kind, far in {"i8": -128, "u8": 255, "i32": -1, "u32": 2**32 - 1, "i64": 2**32 + 5, "u64": 2**63}.items():
        indices = np.full(512, far, f"{kind[0]}{BITS[kind] // 8}")
        indices[::7] = np.random.default_rng(1).permutation(127)[:74]
        inside = (indices >= 0) & (indices < 120)
        at = kernel.load(kind, indices, LINE)
        value = kernel.op(f"load {at} param={source}", tile(elem, [512], LINE))
        expected[kernel.store(value, elem, [512], LINE)] = np.where(inside, data[np.where(inside, indices, 0)], 0)
        target = kernel.param("inout", elem, [120], np.full(120, 7), facts)
        kernel.op(f"store {at}, {value} param={target}")
        expected[target] = np.where(np.isin(np.arange(120), indices), data, 7)
    check_outputs(kernel.run(tilec, tmp_path), expected)


def test_interleaved_scales(tilec, tmp_path):
    kernel, data = Kernel("sm_80"), small_integers(0, [2, 150, 6], 0, 256)
    layout = counted([("reg", 6, 2), ("lane", 32, 1), ("reg", 3, 1), ("warp", 2, 1), ("warp", 2, 0)])
    source = kernel.param("in", "u8", data.shape, data, "interleaved narrow")
    value = kernel.op(
        f"load {', '.join(kernel.indices(data.shape, layout))} param={source}", tile("u8", data.shape, layout)
    )
    param = kernel.store(value, "u8", data.shape, layout)
    np.testing.assert_array_equal(kernel.run(tilec, tmp_path)[param], data)


@pytest.mark.parametrize("target", ["sm_75", "sm_90a"])
def test_atomics(tilec, ptxas, tmp_path, target):
    kernel, expected = Kernel(target), {}
    start, addend = small_integers(0, [500], 0), small_integers(1, [512], 0)
    for elem in ["f16", "bf16", "f32", "f64", "i32", "u64"]:
        for vector in (1, min(4, 128 // BITS[elem])):
            param = kernel.param("inout", elem, [500], start, "align_bytes=16 narrow")
            at, value = kernel.indices([512], LINE)[0], kernel.load(elem, addend, LINE)
            text = f"atomic_add {at}, {value} param={param} vector={vector}"
            old = kernel.op(text, tile(elem, [512], LINE))
            kernel.op(text, tile(elem, [512], LINE))
            expected[kernel.store(old, elem, [512], LINE)] = np.pad(start, (0, 12))
            expected[param] = start + 2 * addend[:500]
    ptxas(kernel.ptx(tilec))
    check_outputs(kernel.run(tilec, tmp_path), expected)


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize(("stages", "unroll"), [(1, 0), (3, 4)])
def test_a_ring_between_two_roles(tilec, ptxas, tmp_path, target, stages, unroll):
    kernel, data = Kernel(target, 8), small_integers(0, [7, 500])
    source = kernel.param("in", "i32", data.shape, data, "align_bytes=16 narrow")
    buffer = kernel.buffer("i32", [512], stages=stages)
    kernel.declarations.append(f"ring r stages={stages} full_count=128 empty_count=4 offset_bytes={kernel.reserve(64)}")
    bounds, row = ", ".join(kernel.const(n) for n in (0, 7, 1)), tile("i32", [512], LINE)
    kernel.lines += ["setup", "role first_warp=4 warps=4 barrier=1 {", f"for {bounds} (%i: i32) {{"]
    stage = kernel.op("acquire ring=r", "i32")
    window = kernel.window(buffer, "i32", [512], stage=stage)
    kernel.op(
        f"copy %i, {kernel.indices([512], LINE)[0]}, {window} param={source} vector=4 layout=<{layout_text(LINE)}>"
    )
    kernel.lines += [f"commit_copies {stage} ring=r", "yield", "}", "drain ring=r", "yield", "}"]
    kernel.op("role first_warp=0 warps=4 barrier=2 {")
    zeros = kernel.op(f"view {kernel.const(0)} axes=[_]", row)
    kernel.op(f"%total = for {bounds}, {zeros} unroll={unroll} : {row} (%j: i32, %sum: {row}) {{")
    stage = kernel.op("wait ring=r", "i32")
    value = kernel.op(f"shared_load {kernel.window(buffer, 'i32', [512], stage=stage)}", row)
    kernel.op(f"release {stage} ring=r")
    kernel.lines += [f"yield {kernel.op(f'add %sum, {value}', row)}", "}"]
    param = kernel.store("%total", "i32", [512], LINE)
    kernel.lines += ["yield", "}"]
    ptxas(kernel.ptx(tilec))
    np.testing.assert_array_equal(kernel.run(tilec, tmp_path)[param], np.pad(data.sum(0), (0, 12)))


def test_names_and_paths_stay_text(tilec, ptxas, tmp_path):
    kernel = Kernel("sm_80")
    kernel.store(kernel.const(1), "i32", [], None)
    path = tmp_path / 'é "\n\\ $0.tir'
    path.write_text(kernel.text().replace("test", "WARP_SZ"))
    ptx = tilec("compile", path, "--arch", "sm_80").stdout
    assert '%C3%A9 %22%0A%5C $0.tir"' in ptx and ".entry tile_WARP_SZ" in ptx and ".debug_info" not in ptx
    ptxas(ptx)


@pytest.mark.parametrize("target", ["sm_75", "sm_90a", "sm_120a"])
def test_packed_elements_widen_from_every_place_in_a_word(tilec, tmp_path, target):
    kernel, expected = Kernel(target), {}
    layout = counted([("reg", 8, 0), ("lane", 32, 0), ("warp", 4, 0)])
    fp4 = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel()
    for elem, values in {"fp4e2m1": fp4, "fp8e4m3": fp4, "fp8e5m2": fp4, "i4": range(-8, 8), "u8": range(256)}.items():
        data = np.random.default_rng(0).choice(values, 1024)
        source = kernel.param("in", elem, [1024], data, "align_bytes=16 narrow")
        value = kernel.op(
            f"load {kernel.indices([1024], layout)[0]} param={source} vector=8", tile(elem, [1024], layout)
        )
        for to in ["f16", "bf16", "f32"]:
            expected[kernel.store(kernel.op(f"cast {value}", tile(to, [1024], layout)), to, [1024], layout)] = data
    check_outputs(kernel.run(tilec, tmp_path), expected)
