"""Inputs on which tile compilers have given wrong numbers, hung or crashed. Each row of HAZARDS is one kind."""

from dataclasses import replace

import numpy as np

from .cases import CASES, DENSE, FP8_SUMS, NARROW, Case, between, fp8, product
from .storage import View

COPY = """
kernel copy<FROM = i8, TO = i8>(x: FROM[M, N], out y: TO[M, N]) {
  parallel m in tiles(M), n in tiles(N) { y[m, n] = x[m, n] as TO }
}"""

REGISTER_OPERANDS = """
kernel register_operands(a: bf16[M, K], b: bf16[N, K], out c: f32[M, N]) {
  parallel m in tiles(M), n in tiles(N) {
    var acc = zeros(f32, m, n)
    for k in tiles(K) {
      let x = a[m, k]
      acc += (x * x) @ b[n, k].T
      acc += max(x, 0) @ b[n, k].T
      acc += (x + 1) @ b[n, k].T
    }
    c[m, n] = acc
  }
}"""

DIVISION = """
kernel division<T = i32>(x: T[N], y: T[N], out results: T[6, N]) {
  parallel i in tiles(N) {
    results[0, i] = x[i] // y[i]
    results[1, i] = x[i] % y[i]
    results[2, i] = x[i] // 2
    results[3, i] = x[i] % 2
    results[4, i] = full(T, -1 // 2, i)
    results[5, i] = full(T, -1 % 2, i)
  }
}"""

BATCHES = """
kernel batches(x: i32[B], out y: i32[B]) {
  parallel b in range(B) { y[b] = x[b] + (b as i32) }
}"""

HALF_BYTES = """
kernel half_bytes(x: u4[L], out y: u4[L]) {
  parallel i in range(L) { y[L - 1 - i] = x[i] }
}"""


def copy(dims, defines, expected=None, **options):
    def reference(x, **_):
        return {"y": x if expected is None else np.full(x.shape, expected)}

    return Case("copy", dims, defines, source=COPY, reference=reference, tolerance=0, **options)


def register_operands(a, b, **_):
    return {"c": (a * a + np.maximum(a, 0) + a + 1) @ b.T}


