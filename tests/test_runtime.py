"""The C runtime without a GPU: its use of the driver (through a mock), the disk cache, bundles and installation."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import BUILD, ROOT, has_gpu

PROGRAMS = BUILD / "tests/runtime"
MOCK = {"LD_LIBRARY_PATH": str(PROGRAMS)}
TWICE = "kernel twice(x: f32[N], out y: f32[N]) { parallel n in tiles(N) { y[n] = x[n] * 2 } }\n"
SCENARIOS = [
    "views",
    "bundled_views",
    "older_target",
    "fresh_threads",
    "two_contexts",
    "graph_replay",
    "workspace",
    "prepared_and_timed",
    "many_batches",
]
LAYOUTS = ["dense", "offset", "strided", "reversed"]
STRICT_C = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Werror"]


def run(*command, status=0, env=None, **options):
    result = subprocess.run(
        list(map(str, command)),
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
        **options,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def link(source, library, program, *flags):
    runtime = BUILD / "runtime"
    run(
        *STRICT_C,
        source,
        f"-I{ROOT}/runtime",
        *flags,
        f"-L{runtime}",
        f"-l{library}",
        f"-Wl,-rpath,{runtime}",
        "-o",
        program,
    )
    return program


@pytest.fixture
def twice(tmp_path):
    path = tmp_path / "twice.tile"
    path.write_text(TWICE)
    return path


# The driver


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(scenario):
    run(PROGRAMS / "scenarios", scenario)


def test_every_driver_error_is_returned_and_leaks_nothing():
    run(PROGRAMS / "scenarios", "each_driver_call_fails")


@pytest.mark.unsanitized
def test_memory_is_flat_over_10000_compilations():
    run(PROGRAMS / "scenarios", "flat_memory")


@pytest.mark.unsanitized
def test_threads_and_failing_allocations(tmp_path):
    run("ninja", "-C", BUILD, "-j2", "tests/runtime/stress")
    for scenario in ["threads", "each_allocation_fails", "warm_launch_allocates_nothing"]:
        run(PROGRAMS / "stress", scenario, env={"TSAN_OPTIONS": "halt_on_error=1", "XDG_CACHE_HOME": str(tmp_path)})


def run_on_gpu(source, *args, **options):
    return run(BUILD / "tilec", "run", source, "x=[1,2,3]", "--device", "gpu", *args, **options)


@pytest.mark.skipif(has_gpu(), reason="a driver is installed")
def test_no_driver(twice):
    assert "no NVIDIA driver is installed" in run_on_gpu(twice, status=1).stderr


def test_every_function_exists_in_nvidias_library(twice, tmp_path, cuda_root):
    stub = cuda_root / "lib64/stubs/libcuda.so"
    if not stub.exists():
        pytest.skip("needs the toolkit's stub of libcuda")
    (tmp_path / "libcuda.so.1").symlink_to(stub)
    assert "cuInit failed" in run_on_gpu(twice, env={"LD_LIBRARY_PATH": str(tmp_path)}, status=1).stderr


@pytest.mark.parametrize(
    ("settings", "args", "message"),
    [
        ({"MOCK_CUDA_VERSION": "11080"}, [], "supports CUDA 11.8, but tilec needs CUDA 12.0"),
        (
            {"MOCK_CUDA_VERSION": "12020"},
            [],
            "PTX 8.4, which needs a driver for CUDA 12.4 or later; this one supports CUDA 12.2",
        ),
        ({"MOCK_CUDA_CAPABILITY": "70"}, [], "has compute capability 7.0"),
        ({"MOCK_CUDA_CAPABILITY": "100"}, ["--arch", "sm_90a"], "cannot run code for sm_90a"),
    ],
)
def test_unfit_driver_or_gpu(twice, settings, args, message):
    assert message in run_on_gpu(twice, *args, env=MOCK | settings, status=1).stderr


@pytest.mark.parametrize("capability", ["87", "103"])
def test_gpu_without_a_target_of_its_own_runs_an_older_one(twice, capability):
    assert "[2, 4, 6]" in run_on_gpu(twice, env=MOCK | {"MOCK_CUDA_CAPABILITY": capability}).stdout


@pytest.mark.unsanitized
def test_gemm_needs_few_variants_as_m_grows():
    figures = json.loads(
        run(PROGRAMS / "bench_launch", ROOT / "kernels/gemm.tile", 7, env={"MOCK_CUDA_IDLE": "1"}).stdout
    )
    assert 1 <= figures["variants"] <= 12


# The disk cache


class Cache:
    def __init__(self, home, source):
        self.home, self.source = home, source

    def launch(self, *args, expect="[2, 4, 6]", env=None, **options):
        env = {"XDG_CACHE_HOME": str(self.home), **(env or {})}
        result = run(BUILD / "tilec", "run", self.source, "x=[1,2,3]", "--device", "sim", *args, env=env, **options)
        assert expect in result.stdout

    def entries(self):
        return {path: path.stat().st_ino for path in self.home.rglob("*.variant")}


@pytest.fixture
def cache(tmp_path, twice):
    return Cache(tmp_path / "not/yet/made", twice)


def test_eight_processes_fill_one_private_cache(cache):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: cache.launch(), range(8)))
    filled = cache.entries()
    assert len(filled) == 1
    assert all(path.stat().st_mode & 0o077 == 0 for path in cache.home.rglob("*"))
    cache.launch()
    assert cache.entries() == filled


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data.replace(b"st.", b"ld.")])
def test_damaged_entry_is_rebuilt(cache, damage):
    cache.launch()
    (entry,) = cache.entries()
    whole = entry.read_bytes()
    assert damage(whole) != whole
    entry.write_bytes(damage(whole))
    cache.launch()
    assert entry.read_bytes() == whole


def test_entry_that_others_could_write_is_not_trusted(cache):
    cache.launch()
    (entry,) = cache.entries()
    entry.chmod(0o666)
    cache.launch()
    assert entry.stat().st_mode & 0o077 == 0


def test_constant_option_and_compiler_each_make_a_new_entry(cache, tmp_path):
    cache.launch()
    cache.launch("--set", "n.size=192")
    cache.launch("--arch", "sm_80")
    library = (BUILD / "runtime/libtilec.so.0").read_bytes()
    build_id = bytes.fromhex(
        re.search(r"Build ID: (\w+)", run("readelf", "-n", BUILD / "runtime/libtilec.so.0").stdout)[1]
    )
    (tmp_path / "libtilec.so.0").write_bytes(library.replace(build_id, build_id[::-1], 1))
    cache.launch(env={"LD_LIBRARY_PATH": str(tmp_path)})
    cache.source.write_text(TWICE.replace("* 2", "* 3"))
    cache.launch(expect="[3, 6, 9]")
    assert len(cache.entries()) == 5


def limit_files(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_process_killed_while_writing_leaves_no_entry(cache):
    cache.launch(preexec_fn=limit_files(0), status=-signal.SIGXFSZ, expect="")
    assert list(cache.home.rglob("*.variant.*"))
    assert not cache.entries()
    cache.launch()
    assert len(cache.entries()) == 1


def test_full_or_unwritable_disk_costs_only_speed(cache):
    cache.launch(preexec_fn=limit_files(100))
    assert not list(cache.home.rglob("*.variant*"))
    cache.launch(env={"XDG_CACHE_HOME": str(cache.source)})  # a file, under which even root can write nothing


def test_cache_drops_its_oldest_entries_and_nothing_else(cache):
    cache.launch()
    (entry,) = cache.entries()
    entry.unlink()
    for age, name in enumerate(["new.variant", "old.variant", "notes.txt"], 1):
        with (entry.parent / name).open("wb") as file:
            file.truncate(10 << 20)
        os.utime(entry.parent / name, (0, 1e9 - age))
    cache.launch()
    assert {path.name for path in entry.parent.iterdir()} == {entry.name, "new.variant", "notes.txt"}


# Bundles


def run_bundle(bundle, layout="dense", capability="90", **options):
    return run(PROGRAMS / "run_bundle", bundle, layout, env=MOCK | {"MOCK_CUDA_CAPABILITY": capability}, **options)


def test_bundle_runs_any_legal_arguments(tilec, twice, tmp_path):
    tilec("build", twice, "--arch", "sm_80", "--arch", "sm_90a", "-o", tmp_path / "k")
    for layout in LAYOUTS:
        for capability in ["86", "90"]:
            run_bundle(tmp_path / "k.tilec", layout, capability)


def test_bundle_of_format_1_still_runs():
    run_bundle(ROOT / "tests/runtime/format1.tilec")


def test_bundle_errors(tilec, twice, tmp_path):
    tilec("build", twice, "--arch", "sm_90a", "--ptx-only", "-o", tmp_path / "k")
    bundle = tmp_path / "k.tilec"
    error = run_bundle(bundle, capability="80", status=1).stderr
    assert "has `twice` for sm_90a, but not for the Mock GPU 0: build it with --arch sm_80" in error
    whole = bundle.read_bytes()
    for data, message in [
        (whole[:-1], "damaged or cut short"),
        (whole[:8] + b"\2" + whole[9:], "a later release"),
        (TWICE.encode(), "not made by tilec"),
    ]:
        bundle.write_bytes(data)
        assert message in run_bundle(bundle, status=1).stderr


def test_bundle_covers_each_given_value_of_a_dimension_that_sizes_a_tile(tilec, tmp_path):
    (tmp_path / "whole.tile").write_text(
        "kernel twice(x: f32[N], out y: f32[N]) { parallel i in range(1) { y[:] = x[:] * 2 } }\n"
    )
    build = ["build", tmp_path / "whole.tile", "--arch", "sm_80", "--ptx-only", "-o", tmp_path / "k"]
    assert "`N` sizes this tile" in tilec(*build, status=1).stderr
    tilec(*build, "--dim", "N=64")
    assert "N must be 64, not 333" in run_bundle(tmp_path / "k.tilec", status=1).stderr
    tilec(*build, "--dim", "N=333", "--dim", "N=64")
    run_bundle(tmp_path / "k.tilec", "strided")


def test_header_compiles_whatever_the_names(tilec, tmp_path):
    (tmp_path / "odd.tile").write_text(
        "kernel open(int: f32[class], int_strides: u4[class], new: bool, bytes: f16, out default: f32[class]) {\n"
        "  parallel n in tiles(class) { default[n] = int[n] }\n}\n"
        "kernel switch(out y: i8[4]) { parallel i in range(4) { y[i] = 1 } }\n"
    )
    tilec("build", tmp_path / "odd.tile", "--arch", "sm_80", "--ptx-only", "-o", tmp_path / "odd")
    check = ["-fsyntax-only", f"-I{ROOT}/runtime", "-include", tmp_path / "odd.h"]
    run(*STRICT_C, *check, "-xc", os.devnull)
    run("c++", "-Wall", "-Werror", *check, "-xc++", os.devnull)


@pytest.mark.unsanitized
def test_bundle_example_needs_only_the_loader(tilec, tmp_path):
    tilec(
        "build",
        ROOT / "kernels/gemm.tile",
        "-D",
        "OUT=f32",
        "--arch",
        "sm_90a",
        "--ptx-only",
        "-o",
        tmp_path / "matmul",
    )
    program = link(ROOT / "examples/bundle.c", "tilec_loader", tmp_path / "bundle", f"-I{tmp_path}")
    assert run(program, cwd=tmp_path, env=MOCK).stdout == "Mock GPU 0: c[99, 71] = 128\n"
    assert "LLVM" not in run("nm", BUILD / "runtime/libtilec_loader.so").stdout


# Installation


@pytest.mark.parametrize("library", ["libtilec.so", "libtilec_loader.so"])
def test_only_the_header_is_exported(library):
    exported = set(run("nm", "-D", "--defined-only", "--just-symbols", BUILD / "runtime" / library).stdout.split())
    declared = set(re.findall(r"TILEC_API [^(;]*?(tilec_\w+)\(", (ROOT / "runtime/tilec.h").read_text()))
    assert exported == declared if library == "libtilec.so" else {"tilec_launch", "tilec_load"} < exported < declared


@pytest.mark.unsanitized
def test_installed_library_runs_the_example(tmp_path):
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", tmp_path / "root")
    folder = next(tmp_path.rglob("tilec.pc")).parent
    env = {
        "PKG_CONFIG_PATH": str(folder),
        "PKG_CONFIG_SYSROOT_DIR": str(tmp_path / "root"),
        "LD_LIBRARY_PATH": str(folder.parent),
    }
    flags = run("pkg-config", "--cflags", "--libs", "tilec", env=env).stdout.split()
    shutil.copy(ROOT / "examples/jit.c", tmp_path)
    run(*STRICT_C, "jit.c", *flags, "-o", "jit", cwd=tmp_path)
    assert run(tmp_path / "jit", env=env).stdout.endswith(": 10.5 21 31.5 42\n")
