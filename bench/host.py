"""What the host spends: compiling, loading from the cache, and launching. Each row gets a fresh process."""

import functools
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import tilec
import torch

from . import KERNELS, triton_peers
from .gemms import Gemm
from .measure import COMPILE_SECONDS, OURS
from .timing import summarize
from .workers import Result, deadline
from .workload import Data, Operands

GEMM = KERNELS / "gemm.tile"
LARGE, SMALL = (4096, 4096, 4096), (128, 128, 128)
COPIES = itertools.count()
LAUNCHES = 400  # in a row; fewer than the driver queues


def timed(step: Callable[..., Any], operands: Operands, calls: int = 1) -> Result:
    """The host's time for `step`, after one uncounted round. A single call includes the wait for its kernel."""
    samples = []
    for _ in range(6 if calls == 1 else 16):
        operands[-1].fill_(float("nan"))
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            result = step(*operands)
        if calls == 1:
            torch.cuda.synchronize()
        samples.append((time.perf_counter() - start) / calls)
    reference = operands[0].float() @ operands[1].float().T
    if not (result - reference).norm() <= 1e-2 * reference.norm():
        return {"error": "WRONG result"}
    return {**summarize(samples[1:]), "first_us": samples[0] * 1e6}


def operands(shape: tuple[int, int, int]) -> Operands:
    return Gemm(shape).operands(Data("cuda"))


def fresh_gemm(cache: bool, *args: Any) -> Any:
    """Parses and compiles again, under a new path, since a device keeps the code that it has loaded."""
    known = tilec.load(GEMM, cache=cache).gemm
    fresh = tilec.Kernel(type(known.source)(GEMM.read_bytes(), f"gemm{next(COPIES)}.tile"), "gemm", known.options)
    result = fresh(*args)
    if not cache and fresh.statistics()["compiled"] != 1:
        raise RuntimeError("the kernel was not compiled")
    return result


def fresh_triton_gemm(*args: Any) -> Any:
    triton_peers.kernels().strided_gemm.device_caches.clear()
    return triton_peers.strided_gemm(triton_peers.Config(128, 256, 64, 8, 3), *args)


def compile_row(contender: str) -> Result:
    """Source to a finished GEMM, with no cache of tilec, Triton or the driver. Triton keeps its C launcher."""
    os.environ.update(CUDA_CACHE_DISABLE="1", TRITON_ALWAYS_COMPILE="1")
    return timed(functools.partial(fresh_gemm, False) if contender == OURS else fresh_triton_gemm, operands(LARGE))


def fill_caches() -> None:
    timed(functools.partial(fresh_gemm, True), operands(LARGE))


def cached_row(contender: str) -> Result:
    """The same from the disk caches, which another process fills for tilec."""
    if contender == OURS:
        subprocess.run(
            [sys.executable, "-c", "import bench.host; bench.host.fill_caches()"], check=True, cwd=KERNELS.parent
        )
    return timed(functools.partial(fresh_gemm, True) if contender == OURS else fresh_triton_gemm, operands(LARGE))


def launch_row(contender: str) -> Result:
    """One call from Python with the output given."""
    if contender == OURS:
        return timed(tilec.load(GEMM).gemm, operands(SMALL), LAUNCHES)
    m, n, k = SMALL
    kernel = triton_peers.kernels().strided_gemm

    def triton(a: Any, b: Any, c: Any) -> Any:
        kernel[(4,)](a, b, c, m, n, k, k, 1, k, 1, 64, 64, 64)
        return c

    return timed(triton, operands(SMALL), LAUNCHES)


def allocating_row(contender: str) -> Result:
    """One call from Python that allocates its output."""
    gemm = tilec.load(GEMM).gemm if contender == OURS else torch.nn.functional.linear
    return timed(lambda a, b, _: gemm(a, b), operands(SMALL), LAUNCHES)


# Name: the measurement, and its peer.
ROWS = {
    "host/compile": (compile_row, "triton"),
    "host/cached": (cached_row, "triton"),
    "host/launch": (launch_row, "triton"),
    "host/launch-allocating": (allocating_row, "cublas"),
}


def measure(name: str, contender: str) -> Result:
    deadline(COMPILE_SECONDS)
    return {**ROWS[name][0](contender), "device": torch.cuda.get_device_name()}