def division(x, y, **_):
    with np.errstate(divide="ignore"):  # NumPy too gives 0 for a divisor of 0
        return {"results": np.stack(np.broadcast_arrays(x // y, x % y, x // 2, x % 2, -1, 1))}


def uniform(random, values, _):
    return random.random(values.shape)


def library_cases(*names):
    return [next(case for case in CASES if case.name == name) for name in names]


def may_refuse(case):
    return replace(case, refusable=True)


F16 = {"T": "f16", "OUT": "f16"}
ONCE = {"alpha": 1.0, "beta": 1.0}  # a tile that is visited twice is added twice
BANDS = "m.size = 128; n.size = 256; band = 8"
SMALL_TILES = "m.size = 64; n.size = 64; k.size = 64"
EMPTY_GROUPS = {"offsets": np.cumsum([0, 0, 8, 8, 0, 16])}
TWO_SCALES = {"a": 1, "b": 1, "sa": np.repeat([2, 4], 128), "sb": np.repeat([1, 2], 64)}
TWO_BLOCK_SCALES = {**TWO_SCALES, **{name: TWO_SCALES[name][:, None] for name in ("sa", "sb")}, "blocks": [0, 1]}
SIGNS = {"x": np.repeat([-7, -2, -1, 0, 1, 7], 5), "y": np.tile([-3, -2, 0, 2, 3], 6)}

HAZARDS = {
    "k-tail": [may_refuse(product("gemm", {"M": 64, "N": 64, "K": k}, F16, pins="k.size = 24")) for k in (24, 100)],
    "odd-widths": [may_refuse(product("gemm", {**DENSE, "K": 80}, pins=f"n.size = {n}")) for n in (24, 40, 56)],
    "tiles-skipped": [
        may_refuse(product("gemm_axpby", {"M": 512, "N": 2304, "K": 16}, inputs=ONCE, pins=BANDS)),
        may_refuse(product("gemm_axpby", {"M": 512, "N": 2304, "K": 512}, inputs=ONCE, pins=BANDS, slow=True)),
    ],
    "registers-in-flight": [
        product(
            "register_operands",
            DENSE,
            inputs={"a": between(-4, 5)},
            source=REGISTER_OPERANDS,
            reference=register_operands,
        )
    ],
    "store-past-view": [
        copy({"M": 32, "N": 466}, {}, views={"x": View(pad=46), "y": View(pad=46)}),
        product(
            "gemm",
            {"M": 32, "N": 466, "K": 64},
            {"T": "i8", "ACC": "i32", "OUT": "i8"},
            {"a": between(-1, 2), "b": between(-1, 2)},
            views={"c": View(pad=46)},
        ),
        product("gemm", {"M": 131, "N": 261, "K": 64}, views={"c": View(pad=3)}),
    ],
    "half-bytes": [
        Case("half_bytes", {"L": length}, source=HALF_BYTES, reference=lambda x, **_: {"y": x[::-1]}, tolerance=0)
        for length in (1, 3, 13)
    ],
    "misaligned-rows": [
        product("gemm", {**NARROW, "K": 511}),
        *(product("gemm", NARROW, views={name: View(offset=1)}) for name in "abc"),
    ],
    "strides-ignored": [
        product("grouped_gemm_k", {**NARROW, "E": 5}, inputs=EMPTY_GROUPS, views={"c": View(order=(1, 2, 0))}),
    ],
    "empty-groups": [
        product("grouped_gemm", {**NARROW, "E": 5}, inputs=EMPTY_GROUPS),
        product("grouped_gemm_k", {**NARROW, "M": 64, "E": 5}, inputs=EMPTY_GROUPS),
    ],
    "empty-sizes": [
        product(kernel, {**NARROW, axis: 0}) for kernel in ("gemm", "gemm_fp8_blockwise") for axis in "MNK"
    ],
    "scale-applied-twice": [
        fp8("gemm_rowwise", {"M": 256, "N": 128, "K": 128}, inputs=TWO_SCALES),
        fp8("grouped_gemm_fp8_k", {"E": 1, "M": 256, "N": 128, "K": 128}, inputs=TWO_BLOCK_SCALES),
    ],
    # With values of one size, a tolerance of t allows a relative error of 2.25 t.
    "fp8-drift": [
        Case(
            "gemm",
            {"M": 64, "N": 16, "K": 16384},
            {"T": "fp8e4m3", "OUT": "f32"},
            {"a": uniform, "b": uniform},
            tolerance=1e-3 / 2.25,
        )
    ],
    "fp8-small-integers": [
        Case("gemm", DENSE, {"T": name, "OUT": "f32"}, dict.fromkeys("ab", between(-7, 8)), tolerance=0)
        for name in ("fp8e4m3", "fp8e5m2")
    ],
    "double-rounding": [
        copy({"M": 3, "N": 40}, {"FROM": "f32", "TO": "fp8e4m3"}, 1.125, inputs={"x": 1.0625001}),
        copy({"M": 3, "N": 40}, {"FROM": "f64", "TO": "fp8e4m3"}, 1.125, inputs={"x": 1.0625 + 1e-12}),
        copy({"M": 3, "N": 40}, {"FROM": "f16", "TO": "fp8e5m2"}, 1.0, inputs={"x": 1.125}),
    ],
    "silent-tf32": [
        Case("gemm", dict.fromkeys("MNK", 64), {"T": "f32", "OUT": "f32"}, {"a": np.eye(64), "b": 2049}, tolerance=0)
    ],
    "negative-division": [
        Case("division", {"N": 30}, {"T": name}, SIGNS, source=DIVISION, reference=division)
        for name in ("i8", "i32", "i64")
    ],
    "nan-in-unused-memory": library_cases("attention_varlen-0", "attention_paged", "gemm_nvfp4_interleaved"),
    "short-loops": [
        may_refuse(product("gemm", {**NARROW, "K": 64 * steps}, pins=f"{SMALL_TILES}; stages = {stages}"))
        for stages in range(1, 7)
        for steps in range(3)
    ],
    "phase-lost": [product("gemm", {**DENSE, "K": 64 * steps}, pins=f"{SMALL_TILES}; stages = 3") for steps in (4, 5)],
    # The simulator runs one cluster at a time, so a CTA that waits for another cluster is reported.
    "absent-ctas": [
        may_refuse(product("gemm", {**NARROW, "K": 2048}, pins=f"{SMALL_TILES}; split = {ways}")) for ways in (2, 8)
    ],
    "grid-limits": [
        Case("batches", {"B": 65536}, source=BATCHES, reference=lambda x, **_: {"y": x + np.arange(len(x))}),
        product("batched_gemm", {"B": 65536, "M": 2, "N": 2, "K": 8}, slow=True),
    ],
}

HAZARD_CASES = {f"{kind}-{i}": case for kind, cases in HAZARDS.items() for i, case in enumerate(cases)}

# The two GEMMs that matter most, on every target's main path and at its edges.
MAIN_CASES = {
    f"{kernel}-{'x'.join(map(str, shape))}{'-n160' * bool(pins)}": product(
        kernel, dict(zip("MNK", shape, strict=True)), pins=pins, tolerance=tolerance, slow=shape[0] > 1000
    )
    for kernel, tolerance in (("gemm", Case.tolerance), ("gemm_fp8_blockwise", FP8_SUMS))
    for shape in ((131, 200, 328), (260, 336, 400), (1100, 1208, 784))
    for pins in ("", "n.size = 160")
}
