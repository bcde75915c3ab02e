"""Products fused with what follows them, attention, and jobs that only move memory."""

import math
import random
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from . import triton_peers
from .workload import F32, FP8, Data, Method, Operands, Workload, spread


class Formula(Workload):
    """A job that PyTorch writes as one function. On f32 inputs, that function is also the reference."""

    def formula(self, *inputs: Any) -> Any:
        raise NotImplementedError

    def reference(self, *inputs: Any) -> Tensor:
        return self.formula(*[x.float() if isinstance(x, Tensor) else x for x in inputs])

    def peer_torch(self, *_: Any) -> list[Method]:
        return self.eager(self.formula)

    def peer_compile(self, *_: Any) -> list[Method]:
        return self.compiled(self.formula)


def swiglu(x: Tensor, w: Tensor) -> Tensor:
    gate, up = (x @ w.T).chunk(2, 1)
    return functional.silu(gate) * up


def quantize(x: Tensor) -> tuple[Tensor, Tensor]:
    blocks = x.float().unflatten(1, (-1, 128))
    scales = blocks.abs().amax(2).clamp(min=1e-4) / 448
    return (blocks / scales[..., None]).to(FP8).flatten(1), scales


class Quantized(Formula):
    """Results in fp8 with a scale for each 128, which are compared once multiplied out."""

    output_count = 2
    tolerance = 8e-2  # e4m3 alone rounds by up to 1/17

    def observe(self, result: Any, *inputs: Any) -> Tensor:
        return spread(result[1], result[0])


