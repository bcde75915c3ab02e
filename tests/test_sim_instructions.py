"""The simulator's scalar and warp instructions, against Python's integers, NumPy and ml_dtypes."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from simulator import BAD_PTX, SimError, kernel, run

THREADS = 1024
RNG = np.random.default_rng(7)
EDGES = [0, 1, 2, 7, 8, 15, 16, 31, 32, 33, 63, 64, 255, 2**15, 2**31 - 1, 2**31, 2**32 - 1, 2**63, 2**64 - 1]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def apply(text, *inputs):
    """Runs `text` on one 64-bit value of each input per thread, and gives its result.

    The inputs are %a, %b and %c with the suffix 16, 32 or 64, and the result is %d likewise, or %q if a predicate.
    """
    data = np.zeros((len(inputs[0]), 4), np.uint64)
    for i, values in enumerate(inputs):
        data[:, i] = np.asarray(values).view(f"u{np.asarray(values).itemsize}")
    loads = "".join(f"ld.global.b{n} %{x}{n}, [%at+{8 * i}];" for i, x in enumerate("abc") for n in (16, 32, 64))
    width = next((n for n in (16, 32, 64) if f"%d{n}" in text), None)
    store = f"st.global.b{width} [%at+24], %d{width};" if width else "@%q st.global.b32 [%at+24], 1;"
    body = f"""
        .reg .b16 %a16, %b16, %c16, %d16; .reg .b32 %a32, %b32, %c32, %d32; .reg .b64 %a64, %b64, %c64, %d64, %at;
        .reg .pred %q;
        mov.u32 %r0, %ctaid.x; mad.lo.u32 %r0, %r0, {THREADS}, %t; mad.wide.u32 %at, %r0, 32, %p0;
        {loads} {text}; {store}"""
    run(kernel(body, 1), data, grid=len(data) // THREADS, block=THREADS)
    return data[:, 3].astype(f"u{(width or 8) // 8}")


def integers():
    edges = RNG.choice(np.array(EDGES, np.uint64), THREADS)
    return np.where(RNG.random(THREADS) < 0.5, edges, RNG.integers(0, 2**64, THREADS, np.uint64))


def u(x, bits=32):
    return x % 2**bits


def s(x, bits=32):
    return u(x + 2 ** (bits - 1), bits) - 2 ** (bits - 1)


def truncated(a, b):
    return int(Fraction(a, b)) if b else -1


def permuted(a, b, c):
    source = (u(a) | u(b) << 32).to_bytes(8, "little")
    picks = [c >> 4 * i & 15 for i in range(4)]
    return int.from_bytes(bytes((source[p & 7] >> 7) * 255 if p & 8 else source[p] for p in picks), "little")


def field(a, position, length):
    return s(s(a) >> position, length) if length else 0


INTEGER_CASES = {
    "add.s64 %d64, %a64, %b64": lambda a, b, c: a + b,
    "sub.s64 %d64, %a64, %b64": lambda a, b, c: a - b,
    "add.sat.s32 %d32, %a32, %b32": lambda a, b, c: min(max(s(a) + s(b), -(2**31)), 2**31 - 1),
    "add.s16x2 %d32, %a32, %b32": lambda a, b, c: u(a + b, 16) | u((a >> 16) + (b >> 16), 16) << 16,
    "mul.hi.s32 %d32, %a32, %b32": lambda a, b, c: s(a) * s(b) >> 32,
    "mul.hi.u16 %d16, %a16, %b16": lambda a, b, c: u(a, 16) * u(b, 16) >> 16,
    "mul.hi.s64 %d64, %a64, %b64": lambda a, b, c: s(a, 64) * s(b, 64) >> 64,
    "mul.wide.s16 %d32, %a16, %b16": lambda a, b, c: s(a, 16) * s(b, 16),
    "mad.wide.u32 %d64, %a32, %b32, %c64": lambda a, b, c: u(a) * u(b) + c,
    "mad.lo.s32 %d32, %a32, -3, %c32": lambda a, b, c: c - 3 * a,
    "div.s32 %d32, %a32, %b32": lambda a, b, c: truncated(s(a), s(b)),
    "div.s64 %d64, %a64, %b64": lambda a, b, c: truncated(s(a, 64), s(b, 64)),
    "rem.s16 %d16, %a16, 7": lambda a, b, c: s(a, 16) - 7 * truncated(s(a, 16), 7),
    "abs.s16 %d16, %a16": lambda a, b, c: abs(s(a, 16)),
    "min.u64 %d64, %a64, %b64": lambda a, b, c: min(a, b),
    "max.s16 %d16, %a16, %b16": lambda a, b, c: max(s(a, 16), s(b, 16)),
    "min.relu.s32 %d32, %a32, %b32": lambda a, b, c: max(min(s(a), s(b)), 0),
    "shl.b64 %d64, %a64, %b32": lambda a, b, c: a << min(u(b), 64),
    "shl.b16 %d16, %a16, %b32": lambda a, b, c: a << min(u(b), 64),
    "shr.s16 %d16, %a16, %b32": lambda a, b, c: s(a, 16) >> min(u(b), 64),
    "shr.u16 %d16, %a16, %b32": lambda a, b, c: u(a, 16) >> min(u(b), 64),
    "shr.s32 %d32, %a32, %b32": lambda a, b, c: s(a) >> min(u(b), 64),
    "shr.u64 %d64, %a64, %b32": lambda a, b, c: a >> min(u(b), 64),
    "shf.l.wrap.b32 %d32, %a32, %b32, %c32": lambda a, b, c: (u(a) | u(b) << 32) << c % 32 >> 32,
    "shf.r.clamp.b32 %d32, %a32, %b32, %c32": lambda a, b, c: (u(a) | u(b) << 32) >> min(u(c), 32),
    "popc.b64 %d32, %a64": lambda a, b, c: a.bit_count(),
    "clz.b32 %d32, %a32": lambda a, b, c: 32 - u(a).bit_length(),
    "bfind.u32 %d32, %a32": lambda a, b, c: u(a).bit_length() - 1,
    "brev.b32 %d32, %a32": lambda a, b, c: int(f"{u(a):032b}"[::-1], 2),
    "bfe.s32 %d32, %a32, %b32, %c32": lambda a, b, c: field(a, b & 255, c & 255),
    "bfe.u32 %d32, %a32, %b32, %c32": lambda a, b, c: u(u(a) >> (b & 255), c & 255),
    "bfi.b32 %d32, %a32, %b32, 4, 9": lambda a, b, c: b & ~(511 << 4) | (a & 511) << 4,
    "prmt.b32 %d32, %a32, %b32, %c32": permuted,
    "lop3.b32 %d32, %a32, %b32, %c32, 0xEA": lambda a, b, c: a & b | c,
    "dp4a.s32.u32 %d32, %a32, %b32, %c32": lambda a, b, c: c + sum(s(a >> i, 8) * u(b >> i, 8) for i in (0, 8, 16, 24)),
    "setp.lt.s64 %q, %a64, %b64": lambda a, b, c: s(a, 64) < s(b, 64),
    "setp.ge.u16 %q, %a16, %b16": lambda a, b, c: u(a, 16) >= u(b, 16),
    "setp.ne.b32 %q, %c32, 0; setp.hi.or.u32 _|%q, %a32, %b32, !%q": lambda a, b, c: u(a) <= u(b) or not u(c),
    "mov.b64 %d64, {%a16, %b16, %c16, %a16}": lambda a, b, c: u(a, 16) | u(b, 16) << 16 | u(c, 16) << 32 | a << 48,
    "mov.b32 {_, %d16}, %a32": lambda a, b, c: a >> 16,
    "cvt.s32.s8 %d32, %a16": lambda a, b, c: s(a, 8),
    "cvt.u64.u16 %d64, %a32": lambda a, b, c: u(a, 16),
    "cvt.sat.s8.s32 %d32, %a32": lambda a, b, c: min(max(s(a), -128), 127),
    "ld.global.s8 %d64, [%at+1]": lambda a, b, c: s(a >> 8, 8),
}


@pytest.mark.parametrize("text", INTEGER_CASES)
def test_integer(text):
    inputs = [integers() for _ in range(3)]
    got = apply(text, *inputs)
    rows = zip(*(x.tolist() for x in inputs), strict=True)
    assert got.tolist() == [u(int(INTEGER_CASES[text](*row)), 8 * got.itemsize) for row in rows]


def assert_same(bits, expected):
    """Bit for bit, except that any NaN stands for any other."""
    differs = (bits != expected.view(bits.dtype)) & ~(np.isnan(bits.view(expected.dtype)) & np.isnan(expected))
    assert not differs.any(), (bits.view(expected.dtype)[differs][:5], expected[differs][:5])


def singles():
    """Every pattern of the top 13 bits, with low bits at and around ties."""
    top = np.arange(2**13, dtype=np.uint32) << 19
    low = RNG.choice(np.array([0, 1, 2**12, 2**12 + 1, 2**15, 3 << 15, 2**15 - 1, 2**19 - 1], np.uint32), top.size)
    return np.concatenate([top, top | low]).view(np.float32)


NARROW = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
}
HALVES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}


@pytest.mark.parametrize("name", HALVES)
def test_half_conversions(name):
    x = singles()
    assert_same(apply(f"cvt.rn.{name}.f32 %d16, %a32", x), x.astype(HALVES[name]))
    assert_same(
        apply(f"cvt.rn.{name}x2.f32 %c32, %a32, 0f00000000; mov.b32 {{_, %d16}}, %c32", x), x.astype(HALVES[name])
    )
    codes = np.arange(2**16, dtype=np.uint16).view(HALVES[name])
    assert_same(apply(f"cvt.f32.{name} %d32, %a16", codes), codes.astype(np.float32))


@pytest.mark.parametrize("name", NARROW)
def test_narrow_conversions(name):
    dtype, x = NARROW[name], np.nan_to_num(singles(), nan=0, posinf=np.inf, neginf=-np.inf)
    largest, mask = float(ml_dtypes.finfo(dtype).max), 2 ** ml_dtypes.finfo(dtype).bits - 1
    got = apply(f"cvt.rn.satfinite.{name}x2.f32 %d16, 0f00000000, %a32", x)
    np.testing.assert_array_equal(got, np.clip(x, -largest, largest).astype(dtype).view(np.uint8))
    codes = (np.arange(THREADS) & mask).astype(np.uint8)
    got = apply(f"cvt.rn.f16x2.{name}x2 %c32, %a16; mov.b32 {{%d16, _}}, %c32", codes)
    assert_same(got, codes.view(dtype).astype(np.float16))


def test_scale_conversions():
    x = np.resize(np.array([1, 1.5, 0.75, 0, 2.0**-127, 3e38, np.nan], np.float32), THREADS)
    assert apply("cvt.rz.satfinite.ue8m0x2.f32 %d16, 0f00000000, %a32", x)[:7].tolist() == [
        127,
        127,
        126,
        0,
        0,
        254,
        255,
    ]
    assert apply("cvt.rp.satfinite.ue8m0x2.f32 %d16, 0f00000000, %a32", x)[:7].tolist() == [
        127,
        128,
        127,
        0,
        0,
        254,
        255,
    ]


def rounded(exact, dtype, mode):
    """Rounds a Fraction by trying the neighbours of a first guess."""
    guess = np.array(float(exact)).astype(dtype)
    near = [np.nextafter(guess, dtype(-np.inf)), guess[()], np.nextafter(guess, dtype(np.inf))]
    below = max(x for x in near if Fraction(float(x)) <= exact)
    above = min(x for x in near if Fraction(float(x)) >= exact)
    excess = 2 * exact - Fraction(float(below)) - Fraction(float(above))
    odd = np.array(below).view(f"u{guess.itemsize}") & 1
    up = {"rm": False, "rp": True, "rz": exact < 0, "rn": excess > 0 or (excess == 0 and odd)}[mode]
    return above if up else below


@pytest.mark.parametrize(
    ("name", "dtype", "mode"),
    [("f16", np.float16, "rn"), ("bf16", ml_dtypes.bfloat16, "rn")]
    + [
        (name, dtype, mode)
        for name, dtype in (("f32", np.float32), ("f64", np.float64))
        for mode in ("rn", "rz", "rm", "rp")
    ],
)
def test_fma_rounds_once(name, dtype, mode):
    a, b = (RNG.integers(1, 64, THREADS) * RNG.choice([-0.25, 0.37], THREADS) for _ in range(2))
    c = RNG.normal(size=THREADS) * 2.0 ** RNG.integers(-10 if name == "f16" else -80, 2, THREADS)
    a, b, c = (x.astype(dtype) for x in (a, b, c))
    n = 8 * a.itemsize
    exact = [Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z)) for x, y, z in zip(a, b, c, strict=True)]
    got = apply(f"fma.{mode}.{name} %d{n}, %a{n}, %b{n}, %c{n}", a, b, c)
    assert_same(got, np.array([rounded(x, dtype, mode) for x in exact], dtype))


@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
def test_integer_to_float(mode):
    a = integers()
    expected = [rounded(Fraction(s(x, 64)), np.float32, mode) for x in a.tolist()]
    assert_same(apply(f"cvt.{mode}.f32.s64 %d32, %a64", a), np.array(expected, np.float32))


def flush(x):
    return np.where(np.abs(x) < 2.0**-126, np.copysign(np.float32(0), x), x)


def unsigned_zero(x):
    return np.where(x == 0, np.float32(0), x)


FLOAT_CASES = {
    "sub.f32 %d32, %a32, %b32": lambda a, b: a - b,
    "mul.ftz.f32 %d32, %a32, %b32": lambda a, b: flush(flush(a) * flush(b)),
    "add.sat.f32 %d32, %a32, %b32": lambda a, b: unsigned_zero(np.clip(np.nan_to_num(a + b), 0, 1)),
    "sub.rn.f32.f16 %d32, %a16, %b32": lambda a, b: a.view("f2")[::2].astype("f4") - b,
    "div.rn.f32 %d32, %a32, %b32": lambda a, b: a / b,
    "sqrt.rn.f32 %d32, %a32": lambda a, b: np.sqrt(a),
    "max.f32 %d32, %a32, %b32": lambda a, b: np.where(np.isnan(a) | (b > a), b, a),
    "min.NaN.f32 %d32, %a32, %b32": np.minimum,
    "copysign.f32 %d32, %a32, %b32": lambda a, b: np.copysign(b, a),
    "cvt.rni.f32.f32 %d32, %a32": lambda a, b: np.rint(a),
    "cvt.rmi.f32.f32 %d32, %a32": lambda a, b: np.floor(a),
    "cvt.rzi.s32.f32 %d32, %a32": lambda a, b: np.clip(np.nan_to_num(a.astype(float)), -(2**31), 2**31 - 1).astype(
        "i4"
    ),
    "cvt.rpi.u16.f32 %d16, %a32": lambda a, b: np.clip(np.ceil(np.nan_to_num(a)), 0, 65535).astype("u2"),
    "cvt.rna.tf32.f32 %d32, %a32": lambda a, b: np.where(
        np.isnan(a), a, ((a.view("u4") + 0x1000) & 0xFFFFE000).view("f4")
    ),
    "setp.ltu.f32 %q, %a32, %b32": lambda a, b: (~(a >= b)).astype("u1"),
    "setp.ne.f32 %q, %a32, %b32": lambda a, b: ((a < b) | (a > b)).astype("u1"),
    "testp.finite.f32 %q, %a32": lambda a, b: np.isfinite(a).astype("u1"),
    "mul.f16x2 %d32, %a32, 0x3C004000": lambda a, b: (a.view("f2").reshape(-1, 2) * np.float16([2, 1])).ravel(),
}


@pytest.mark.parametrize("text", FLOAT_CASES)
def test_float(text):
    a, b = singles(), RNG.permutation(singles())
    expected = FLOAT_CASES[text](a, b)
    assert_same(apply(text, a, b).view(f"u{expected.itemsize}"), expected)


@pytest.mark.parametrize(
    ("name", "function"),
    [("ex2", np.exp2), ("lg2", np.log2), ("sin", np.sin), ("tanh", np.tanh), ("rsqrt", lambda x: x**-0.5)],
)
def test_approximations(name, function):
    x = RNG.uniform(0.1, 3, THREADS).astype(np.float32)
    got = apply(f"{name}.approx.f32 %d32, %a32", x).view(np.float32)
    np.testing.assert_allclose(got, function(x.astype(float)), rtol=2e-7)


LANE = np.arange(32)
WARP_CASES = {
    "shfl.sync.bfly.b32 %d32, %a32, 5, 31, -1": lambda a: a[LANE ^ 5],
    "shfl.sync.up.b32 %d32, %a32, 3, 0, -1": lambda a: a[np.where(LANE < 3, LANE, LANE - 3)],
    "shfl.sync.down.b32 %d32, %a32, 2, 0x181f, -1": lambda a: a[np.where(LANE % 8 < 6, LANE + 2, LANE)],
    "shfl.sync.idx.b32 %d32, %a32, 1, 0x1c1f, -1": lambda a: a[LANE // 4 * 4 + 1],
    "setp.lt.s32 %q, %a32, 0; vote.sync.ballot.b32 %d32, !%q, -1": lambda a: (~a >> 31 << LANE).sum(),
    "redux.sync.max.u32 %d32, %a32, -1": lambda a: a.max(),
    "elect.sync _|%q, -1": lambda a: LANE == 0,
    "movmatrix.sync.aligned.m8n8.trans.b16 %d32, %a32": lambda a: a.view("u2").reshape(8, 8).T.ravel().view("u4"),
    # The loop runs a different number of times in each lane, and its exit lies before its body in the text.
    """and.b32 %b32, %a32, 7; bra LOOP; AFTER: activemask.b32 %d32; bra END;
       LOOP: setp.eq.u32 %q, %b32, 0; @%q bra AFTER; sub.u32 %b32, %b32, 1; bra LOOP; END:""": lambda a: 2**32 - 1,
    """and.b32 %b32, %a32, 1; LIST: .branchtargets EVEN, ODD; brx.idx %b32, LIST;
       EVEN: mov.u32 %c32, 10; bra END; ODD: mov.u32 %c32, 20;
       END: shfl.sync.bfly.b32 %d32, %c32, 1, 31, -1""": lambda a: 10 + 10 * (a[LANE ^ 1] & 1),
    """.local .align 4 .b8 stack[16]; and.b64 %b64, %a64, 12; mov.u64 %c64, stack; add.u64 %c64, %c64, %b64;
       st.local.u32 [%c64], %a32; cvta.local.u64 %c64, %c64; ld.u32 %d32, [%c64]""": lambda a: a,
}


@pytest.mark.parametrize("text", WARP_CASES, ids=lambda text: text[:24])
def test_warp(text):
    a = RNG.integers(0, 2**32, THREADS, np.uint32)
    for warp, got in zip(a.reshape(-1, 32), apply(text, a).reshape(-1, 32), strict=True):
        np.testing.assert_array_equal(got, WARP_CASES[text](warp))


def test_atomics():
    counts, sums, halves = np.zeros(2, np.int32), np.zeros(2, np.float32), np.zeros(2, np.float16)
    body = """atom.global.add.u32 %r0, [%p0], 1; red.global.max.s32 [%p0+4], %r0;
              red.global.add.v2.f32 [%p1], {0f3F800000, 0f40000000}; red.global.add.noftz.f16x2 [%p2], 0x3C003800;"""
    run(kernel(body, 3), counts, sums, halves, grid=3, block=100)
    assert (counts.tolist(), sums.tolist(), halves.tolist()) == ([300, 299], [300, 600], [150, 300])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vadd.s32.s32.s32 %r0, %r1, %r2;", "`vadd.s32.s32.s32`: it does not know that instruction"),
        ("add.cc.u32 %r0, %r1, %r2;", "does not know the qualifier `.cc`"),
        ("add.u32 %r0, %r1;", "too few operands"),
        ("add.u32 %r0, %r1, %nowhere;", "`%nowhere` is not declared"),
        ("bra AWAY;", "`AWAY` is not declared"),
        ("{" * 100, "braces nest more than 64 deep"),
    ],
)
def test_refused(text, message):
    with pytest.raises(SimError, match=message) as error:
        run(kernel(text))
    assert error.value.status == BAD_PTX
