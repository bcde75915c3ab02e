"""`python -m bench.compiler`: the processor time and memory that the compiler takes. It needs no GPU."""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from library import native
from library.cases import CASES
from library.checks import large_dims
from library.run import open_kernel

from . import BUILD, KERNELS, ROOT

TARGET, SMS = "sm_90a", 132
# Kernel: its sizes, and the dimension that takes each new value.
SWEEPS = {
    "gemm": ({"N": 4096, "K": 4096}, "M"),
    "gemm_fp8_blockwise": ({"N": 4096, "K": 7168}, "M"),
    "grouped_gemm": ({"E": 8, "N": 4096, "K": 7168}, "M"),
    "grouped_gemm_fp8": ({"E": 8, "N": 4096, "K": 7168}, "T"),
    "swiglu": ({"N": 14336, "K": 4096}, "M"),
    "attention": ({"B": 4, "H": 16, "HKV": 16, "D": 128}, "S"),
}
LONGEST = 8192
# A child's peak memory starts from its parent's, so a small process stands between.
PARENT = """import os, sys
_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)
sys.exit(status != 0)"""


def new_shapes(name: str, count: int) -> Iterator[float]:
    """The seconds that a launch spends on each shape that is new, but whose code is not."""
    sizes, varied = SWEEPS[name]
    device = native.open_device("sim", TARGET, sm_count=SMS)
    with native.Kernel((KERNELS / f"{name}.tile").read_text(), name, verify=False) as kernel:
        for size in random.Random(0).sample(range(1, LONGEST + 1), count):
            args, variants = kernel.unplaced_arguments({**sizes, varied: size}), kernel.variant_count()
            start = time.thread_time()
            device.load(kernel, args)
            seconds = time.thread_time() - start
            if kernel.variant_count() == variants:
                yield seconds


def show_shapes(names: list[str], count: int, runs: int) -> None:
    print(f"{'A new shape, in us':28} {'median':>8} {'9 in 10':>8} {'most':>8}")
    for name in names:
        repeats = zip(*(list(new_shapes(name, count)) for _ in range(runs)), strict=True)
        times = sorted(1e6 * statistics.median(seconds) for seconds in repeats)
        print(f"{name:28} {statistics.median(times):8.0f} {times[len(times) * 9 // 10]:8.0f} {times[-1]:8.0f}")


def usage(command: list[Any], runs: int) -> tuple[float, float]:
    """A whole process: its median seconds, and its peak bytes."""
    lines = [subprocess.check_output([sys.executable, "-S", "-c", PARENT, *command]).split() for _ in range(runs)]
    return statistics.median(float(line[0]) for line in lines), max(float(line[1]) for line in lines)


def compile_options(name: str) -> list[str]:
    case = next(case for case in CASES if case.kernel == name)
    with open_kernel(case) as kernel:
        return [f"--dim={dim}={size}" for dim, size in large_dims(case, kernel).items()]


def show_sources(names: list[str], runs: int) -> None:
    ptxas = Path(subprocess.check_output(ROOT / "scripts/find-cuda", text=True).strip()) / "bin/ptxas"
    print(f"{'Source to PTX':32} {'tilec ms':>9} {'ptxas ms':>9} {'ratio':>6} {'MB':>5}")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        ptx, cubin = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        for name in names:
            command = [BUILD / "tilec", "compile", KERNELS / f"{name}.tile", "--arch", TARGET, "-o", ptx]
            ours, peak = usage(command + compile_options(name), runs)
            theirs, _ = usage([ptxas, f"-arch={TARGET}", ptx, "-o", cubin], runs)
            ratios.append(ours / theirs)
            print(f"{name:32} {ours * 1e3:9.1f} {theirs * 1e3:9.1f} {ratios[-1]:6.2f} {peak / 1e6:5.0f}", flush=True)
    within = sum(ratio <= 0.5 for ratio in ratios)
    print(f"Geometric mean {statistics.geometric_mean(ratios):.2f}; {within} of {len(ratios)} within a half")


def main() -> None:
    known = sorted(path.stem for path in KERNELS.glob("*.tile"))
    parser = argparse.ArgumentParser(prog="python -m bench.compiler", description=__doc__)
    parser.add_argument("part", choices=["shapes", "sources"], help="choosing for new shapes, or source to PTX")
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", help="by default, all that the part has")
    parser.add_argument("--shapes", type=int, default=1000, help="for each kernel (1000)")
    parser.add_argument("--runs", type=int, default=5, help="of each process or sweep; the median counts (5)")
    options = parser.parse_args()
    if options.part == "shapes":
        known = list(SWEEPS)
    if unknown := set(options.kernels) - set(known):
        parser.error(f"there is no {unknown.pop()}; the kernels are {', '.join(known)}")
    if options.part == "shapes":
        show_shapes(options.kernels or known, options.shapes, options.runs)
    else:
        show_sources(options.kernels or known, options.runs)


if __name__ == "__main__":
    main()
