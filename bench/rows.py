"""The benchmark's rows."""

import random
from dataclasses import dataclass

from . import fused, gemms
from .workload import Workload


@dataclass(frozen=True)
class Row:
    family: str
    group: str  # what it is averaged with
    kind: type[Workload]
    shape: tuple[int, ...]
    variant: str = ""

    @property
    def name(self) -> str:
        return f"{self.family}/{'x'.join(map(str, self.shape))}{'-' * bool(self.variant)}{self.variant}"

    @property
    def workload(self) -> Workload:
        return self.kind(self.shape, self.variant)


DEEPSEEK = [(2112, 7168), (24576, 1536), (7168, 16384), (4096, 7168), (7168, 2048)]  # N x K of DeepSeek-V3's layers
EXPERTS = "8x4096x4096x7168 32x256x7168x2048 32x16x4096x7168"

# Family, group, workload, and shapes with their variants.
TABLE: list[tuple[str, str, type[Workload], str]] = [
    ("bf16", "small", gemms.Gemm, "1024x1024x1024"),
    ("bf16", "large", gemms.Gemm, "2048x2048x2048 4096x4096x4096 8192x8192x8192 4096x14336x4096 2304x4608x7168"),
    ("bf16", "small", gemms.Gemm, "1x4096x4096 16x4096x4096 64x14336x4096 128x4096x14336 256x256x65536"),
    ("bf16", "odd", gemms.OddGemm, "4095x4097x4099 4096x50257x768"),
    ("fp8", "large", gemms.Fp8Gemm, "4096x4096x4096 8192x8192x8192"),
    ("fp8", "small", gemms.Fp8Gemm, "16x4096x4096"),
    ("fp8-block", "small", gemms.BlockwiseGemm, " ".join(f"{m}x{n}x{k}" for m in (16, 128) for n, k in DEEPSEEK)),
    ("fp8-block", "large", gemms.BlockwiseGemm, " ".join(f"4096x{n}x{k}" for n, k in DEEPSEEK)),
    ("bf16-grouped", "grouped", gemms.GroupedGemm, EXPERTS),
    ("fp8-grouped", "grouped", gemms.GroupedFp8Gemm, EXPERTS),
    ("swiglu", "fused", fused.Swiglu, "4096x28672x4096"),
    ("swiglu_quant", "fused", fused.SwigluQuant, "8192x4096x1024"),
    ("logsumexp", "fused", fused.LogSumExp, "8192x50304x768"),
    ("nearest", "fused", fused.Nearest, "65536x4096x128"),
    ("attention", "attention", fused.Attention, "4x16x4096x128 4x16x4096x128-causal 16x32x1024x64-causal"),
    ("rmsnorm", "memory", fused.RmsNorm, "16384x4096 8192x7168"),
    ("softmax", "memory", fused.Softmax, "16384x4096 65536x1024"),
    ("quantize", "memory", fused.Quantize, "16384x7168"),
    ("transpose", "memory", fused.Transpose, "8192x8192"),
    ("w4", "added", gemms.W4Gemm, "1x14336x4096 16x14336x4096 2048x4096x4096"),
    ("paged", "added", fused.PagedAttention, "64x8x4x2048x128 16x8x8x8192x128"),
    ("bf16-uneven", "added", gemms.GroupedGemm, "32x256x7168x2048-uneven"),
    ("fp8-uneven", "added", gemms.GroupedFp8Gemm, "32x256x7168x2048-uneven"),
    ("row-scales", "added", gemms.BlockwiseGemm, "128x4096x7168-row 4096x4096x7168-row"),
    ("transposed", "added", gemms.Gemm, "4096x4096x4096-a-col 4096x4096x4096-b-col 4096x4096x4096-both-col"),
]
SEEDED_ROWS = 4  # for each of bf16 and blockwise fp8


def seeded_rows(seed: int) -> list[Row]:
    """Shapes that no schedule was tuned for. Lengths are log-uniform, in the multiples that cuBLAS is fast at."""
    draw = random.Random(seed)

    def shape(*steps: int) -> tuple[int, ...]:
        lengths = 2 ** draw.uniform(3, 13), 2 ** draw.uniform(10, 14), 2 ** draw.uniform(9, 14)
        return tuple(max(1, round(length / step)) * step for length, step in zip(lengths, steps, strict=True))

    rows = [Row("seeded-bf16", "added", gemms.Gemm, shape(1, 8, 8)) for _ in range(SEEDED_ROWS)]
    return rows + [Row("seeded-fp8", "added", gemms.BlockwiseGemm, shape(4, 128, 512)) for _ in range(SEEDED_ROWS)]


def all_rows(seed: int) -> list[Row]:
    rows = []
    for family, group, kind, shapes in TABLE:
        for text in shapes.split():
            shape, _, variant = text.partition("-")
            rows.append(Row(family, group, kind, tuple(map(int, shape.split("x"))), variant))
    return rows + seeded_rows(seed)


def shrink(rows: list[Row]) -> list[Row]:
    """The same jobs, each once, at shapes for the CPU."""
    small = (Row(row.family, row.group, row.kind, row.kind.tiny, row.variant) for row in rows)
    return list({row.name: row for row in small}.values())
