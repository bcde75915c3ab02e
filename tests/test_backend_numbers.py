"""Every elementwise operation, type and target; conversions to narrow types; the math functions' error bounds."""

import functools
import math
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from tir import BITS, TARGETS, Kernel, counted, tile

FLOATS = ["f16", "bf16", "f32", "f64"]
INTEGERS = [f"{sign}{bits}" for bits in (8, 16, 32, 64) for sign in "iu"]
BINARY = ["add", "sub", "mul", "floordiv", "mod", "min", "max", "and", "or", "xor", "shl", "shr", "div"]
COMPARING = ["eq", "ne", "lt", "le", "isnan"]
FUNCTIONS = ["exp", "exp2", "log", "log2", "sqrt", "rsqrt", "tanh", "sigmoid", "erf", "sin", "cos"]
EVERYWHERE = ["add", "sub", "mul", "floordiv", "mod", "min", "max", "neg", "abs", "floor", "round", *COMPARING]
OPERATIONS = {"bool": [*EVERYWHERE, "and", "or", "xor", "not"]}
OPERATIONS |= {elem: [*OPERATIONS["bool"], "shl", "shr"] for elem in INTEGERS}
OPERATIONS |= {elem: [*EVERYWHERE, "div", *FUNCTIONS] for elem in FLOATS}
FLOAT_TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "tf32": np.float32, "f64": np.float64}
WIDTH = 256
ALIGNED = "align_bytes=16 narrow"


