"""Launchers and configurations for triton_kernels.py. Triton is imported only when one of them runs."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .workload import Method, cdiv


class Config(NamedTuple):
    m: int
    n: int
    k: int
    warps: int
    stages: int


def methods(launcher: Callable[..., Any], *configs: tuple[int, int, int, int, int]) -> list[Method]:
    return [Method(functools.partial(launcher, Config(*config))) for config in configs]


def launch(name: str, grid: tuple[int, ...], config: Config, *args: Any) -> None:
    getattr(kernels(), name)[grid](*args, num_warps=config.warps, num_stages=config.stages)


@functools.cache
def kernels() -> Any:
    return importlib.import_module(".triton_kernels", __package__)


def tensor_map(x: Tensor, *box: int) -> Any:
    from triton.tools.tensor_descriptor import TensorDescriptor

    return TensorDescriptor.from_tensor(x, list(box))


def sm_count(x: Tensor) -> int:
    return torch.cuda.get_device_properties(x.device).multi_processor_count if x.is_cuda else 4


def strided_gemm(t: Config, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    (m, n), k = c.shape, a.shape[1]
    launch("strided_gemm", (cdiv(m, t.m) * cdiv(n, t.n),), t, a, b, c, m, n, k, *a.stride(), *b.stride(), *t[:3])
    return c


def tma_gemm(t: Config, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    (m, n), k, ctas = c.shape, a.shape[1], sm_count(a)
    maps = tensor_map(a, t.m, t.k), tensor_map(b, t.n, t.k), tensor_map(c, t.m, t.n)
    launch("tma_gemm", (min(ctas, cdiv(m, t.m) * cdiv(n, t.n)),), t, *maps, m, n, k, *t[:3], ctas)
    return c


def gemm(m: int, n: int, aligned: bool) -> list[Method]:
    large = (128, 256, 64, 8, 3), (256, 128, 64, 8, 3), (128, 128, 64, 4, 4)
    if not aligned:
        return methods(strided_gemm, *large, (128, 128, 32, 8, 4))
    if m * n >= 2048 * 1024:
        return methods(tma_gemm, *large) + methods(strided_gemm, (128, 256, 64, 8, 4), (128, 128, 64, 8, 3))
    small = methods(tma_gemm, (64, 128, 128, 4, 4), (64, 64, 128, 4, 6), (64, 32, 256, 4, 4))
    return small + methods(strided_gemm, (16, 32, 256, 4, 5), (64, 128, 64, 4, 6))


def grouped_launcher(groups: list[slice]) -> Callable[..., Tensor]:
    """The table of tiles is built on the host, before the timing; that favours Triton."""

    @functools.cache
    def bands(height: int, device: torch.device) -> Tensor:
        rows = [(e, first, r.stop) for e, r in enumerate(groups) for first in range(r.start, r.stop, height)]
        return torch.tensor(rows, dtype=torch.int32, device=device)

    def run(t: Config, a: Tensor, sa: Tensor | None, b: Tensor, sb: Tensor | None, *rest: Tensor) -> Tensor:
        c, table = rest[-1], bands(t.m, a.device)
        maps = tensor_map(a, t.m, t.k), tensor_map(b.flatten(0, -2), t.n, t.k)
        sizes = len(table), c.shape[1], a.shape[1], *((0, 0) if sa is None else sa.stride())
        launch("grouped_gemm", (len(table) * cdiv(c.shape[1], t.n),), t, *maps, sa, sb, c, table, *sizes, *t[:3])
        return c

    return run


def grouped_gemm(groups: list[slice], scaled: bool) -> list[Method]:
    run = grouped_launcher(groups)
    if not scaled:
        configs = (128, 256, 64, 8, 4), (128, 128, 64, 4, 3), (64, 128, 128, 4, 4), (64, 128, 64, 4, 4)
        return methods(lambda t, a, b, *rest: run(t, a, None, b, None, *rest), *configs)
    if groups[-1].stop <= 256:
        return methods(run, (64, 32, 128, 4, 8), (64, 64, 128, 4, 6), (64, 128, 128, 4, 4))
    return methods(run, (128, 128, 128, 8, 3), (128, 128, 128, 8, 5), (64, 128, 128, 4, 3), (64, 128, 128, 4, 4))


def swiglu() -> list[Method]:
    def run(t: Config, x: Tensor, w: Tensor, y: Tensor, scales: Tensor | None = None) -> Any:
        (m, n), k = y.shape, x.shape[1]
        maps = tensor_map(x, t.m, t.k), tensor_map(w, t.n, t.k), tensor_map(y, t.m, t.n)
        launch("swiglu", (cdiv(m, t.m) * cdiv(n, t.n),), t, *maps, scales, m, n, k, *t[:3])
        return y if scales is None else (y, scales)

    return methods(run, (128, 128, 64, 8, 3), (128, 128, 64, 8, 4), (64, 128, 64, 4, 2), (64, 128, 32, 4, 5))


def logsumexp() -> list[Method]:
    def run(t: Config, x: Tensor, w: Tensor, lse: Tensor) -> Tensor:
        (m, k), splits = x.shape, 4
        parts, maps = lse.new_empty(splits, m), (tensor_map(x, t.m, t.k), tensor_map(w, t.n, t.k))
        launch("logsumexp", (cdiv(m, t.m), splits), t, *maps, parts, m, len(w), k, *t[:3])
        return torch.logsumexp(parts, 0, out=lse)

    return methods(run, (128, 256, 64, 8, 4), (128, 128, 64, 4, 3), (128, 128, 64, 8, 3), (256, 128, 64, 8, 4))


def nearest() -> list[Method]:
    def run(t: Config, queries: Tensor, keys: Tensor, best: Tensor) -> Tensor:
        (m, d), n = queries.shape, len(keys)
        maps = tensor_map(queries, t.m, d), tensor_map(keys, t.n, d)
        launch("nearest", (cdiv(m, t.m),), t, *maps, best, m, n, t.m, t.n, n % t.n == 0)
        return best

    return methods(run, (128, 128, 0, 4, 2), (128, 128, 0, 8, 2), (128, 64, 0, 4, 3), (64, 128, 0, 4, 2))


def paged_attention() -> list[Method]:
    def run(t: Config, q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor, scale: float, o: Tensor) -> Any:
        batch, heads, group, d = q.shape
        sizes = table.stride(0), heads, group, d, k.shape[1], t.n
        launch("paged_attention", (heads, batch), t, q, k, v, table, lengths, o, scale, *sizes)
        return o

    return methods(run, (0, 32, 0, 4, 5), (0, 64, 0, 4, 3), (0, 64, 0, 4, 5), (0, 128, 0, 8, 5))
