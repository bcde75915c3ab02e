"""What a benchmarked job provides: data, a reference, and the peers' ways to do it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

BF16, FP8, F32 = torch.bfloat16, torch.float8_e4m3fn, torch.float32
Operands = tuple[Any, ...]


@dataclass
class Method:
    """One way to do the job. `call` takes the inputs and then the outputs, and returns the outputs or its own."""

    call: Callable[..., Any]
    operands: Operands | None = None  # in place of the shared ones, for a peer that needs another layout
    restore: Callable[[Any], Any] = lambda result: result  # back to the shared layout; not timed
    checked: bool = True


class Data:
    """Seeded tensors, so that every process sees the same values."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.generator = torch.Generator(device).manual_seed(0)

    def normal(self, *shape: int, std: float = 1) -> Tensor:
        return self.empty(*shape).normal_(std=std, generator=self.generator)

    def fp8(self, *shape: int) -> Tensor:
        return self.normal(*shape, std=64).clamp_(-448, 448).to(FP8)

    def scales(self, *shape: int) -> Tensor:
        return self.empty(*shape, dtype=F32).uniform_(0.5 / 64, 1.5 / 64, generator=self.generator)

    def bytes(self, *shape: int, limit: int = 256) -> Tensor:
        return self.empty(*shape, dtype=torch.uint8).random_(limit, generator=self.generator)

    def indices(self, values: list[Any]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def empty(self, *shape: int, dtype: torch.dtype = BF16) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)


class Workload:
    """A subclass offers peer NAME by a method `peer_NAME(*operands)`, which gives the configurations to try."""

    kernel: ClassVar[str]  # in the library's file of the same name
    tiny: ClassVar[tuple[int, ...]]  # a shape that the simulator gets through
    tolerance: ClassVar[float] = 2e-2  # of each element, relative to its magnitude plus its row's RMS
    output_count: ClassVar[int] = 1

    def __init__(self, shape: tuple[int, ...], variant: str = "") -> None:
        self.shape, self.variant = shape, variant

    def operands(self, data: Data) -> Operands:
        """The kernel's arguments, outputs last."""
        raise NotImplementedError

    def reference(self, *inputs: Any) -> Tensor:
        """The result, computed in f32."""
        raise NotImplementedError

    def observe(self, result: Any, *inputs: Any) -> Tensor:
        """What of a result to compare with the reference."""
        return result

    def defines(self) -> dict[str, str | int]:
        return {}

    def flops(self) -> int:
        return 2 * math.prod(self.shape)

    def peers(self) -> list[str]:
        return [name.removeprefix("peer_") for name in dir(self) if name.startswith("peer_")]

    def eager(self, function: Callable[..., Any]) -> list[Method]:
        """A peer from a function of the inputs alone."""
        return [Method(lambda *operands: function(*operands[: -self.output_count]))]

    def compiled(self, function: Callable[..., Any], **options: Any) -> list[Method]:
        torch.compiler.reset()
        # Launch sizes tuned while other processes shared the GPU must not carry over to the timed run.
        options["autotune_local_cache"] = False
        return self.eager(torch.compile(function, dynamic=False, fullgraph=True, options=options))


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def column_major(x: Tensor) -> Tensor:
    return x.mT.contiguous().mT


def spread(scales: Tensor, like: Tensor, rows: int = 1) -> Tensor:
    """`like` in f32, times a scale for each block of `rows` x 128."""
    full = scales.repeat_interleave(rows, 0)[: like.shape[0]].repeat_interleave(128, 1)[:, : like.shape[1]]
    return like.float().mul_(full)
