"""Matrix products: dense, scaled, grouped and with 4-bit weights."""

import itertools
import random

import torch
from torch import Tensor

from . import triton_peers
from .workload import BF16, Data, Method, Operands, Workload, cdiv, column_major, spread


class Gemm(Workload):
    """M x N x K in bf16. The variant names the operands whose K axis is not the contiguous one."""

    kernel = "gemm"
    tiny = (70, 136, 128)

    def operands(self, data: Data) -> Operands:
        m, n, k = self.shape
        a = data.normal(k, m).T if self.variant in ("a-col", "both-col") else data.normal(m, k)
        b = data.normal(k, n).T if self.variant in ("b-col", "both-col") else data.normal(n, k)
        return a, b, data.empty(m, n)

    def reference(self, *inputs: Tensor) -> Tensor:
        a, b = inputs
        return a.float() @ b.float().T

    def peer_cublas(self, *_: Tensor) -> list[Method]:
        return [Method(lambda a, b, c: torch.mm(a, b.T, out=c))]

    def peer_triton(self, *_: Tensor) -> list[Method]:
        m, n, k = self.shape
        return triton_peers.gemm(m, n, aligned=not self.variant and n % 8 == 0 and k % 8 == 0)


class OddGemm(Gemm):
    """Rows that are not aligned. torch.compile pads them for cuBLAS; elsewhere it would only call cuBLAS."""

    tiny = (35, 41, 43)

    def peer_compile(self, *_: Tensor) -> list[Method]:
        return self.compiled(lambda a, b: a @ b.T, force_shape_pad=True)


class Fp8Gemm(Workload):
    """M x N x K with a scale for each tensor."""

    kernel = "gemm_fp8"
    tiny = (16, 128, 256)

    def operands(self, data: Data) -> Operands:
        m, n, k = self.shape
        return data.fp8(m, k), data.scales(1), data.fp8(n, k), data.scales(1), data.empty(m, n)

    def reference(self, *inputs: Tensor) -> Tensor:
        a, sa, b, sb = inputs
        return (a.float() @ b.float().T).mul_(sa * sb)

    def peer_cublas(self, *_: Tensor) -> list[Method]:
        return [Method(lambda a, sa, b, sb, c: torch._scaled_mm(a, b.T, sa, sb, out_dtype=BF16, out=c))]


def blockwise_cublas(a: Tensor, sa: Tensor, b: Tensor, sb: Tensor, c: Tensor) -> Tensor:
    return torch._scaled_mm(a, b.T, column_major(sa), sb.T, out_dtype=BF16, out=c)


class BlockwiseGemm(Workload):
    """M x N x K with scales for 1x128 of A and 128x128 of B. A's are M-contiguous, except in the variant "row"."""

    kernel = "gemm_fp8_blockwise"
    tiny = (20, 144, 256)

    def operands(self, data: Data) -> Operands:
        m, n, k = self.shape
        sa = data.scales(m, cdiv(k, 128))
        sa = sa if self.variant == "row" else column_major(sa)
        return data.fp8(m, k), sa, data.fp8(n, k), data.scales(cdiv(n, 128), cdiv(k, 128)), data.empty(m, n)

    def reference(self, *inputs: Tensor) -> Tensor:
        a, sa, b, sb = inputs
        return spread(sa, a) @ spread(sb, b, 128).T

    def peer_cublas(self, *_: Tensor) -> list[Method]:
        return [Method(blockwise_cublas)]

    def peer_triton(self, *_: Tensor) -> list[Method]:
        return triton_peers.grouped_gemm([slice(0, self.shape[0])], scaled=True)

    def peer_deepgemm(self, *_: Tensor) -> list[Method]:
        import deep_gemm

        def call(a: Tensor, sa: Tensor, b: Tensor, sb: Tensor, c: Tensor) -> Tensor:
            deep_gemm.fp8_gemm_nt((a, sa), (b, sb), c)
            return c

        return [Method(call)]


