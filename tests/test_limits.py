"""Long kernels, tiles at and past the limits, the choice among schedules that spill, and IR that reads back."""

import re
import subprocess

import pytest
from library.native import BUILD, ROOT
from long_programs import KINDS

STACK_BYTES, DATA_BYTES = 512 << 10, 300 << 20
GEMM = ROOT / "kernels/gemm.tile"
SQUARE = ("--dim=M=4096", "--dim=N=4096", "--dim=K=4096")


def lines_compiled(folder, kind, count, form):
    """Compiles with little stack and memory. Nothing is freed before the end, so the latter bounds the work too."""
    (path := folder / "long.tile").write_text(KINDS[kind](count))
    limits = ["prlimit", f"--stack={STACK_BYTES}", f"--data={DATA_BYTES}"]
    command = [*limits, BUILD / "tilec", "compile", path, "--arch=sm_90a", f"--emit={form}"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout.count("\n")


@pytest.mark.unsanitized
@pytest.mark.parametrize("kind", KINDS)
def test_code_grows_with_the_source_in_little_stack_and_memory(tmp_path, kind):
    assert lines_compiled(tmp_path, kind, 900, "tir") <= 5 * lines_compiled(tmp_path, kind, 300, "tir")
    lines_compiled(tmp_path, kind, 200, "ptx")


@pytest.mark.parametrize("kind", KINDS)
def test_long_kernels_are_right(tilec, tmp_path, kind):
    (path := tmp_path / "long.tile").write_text(KINDS[kind](3 if kind.startswith("nested") else 60))
    dims = ["--dim=M=16"] if kind == "parameters" else ["--dim=M=16", "--dim=N=16", "--dim=K=1", "at=uniform:0:16"]
    tilec("check", path, "--device=sim", "--arch=sm_90a", *dims)


def test_code_past_the_limit_is_refused(tilec, tmp_path):
    source = KINDS["arithmetic"](2000).replace("size = 16", "size = 256").replace("size = 32", "size = 512")
    (path := tmp_path / "long.tile").write_text(source)
    assert "more than 250000 operations on elements" in tilec("compile", path, "--arch=sm_90a", status=1).stderr


@pytest.mark.parametrize(
    ("length", "status", "message"),
    [(16384, 0, ""), (131072, 0, "spill to slow memory"), (2097152, 1, "each thread would hold 2048 elements")],
)
def test_a_long_row_fits_or_spills_or_is_refused(tilec, length, status, message):
    errors = tilec("compile", ROOT / "kernels/softmax.tile", "--arch=sm_90a", f"--dim=D={length}", status=status).stderr
    assert message in errors if message else not errors


def test_a_pinned_schedule_that_spills_is_kept_with_a_warning(tilec, ptxas):
    pins = [f"--set={pin}" for pin in ("m.size=256", "n.size=256", "warps=8")]
    result = tilec("compile", GEMM, "--arch=sm_80", *SQUARE, *pins)
    assert "spill to slow memory" in result.stderr
    assert ptxas(result.stdout, allow_spills=True)["stack_bytes"] > 0


def test_a_schedule_that_would_spill_is_passed_over(tilec, ptxas, tmp_path):
    """Three more tiles of the sum's size live through the loop, as no estimate from the product alone would know."""
    (path := tmp_path / "crowded.tile").write_text(
        """kernel crowded(a: bf16[M, K], b: bf16[N, K], x: f32[3, M, N], out c: f32[M, N]) {
          parallel m in tiles(M), n in tiles(N) {
            let p = x[0, m, n]
            let q = x[1, m, n]
            let r = x[2, m, n]
            var acc = p * q * r
            for k in tiles(K) { acc += a[m, k] @ b[n, k].T }
            c[m, n] = (acc * p + q) * r
          }
        }"""
    )
    for target in ("sm_80", "sm_90a"):
        assert ptxas(tilec("compile", path, f"--arch={target}", *SQUARE).stdout)["stack_bytes"] == 0


def team_barriers(tilec, kernel, *args):
    return len(re.findall(r"^ *sync(?! per_warp)", tilec("compile", kernel, "--emit=tir", *args).stdout, re.MULTILINE))


def test_only_barriers_that_order_something_stay(tilec, tmp_path):
    assert team_barriers(tilec, GEMM, "--arch=sm_75", *SQUARE) == 2
    assert team_barriers(tilec, ROOT / "kernels/rope.tile", "--arch=sm_80", "--dim=HALF=64") == 0
    (path := tmp_path / "turn.tile").write_text(
        "kernel turn(inout x: f32[B, 64, 64]) { parallel b in range(B) { x[b, :, :] = x[b, :, :].T * 2 } }"
    )
    assert team_barriers(tilec, path, "--arch=sm_80") > 0


@pytest.mark.parametrize(
    ("kernel", "args"),
    [
        ("gemm_fp8_blockwise", ["--arch=sm_90a"]),
        ("attention_backward", ["--arch=sm_80", "--dim=D=64"]),
        ("grouped_gemm_mx", ["--arch=sm_100a"]),
    ],
)
def test_finished_ir_reads_back(tilec, tmp_path, kernel, args):
    source, printed = ROOT / f"kernels/{kernel}.tile", tmp_path / "printed.tir"
    printed.write_text(tilec("compile", source, *args, "--emit=tir").stdout)
    assert tilec("compile", printed, "--emit=tir").stdout == printed.read_text()
