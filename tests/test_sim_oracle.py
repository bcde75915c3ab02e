"""The simulator gets the right product from another compiler's PTX, which real Hopper and Blackwell cards run."""

import json
import re

import ml_dtypes
import numpy as np
import pytest
from conftest import ROOT
from simulator import Map, run

ORACLE = next((up / "shared/oracle" for up in ROOT.parents if (up / "shared/oracle").is_dir()), None)
NO_ORACLE = [pytest.param(None, marks=pytest.mark.skip(reason="../shared/oracle is absent"))]


def make_operand(name, rows, k, rng):
    """Gives the values, their stored form and their scales, chosen so that every sum is exact."""
    if "fp4" in name:
        codes = rng.integers(0, 16, (rows, k), np.uint8)
        values = codes.view(ml_dtypes.float4_e2m1fn).astype(np.float64)
        stored = codes[:, 0::2] | codes[:, 1::2] << 4
    else:
        values = rng.integers(-4, 5, (rows, k)).astype(np.float64)
        stored = values.astype(ml_dtypes.float8_e4m3fn if "fp8" in name else ml_dtypes.bfloat16)
    if not name.startswith(("mx", "nv")):
        return values, stored, None
    if name.startswith("nv"):
        block, scales = 16, rng.choice([0.5, 1, 1.5, 2], (rows, k // 16)).astype(ml_dtypes.float8_e4m3fn)
    else:
        block, scales = 32, rng.choice([0.5, 1, 2, 4], (rows, k // 32)).astype(ml_dtypes.float8_e8m0fnu)
    values = values * np.repeat(scales.astype(np.float64), block, axis=1)
    scales = scales.view(np.uint8)
    if "tiled" in name or "tma" in name:
        scales = scales.reshape(rows // 128, 4, 32, -1, 4).transpose(0, 3, 2, 1, 4).reshape(1, rows // 128, -1, 2, 256)
    return values, stored, np.ascontiguousarray(scales)


@pytest.mark.parametrize("path", sorted(ORACLE.glob("*.ptx")) if ORACLE else NO_ORACLE, ids=lambda p: p and p.stem)
def test_product(path):
    ptx, meta = path.read_text(), json.loads(path.with_suffix(".json").read_text())
    tile, rng = meta["constants"], np.random.default_rng(1)
    m, n, k = 2 * tile["BM"], 2 * tile["BN"], 5 * tile["BK"]
    (a, stored_a, scales_a), (b, stored_b, scales_b) = (make_operand(path.name, rows, k, rng) for rows in (m, n))
    params = [x for x in (stored_a, stored_b, scales_a, scales_b) if x is not None]
    if path.stem == "bf16_tma_ws.sm90":
        # Its two consumers each get half of A in a copy of 8192 bytes, although the .json gives the whole tile.
        meta["tensordesc_meta"][0]["block_size"][0] //= 2
    for i, form in reversed(list(enumerate(meta["tensordesc_meta"]))):
        array, box = params[i], form["block_size"]
        if form["swizzle"]:
            box = [*box[:-1], min(box[-1], (16 << form["swizzle"]) // array.itemsize)]
        strides = [stride // array.itemsize for stride in array.strides]
        params[i : i + 1] = Map(array, box, form["swizzle"]), *array.shape, *strides
    c = np.full((m, n), np.nan, np.float32)
    threads = int(re.search(r"\.reqntid (\d+)", ptx)[1])
    grid = (2 * meta["num_ctas"], 2)
    run(ptx, *params, c, m, n, k, 0, 0, grid=grid, block=threads, shared=meta["shared"], checked=False)
    np.testing.assert_array_equal(c, a @ b.T)
