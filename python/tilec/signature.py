"""A kernel's parameters, and how their element types are spelled outside the language."""

from typing import NamedTuple


class Parameter(NamedTuple):
    name: str
    type: str
    access: str  # "in", "out" or "inout"
    shape: tuple[str, ...]  # as written; empty for a scalar
    interleaved: bool

    def __str__(self) -> str:
        access = "" if self.access == "in" else f"{self.access} "
        shape = f"[{', '.join(self.shape)}]" if self.shape else ""
        return f"{access}{self.name}: {self.type}{shape}{' interleaved' * self.interleaved}"

    @property
    def dtype(self) -> str:
        """The dtype of an array allocated for it. All four frameworks use these names."""
        return DTYPES[self.type][0]

    @property
    def itemsize(self) -> int:
        """The bytes in one element of such an array."""
        return DTYPES[self.type][2] // 8

    @property
    def packed(self) -> bool:
        """Whether such an array holds two elements in each byte."""
        return self.dtype == "uint8" and self.type != "u8"


# The language's name: the frameworks' name, and DLPack's code and bits.
DTYPES = {
    "bool": ("bool", 6, 8),
    **{f"i{bits}": (f"int{bits}", 0, bits) for bits in (8, 16, 32, 64)},
    **{f"u{bits}": (f"uint{bits}", 1, bits) for bits in (8, 16, 32, 64)},
    **{f"f{bits}": (f"float{bits}", 2, bits) for bits in (16, 32, 64)},
    **dict.fromkeys(("i4", "u4", "fp4e2m1"), ("uint8", 1, 8)),
    **dict.fromkeys(("fp8e4m3", "ue4m3"), ("float8_e4m3fn", 10, 8)),
    "bf16": ("bfloat16", 4, 16),
    "tf32": ("float32", 2, 32),
    "fp8e5m2": ("float8_e5m2", 12, 8),
    "ue8m0": ("float8_e8m0fnu", 14, 8),
}
# The frameworks' name: a DLDataType.
DLPACK_TYPES = {name: (code, bits, 1) for name, code, bits in DTYPES.values()} | {"float4_e2m1fn_x2": (17, 4, 2)}
