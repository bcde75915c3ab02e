"""Writes polynomials.def, the approximations that math.c evaluates. Needs mpmath; run it in this directory."""

from collections.abc import Callable
from pathlib import Path

import mpmath as mp

mp.mp.dps = 60
TINY = mp.mpf(10) ** -25  # keeps the fits off the removable singularity at zero


def odd_tail(function: Callable[[mp.mpf], mp.mpf]) -> Callable[[mp.mpf], mp.mpf]:
    """P such that function(x) = x + x^3 P(x^2)."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def scaled_erfc(t: mp.mpf) -> mp.mpf:
    """erfc(x) exp(x^2), where t = (x - 3) / (x + 3)."""
    x = 3 * (1 + t) / (1 - t)
    return mp.erfc(x) * mp.exp(x * x)


QUARTER_TURN = (mp.pi / 4 * 1.03) ** 2
# name, function, interval, terms in f32 and in f64 (0 where that precision does not use it)
FITS = [
    ("EXP", lambda r: (mp.expm1(r) - r) / r**2, (-0.35, 0.3501), 0, 11),
    ("ATANH", odd_tail(mp.atanh), (TINY, 0.0295), 3, 7),
    ("SIN", odd_tail(mp.sin), (TINY, QUARTER_TURN), 3, 7),
    ("COS", lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, (TINY, QUARTER_TURN), 4, 7),
    ("TANH", odd_tail(mp.tanh), (TINY, 0.625**2), 5, 12),
    ("ERF", lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, (TINY, 1), 7, 13),
    ("LOG2_ERFC", lambda u: mp.log(mp.erfc(u + 1), 2), (0, 3), 8, 0),
    ("SCALED_ERFC", scaled_erfc, (-0.5, mp.mpf(1) / 3), 0, 16),
]


def coefficients(function: Callable[[mp.mpf], mp.mpf], interval: tuple[float, float], terms: int) -> str:
    fitted = mp.chebyfit(function, interval, terms) if terms else [0]
    return f"{terms}, {{{', '.join(repr(float(c)) for c in fitted)}}}"


lines = [
    "/* Written by fit_polynomials.py: name, then the count and coefficients, highest first, in f32 and in f64. */"
]
lines.append("// clang-format off")
for name, fitted_function, span, *counts in FITS:
    lines.append(f"POLYNOMIAL({name},")
    lines.append(",\n".join(f"    {{{coefficients(fitted_function, span, count)}}}" for count in counts) + ")")
lines.append("// clang-format on")
Path("polynomials.def").write_text("\n".join(lines) + "\n")
