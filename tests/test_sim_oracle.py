"""The simulator gets the right product from another compiler's PTX, which real Hopper and Blackwell cards run."""

import json
import re

import ml_dtypes
import numpy as np
import pytest
from conftest import ROOT
from simulator import Map, run

PLACES = [up / "shared/oracle" for up in ROOT.parents]
ORACLE = next((place for place in PLACES if place.is_dir()), PLACES[0])
MISPLACED = "bf16_tma_ws.sm90"

pytestmark = pytest.mark.skipif(not ORACLE.is_dir(), reason="../shared/oracle is absent")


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


def with_fences(ptx):
    """Adds the fences that the PTX ISA asks for and these files leave out."""
    before, after = "tcgen05.fence::before_thread_sync;", "tcgen05.fence::after_thread_sync;"
    ptx = re.sub(r"\b(bar|barrier)\.(sync|cluster)[^;]*;", rf"fence.proxy.async; {before} \g<0> {after}", ptx)
    return ptx.replace("bra.uni waitLoop;", f"bra.uni waitLoop; {after}")


def multiply(path, meta, m, n, k, grid, result_rows, checked=False):
    """Gives the kernel's result and the right one."""
    ptx, rng = path.read_text(), np.random.default_rng(1)
    (a, stored_a, scales_a), (b, stored_b, scales_b) = (make_operand(path.name, rows, k, rng) for rows in (m, n))
    params = [x for x in (stored_a, stored_b, scales_a, scales_b) if x is not None]
    for i, form in reversed(list(enumerate(meta["tensordesc_meta"]))):
        array, box = params[i], form["block_size"]
        if form["swizzle"]:
            box = [*box[:-1], min(box[-1], (16 << form["swizzle"]) // array.itemsize)]
        strides = [stride // array.itemsize for stride in array.strides]
        params[i : i + 1] = Map(array, box, form["swizzle"]), *array.shape, *strides
    c = np.full((result_rows, n), np.nan, np.float32)
    threads = int(re.search(r"\.reqntid (\d+)", ptx)[1])
    ptx = with_fences(ptx) if checked else ptx
    run(ptx, *params, c, m, n, k, 0, 0, grid=grid, block=threads, shared=meta["shared"], checked=checked)
    return c, a @ b.T


def description(path):
    return json.loads(path.with_suffix(".json").read_text())


NAMES = sorted({path.stem for path in ORACLE.glob("*.ptx")} - {MISPLACED}) or ["absent.sm100"]


@pytest.mark.parametrize(("name", "checked"), [(n, False) for n in NAMES] + [(n, True) for n in NAMES if "sm100" in n])
def test_product(name, checked):
    path = ORACLE / f"{name}.ptx"
    meta = description(path)
    m, n, k = (meta["constants"][side] * tiles for side, tiles in (("BM", 2), ("BN", 2), ("BK", 5)))
    np.testing.assert_array_equal(*multiply(path, meta, m, n, k, (2 * meta["num_ctas"], 2), m, checked))


def test_product_with_misplaced_rows():
    """This file splits each tile between two consumers, and its text has two faults.

    It expects copies of 64 rows of A where its .json says 128. And the second consumer adds its offset of 64 rows
    twice (`or.b32 %r7, %r16, 64`, then `add.s32 %r102, %r101, 64`), so its right products land 64 rows too low.
    """
    path = ORACLE / f"{MISPLACED}.ptx"
    meta = description(path)
    meta["tensordesc_meta"][0]["block_size"][0] = 64
    c, right = multiply(path, meta, 128, 256, 640, (1, 2), 192)
    np.testing.assert_array_equal(np.concatenate([c[:64], c[128:]]), right)
    assert np.isnan(c[64:128]).all()
