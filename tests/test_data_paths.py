"""The ways that tiles move where the plain one is slow: each is taken when it should be, and gives right results."""

import re

import pytest
from library.native import ROOT

GEMM = ROOT / "kernels/gemm.tile"
PAGED = ROOT / "kernels/attention_paged.tile"
TILINGS = {
    "cooperative": "m.size=128; n.size=128; warps=8; mainloop=cooperative; swap=false",
    "pingpong": "m.size=128; n.size=192; warps=4; mainloop=pingpong; swap=false",
    "swapped": "m.size=160; n.size=256; warps=8; mainloop=cooperative; swap=true",
    "columns-shared-out": "m.size=64; n.size=256; warps=8; mainloop=cooperative; swap=false",
    "narrow-panels": "m.size=64; n.size=160; warps=4; mainloop=cooperative; swap=false",
    "mma-sync": "m.size=128; n.size=128; warps=8; mainloop=cooperative; mma=sync",
}


def dims(**sizes):
    return [word for name, size in sizes.items() for word in ("--dim", f"{name}={size}")]


@pytest.fixture
def tir(tilec):
    return lambda path, *args: tilec("compile", path, "--arch", "sm_90a", "--emit", "tir", *args).stdout


@pytest.fixture
def check(tilec):
    return lambda path, *args: tilec("check", path, "--device", "sim", "--verify", *args)


def packed(text):
    """The contiguous axis of each temporary."""
    return dict(re.findall(r"^temporary \W?(\w+)\.packed.* unit_axis=(\d)", text, re.MULTILINE))


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (dims(M=4096, N=4096, K=4096), {}),
        ([], {}),
        (dims(M=4096, N=4096, K=4099), {"a": "1", "b": "1"}),
        (dims(M=1024, N=8192, K=4104), {}),
        (dims(M=4096, N=4096, K=4112), {}),
        (dims(M=100, N=100, K=99), {}),
        (dims(M=8, N=4096, K=4099), {}),
        ([*dims(M=4096, N=4096, K=4099), "--set", "b.pack=false"], {"a": "1"}),
        ([*dims(M=4096, N=4096, K=4096), "--layout", "b=col"], {}),
        ([*dims(M=4096, N=4095, K=4096), "--layout", "b=col"], {"b": "0"}),
        ([*dims(M=4096, N=4096, K=4096), "--layout", "b=col", "-D", "T=fp8e4m3"], {"b": "1"}),
    ],
)
def test_what_is_packed(tir, args, expected):
    found = packed(tir(GEMM, *args))
    if "M=8" in args:  # A is small, so either choice is fair; B is read only once
        found.pop("a", None)
    assert found == expected


def test_an_aligned_operand_is_packed_if_its_rows_are_not_read_whole(tir, tmp_path):
    path = tmp_path / "strided.tile"
    path.write_text(GEMM.read_text().replace("b[n, k]", "b[n, 2 * k]"))
    assert packed(tir(path, *dims(M=4096, N=4096, K=4096))) == {"b": "0"}


def test_packed_operands_load_by_tma(tir):
    pack, product = tir(GEMM, *dims(M=4095, N=4097, K=4099)).split("\nkernel ")[1:]
    assert "param=a " in pack and "param=b " in pack
    assert "tma_load" in product and " = load " not in product


def test_a_printed_schedule_keeps_packing_off(tilec, tir):
    shape = dims(M=4096, N=4096, K=4099)
    block = tilec("compile", GEMM, "--emit", "schedule", "--set", "a.pack=false", *shape).stdout
    pins = re.findall(r"[\w.]+ = [^;\n]+", block)
    assert packed(tir(GEMM, *shape, "--set", "; ".join(pins))) == {"b": "1"}


