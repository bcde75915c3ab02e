"""The command line itself: usage, exit statuses, output files, and the commands other than `check`."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).parent.parent
GEMM = ROOT / "kernels/gemm.tile"
SMALL = ["--dim", "M=5", "--dim", "N=24", "--dim", "K=16"]
EVAL = ["--device", "eval"]
NO_PTXAS = {"CUDA_HOME": "/absent", "PATH": "/absent"}
AXPY = """
kernel axpy(alpha: f32, x: f32[N], inout y: f32[N], out twice: f32[N]) {
  parallel n in tiles(N) {
    y[n] += alpha * x[n]
    twice[n] = x[n] * 2
  }
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("axpy.tile").write_text(AXPY)


def test_the_manuals_name_every_command_and_option(tilec):
    commands = re.findall(r"^  (\w+)  ", tilec("--help").stdout, re.MULTILINE)
    assert {"compile", "run", "check", "bench", "build"} <= set(commands)
    page = (ROOT / "docs/cli.md").read_text()
    man = (ROOT / "docs/tilec.1").read_text().replace("\\-", "-")
    for command in commands:
        assert f"tilec {command}" in page
        assert f".B {command}" in man
        options = re.findall(r"^  (?:-\w, )?(--[\w-]+)", tilec(command, "--help").stdout, re.MULTILINE)
        assert options
        assert [option for option in options if option not in page or option not in man] == []


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "Usage: tilec"),
        (["chekc", GEMM], "unknown command `chekc`"),
        (["compile"], "needs a file"),
        (["compile", GEMM, GEMM], "takes one file"),
        (["compile", GEMM, "--bogus"], "no option --bogus"),
        (["compile", GEMM, "--arch"], "--arch needs a value"),
        (["compile", GEMM, "--arch", "sm_70"], "choose from sm_75"),
        (["compile", GEMM, "--emit", "sass"], "unknown --emit `sass`"),
        (["compile", GEMM, "--dim", "M=-1"], "0 or more"),
        (["compile", GEMM, "--dim", "M=4k"], "not `4k`"),
        (["compile", GEMM, "--dim", "Q=4"], "unknown dimension `Q`"),
        (["compile", GEMM, "--kernel", "other"], "choose from gemm"),
        (["compile", GEMM, "--layout", "d=col"], "unknown parameter `d`"),
        (["compile", GEMM, "--set", "stages"], "NAME=VALUE"),
        (["compile", "axpy.tile", "-o", "axpy.tile"], "overwrite the source"),
        (["run", GEMM], "a=FILE.npy b=FILE.npy, or --random"),
        (["run", GEMM, "a=1", "b=1"], "--dim M=SIZE"),
        (["run", GEMM, "a=1", "a=2"], "given twice"),
        (["run", GEMM, "--random", "c=axpy.tile"], "ends in .npy"),
        (["run", GEMM, "--random", "a=[[1],[2,3]]"], "rows of equal length"),
        (["run", GEMM, "--random", "a=normal:1"], "malformed"),
        (["run", "axpy.tile", "--random", "alpha=1,5"], "takes a number"),
        (["run", "axpy.tile", "--random", *EVAL, "y=0:o.npy", "twice=./o.npy"], "both be written"),
        (["check", ROOT / "kernels/grouped_gemm.tile"], "offsets=splits:END"),
        (["bench", GEMM], "--dim M=SIZE"),
        (["build", GEMM], "needs -o"),
    ],
)
def test_wrong_usage(tilec, args, message):
    result = tilec(*args, status=2)
    assert message in result.stderr
    assert result.stdout == ""
    assert os.listdir() == ["axpy.tile"]


def test_a_wrong_program_points_at_its_fault_and_keeps_the_old_output(tilec):
    Path("bad.tile").write_text(AXPY.replace("x[n] * 2", "z[n] * 2"))
    Path("out.ptx").write_text("old")
    lines = tilec("bad.tile", "-o", "out.ptx", status=1).stderr.splitlines()
    assert lines[0].startswith("bad.tile:5:16: error:")
    assert lines[2].index("^") == lines[1].index("z[n]")
    assert Path("out.ptx").read_text() == "old"


