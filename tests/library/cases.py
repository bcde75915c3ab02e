"""The table of cases for kernels/: each row is a kernel, its sizes and whatever inputs are not simply random.

Sizes are small and ragged. Groups are empty, of one row, unaligned and longer than a tile, and memory that a kernel
must not use holds NaN.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from . import references
from .storage import COLUMNS, View

# Errors allowed beyond the output's own rounding, as a share of the size of the values nearby.
F32_SUMS = 2e-5
FP8_SUMS = 2e-3  # Hopper's instruction keeps about 14 bits
F16_SUMS = 1e-2
ROUNDED_WEIGHTS = 1e-2  # an intermediate is rounded to bf16 on its way into a second product


@dataclass(frozen=True)
class Case:
    kernel: str
    dims: dict
    defines: dict = field(default_factory=dict)
    # Values, or functions of (generator, random values of this input, dictionary of the inputs before it).
    inputs: dict = field(default_factory=dict)
    views: dict = field(default_factory=dict)
    pins: str = ""
    tolerance: float = F32_SUMS
    exact: bool = False  # on small integers and power-of-two scales, no operation rounds before the last
    label: str = ""
    source: str = ""  # these two are for a kernel that is not in kernels/
    reference: Callable | None = None
    refusable: bool = False  # the compiler may refuse the pins, if it says why
    slow: bool = False  # too large for the simulator

    @property
    def name(self):
        return "-".join(filter(None, [self.kernel, *map(str, self.defines.values()), self.label]))


def between(low, high):
    return lambda random, values, _: random.integers(low, high, values.shape)


def times(factor):
    return lambda _random, values, _: values * factor


def shuffled(first=0):
    return lambda random, values, _: first + random.permutation(values.size).reshape(values.shape)


def nan_where(unused):
    """`unused` is a mask, or an index, of the leading axes."""

    def fill(_random, values, _):
        values[unused] = np.nan
        return values

    return fill


def uneven_rows(random, values, _):
    """Rows of very different size, the first of them all zero."""
    return values * np.append(0, 2.0 ** random.integers(-3, 4, len(values) - 1))[:, None]


def awkward_rows(random, values, _):
    values[0], values[1, 3:] = 1, -np.inf
    values[2, random.choice(values.shape[1], 2, replace=False)] = np.nan
    return values


def awkward_samples(_random, values, _):
    """On a grid that the bins' edges share, so that no rounding moves a sample across one."""
    return np.append(np.round(values[3:] * 64) / 64, [np.nan, np.inf, -np.inf])


def saved_output(_random, _values, given):
    return references.attention(**given)["o"]


def saved_lse(_random, _values, given):
    return np.logaddexp.reduce(references.logits_of(given["q"], given["k"], 0.125, given["CAUSAL"]), axis=-1)


# Rows of 8-bit operands are whole multiples of 16 bytes here, and of 4-bit ones in MX; the "misaligned" cases are not.
DENSE = {"M": 131, "N": 200, "K": 336}
MX = {**DENSE, "K": 416}
NARROW = {"M": 67, "N": 72, "K": 80}

OFFSETS = np.array([0, 0, 1, 38, 38, 175])
TAIL = nan_where(slice(175, None))
GROUPS = {"E": 5, "N": 136, "K": 160}
GROUPED = {"T": 180, **GROUPS}
SCALE_BLOCKS = {"offsets": OFFSETS, "blocks": [0, 0, 1, 2, 2], "sa": nan_where(np.r_[1:128, 165:256, 393:512])}
COUNTS = np.array([0, 1, 37, 140])

PAGE_TABLE = np.random.default_rng(0).permutation(48).reshape(4, 12)
LENGTHS = np.array([0, 1, 37, 179])
FREE_SLOTS = nan_where((np.arange(12 * 16) >= LENGTHS[:, None]).reshape(48, 16)[PAGE_TABLE.ravel().argsort()])

FP4 = {"A": "fp4e2m1", "B": "fp4e2m1"}
# The defines of gemm and grouped_gemm for each type, and the error of its sums.
PRODUCT_TYPES = [
    ({}, F32_SUMS),
    ({"T": "f16", "OUT": "f16"}, F32_SUMS),
    ({"T": "f16", "ACC": "f16", "OUT": "f16"}, F16_SUMS),
    ({"T": "tf32", "OUT": "f32"}, F32_SUMS),
    ({"T": "f32", "OUT": "f32"}, F32_SUMS),
    ({"T": "f64", "ACC": "f64", "OUT": "f64"}, 1e-13),
    ({"T": "fp8e4m3"}, FP8_SUMS),
    ({"T": "fp8e5m2"}, FP8_SUMS),
    ({"T": "fp4e2m1"}, FP8_SUMS),
    *(({"T": name, "ACC": "i32", "OUT": "i32"}, 0) for name in ("i8", "u8", "i4", "u4")),
]


def product(kernel, dims, defines=None, inputs=None, **options):
    return Case(kernel, dims, defines or {}, inputs or {}, exact=True, **options)


