"""Element types in plain NumPy, sharing nothing with the compiler's own conversions.

Values are float64 or int64 arrays; codes are the bits in memory, one unsigned integer for each element.
"""

import functools
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Format:
    bits: int
    signed: bool = True
    fraction_bits: int | None = None  # None for integers
    least_exponent: int = 0  # of a normal number
    largest: float = np.inf  # where conversions clamp

    @property
    def is_float(self):
        return self.fraction_bits is not None

    @property
    def code_type(self):
        return np.dtype(f"u{max(self.bits // 8, 1)}")


FORMATS = {
    **{f"{letter}{bits}": Format(bits, letter == "i") for letter in "iu" for bits in (4, 8, 16, 32, 64)},
    "f64": Format(64, True, 52, -1022),
    "f32": Format(32, True, 23, -126),
    "tf32": Format(32, True, 10, -126),
    "bf16": Format(16, True, 7, -126),
    "f16": Format(16, True, 10, -14),
    "fp8e4m3": Format(8, True, 3, -6, 448),
    "fp8e5m2": Format(8, True, 2, -14, 57344),
    "fp4e2m1": Format(4, True, 1, 0, 6),
    "ue4m3": Format(8, False, 3, -6, 448),
    "ue8m0": Format(8, False, 0, -127, 2.0**127),
}
# The NumPy type whose upper bits hold the same format.
CARRIERS = {"f64": "f8", "f32": "f4", "tf32": "f4", "bf16": "f4", "f16": "f2", "fp8e5m2": "f2"}


def spacing(values, name):
    """The distance between neighbouring numbers of this type, at each value."""
    form = FORMATS[name]
    if not form.is_float:
        return np.ones_like(values, float)
    exponent = np.frexp(np.maximum(np.abs(values), 2.0**form.least_exponent))[1] - 1
    return np.ldexp(1.0, exponent - form.fraction_bits)


def rounded(values, name):
    """Floats as `as` rounds them. Integers must already fit."""
    form = FORMATS[name]
    if not form.is_float:
        return np.asarray(values, np.int64)
    values = np.clip(np.asarray(values, float), -form.largest, form.largest)
    step = spacing(values, name)
    if name == "tf32":
        return np.trunc(values / step + np.copysign(0.5, values)) * step
    return (np.ceil if name == "ue8m0" else np.rint)(values / step) * step


@functools.cache
def magnitudes(name):
    """The value of each code without a sign bit, for the formats that NumPy cannot carry."""
    form = FORMATS[name]
    if name == "ue8m0":
        return np.append(2.0 ** np.arange(-127, 128), np.nan)
    exponent, fraction = np.divmod(np.arange(1 << (form.bits - 1)), 1 << form.fraction_bits)
    values = (fraction / (1 << form.fraction_bits) + (exponent > 0)) * 2.0 ** (
        np.maximum(exponent - 1, 0) + form.least_exponent
    )
    return np.where(values > form.largest, np.nan, values)


def encode(values, name):
    form, values = FORMATS[name], rounded(values, name)
    if not form.is_float:
        return values.astype(form.code_type) & form.code_type.type((1 << form.bits) - 1)
    if name in CARRIERS:
        wide = values.astype(CARRIERS[name])
        codes = wide.view(f"u{wide.itemsize}")
        return (codes >> codes.dtype.type(8 * wide.itemsize - form.bits)).astype(form.code_type)
    sign = (np.signbit(values) & form.signed) * (1 << (form.bits - 1))
    return (np.searchsorted(magnitudes(name), np.abs(values)) | sign).astype(np.uint8)


def decode(codes, name):
    form = FORMATS[name]
    if not form.is_float:
        spare = 64 - form.bits
        return codes.astype(np.int64) << spare >> spare if form.signed else codes.astype(np.int64)
    if name in CARRIERS:
        carrier = np.dtype(CARRIERS[name])
        wide = codes.astype(f"u{carrier.itemsize}")
        with np.errstate(invalid="ignore"):  # signalling NaNs
            return (wide << wide.dtype.type(8 * carrier.itemsize - form.bits)).view(carrier).astype(float)
    table = magnitudes(name)
    return np.concatenate([table, -table])[codes]


def to_bytes(codes, name):
    return codes[0::2] | (codes[1::2] << 4) if FORMATS[name].bits == 4 else codes.view(np.uint8)


def from_bytes(data, name):
    form = FORMATS[name]
    return np.stack([data & 15, data >> 4], axis=1).ravel() if form.bits == 4 else data.view(form.code_type)