class Grouped(Workload):
    """Groups x M x N x K. In the variant "uneven", M is only the mean size of a group."""

    tiny = (3, 20, 136, 256)

    def bounds(self) -> list[int]:
        groups, m = self.shape[:2]
        if self.variant != "uneven":
            return [group * m for group in range(groups + 1)]
        draw = random.Random(0)
        return [0, *sorted(draw.randrange(groups * m) for _ in range(groups - 1)), groups * m]

    def groups(self) -> list[slice]:
        return [slice(*pair) for pair in itertools.pairwise(self.bounds())]

    def pad(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """DeepGEMM's layout: x with each group padded to 128 rows, each row's group or -1, and the real rows."""
        owners: list[int] = []
        for group, rows in enumerate(self.groups()):
            owners += [group] * (rows.stop - rows.start) + [-1] * ((rows.start - rows.stop) % 128)
        layout = torch.tensor(owners, dtype=torch.int32, device=x.device)
        real = (layout >= 0).nonzero()[:, 0]
        bits = x.contiguous().view(torch.uint8)
        return bits.new_zeros(len(owners), bits.shape[1]).index_copy_(0, real, bits).view(x.dtype), layout, real


class GroupedGemm(Grouped):
    kernel = "grouped_gemm"

    def operands(self, data: Data) -> Operands:
        groups, m, n, k = self.shape
        offsets = data.indices(self.bounds())
        return data.normal(groups * m, k), data.normal(groups, n, k), offsets, data.empty(groups * m, n)

    def reference(self, *inputs: Tensor) -> Tensor:
        a, b, _ = inputs
        return torch.cat([a[rows].float() @ b[e].float().T for e, rows in enumerate(self.groups())])

    def peer_torch(self, a: Tensor, b: Tensor, offsets: Tensor, c: Tensor) -> list[Method]:
        ends = offsets[1:].clone()
        return self.eager(lambda a, b, _: torch._grouped_mm(a, b.mT, offs=ends))

    def peer_triton(self, *_: Tensor) -> list[Method]:
        return triton_peers.grouped_gemm(self.groups(), scaled=False)


class GroupedFp8Gemm(Grouped):
    kernel = "grouped_gemm_fp8"

    def operands(self, data: Data) -> Operands:
        groups, m, n, k = self.shape
        sa = column_major(data.scales(groups * m, cdiv(k, 128)))
        sb = data.scales(groups, cdiv(n, 128), cdiv(k, 128))
        offsets = data.indices(self.bounds())
        return data.fp8(groups * m, k), sa, data.fp8(groups, n, k), sb, offsets, data.empty(groups * m, n)

    def reference(self, *inputs: Tensor) -> Tensor:
        a, sa, b, sb, _ = inputs
        return torch.cat([spread(sa[r], a[r]) @ spread(sb[e], b[e], 128).T for e, r in enumerate(self.groups())])

    def peer_triton(self, *_: Tensor) -> list[Method]:
        return triton_peers.grouped_gemm(self.groups(), scaled=True)

    def peer_deepgemm(self, a: Tensor, sa: Tensor, b: Tensor, sb: Tensor, _: Tensor, c: Tensor) -> list[Method]:
        import deep_gemm

        def call(a: Tensor, sa: Tensor, b: Tensor, sb: Tensor, layout: Tensor, c: Tensor) -> Tensor:
            deep_gemm.m_grouped_fp8_gemm_nt_contiguous((a, sa), (b, sb), c, layout)
            return c

        padded, layout, real = self.pad(a)
        operands = padded, column_major(self.pad(sa)[0]), b, sb, layout, c.new_empty(len(layout), c.shape[1])
        return [Method(call, operands, restore=lambda c: c[real])]


def dequantize(w: Tensor, zero: Tensor, scale: Tensor) -> Tensor:
    values = torch.stack([w & 15, w >> 4], -1).view(*zero.shape, 128).to(BF16)
    return ((values - zero[..., None].to(BF16)) * scale[..., None]).flatten(1)


class W4Gemm(Workload):
    """M x N x K with u4 weights, which have a zero point and a scale for each 128."""

    kernel = "gemm_w4"
    tiny = (16, 64, 256)

    def operands(self, data: Data) -> Operands:
        m, n, k = self.shape
        zero, scale = data.bytes(n, k // 128, limit=4) + 6, data.scales(n, k // 128).to(BF16)
        return data.normal(m, k), data.bytes(n, k // 2), zero, scale, data.empty(m, n)

    def reference(self, *inputs: Tensor) -> Tensor:
        return inputs[0].float() @ dequantize(*inputs[1:]).float().T

    def peer_torch(self, a: Tensor, w: Tensor, zero: Tensor, scale: Tensor, c: Tensor) -> list[Method]:
        # Its weight is (w - 8) * scale + offset, with the even index in the high half.
        packed = torch._convert_weight_to_int4pack(w << 4 | w >> 4, 8)
        factors = torch.stack([scale, (8 - zero.to(BF16)) * scale], -1).transpose(0, 1).contiguous()
        return [Method(lambda a, w, factors, _: torch._weight_int4pack_mm(a, w, 128, factors), (a, packed, factors, c))]

    def peer_compile(self, *_: Tensor) -> list[Method]:
        return self.compiled(lambda a, w, zero, scale: a @ dequantize(w, zero, scale).T)