@pytest.mark.parametrize(("path", "cause"), [("absent.tile", "No such file"), ("./", "Is a directory")])
def test_an_unreadable_source(tilec, path, cause):
    assert cause in tilec("compile", path, status=1).stderr


def test_outputs_are_written_all_or_none(tilec):
    Path("y.npy").write_text("old")
    result = tilec("run", "axpy.tile", "--random", *EVAL, "y=1:y.npy", "twice=absent/t.npy", status=1)
    assert "absent/t.npy" in result.stderr
    assert Path("y.npy").read_text() == "old"
    assert sorted(os.listdir()) == ["axpy.tile", "y.npy"]


def test_a_full_disk_leaves_nothing_behind(build_dir):
    command = 'ulimit -f 1; exec "$0" run axpy.tile --random --device eval --dim N=9999 twice=t.npy'
    result = subprocess.run(["sh", "-c", command, build_dir / "tilec"], capture_output=True, text=True)
    assert (result.returncode, os.listdir()) == (1, ["axpy.tile"])
    assert "cannot write t.npy" in result.stderr


def test_output_follows_a_link_and_keeps_its_mode(tilec):
    Path("real.hir").touch(0o600)
    Path("link.hir").symlink_to("real.hir")
    tilec("axpy.tile", "--emit", "hir", "-o", "link.hir")
    assert Path("real.hir").read_text() == tilec("-", "--emit", "hir", input=AXPY).stdout
    assert Path("real.hir").stat().st_mode & 0o777 == 0o600


def test_run_takes_numbers_lists_and_files_and_updates_in_place(tilec):
    np.save("y.npy", [10.0, 20.0, 30.0])
    result = tilec("run", "axpy.tile", *EVAL, "alpha=0.5", "x=[2,4,-6]", "y=y.npy:y.npy")
    assert np.load("y.npy").tolist() == [11, 22, 27]
    assert "[4, 8, -12]" in result.stdout


def test_run_with_safetensors_and_a_json_report(tilec):
    inputs = {"alpha": np.array(2, "f4"), "x": np.array([1, np.inf], "f4"), "y": np.ones(2, "f4"), "z": np.ones(1)}
    save_file(inputs, "in.safetensors", {"format": "pt"})
    result = tilec("run", "axpy.tile", *EVAL, "--in", "in.safetensors", "y=5", "--out", "o.safetensors", "--json")
    outputs = {name: array.tolist() for name, array in load_file("o.safetensors").items()}
    assert outputs == {"y": [7, np.inf], "twice": [2, np.inf]}
    report = json.loads(result.stdout)
    assert report["dims"] == {"N": 2}
    assert report["outputs"]["y"] == {"type": "f32", "shape": [2], "min": 7, "max": 7, "mean": 7, "nonfinite": 1}


def drawn(tilec, distribution, *args):
    tilec("run", "axpy.tile", *EVAL, "--dim", "N=5000", "alpha=0", "x=0", f"y={distribution}:y.npy", *args)
    return np.load("y.npy")


def test_distributions(tilec):
    normal = drawn(tilec, "normal:3:2")
    assert (normal.mean(), normal.std()) == pytest.approx((3, 2), abs=0.1)
    assert np.array_equal(normal, drawn(tilec, "normal:3:2"))
    assert abs(np.corrcoef(normal, drawn(tilec, "normal:3:2", "--seed", 1))[0, 1]) < 0.05
    assert np.quantile(drawn(tilec, "uniform:-1:3"), [0, 0.5, 1]) == pytest.approx([-1, 1, 3], abs=0.1)
    assert set(drawn(tilec, "integers:-1:3")) == {-1, 0, 1, 2}
    splits = drawn(tilec, "splits:N")
    assert (splits[0], splits[-1], np.diff(splits).min()) == (0, 5000, 0)
    permutation = drawn(tilec, "permutation").tolist()
    assert permutation != sorted(permutation) == list(range(5000))


@pytest.mark.parametrize(
    ("value", "shown"), [("18446744073709551615", "18446744073709551615"), ("9007199254740993", "9007199254740993")]
)
def test_a_wide_scalar_keeps_every_digit(tilec, value, shown):
    Path("k.tile").write_text("kernel k(v: u64, out y: u64[1]) { parallel i in range(1) { y[i] = v } }")
    assert f"[{shown}]" in tilec("run", "k.tile", *EVAL, f"v={value}").stdout
    assert "cannot hold -1" in tilec("run", "k.tile", *EVAL, "v=-1", status=1).stderr


