"""`python -m bench.simulator`: how long the simulator takes over a 512 x 512 x 512 bf16 GEMM. It needs no GPU."""

import argparse
import statistics
import time

import ml_dtypes
import numpy as np
import tilec

from . import KERNELS

SIZE, RUNS = 512, 3


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.simulator", description=__doc__)
    parser.add_argument("targets", nargs="*", default=["sm_90a"], metavar="ARCH")
    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE)).astype(ml_dtypes.bfloat16)
    reference = a.astype(np.float32) @ b.astype(np.float32).T
    for target in parser.parse_args().targets:
        gemm = tilec.load(KERNELS / "gemm.tile", host="sim", target=target).gemm
        gemm.warm(a, b)
        samples = []
        for _ in range(RUNS):
            start = time.perf_counter()
            c = gemm(a, b)
            samples.append(time.perf_counter() - start)
            np.testing.assert_allclose(c.astype(np.float32), reference, rtol=1e-2, atol=1e-2)
        print(f"{target}: {statistics.median(samples):.2f} s with all checks on (median of {RUNS})", flush=True)


if __name__ == "__main__":
    main()
