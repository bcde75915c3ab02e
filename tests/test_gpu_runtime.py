"""The C runtime on a real driver. The programs are built here with cc, against the libraries in the build."""

import json
from pathlib import Path

import pytest
from conftest import BUILD, ROOT
from test_runtime import LAYOUTS, SCENARIOS, TWICE, run

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def build(tmp_path_factory, cuda_root):
    folder = tmp_path_factory.mktemp("programs")

    def link(source, library, *flags):
        program = folder / (ROOT / source).stem
        includes = [f"-I{ROOT}/runtime", f"-I{cuda_root}/include"]
        libraries = [BUILD / f"runtime/lib{library}.so.0", f"-Wl,-rpath,{BUILD}/runtime"]
        run("cc", "-O2", "-pthread", ROOT / source, *includes, *libraries, *flags, "-o", program)
        return program

    return link


@pytest.fixture(scope="module")
def driver():
    """The library that the search for a GPU loaded, which need not be on the linker's path."""
    return next(word for word in Path("/proc/self/maps").read_text().split() if "/libcuda.so" in word)


@pytest.fixture(scope="module")
def scenarios(build, driver):
    return build("tests/runtime/scenarios.c", "tilec", driver)


@pytest.mark.parametrize("scenario", [*SCENARIOS, "five_gigabytes"])
def test_scenario(scenarios, scenario):
    run(scenarios, scenario)


def test_jit_example(build):
    output = run(build("examples/jit.c", "tilec")).stdout
    assert output.endswith(": 10.5 21 31.5 42\n")
    assert "simulator" not in output


def test_one_bundle_for_every_target_runs_with_the_loader_alone(tilec, build, tmp_path):
    result = tilec("build", ROOT / "kernels/gemm.tile", "-D", "OUT=f32", "--ptx-only", "-o", tmp_path / "matmul")
    assert "has no" not in result.stderr
    assert run(build("examples/bundle.c", "tilec_loader", f"-I{tmp_path}"), cwd=tmp_path).stdout.endswith("= 128\n")


@pytest.mark.parametrize("options", [[], ["--ptx-only"], ["--arch", "sm_75"]])
def test_bundle_runs_any_legal_arguments(tilec, build, tmp_path, options):
    (tmp_path / "twice.tile").write_text(TWICE)
    tilec("build", tmp_path / "twice.tile", *options, "-o", tmp_path / "k")
    program = build("tests/runtime/run_bundle.c", "tilec_loader")
    for layout in LAYOUTS:
        run(program, tmp_path / "k.tilec", layout)


def test_gemm_needs_few_variants_for_every_m(build, driver):
    """Shows the benchmark's times under -s, and judges only its count."""
    output = run(build("bench/launch.c", "tilec", driver), ROOT / "kernels/gemm.tile").stdout
    print(output)
    assert 1 <= json.loads(output)["variants"] <= 12