def test_run_falls_back_on_the_simulator_and_says_so(tilec):
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 20, 16))
    np.save("a.npy", a)
    np.save("b.npy", b)
    no_gpu = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    assert "using the simulator" in tilec("run", GEMM, "a=a.npy", "b=b.npy", "c=c.npy", env=no_gpu).stderr
    assert np.array_equal(np.load("c.npy"), a @ b.T)
    assert "simulator" not in tilec("run", GEMM, "--random", "--device", "gpu", env=no_gpu, status=1).stdout
    assert tilec("bench", GEMM, *SMALL, env=no_gpu, status=1).stdout == ""


@pytest.mark.parametrize("form", ["hir", "tir"])
def test_printed_ir_compiles_to_the_same_instructions(tilec, form):
    def instructions(path):
        return re.findall(r"^\t([a-z][\w.:]*)", tilec(path, "--arch", "sm_80").stdout, re.MULTILINE)

    tilec("axpy.tile", "--arch", "sm_80", "--emit", form, "-o", f"axpy.{form}")
    assert instructions(f"axpy.{form}") == instructions("axpy.tile") != []


def test_emit_a_cubin(tilec, cuda_root):
    tilec("axpy.tile", "--emit", "cubin", "-o", "k.cubin", env={**os.environ, "CUDA_HOME": str(cuda_root)})
    assert Path("k.cubin").read_bytes().startswith(b"\x7fELF")
    assert "needs ptxas" in tilec("axpy.tile", "--emit", "cubin", env=os.environ | NO_PTXAS, status=1).stderr


def test_bench_reports_each_schedule_and_each_refusal(tilec):
    tries = ["--try", "", "--try", "n.size=256", "--try", "nonsense=1"]
    result = tilec(
        "bench", "axpy.tile", "--dim", "N=9", "--device", "sim", "--flops", "2*N", *tries, "--json", status=1
    )
    default, pinned, refused = json.loads(result.stdout)["results"]
    assert default["tflop_per_s"] == pytest.approx(18 / default["median_us"] / 1e6)
    assert re.search(r"n\.size ?= ?256", pinned["schedule"])
    assert refused == {"pins": "nonsense=1", "refused": True}
    assert "nonsense" in result.stderr


def test_bench_rotates_its_operands_on_a_gpu(tilec, gpu_or_mock):
    args = ["--dim", f"N={1 << 16}", "--rotate=7", "--replays=3", "--json"]
    report = json.loads(tilec("bench", "axpy.tile", *args, env={**gpu_or_mock, "MOCK_CUDA_IDLE": "1"}).stdout)
    [result] = report["results"]
    assert (report["copies"], result["runs"] % 10) == (10, 0)
    assert 0 < result["min_us"] <= result["median_us"] <= result["max_us"]


def test_print_after_stops_at_that_pass(tilec):
    passes = re.search("the passes are (.*)", tilec("axpy.tile", "--print-after=x", status=1).stderr)[1].split(", ")
    first, last = (tilec("axpy.tile", "--print-after", name).stdout for name in (passes[0], passes[-1]))
    assert "parallel" in first
    assert "parallel" not in last


@pytest.mark.parametrize("environment", [{}, NO_PTXAS])
def test_a_bundle_computes_what_its_source_does(tilec, environment):
    tilec("build", "axpy.tile", "--arch", "sm_80", "-o", "blas", env=os.environ | environment)
    assert "blas_axpy" in Path("blas.h").read_text()
    tilec("check", "blas.tilec", "--reference", "axpy.tile", "--arch", "sm_80", "--device", "sim")


def test_a_copied_build_finds_its_own_library(build_dir):
    Path("copy/runtime").mkdir(parents=True)
    shutil.copy(build_dir / "tilec", "copy")
    for library in build_dir.glob("runtime/libtilec.so*"):
        Path("copy/runtime", library.name).symlink_to(library)
    libraries = subprocess.run(["ldd", "copy/tilec"], capture_output=True, text=True, check=True).stdout
    assert f"{Path.cwd()}/copy/" in next(line for line in libraries.splitlines() if "libtilec" in line)
