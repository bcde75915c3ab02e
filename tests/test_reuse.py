"""Earlier launches do not change a result, though a shape may borrow their code (docs/tuning.md)."""

import ctypes
import json
import re
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from library import native

pytestmark = pytest.mark.unsanitized
SMS = 4
DEFINES = {"gemm": {"OUT": "f32"}}  # rounding to 16 bits would hide most differences


def open_kernel(name):
    return native.Kernel((native.ROOT / "kernels" / f"{name}.tile").read_text(), name, DEFINES.get(name), verify=False)


def random_bytes(param, count):
    """Finite numbers with every bit of the fraction in use, so that a sum in another order would show."""
    random, name = np.random.default_rng(count), native.type_name(param.type)
    if name == "fp8e4m3":
        return (random.integers(0, 0x60, count) | random.integers(0, 2, count) << 7).astype(np.uint8)
    bits = random.standard_normal(count // (2 if name == "bf16" else 4), np.float32).view(np.uint32)
    return (bits >> 16).astype(np.uint16) if name == "bf16" else bits


def result(kernel, device, dims):
    with device:
        args = kernel.unplaced_arguments(dims)
        for index, param in enumerate(kernel.params):
            _, size = kernel.dense(index, dims)
            args[index].data = device.alloc(size)
            device.write(args[index].data, random_bytes(param, size))
        device.launch(kernel, args, {})
        return device.read(args[-1].data, np.empty(size, np.uint8))


def schedule(kernel, device, dims, loads=True):
    args = kernel.unplaced_arguments(dims)
    pins = kernel.text("schedule", native.request(device=device.handle, args=args, arg_count=len(args)))
    if loads:
        device.load(kernel, args)
    return pins


@pytest.mark.parametrize("name", ["gemm_fp8_blockwise", "gemm_w4"])
def test_borrowed_code_splits_sums_as_the_schedule_that_the_passes_accept(name):
    """On this target they sometimes pass over the model's first choice."""
    device, borrowings = native.open_device("sim", "sm_80", sm_count=108), 0
    with open_kernel(name) as seasoned, open_kernel(name) as fresh:
        for seed in range(80):
            dims = {"M": int(2 ** Random(seed).uniform(0, 12)), "N": 1024, "K": 7168}
            got, own = schedule(seasoned, device, dims), schedule(fresh, device, dims, loads=False)
            assert re.findall(r"split = \d+", got) == re.findall(r"split = \d+", own), dims
            borrowings += got != own
    assert borrowings


def test_a_first_choice_that_spills_gives_way_to_one_with_its_split(tilec):
    """A launch relies on this when it borrows code without running the passes."""
    passed_over = 0
    for rows in range(32, 1024, 48):
        dims = [f"--dim=M={rows}", "--dim=N=1024", "--dim=K=7168"]
        report = tilec("schedule", "candidates", "kernels/gemm_w4.tile", "--arch=sm_80", "--json", *dims)
        listed = json.loads(report.stdout)["schedules"]
        chosen = next(entry for entry in listed if entry["verdict"] == "chosen")
        assert re.findall(r"split = \d+", chosen["block"]) == re.findall(r"split = \d+", listed[0]["block"]), rows
        passed_over += chosen is not listed[0]
    assert passed_over


@pytest.mark.parametrize("name, sizes", [("gemm", {"N": 256, "K": 384}), ("gemm_fp8_blockwise", {"N": 256, "K": 512})])
def test_borrowed_code_gives_the_same_bits(name, sizes):
    device, agree = native.open_device("sim", "sm_90a", sm_count=SMS, unchecked=True), {}
    with open_kernel(name) as seasoned:
        for rows in range(8, 520, 24):
            dims = {**sizes, "M": rows}
            with open_kernel(name) as alone:
                pair = schedule(seasoned, device, dims), schedule(alone, device, dims, loads=False)
                if pair[0] != pair[1] and pair not in agree and len(agree) < 3:
                    agree[pair] = np.array_equal(result(seasoned, device, dims), result(alone, device, dims))
    assert agree and all(agree.values()), agree


def test_a_bundle_tells_a_sliding_window_from_other_views(tilec, tmp_path):
    """A window has two strides of 1, so it suits code for columns, which the next view of its shape does not."""
    source = (
        "kernel copy(x: f32[M, N], out y: f32[M, N]) { parallel m in tiles(M), n in tiles(N) { y[m, n] = x[m, n] } }"
    )
    tilec("build", "-", "--arch", "sm_90a", "--layout", "x=col", "--ptx-only", "-o", tmp_path / "k", input=source)
    bundle, values = (tmp_path / "k.tilec").read_bytes(), np.arange(15, dtype=np.float32)
    program = native.make("load", bundle, ctypes.c_size_t(len(bundle)))
    kernel = SimpleNamespace(handle=native.make("kernel_create", program, None))
    with native.open_device("sim", "sm_90a") as device:
        x, y, f32 = device.alloc(60), device.alloc(60), native.library().tilec_type_find(b"f32")
        device.write(x, values)
        for step in (1, 5):
            device.launch(kernel, [native.Arg(f32, x, 2, (3, 5), (step, 1)), native.Arg(f32, y, 2, (3, 5))], {})
            expected = np.arange(3)[:, None] * step + np.arange(5)
            np.testing.assert_array_equal(device.read(y, np.empty((3, 5), np.float32)), expected)


NORMED = """kernel normed(a: bf16[M, K], b: bf16[N, K], out c: f32[M, N]) {
  parallel m in tiles(M), n in tiles(N) {
    var acc = zeros(f32, m, n); var squares = zeros(f32, m)
    for k in tiles(K) {
      acc += a[m, k] @ b[n, k].T
      squares += sum((a[m, k] as f32) * (a[m, k] as f32), axis = 1)
    }
    c[m, n] = acc * squares[:, None]
  }
}"""


def test_a_sum_beside_the_product_keeps_its_bits():
    """Its order follows from the tile and the team, which a product's does not."""
    device = native.open_device("sim", "sm_90a", sm_count=SMS, unchecked=True)
    with native.Kernel(NORMED, "normed", verify=False) as seasoned:
        for rows in range(8, 520, 40):
            dims = {"M": rows, "N": 256, "K": 512}
            with native.Kernel(NORMED, "normed", verify=False) as alone:
                assert np.array_equal(result(seasoned, device, dims), result(alone, device, dims)), rows
