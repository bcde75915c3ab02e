"""Inside a worker: compiling, checking and timing one contender on one row."""

import functools
import math
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tilec
import torch

from . import KERNELS, timing
from .rows import Row
from .workers import Result, deadline
from .workload import Data, Method, Operands

OURS = "tilec"
COMPILE_SECONDS, FIRST_RUN_SECONDS, TIMING_SECONDS = 120, 3, 10  # deadlines on a GPU
HELD_BYTES = 24 << 30  # more cached memory than this goes back to the driver


class Job(NamedTuple):
    row: Row
    contender: str  # OURS or a peer
    pins: str = ""


class Settings(NamedTuple):
    device: str  # "gpu", "sim" or "eval"
    target: str | None
    effort: timing.Effort


class WrongResult(Exception):
    pass


class Case:
    """A row's data, which its contenders share."""

    def __init__(self, row: Row, settings: Settings) -> None:
        self.row, self.settings, self.workload = row, settings, row.workload
        self.on_gpu = settings.device == "gpu"
        self.operands = self.workload.operands(Data("cuda" if self.on_gpu else "cpu"))
        self.inputs = self.operands[: -self.workload.output_count]

    @functools.cached_property
    def sets(self) -> list[Operands]:
        return timing.rotation(self.operands)

    @functools.cached_property
    def expected(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The reference, and what each element's error is measured against."""
        reference = self.workload.reference(*self.inputs)
        rms = reference.norm(dim=-1, keepdim=True) / math.sqrt(reference.shape[-1])
        return reference, reference.abs().add_(rms).clamp_(min=1e-30)

    def kernel(self, pins: str) -> tilec.Kernel:
        host = "eval" if self.on_gpu else self.settings.device
        options = {"defines": self.workload.defines(), "pins": pins, "host": host, "target": self.settings.target}
        return tilec.load(KERNELS / f"{self.workload.kernel}.tile", **options)[self.workload.kernel]

    def peer(self, name: str) -> list[Method]:
        return getattr(self.workload, f"peer_{name}")(*self.operands)

    def poison(self, operands: Operands) -> None:
        for output in operands[-self.workload.output_count :]:
            output.view(torch.uint8).fill_(0xFF)

    def check(self, method: Method, result: Any, when: str) -> float:
        """The largest error of any element."""
        if not method.checked:
            return 0
        reference, magnitude = self.expected
        errors = (self.workload.observe(method.restore(result), *self.inputs) - reference).abs_().div_(magnitude)
        worst = errors.max().item()
        if worst <= self.workload.tolerance:
            return worst
        wrong = ~(errors <= self.workload.tolerance)
        first = [int(i) for i in np.unravel_index(wrong.to(torch.uint8).argmax().item(), tuple(wrong.shape))]
        counts = f"{wrong.sum().item()} of {wrong.numel()} elements, {errors.isnan().sum().item()} NaN or unwritten"
        raise WrongResult(f"WRONG {when}: {counts}; first at {first}, worst error {errors.nan_to_num().max():.2g}")

    def time(self, method: Method, effort: timing.Effort, limit: int) -> Result:
        """Checks a first call, which has `limit` seconds, then times it and checks again."""
        operands = method.operands or self.operands
        self.poison(operands)
        self.deadline(limit)
        result = method.call(*operands)
        if self.on_gpu:
            torch.cuda.synchronize()
        self.deadline(COMPILE_SECONDS)  # the first reference loads cuBLAS
        self.check(method, result, "on the first call")
        sets = timing.rotation(method.operands) if method.operands else self.sets
        self.poison(operands)
        self.deadline(TIMING_SECONDS)
        samples, result = timing.time_calls(method.call, sets, effort)
        return {**timing.summarize(samples), "worst_error": self.check(method, result, "when timed")}

    def deadline(self, seconds: int) -> None:
        deadline(seconds if self.on_gpu else 10 * COMPILE_SECONDS)

    def best(self, methods: list[Method]) -> int:
        """The fastest configuration that works."""
        times, failure = {}, None
        for index, method in enumerate(methods):
            try:
                times[index] = self.time(method, timing.QUICK, COMPILE_SECONDS)["us"]
            except timing.CaptureError:
                raise
            except Exception as error:
                failure = error
        if failure and not times:
            raise failure
        return min(times, key=times.__getitem__)


class Runner:
    """One worker's state: the case of the latest job."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.latest: Case | None = None

    def case(self, row: Row, held_bytes: int) -> Case:
        deadline(COMPILE_SECONDS)
        if self.latest and self.latest.row != row:
            self.latest = None
        if self.settings.device == "gpu":
            torch.cuda.set_stream(own_stream())
            if torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > held_bytes:
                torch.cuda.empty_cache()
        self.latest = self.latest or Case(row, self.settings)
        return self.latest

    def warm(self, job: Job) -> Result:
        """Fills the disk caches. Nothing of ours runs, since other workers share the GPU."""
        case = self.case(job.row, 0)
        if job.contender == OURS:
            case.kernel(job.pins).warm(*case.operands)
            return {}
        methods = case.peer(job.contender)
        # Rows share configurations, so workers that start with different ones find the others compiled.
        for method in random.sample(methods, len(methods)):
            guarded(lambda method: {"result": method.call(*(method.operands or case.operands))}, method)
        return {}

    def measure(self, job: Job) -> Result:
        case = self.case(job.row, HELD_BYTES)
        facts = {"bytes": timing.byte_count(case.operands), "device": self.device_name()}
        if job.contender != OURS:
            methods = case.peer(job.contender)
            index = case.best(methods) if len(methods) > 1 else 0
            return {**facts, **case.time(methods[index], self.settings.effort, COMPILE_SECONDS), "config": index}
        kernel = case.kernel(job.pins)
        kernel.warm(*case.operands)
        if self.settings.device != "eval":
            facts["schedule"] = kernel.emit("schedule", *case.operands).strip()
        return {
            **facts,
            **guarded(lambda call: case.time(Method(call), self.settings.effort, FIRST_RUN_SECONDS), kernel),
        }

    def device_name(self) -> str:
        return torch.cuda.get_device_name() if self.settings.device == "gpu" else self.settings.device


@functools.cache
def own_stream() -> Any:
    """The default stream cannot be captured."""
    return torch.cuda.Stream()


def guarded(function: Callable[[Any], Result], argument: Any) -> Result:
    """Turns an exception into a result, which is fatal if CUDA is no longer usable."""
    try:
        return function(argument)
    except Exception as error:
        known = isinstance(error, tilec.Error | WrongResult | timing.CaptureError)
        result: Result = {"error": str(error) if known else f"{type(error).__name__}: {error}"}
        if isinstance(error, timing.CaptureError):
            return {**result, "fatal": True}
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        result["fatal"] = True
    return result
