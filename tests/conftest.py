"""Fixtures and options that every test may use.

The tests run the program in $TILEC_BUILD, or in build/ if that is not set.
"""

import ctypes
import functools
import os
import re
import subprocess
from pathlib import Path

import pytest
from library.native import BUILD, ROOT, is_sanitized
from library.worker import Worker

# A sanitizer's report must not look like tilec's own status 1.
SANITIZER_OPTIONS = "exitcode=99:halt_on_error=1:print_stacktrace=1:allocator_may_return_null=1"


def pytest_addoption(parser):
    parser.addoption(
        "--update", action="store_true", help="rewrite the expected files under golden/, and shown output in docs/"
    )
    parser.addoption("--all-targets", action="store_true", help="compile each kernel for every target, not for a few")


@functools.cache
def has_gpu():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")
    if item.get_closest_marker("unsanitized") and is_sanitized():
        pytest.skip("not for a sanitizer build")


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """Keeps the tests out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("ASAN_OPTIONS", SANITIZER_OPTIONS)
        patch.setenv("UBSAN_OPTIONS", SANITIZER_OPTIONS)
        yield


@pytest.fixture(scope="session")
def update(request):
    """Whether to rewrite expected files instead of comparing with them."""
    return request.config.getoption("--update")


@pytest.fixture(scope="session")
def build_dir():
    return BUILD


@pytest.fixture
def gpu_or_mock():
    """An environment in which `--device gpu` works: on the GPU, or else on a driver that simulates one."""
    return {**os.environ, **({} if has_gpu() else {"LD_LIBRARY_PATH": str(BUILD / "tests/runtime")})}


@pytest.fixture(scope="session")
def tilec():
    """`tilec("compile", path, status=1).stderr`: runs the program and checks its exit status, unless that is None.

    Other keywords go to subprocess.run.
    """

    def run(*args, status=0, **options):
        command = [str(BUILD / "tilec"), *map(str, args)]
        options = {"text": True, "timeout": 300, **options}
        result = subprocess.run(command, capture_output=True, check=False, **options)
        allowed = (0, 1, 2) if status is None else (status,)
        assert result.returncode in allowed, (
            f"{' '.join(command)} exited with {result.returncode}\n{result.stderr}\n{result.stdout[-4000:]}"
        )
        return result

    return run


@pytest.fixture(scope="session")
def worker(private_environment):
    """`worker.call("evaluate", "gemm", 64)`: runs one of library/checks.py in a process that has loaded libtilec."""
    with Worker() as started:
        yield started


@pytest.fixture(scope="session")
def cuda_root():
    return Path(subprocess.check_output(ROOT / "scripts/find-cuda", text=True).strip())


@pytest.fixture(scope="session")
def ptxas(tmp_path_factory, cuda_root):
    """`ptxas(text)`: assembles PTX for its own .target, and fails on a spill or a C75xx note (a serialized WGMMA).

    Gives the largest counts of any entry, as {"registers": ..., "shared_bytes": ..., "stack_bytes": ...}, and
    under "cubin" the path of the result, which the next call overwrites.
    """
    program = cuda_root / "bin/ptxas"
    folder = tmp_path_factory.mktemp("ptxas")

    def assemble(ptx, allow_spills=False):
        (folder / "kernel.ptx").write_text(ptx)
        arch = re.search(r"^\s*\.target\s+(\w+)", ptx, re.MULTILINE)[1]
        command = [program, "-v", f"-arch={arch}", "kernel.ptx", "-o", "kernel.cubin"]
        result = subprocess.run(command, capture_output=True, text=True, check=False, cwd=folder)
        log = result.stdout + result.stderr

        def largest(pattern):
            return max(map(int, re.findall(pattern, log)), default=0)

        assert result.returncode == 0, log
        assert not re.search(r"\(C75\d\d\)", log), log
        assert allow_spills or largest(r"(\d+) bytes spill") == 0, log
        return {
            "registers": largest(r"Used (\d+) registers"),
            "shared_bytes": largest(r"(\d+) bytes smem"),
            "stack_bytes": largest(r"(\d+) bytes stack frame"),
            "cubin": folder / "kernel.cubin",
        }

    return assemble
