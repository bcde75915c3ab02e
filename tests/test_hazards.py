"""Faults that users of other tile compilers have hit while compiling or computing. The inputs are in
library/hazards.py; gpu_suite.py runs them on a GPU too, with those that are too large for the simulator."""

import re

import pytest
from library.checks import HAZARD_CASES, TARGETS
from library.hazards import HAZARDS
from library.native import ROOT

GEMM = ROOT / "kernels/gemm.tile"
QUICK = [name for name, case in HAZARD_CASES.items() if not case.slow]
# Where a hazard lies in code that differs between targets. The others run on sm_90a, unless --all-targets is given.
OTHER_TARGETS = {
    "double-rounding": TARGETS,
    "fp8-small-integers": ("sm_80", "sm_89", "sm_90a"),
    **dict.fromkeys(("k-tail", "misaligned-rows", "phase-lost", "silent-tf32"), ("sm_80", "sm_90a")),
}
INTERNAL_WORDS = re.compile(r"llvm|nvptx|\b[ht]ir\b|\bpass\b|internal|%\d|\.c:\d", re.IGNORECASE)


def pytest_generate_tests(metafunc):
    if metafunc.function is test_compiled:
        everything = metafunc.config.getoption("--all-targets")
        targets = {kind: TARGETS if everything else OTHER_TARGETS.get(kind, ["sm_90a"]) for kind in HAZARDS}
        pairs = [(name, target) for name in QUICK for target in targets[name.rpartition("-")[0]]]
        metafunc.parametrize(("name", "target"), pairs)


@pytest.mark.parametrize("name", [name for name in QUICK if not HAZARD_CASES[name].pins])
def test_evaluated(worker, name):
    worker.call("evaluate", name, 64)


def test_compiled(worker, name, target):
    refusal = worker.call("execute", name, "sim", target)
    assert not INTERNAL_WORDS.search(refusal)
    # Hopper has the instructions and the room for these, so a refusal would only hide the hazard.
    assert not (refusal and target == "sm_90a" and name.startswith(("tiles-skipped", "odd-widths"))), refusal


def test_too_much_shared_memory_names_the_buffers_the_limit_and_what_fits(tilec):
    command = ["compile", GEMM, "--arch", "sm_90a", "--set", "m.size=128", "--set", "n.size=256", "--set", "k.size=64"]
    message = tilec(*command, "--set", "stages=7", status=1).stderr
    assert all(word in message for word in ("`a`", "`b`", "shared memory", "227 KiB")), message
    assert not INTERNAL_WORDS.search(message)
    fitting = re.search(r"stages = ([1-6])\b", message)
    assert fitting, message
    tilec(*command, "--set", f"stages={fitting[1]}")


@pytest.mark.parametrize(
    ("statement", "mentioned"),
    [
        ("let low = full(fp8e4m3, -inf, m)", "fp8e4m3"),
        ("y[m, n] = x[n, m]", "`?[mn]`?"),
        ("y[m, n] = x[m, n] as f16", "f16"),
        ("y[m, n] = x[m, n] @ x[m, n]", "`?[mn]`?"),
        ("x[m, n] = y[m, n]", "`[xy]`"),
        ("y[m, n] = missing", "`missing`"),
    ],
)
def test_a_rejected_program_is_told_in_its_own_words(tilec, tmp_path, statement, mentioned):
    path, output = tmp_path / "wrong.tile", tmp_path / "wrong.ptx"
    head = "kernel wrong(x: f32[M, N], out y: f32[M, N]) {\n  parallel m in tiles(M), n in tiles(N) {"
    path.write_text(f"{head}\n    {statement}\n  }}\n}}\n")
    message = tilec("compile", path.name, "-o", output, status=1, cwd=tmp_path).stderr
    assert re.match(rf"wrong\.tile:3:\d+: error: .*(?<!\w){mentioned}(?!\w)", message), message
    assert statement in message
    assert not INTERNAL_WORDS.search(message)
    assert not output.exists()


def test_a_tile_past_the_limit_is_refused_in_the_users_words(tilec):
    message = tilec("compile", ROOT / "kernels/softmax.tile", "--dim", "D=10000000", status=1).stderr
    assert re.search(r"softmax\.tile:\d+:\d+: error: ", message), message
    assert not INTERNAL_WORDS.search(message.replace(str(ROOT), ""))


@pytest.mark.parametrize("name", [name for name in QUICK if name.startswith("half-bytes")])
def test_half_bytes_are_stored_at_the_very_end_of_an_allocation(worker, name):
    assert "red.global.or" in worker.call("emit", name, "ptx", "sm_90a")
    worker.call("execute", name, "sim", "sm_90a", 2, "eval", False)


@pytest.mark.parametrize("size", [2**15, 2**32])
def test_more_iterations_than_the_limit_are_refused_and_not_dropped(tilec, tmp_path, size):
    source = tmp_path / "count.tile"
    source.write_text(
        "kernel count(x: i64[1], inout y: i64[1], out z: u8[0, N]) {\n"
        "  parallel i in range(N), j in range(N) { atomic_add(y[0], x[0]) }\n}\n"
    )
    result = tilec("run", source, "--random", "--device", "sim", "--dim", f"N={size}", status=1)
    assert f"would have {size * size} iterations, and the limit is 536870912" in result.stderr
