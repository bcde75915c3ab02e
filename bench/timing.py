"""Timing by the method of docs/benchmarks.md: calls on rotating operands, replayed from one CUDA graph."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .workload import Operands, cdiv

ROTATION_BYTES = 1 << 30
# Code that is far too slow must not use up the run.
SLOW_SECONDS = 0.03  # a longer call is timed once
LONGEST_ROTATION_SECONDS = 0.05


class Effort(NamedTuple):
    replays: int
    replay_seconds: float
    pause_seconds: float  # keeps the power cap from setting the clock


FULL, QUICK = Effort(7, 0.010, 0.030), Effort(3, 0.003, 0.009)


class CaptureError(Exception):
    """A call failed while it was captured, which leaves the stream unfit for further use."""


def byte_count(operands: Operands) -> int:
    return sum(x.nbytes for x in operands if isinstance(x, torch.Tensor))


def rotation(operands: Operands) -> list[Operands]:
    """The operands, and copies enough that a call finds none of its own in the cache."""
    copies = cdiv(ROTATION_BYTES, byte_count(operands)) - 1 if operands[0].is_cuda else 0
    return [
        operands,
        *(tuple(x.clone() if isinstance(x, torch.Tensor) else x for x in operands) for _ in range(copies)),
    ]


def gpu_seconds(work: Callable[[], Any]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(400_000)  # cycles; the host queues the work meanwhile
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def capture(call: Callable[..., Any], sets: list[Operands], count: int) -> tuple[Any, list[Any]]:
    """A graph of `count` calls, and each set's last result. Holding those makes allocated outputs rotate too."""
    graph, results = torch.cuda.CUDAGraph(), [None] * len(sets)
    try:
        graph.capture_begin()  # torch.cuda.graph would spend longer collecting garbage than the timing takes
        for index in range(count):
            results[index % len(sets)] = None
            results[index % len(sets)] = call(*sets[index % len(sets)])
        graph.capture_end()
    except Exception as error:
        raise CaptureError(f"under graph capture: {error}") from error
    graph.replay()
    return graph, results


def time_calls(call: Callable[..., Any], sets: list[Operands], effort: Effort) -> tuple[list[float], Any]:
    """The seconds of one call in each replay, and the first set's result."""
    results: list[Any] = []
    if not sets[0][0].is_cuda:
        start = time.perf_counter()
        results.append(call(*sets[0]))
        return [time.perf_counter() - start], results[0]
    alone = gpu_seconds(lambda: results.append(call(*sets[0])))
    if alone > SLOW_SECONDS:
        return [alone], results[0]
    sets = sets[: max(1, int(LONGEST_ROTATION_SECONDS / alone))]
    graph, results = capture(call, sets, len(sets))
    turns = round(effort.replay_seconds / gpu_seconds(graph.replay))
    count = max(turns, 1) * len(sets)
    if turns > 1:
        graph, results = capture(call, sets, count)
    torch.cuda.synchronize()
    samples = []
    for _ in range(effort.replays):
        time.sleep(effort.pause_seconds)
        samples.append(gpu_seconds(graph.replay) / count)
    return samples, results[0]


def summarize(samples: list[float]) -> dict[str, float]:
    median = statistics.median(samples)
    return {"us": median * 1e6, "spread": (max(samples) - min(samples)) / median}