class Swiglu(Formula):
    """M x N x K, where N counts both halves."""

    kernel = "swiglu"
    tiny = (40, 256, 64)
    tolerance = 4e-2  # PyTorch rounds four times

    def operands(self, data: Data) -> Operands:
        m, n, k = self.shape
        return data.normal(m, k), data.normal(n, k, std=k**-0.5), data.empty(m, n // 2)

    def formula(self, *inputs: Tensor) -> Tensor:
        return swiglu(*inputs)

    def peer_triton(self, *_: Tensor) -> list[Method]:
        return triton_peers.swiglu()


class SwigluQuant(Quantized):
    kernel = "swiglu_quant"
    tiny = Swiglu.tiny

    def operands(self, data: Data) -> Operands:
        m, n, k = self.shape
        outputs = data.empty(m, n // 2, dtype=FP8), data.empty(m, n // 256, dtype=F32)
        return data.normal(m, k), data.normal(n, k, std=k**-0.5), *outputs

    def formula(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        return quantize(swiglu(*inputs))

    def reference(self, *inputs: Tensor) -> Tensor:
        return swiglu(*[x.float() for x in inputs])

    def peer_triton(self, *_: Tensor) -> list[Method]:
        return triton_peers.swiglu()


class LogSumExp(Formula):
    """Rows x vocabulary x K."""

    kernel = "logsumexp"
    tiny = (40, 200, 64)
    tolerance = 3e-4

    def operands(self, data: Data) -> Operands:
        m, v, k = self.shape
        return data.normal(m, k), data.normal(v, k, std=k**-0.5), data.empty(m, dtype=F32)

    def formula(self, *inputs: Tensor) -> Tensor:
        x, w = inputs
        return (x @ w.T).float().logsumexp(1)

    def peer_triton(self, *_: Tensor) -> list[Method]:
        return triton_peers.logsumexp()


class Nearest(Formula):
    """Queries x keys x D. Near ties may go either way, so a result is judged by the score of its key."""

    kernel = "nearest"
    tiny = (40, 200, 64)
    tolerance = 6e-3  # PyTorch compares scores in bf16

    def operands(self, data: Data) -> Operands:
        m, n, d = self.shape
        return data.normal(m, d), data.normal(n, d), data.empty(m, dtype=torch.int32)

    def formula(self, *inputs: Tensor) -> Tensor:
        queries, keys = inputs
        return (queries @ keys.T).argmax(1)

    def reference(self, *inputs: Tensor) -> Tensor:
        queries, keys = inputs
        return (queries.float() @ keys.float().T).amax(1)

    def observe(self, result: Tensor, *inputs: Tensor) -> Tensor:
        queries, keys = inputs
        inside = result.clamp(0, len(keys) - 1)
        return (queries.float() * keys[inside].float()).sum(1).where(inside == result, math.nan)

    def peer_triton(self, *_: Tensor) -> list[Method]:
        return triton_peers.nearest()


class Attention(Workload):
    """Batch x heads x length x head size. The variant is "causal" or empty."""

    kernel = "attention"
    tiny = (1, 2, 140, 64)
    tolerance = 3e-2  # the probabilities are rounded to bf16

    def operands(self, data: Data) -> Operands:
        return *[data.normal(*self.shape) for _ in "qkv"], self.shape[3] ** -0.5, data.empty(*self.shape)

    def defines(self) -> dict[str, str | int]:
        return {"CAUSAL": int(self.variant == "causal")}

    def flops(self) -> int:
        return math.prod(self.shape) * self.shape[2] * (2 if self.variant == "causal" else 4)

    def reference(self, *inputs: Any) -> Tensor:
        q, k, v, scale = inputs
        mask = q.new_full((self.shape[2],) * 2, -math.inf if self.variant == "causal" else 0, dtype=F32).triu_(1)
        scores = (torch.baddbmm(mask, q[b].float(), k[b].float().mT, alpha=scale) for b in range(len(q)))
        return torch.stack([s.softmax(-1) @ v[b].float() for b, s in enumerate(scores)])

    def backend(self, backend: SDPBackend) -> list[Method]:
        def call(q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
            with sdpa_kernel(backend):
                return functional.scaled_dot_product_attention(q, k, v, is_causal=self.variant == "causal", scale=scale)

        return self.eager(call)

    def peer_cudnn(self, *_: Any) -> list[Method]:
        return self.backend(SDPBackend.CUDNN_ATTENTION)

    def peer_flash(self, *_: Any) -> list[Method]:
        return self.backend(SDPBackend.FLASH_ATTENTION)


class PagedAttention(Workload):
    """One decoding step: batch x key heads x query heads for each x length x head size, over shuffled pages."""

    kernel = "attention_paged"
    tiny = (2, 2, 4, 80, 64)
    tolerance = Attention.tolerance
    page = 16

    def operands(self, data: Data) -> Operands:
        batch, heads, group, length, d = self.shape
        pages = batch * length // self.page
        table = data.indices(random.Random(0).sample(range(pages), pages)).view(batch, -1)
        q, cache = data.normal(batch, heads, group, d), [data.normal(pages, self.page, heads, d) for _ in "kv"]
        return q, *cache, table, data.indices([length] * batch), d**-0.5, torch.empty_like(q)

    def flops(self) -> int:
        return 4 * math.prod(self.shape)

    def reference(self, *inputs: Any) -> Tensor:
        q, k, v, table, _, scale = inputs
        keys, values = (cache[table].flatten(1, 2).transpose(1, 2).float() for cache in (k, v))
        return (q.float() @ keys.mT * scale).softmax(-1) @ values

    def peer_triton(self, *_: Any) -> list[Method]:
        return triton_peers.paged_attention()


class MemoryBound(Formula):
    """Rows x columns of bf16."""

    tiny = (20, 256)

    def operands(self, data: Data) -> Operands:
        return data.normal(*self.shape), data.empty(*self.shape)

    def flops(self) -> int:
        return 0

    def peer_copy(self, *operands: Any) -> list[Method]:
        """Not a peer but the yardstick: a copy that moves as many bytes, by the driver or by a kernel."""
        length = sum(x.nbytes for x in operands if isinstance(x, Tensor)) // 8
        pair = tuple(Data(operands[0].device.type).scales(length) for _ in range(2))
        copies = (lambda source, target: target.copy_(source)), (lambda source, target: torch.neg(source, out=target))
        return [Method(copy, pair, checked=False) for copy in copies]


class RmsNorm(MemoryBound):
    kernel = "rmsnorm"

    def operands(self, data: Data) -> Operands:
        return data.normal(*self.shape), data.normal(self.shape[1]), 1e-6, data.empty(*self.shape)

    def formula(self, *inputs: Any) -> Tensor:
        x, weight, eps = inputs
        return functional.rms_norm(x, weight.shape, weight, eps)


class Softmax(MemoryBound):
    kernel = "softmax"

    def formula(self, *inputs: Tensor) -> Tensor:
        return inputs[0].softmax(1)


class Transpose(MemoryBound):
    kernel = "transpose"
    tolerance = 0

    def operands(self, data: Data) -> Operands:
        return data.normal(*self.shape), data.empty(*reversed(self.shape))

    def formula(self, *inputs: Tensor) -> Tensor:
        return inputs[0].T.contiguous()


class Quantize(Quantized, MemoryBound):
    kernel = "quantize_fp8"

    def operands(self, data: Data) -> Operands:
        m, k = self.shape
        return data.normal(m, k), data.empty(m, k, dtype=FP8), data.empty(m, k // 128, dtype=F32)

    def formula(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        return quantize(inputs[0])

    def reference(self, *inputs: Tensor) -> Tensor:
        return inputs[0].float()