class Elementwise(Kernel):
    """Works on vectors of `length`, two neighbouring elements to a thread; its HIR form has the same ops."""

    def __init__(self, target, length):
        super().__init__(target, items=length // WIDTH)
        self.length = length
        self.layout = counted([("reg", 2, 0), ("lane", 32, 0), ("warp", 4, 0)]) if target else None
        if target:
            start = self.op(f"mul {self.op('cluster_id', 'i32')}, {self.const(WIDTH)}", "i32")
        else:
            self.params.append("loop i")
            bounds = ", ".join(self.const(n, "i64") for n in (0, length, WIDTH))
            self.op(f"parallel {bounds} loop=i (%start: i64) {{")
            start = self.op("cast %start", "i32")
        self.at = self.apply(f"add {self.apply('iota', 'i32')}, {start}", "i32")

    def apply(self, text, elem):
        return self.op(text, tile(elem, [WIDTH], self.layout))

    def read(self, elem, bits):
        """The values of type `elem` that have these bits."""
        carrier = f"u{BITS[elem]}"
        value = self.apply(f"load {self.at} param={self.param('in', carrier, [self.length], bits)}", carrier)
        return self.apply(f"bitcast {value}", elem)

    def put(self, param, row, value):
        """Moves pairs, so that 4-bit results are whole bytes."""
        self.op(f"store {self.const(row)}, {self.at}, {value} param={param}{' vector=2' if self.target else ''}")

    def write(self, elem, values):
        param = self.param("out", elem, [len(values), self.length], facts=ALIGNED)
        for row, value in enumerate(values):
            self.put(param, row, value)
        return param

    def text(self):
        text = super().text()
        return (
            text if self.target else text.replace("loop i\n", "").replace("kernel", "loop i\nkernel", 1) + "yield\n}\n"
        )


def bits_of(values):
    return values.view(f"u{values.itemsize}")


def awkward_bits(elem, seed):
    """Every code of a narrow type; for the others, edges and ties among random values."""
    rng = np.random.default_rng(seed)
    bits = BITS[elem]
    if bits <= 8:
        return rng.permutation(np.arange(WIDTH) % (2 if elem == "bool" else 1 << bits)).astype(np.uint8)
    random = rng.integers(0, 1 << bits, WIDTH, dtype=f"u{bits // 8}")
    if elem in FLOAT_TYPES:
        edges = [0, np.inf, np.nan, 1, 0.5, 1.5, 2.5, 1.0625001, 1.125, 448, 464, 65520, 2.0**31, 2.0**63, 2.0**-127]
        edges += [1 + 2.0**-8 + 2.0**-40, 1 + 2.0**-11, 255.5, 2.0**-130, 2.0**127]
        with np.errstate(over="ignore"):
            chosen = bits_of(np.array([*edges, *np.negative(edges), *rng.normal(0, 4, 120)]).astype(FLOAT_TYPES[elem]))
    else:
        top = 1 << (bits - 1)
        edges = [0, -1, top, top - 1, top // 2 + (top >> 9) + 1, bits, bits - 1] * 8 + list(range(-40, 70))
        chosen = np.array([n % (1 << bits) for n in edges], random.dtype)
    random[: len(chosen)] = chosen
    return rng.permutation(random)


def cases_on(elem):
    """(operation, result type) for everything that takes `elem`."""
    own = [(name, "bool" if name in COMPARING else elem) for name in OPERATIONS.get(elem, [])]
    return [("select", elem), *(("cast", to) for to in BITS), *own]


def every_operation(target):
    """A kernel that applies everything to every type, and the name of each row of each of its outputs."""
    kernel = Elementwise(target, WIDTH)
    names = {
        to: [f"{name} {elem} {to}" for elem in BITS for name, gives in cases_on(elem) if gives == to] for to in BITS
    }
    params = {to: kernel.param("out", to, [len(names[to]), WIDTH], facts=ALIGNED) for to in BITS}
    condition = kernel.read("bool", awkward_bits("bool", 0))
    for elem in BITS:
        x, y = (kernel.read(elem, awkward_bits(elem, seed)) for seed in (1, 2))
        for name, to in cases_on(elem):
            operands = [condition, x, y] if name == "select" else [x, y] if name in BINARY + COMPARING[:4] else [x]
            value = kernel.apply(f"{name} {', '.join(operands)}", to)
            kernel.put(params[to], names[to].index(f"{name} {elem} {to}"), value)
    return kernel, {params[to]: (to, names[to]) for to in BITS}


@pytest.fixture(scope="module")
def evaluated(tilec, tmp_path_factory):
    kernel, outputs = every_operation(None)
    results = kernel.run(tilec, tmp_path_factory.mktemp("evaluated"))
    return {elem: results[param] for param, (elem, _) in outputs.items()}


def agree(got, expected, name, elem):
    if got.dtype.kind != "f":
        return got == expected
    same = (got == expected) & (np.signbit(got) == np.signbit(expected)) | np.isnan(got) & np.isnan(expected)
    if name.split()[0] not in ["div", *FUNCTIONS] or name.startswith("sqrt"):
        return same
    info = ml_dtypes.finfo(FLOAT_TYPES[elem])
    # The tight bounds are test_error_bounds's; exp's grows with its argument.
    ulps = 1 if BITS[elem] == 16 else 128
    return same | np.isclose(got, expected, rtol=ulps * float(info.eps), atol=2 * float(info.tiny))


@pytest.mark.parametrize("target", TARGETS)
def test_every_operation_on_every_type(tilec, ptxas, tmp_path, evaluated, target):
    kernel, outputs = every_operation(target)
    ptxas(kernel.ptx(tilec))
    results = kernel.run(tilec, tmp_path)
    wrong = []
    for param, (elem, names) in outputs.items():
        for name, got, expected in zip(names, results[param], evaluated[elem], strict=True):
            bad = ~agree(got, expected, name, elem)
            if bad.any():
                wrong.append(f"{name}: {got[bad][:4]} for {expected[bad][:4]} at {np.flatnonzero(bad)[:4]}")
    assert not wrong, "\n".join(wrong)


def narrowed(x, elem):
    """What `x as elem` is, from ml_dtypes' rounding and the language's rules for what is out of range."""
    if elem == "ue8m0":
        return np.exp2(np.ceil(np.log2(np.clip(x, 2.0**-127, 2.0**127))))
    if elem[0] == "i" or elem[1:].isdigit():
        low = -(1 << BITS[elem] - 1) if elem[0] == "i" else 0
        return np.trunc(np.clip(np.nan_to_num(x), low, low + (1 << BITS[elem]) - 1))
    kind = {"fp8e5m2": ml_dtypes.float8_e5m2, "fp4e2m1": ml_dtypes.float4_e2m1fn}.get(elem, ml_dtypes.float8_e4m3fn)
    most = float(ml_dtypes.finfo(kind).max)
    x = np.where(np.isnan(x), 6, x) if elem == "fp4e2m1" else x
    return np.clip(x, 0 if elem == "ue4m3" else -most, most).astype(kind).astype(np.float64)


@pytest.mark.parametrize("target", TARGETS)
def test_every_f16_converts_to_the_narrow_types(tilec, tmp_path, target):
    codes = np.arange(1 << 16, dtype=np.uint16)
    kernel = Elementwise(target, len(codes))
    x = kernel.read("f16", codes)
    narrow = [elem for elem, bits in BITS.items() if bits <= 8 and elem != "bool"]
    param = kernel.write("f32", [kernel.apply(f"cast {kernel.apply(f'cast {x}', elem)}", "f32") for elem in narrow])
    with np.errstate(invalid="ignore"):
        for elem, got in zip(narrow, kernel.run(tilec, tmp_path)[param], strict=True):
            np.testing.assert_array_equal(got, narrowed(codes.view(np.float16).astype(np.float64), elem), elem)


REFERENCES = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": lambda x: np.vectorize(math.erf)(x.astype(np.float64)),
}


@functools.cache
def documented_bounds():
    """From the manual's table: (function, type) gives ulps, and further ulps for each unit of |x|."""
    bounds = {}
    for row in (Path(__file__).parent.parent / "docs/math.md").read_text().splitlines():
        cells = [cell.strip() for cell in row.split("|")[1:-1]]
        for elem, cell in zip(["f32", "f64"], cells[1:3], strict=False):
            if bound := re.fullmatch(r"([\d.]+)(?: \+ ([\d.]+) abs\(x\))?", cell):
                for name in re.findall(r"`(\S+)`", cells[0]):
                    bounds["div" if name == "/" else name, elem] = float(bound[1]), float(bound[2] or 0)
    return bounds


def spread_values(kind, seed, count):
    """Half of them ordinary, a quarter from the whole range, and the rest where some function is hard."""
    rng = np.random.default_rng(seed)
    info, part = np.finfo(kind), count // 16
    anywhere = np.exp2(rng.uniform(info.minexp - info.nmant, info.maxexp - 0.01, 4 * part))
    hard = [np.pi / 2 * rng.integers(1, 1 << 18, part), 1 + rng.normal(0, 1e-3, part)]
    hard += [rng.uniform(0, info.maxexp, part), rng.uniform(0, 1, part)]
    values = np.concatenate([rng.normal(0, 2, 8 * part), anywhere, *hard]) * rng.choice([-1, 1], count)
    return rng.permutation(values).astype(kind)


@pytest.mark.parametrize("elem", ["f32", "f64"])
def test_error_bounds(tilec, tmp_path, elem):
    kind = FLOAT_TYPES[elem]
    info = np.finfo(kind)
    x, y = (spread_values(kind, seed, 1 << 15) for seed in (1, 2))
    kernel = Elementwise("sm_75", len(x))
    a, b = kernel.read(elem, bits_of(x)), kernel.read(elem, bits_of(y))
    values = [kernel.apply(f"div {a}, {b}", elem), *(kernel.apply(f"{name} {a}", elem) for name in FUNCTIONS)]
    param = kernel.write(elem, values)
    for name, got in zip(["div", *FUNCTIONS], kernel.run(tilec, tmp_path)[param], strict=True):
        with np.errstate(all="ignore"):
            wide = x.astype(np.longdouble)
            exact = wide / y if name == "div" else REFERENCES.get(name, getattr(np, name, None))(wide)
            rounded = exact.astype(kind)
            error = abs(got - exact) / np.spacing(np.minimum(abs(rounded), np.nextafter(info.max, kind(0))))
            flushed = (got == 0) & (abs(exact) < 1.001 * info.tiny) & (name in ["exp", "exp2", "sigmoid"])
            error = np.where((got == rounded) | np.isnan(got) & np.isnan(exact) | flushed, 0, error)
        fixed, growth = documented_bounds()[name, elem]
        excess = np.nan_to_num(error - growth * abs(wide), nan=np.inf)
        print(f"{name} {elem}: {float(excess.max()):.2f} ulp")
        assert excess.max() <= fixed, f"{name}({x[excess.argmax()]!r}) is {got[excess.argmax()]!r}"
