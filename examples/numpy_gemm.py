"""Runs a library kernel on NumPy arrays: on the evaluator, and then as PTX on the simulator. It needs no GPU."""

import numpy as np
import tilec

a, b = np.random.default_rng(0).standard_normal((2, 70, 96)).astype(np.float16)
reference = a.astype(np.float32) @ b.astype(np.float32).T

for host in ("eval", "sim"):
    gemm = tilec.library("gemm", defines={"T": "f16", "OUT": "f32"}, host=host).gemm
    print(f"{host}: largest error {np.abs(gemm(a, b) - reference).max():.1e}")