def fp8(*args, **options):
    return product(*args, tolerance=FP8_SUMS, **options)


def two_products(*args, **options):
    return Case(*args, tolerance=ROUNDED_WEIGHTS, **options)


DENSE_PRODUCTS = [
    *(product("gemm", DENSE, defines, tolerance=error) for defines, error in PRODUCT_TYPES),
    product("gemm", {**DENSE, "M": 136}, views={"a": COLUMNS, "b": COLUMNS, "c": COLUMNS}, label="columns"),
    product("gemm", {"M": 131, "N": 77, "K": 99}, label="misaligned"),
    product("gemm", {"M": 3, "N": 200, "K": 2056}, label="thin"),
    product("batched_gemm", {"B": 3, **NARROW}),
    product("gemm_axpby", DENSE, inputs={"alpha": 0.5, "beta": -2.0}),
    product("gemm_axpby", NARROW, inputs={"alpha": 2.0, "beta": 0.0, "c": times(np.nan)}, label="beta0"),
    product("gemm_axpby", NARROW, {"T": "i8", "ACC": "i32", "OUT": "i32"}, {"alpha": 3, "beta": -2}),
    *(Case("gemm_bias", DENSE, {"ACT": act}, exact=act < 2) for act in range(4)),
    fp8("gemm_fp8", DENSE),
    fp8("gemm_fp8", DENSE, {"A": "fp8e5m2"}),
    fp8("gemm_rowwise", DENSE),
    product("gemm_rowwise", DENSE, {"T": "i8", "ACC": "i32"}),
    fp8("gemm_fp8_blockwise", DENSE),
    fp8("gemm_fp8_blockwise", DENSE, views={"sa": View((1, 0), pad=1)}, label="column-scales"),
    fp8("gemm_fp8_blockwise", {"M": 131, "N": 200, "K": 328}, label="misaligned"),
    product("gemm_w4", MX, inputs={"zero": between(0, 16)}),
    product("gemm_w4", {**MX, "M": 5}, {"T": "f16", "G": 32}, {"zero": between(0, 16)}),
    *(fp8(kernel, MX, defines) for kernel in ("gemm_mx", "gemm_mx_interleaved") for defines in ({}, FP4)),
    fp8("gemm_mx", MX, {"B": "fp4e2m1"}),
    *(fp8(kernel, MX, inputs={"alpha": 0.25}) for kernel in ("gemm_nvfp4", "gemm_nvfp4_interleaved")),
    Case("swiglu", DENSE, inputs={"x": times(0.1)}),
    Case("swiglu_quant", DENSE, inputs={"x": times(0.1)}),
    Case("logsumexp", {"M": 131, "V": 333, "K": 72}, inputs={"x": times(0.3)}),
    # Integers, so that sums are exact and ties are real.
    product("nearest", {"M": 131, "N": 333, "D": 64}, inputs={"queries": between(-3, 4), "keys": between(-3, 4)}),
]

GROUPED_PRODUCTS = [
    *(
        product("grouped_gemm", {"M": 180, **GROUPS}, defines, {"offsets": OFFSETS}, tolerance=error)
        for defines, error in PRODUCT_TYPES
    ),
    product("grouped_gemm", {"M": 180, **GROUPS}, inputs={"offsets": OFFSETS, "a": TAIL}, label="nan"),
    product("grouped_gemm_k", {**GROUPS, "M": 72, "K": 180}, inputs={"offsets": OFFSETS, "a": TAIL, "b": TAIL}),
    fp8("grouped_gemm_fp8", GROUPED, inputs={"offsets": OFFSETS, "a": TAIL, "sa": TAIL}),
    fp8(
        "grouped_gemm_fp8_masked",
        {**GROUPS, "E": 4, "M": 144},
        inputs={"counts": COUNTS, **dict.fromkeys(("a", "sa"), nan_where(np.arange(144) >= COUNTS[:, None]))},
    ),
    fp8("grouped_gemm_fp8_k", {"E": 4, "M": 67, "N": 136, "K": 464}, inputs={"blocks": [0, 0, 1, 1, 4]}),
    *(fp8("grouped_gemm_mx", GROUPED, defines, {"offsets": OFFSETS, "sa": TAIL}) for defines in ({}, FP4)),
    *(fp8("grouped_gemm_mx_interleaved", {**GROUPED, "R": 512}, defines, SCALE_BLOCKS) for defines in ({}, FP4)),
    fp8("grouped_gemm_nvfp4", GROUPED, inputs={"offsets": OFFSETS, "sa": TAIL}),
    fp8("grouped_gemm_nvfp4_interleaved", {**GROUPED, "R": 512}, inputs=SCALE_BLOCKS),
    product("moe_gemm", {"S": 90, **GROUPS}, inputs={"offsets": OFFSETS, "order": shuffled()}),
]