@pytest.mark.parametrize(
    "args",
    [
        ["--offset", "a=1", "--pad", "b=2"],
        ["--layout", "a=col", "--layout", "b=col", "-D", "T=fp8e4m3"],
        ["--strides", "a=-200,2", "--strides", "b=0,1"],
        ["--arch", "sm_80"],
        ["--arch", "sm_75", "-D", "T=f16"],
        ["--dim", "K=0"],
    ],
    ids=" ".join,
)
def test_packing_keeps_the_result(check, args):
    depth = [] if "K=0" in args else dims(K=83)
    check(GEMM, "--exact", "--set", "pack=true", *dims(M=80, N=144), *depth, *args)


@pytest.mark.parametrize("kernel", ["gemm_w4", "gemm_fp8_blockwise", "gemm_bias", "batched_gemm"])
def test_any_input_can_be_packed(check, kernel):
    check(ROOT / f"kernels/{kernel}.tile", "--set", "pack=true", *dims(M=35, N=70, K=150))


@pytest.mark.parametrize("tiling", TILINGS)
@pytest.mark.parametrize(("columns", "out"), [(328, "bf16"), (329, "bf16"), (330, "bf16"), (329, "fp8e4m3")])
def test_staged_stores_keep_the_result(check, tiling, columns, out):
    check(GEMM, "--exact", "-D", f"OUT={out}", *dims(M=171, N=columns, K=16), "--set", TILINGS[tiling])


@pytest.mark.parametrize("args", [["--offset", "c=1"], ["--layout", "c=col"], ["--pad", "c=3"]], ids=" ".join)
def test_rows_may_start_anywhere(check, args):
    check(GEMM, "--exact", *dims(M=131, N=256, K=16), "--set", TILINGS["cooperative"], *args)


@pytest.mark.parametrize("tiling", TILINGS)
@pytest.mark.parametrize("columns", [4096, 4097])
def test_staging_takes_2_kib_for_each_warp(tir, tiling, columns):
    text = tir(GEMM, *dims(M=4096, N=columns, K=4096), "--set", TILINGS[tiling])
    warps = int(re.search(r"warps=(\d+)", TILINGS[tiling])[1])
    assert int(re.search(r"buffer c: .* stage_bytes=(\d+)", text)[1]) <= 2048 * warps
    assert ("tma_store" in text) == (columns == 4096)


def test_odd_rows_are_stored_in_words(tir):
    assert re.search(r"store .* vector=2 .*skewed", tir(GEMM, *dims(N=4097), "--set", TILINGS["pingpong"]))


@pytest.mark.parametrize(("page", "by_tma"), [(8, True), (16, True), (256, True), (4, False), (12, False)])
def test_pages_load_by_tma(tir, check, page, by_tma):
    args = ["-D", f"P={page}", *dims(B=2, HKV=2, G=4, D=64, L=40, PAGES=9), "--set", "n.size=64; mainloop=cooperative"]
    assert ("map=k" in tir(PAGED, *args)) == by_tma
    check(PAGED, *args, "table=integers:-1:10", "lengths=[150,64]", "scale=0.125")


@pytest.mark.parametrize("elem", ["bf16", "f32", "fp8e4m3"])
def test_a_transpose_stays_in_registers(tir, check, elem):
    args = [ROOT / "kernels/transpose.tile", "-D", f"T={elem}", *dims(M=208, N=144), "--set", "size=64; warps=4"]
    assert "buffer" not in tir(*args)
    check(*args)


@pytest.mark.parametrize(
    ("weights", "half"), [("u4", "bf16"), ("i4", "bf16"), ("u4", "f16"), ("u8", "f16"), ("i8", "f16")]
)
def test_every_zero_point_is_subtracted_exactly(check, tmp_path, weights, half):
    path = tmp_path / "zero.tile"
    path.write_text(f"""kernel zero(w: {weights}[M, N], z: u8[M], out y: {half}[M, N]) {{
      parallel m in tiles(M), n in tiles(N) {{ y[m, n] = (w[m, n] as {half}) - (z[m] as {half})[:, None] }}
    }}""")
    most = 1 << int(weights[1])
    least = -most // 2 if weights[0] == "i" else 0
    check(path, *dims(M=256, N=512), f"w=integers:{least}:{least + most}", "z=permutation")
