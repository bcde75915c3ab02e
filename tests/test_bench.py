"""The benchmark's own machinery. Running its rows needs PyTorch, and is skipped without it."""

import json
import os
import signal
import sys
import time

import pytest
from conftest import ROOT
from python_support import run_python

sys.path.insert(0, str(ROOT))
from bench import report, selection, workers  # noqa: E402


def record(name, ours, **peers):
    results = {pins: {"us": us} if us else {"error": "WRONG"} for pins, us in ours.items()}
    timed = {peer: {"us": us} for peer, us in peers.items()}
    return {"name": name, "family": "bf16", "group": "large", "flops": 0, "bytes": 1, "ours": results, "peers": timed}


def test_report_and_plot_from_json(tmp_path):
    rows = [
        record("bf16/a", {"": 10, "stages=2": 5}, cublas=20, triton=30),
        record("bf16/b", {"": 8}, cublas=5, triton=1),
        record("bf16/c", {"": None}, cublas=5),
    ]
    report.save(tmp_path / "results.json", {"device": "a GPU", "rows": rows})
    table = " ".join(run_python("-m", "bench.report", tmp_path / "results.json").stdout.split())
    assert "bf16 2 of 3 mean 0.500 worst 0.125 best pins 0.707 over 2" in table
    assert "#1 = stages=2" in table and "#1 5.00*" in table and "tilec failed: WRONG" in table
    pytest.importorskip("matplotlib")
    run_python("-m", "bench.plot", tmp_path / "results.json", "-o", tmp_path / "plot.svg")
    assert "0.12 triton" in (tmp_path / "plot.svg").read_text()


def test_sweep_files(tmp_path):
    path = tmp_path / "sweep"
    path.write_bytes(b"\xef\xbb\xbf# note\r\nbf16, 16x*: stages={2|3}; cluster=(2,1)\r\n\r\nfp8/*: stages=4 # why\r\n")
    sweep = selection.read_sweep(path)
    assert selection.pins_for("fp8/16x8x8", sweep) == ["", *(f"stages={n}; cluster=(2,1)" for n in (2, 3)), "stages=4"]
    assert selection.pins_for("bf16-grouped/8x8x8x8", sweep) == [""]
    path.write_text("stages=4\n")
    with pytest.raises(ValueError, match="sweep:1: expected"):
        selection.read_sweep(path)


def test_a_crash_or_a_hang_costs_one_result():
    def handle(job):
        if job == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if job == "hang":
            workers.deadline(1)
            time.sleep(60)
        return {"job": job}

    results = dict(workers.run_jobs(["a", "crash", "b", "hang", "c"], handle))
    assert [results[job].get("job") for job in "abc"] == ["a", "b", "c"]
    assert results["crash"]["error"].startswith("crashed") and results["hang"]["error"] == "timed out"


def test_every_kernel_agrees_with_its_reference(tmp_path):
    pytest.importorskip("torch")
    run_python("-m", "bench", "--device", "eval", "--peers", "none", "--json", tmp_path / "results.json")
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert len(rows) > 20 and all("us" in row["ours"][""] for row in rows)


def test_a_wrong_result_is_not_timed():
    pytest.importorskip("torch")
    from bench import measure, rows, timing, workload

    case = measure.Case(rows.shrink(rows.all_rows(0))[0], measure.Settings("eval", None, timing.QUICK))

    def all_but_one(a, b, c):
        c.view(-1)[:-1] = (a @ b.T).view(-1)[:-1]
        return c

    with pytest.raises(measure.WrongResult, match=r"1 of \d+ elements, 1 NaN or unwritten; first at \[69, 135\]"):
        case.time(workload.Method(all_but_one), timing.QUICK, 0)
    workers.deadline(0)