QUANTIZERS = [
    Case("quantize_fp8", {"M": 37, "K": 328}, inputs={"x": uneven_rows}),
    Case("quantize_fp8_blocks", {"N": 131, "K": 328}, inputs={"x": uneven_rows}),
    Case("quantize_i8", {"M": 37, "K": 328}, inputs={"x": uneven_rows}),
    Case("quantize_mx", {"M": 37, "K": 416}, inputs={"x": uneven_rows}),
    Case("quantize_mx", {"M": 37, "K": 416}, {"Q": "fp4e2m1", "TOP": 6}, {"x": uneven_rows}),
    Case("quantize_nvfp4", {"M": 37, "K": 336}, inputs={"x": uneven_rows, "factor": 32.0}),
]

ROWS = [
    Case("softmax", {"M": 37, "D": 1000}, inputs={"x": times(4)}),
    Case("softmax", {"M": 131, "D": 13}, {"T": "f32"}, {"x": times(30)}),
    Case("rmsnorm", {"M": 37, "D": 1000}, inputs={"x": uneven_rows, "eps": 1e-3}),
    Case("rmsnorm", {"M": 5, "D": 7168}, inputs={"eps": 1e-6}, label="long"),
    Case("layernorm", {"M": 37, "D": 768}, inputs={"x": uneven_rows, "eps": 1e-3}),
    Case("layernorm_backward", {"M": 37, "D": 200}, inputs={"eps": 1e-3}),
    Case("cross_entropy", {"M": 7, "V": 2501}, inputs={"logits": times(3), "labels": [0, 2500, -100, 7, 1024, -1, 63]}),
    Case("topk", {"M": 37, "N": 200}, inputs={"x": awkward_rows}, tolerance=0),
    Case("prefix_sum", {"M": 7, "N": 2501}, exact=True),
    Case("prefix_sum", {"M": 37, "N": 333}, {"T": "i32"}, exact=True),
]

HEADS = {"H": 2, "HKV": 1, "D": 64}
BACKWARD = {"o": saved_output, "lse": saved_lse, "scale": 0.125}
ATTENTION = [
    two_products("attention", {"B": 2, "S": 200, **HEADS}, inputs={"scale": 0.125}),
    two_products("attention", {"B": 1, "S": 150, "H": 4, "HKV": 2, "D": 128}, {"CAUSAL": 0}, {"scale": 0.1}),
    *(
        two_products(
            "attention_varlen",
            {"B": 5, "S": 180, **HEADS},
            {"CAUSAL": causal},
            {"offsets": OFFSETS, "scale": 0.125, "q": TAIL, "k": TAIL, "v": TAIL},
        )
        for causal in (0, 1)
    ),
    two_products(
        "attention_paged",
        {"B": 4, "HKV": 2, "G": 4, "D": 128, "PAGES": 48, "L": 12},
        inputs={"table": PAGE_TABLE, "lengths": LENGTHS, "scale": 0.1, "k": FREE_SLOTS, "v": FREE_SLOTS},
    ),
    *(
        two_products("attention_backward", {"B": 1, "H": 2, "S": 150, "D": 64}, {"CAUSAL": causal}, BACKWARD)
        for causal in (0, 1)
    ),
    two_products("linear_attention", {"B": 2, "S": 200, "D": 64}),
    Case("rope", {"S": 37, "H": 3, "HALF": 32}, inputs={"positions": between(0, 100_000), "frequencies": times(0.3)}),
    Case("cache_append", {"S": 5, "H": 3, "D": 64, "PAGES": 4}, inputs={"slots": [63, -1, 0, 17, 16]}, exact=True),
]

ADAMW = {"rate": 0.1, "beta1": 0.9, "beta2": 0.95, "eps": 1e-3, "decay": 0.1, "step": 3, "square": between(0, 4)}
OTHERS = [
    Case("transpose", {"M": 136, "N": 200}, exact=True),
    Case("transpose", {"M": 131, "N": 77}, {"T": "u8"}, exact=True),
    product("conv2d", {"B": 2, "H": 9, "W": 11, "C": 40, "F": 24, "R": 3, "S": 3}),
    product("conv2d", {"B": 1, "H": 20, "W": 17, "C": 3, "F": 16, "R": 5, "S": 3}, {"STRIDE": 2, "PAD": 2}),
    Case("max_pool", {"B": 2, "H": 7, "W": 37, "C": 40}, exact=True),
    Case(
        "embedding_bag",
        {"V": 50, "D": 200, "N": 180, "B": 5},
        inputs={"indices": between(0, 50), "offsets": OFFSETS},
        exact=True,
    ),
    Case("moe_route", {"T": 131, "E": 24}),
    Case("moe_sort", {"N": 2501, "E": 7}, inputs={"experts": between(1, 6)}, exact=True),
    Case("moe_combine", {"S": 37, "K": 3, "D": 200}, exact=True),
    Case("histogram", {"N": 2501, "BINS": 13}, inputs={"x": awkward_samples, "low": -1.5, "per_unit": 4.0}),
    Case("adamw", {"N": 2501}, inputs=ADAMW),
]

CASES = DENSE_PRODUCTS + GROUPED_PRODUCTS + QUANTIZERS + ROWS + ATTENTION + OTHERS
