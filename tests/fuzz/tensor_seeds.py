"""Writes small tensor files into a folder, for the fuzzer to start from."""

import sys
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

folder = Path(sys.argv[1])
values = np.arange(6).reshape(2, 1, 3)
for number, dtype in enumerate(["?", "u1", ">i2", "f2", ">f8", ml_dtypes.bfloat16, ml_dtypes.int4]):
    np.save(folder / f"row_{number}.npy", values.astype(dtype))
    np.save(folder / f"column_{number}.npy", values.astype(dtype).T)
tensors = {"bytes": values.astype("u1"), "floats": values.astype("f4"), "scalar": np.array(1), "empty": np.ones(0)}
save_file(tensors, folder / "several.safetensors", {"format": "pt"})
