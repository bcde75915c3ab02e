"""`tilec check` passes what the language allows and fails what it does not.

Most cases give it two sources: one stands for what a compiler made of the other, rightly or wrongly.
"""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

KERNELS = Path(__file__).parent.parent / "kernels"
GEMM = (KERNELS / "gemm.tile").read_text()
FP8 = ["-DT=fp8e4m3", "-DOUT=f32"]


def dims(**sizes):
    return [f"--dim={name}={size}" for name, size in sizes.items()]


def elementwise(statement, output="f32", loop="tiles(N)"):
    return f"kernel k(x: f32[N], out y: {output}[N]) {{ parallel n in {loop} {{ {statement} }} }}"


def changed(source, old, new):
    assert old in source
    return source.replace(old, new)


@pytest.fixture
def check(tilec, tmp_path, monkeypatch):
    """Gives the findings that failed."""
    monkeypatch.chdir(tmp_path)

    def run(source, *args, reference=None):
        Path("subject.tile").write_text(source)
        Path("reference.tile").write_text(reference or source)
        result = tilec(
            "check", "subject.tile", "--reference=reference.tile", "--device=eval", "--json", *args, status=None
        )
        assert result.stdout, result.stderr
        report = json.loads(result.stdout)
        failures = [finding for finding in report["findings"] if not finding["passed"]]
        assert result.returncode == bool(failures) == (not report["passed"])
        return failures

    return run


@pytest.mark.parametrize("types", [[], ["-DOUT=f32"], FP8, ["-DT=f16", "-DACC=f16", "-DOUT=f16"]])
def test_a_sum_may_be_reordered_but_may_not_lose_a_term(check, types):
    args = [*types, *dims(M=20, N=24, K=2049)]
    assert check(changed(GEMM, "tiles(K)", "tiles(K, size = 16)"), *args, reference=GEMM) == []
    [failure] = check(changed(GEMM, "tiles(K)", "tiles(K - 1)"), *args, reference=GEMM)
    assert (failure["tensor"], failure["kind"]) == ("c", "values")


def test_fp8_sums_may_truncate_as_hardware_does_but_not_drift(check):
    a, b = np.random.default_rng(0).random((2, 8, 8192)).astype(ml_dtypes.float8_e4m3fn).astype("f8")
    np.save("a.npy", a)
    np.save("b.npy", b)

    def failures(source, loss):
        np.save("c.npy", a @ b.T * (1 - loss))
        return check(source, *FP8, "a=a.npy", "b=b.npy", "--expect=c=c.npy")

    assert failures(GEMM, 5e-4) == []
    assert failures(GEMM, 5e-3) != []
    assert failures(changed(GEMM, "a[m, k] @ b[n, k].T", "matmul(a[m, k], b[n, k].T, fast = true)"), 0.1) == []


def test_attention_may_round_by_tile_but_may_not_skip_a_key(check):
    source = (KERNELS / "attention.tile").read_text()
    args = ["-DCAUSAL=0", *dims(B=1, H=1, HKV=1, S=150, D=32)]
    assert check(changed(source, "m.end, S))", "m.end, S), size = 16)"), *args, reference=source) == []
    assert check(changed(source, "m.end, S))", "m.end, S - 1))"), *args, reference=source) != []


def test_small_tiles_may_round_a_value_that_large_ones_never_form(check):
    assert check((KERNELS / "linear_attention.tile").read_text(), *dims(B=1, S=60, D=32)) == []


@pytest.mark.parametrize("output", ["fp8e4m3", "fp4e2m1", "ue8m0", "i8"])
def test_a_coarse_type_may_differ_at_a_tie_and_nowhere_else(check, output):
    tie = {"fp8e4m3": 1.0625, "fp4e2m1": 2.5, "ue8m0": 2, "i8": 2 - 2**-23}[output]
    reference = elementwise(f"y[n] = (x[n] / 4) as {output}", output)
    nudged = changed(reference, "x[n] / 4", "x[n] * 0.25000003")
    assert check(nudged, f"x=[{tie * 4}]", "--exact", reference=reference) != []
    assert check(nudged, f"x=[{tie * 4}]", reference=reference) == []
    assert check(changed(reference, "/ 4", "/ 3.98"), *dims(N=9999), "x=uniform:0:9", reference=reference) != []


@pytest.mark.parametrize("wrong", ["x[n] * 1.00001", "inf", "x[n] * inf * 0"])
def test_one_wrong_element_is_found(check, wrong):
    reference = elementwise("y[n] = exp(x[n])")
    source = elementwise(f"y[n] = exp(where(n == 777, {wrong}, x[n]))")
    [failure] = check(source, *dims(N=1000), "x=uniform:2:3", reference=reference)
    assert (failure["mismatches"], failure["first"][0]["index"]) == (1, [777])


def test_wide_integers_differ_in_their_last_bit(check):
    reference = elementwise("y[n] = n + (1 << 60)", "i64")
    assert check(changed(reference, "n +", "(n | 1) +"), *dims(N=2), reference=reference)[0]["mismatches"] == 1


def test_elements_must_be_written_and_left_alone_as_in_the_reference(check):
    whole, short = elementwise("y[n] = 0"), elementwise("y[n] = 0", loop="tiles(N - 1)")
    assert check(short) == []
    assert check(short, reference=whole)[0]["mismatches"] == 1
    assert check(whole, reference=short)[0]["mismatches"] == 1


@pytest.mark.parametrize("size", [8, 1000])
def test_a_dependence_on_the_tile_size(check, size):
    statement = "y[n] = x[n] - max(x[n], axis = 0)"
    assert [failure["kind"] for failure in check(elementwise(statement), *dims(N=size))] == ["tile_size"]
    assert check(elementwise(statement, loop="tiles(N, size = 4)"), *dims(N=size)) == []


def test_a_race(tilec):
    source = elementwise("y[0] = x[n]", loop="range(N)")
    assert tilec("check", "-", "--device=eval", input=source, status=1).stderr.count("error:") == 1


def test_the_report_names_the_tensor_the_place_and_both_values(tilec):
    args = ["check", "-", "--device=eval", "x=[1,2,3,4]", "--expect", "y=[2,4,6.5,8]"]
    source = elementwise("y[n] = x[n] * 2")
    report = tilec(*args, input=source, status=1).stdout
    assert "FAIL y: 1 of 4 elements differ from the expected ones, all inside [2:3]" in report
    assert "y[2]: got 6, expected 6.5" in report
    assert tilec(*args, "--rtol=0.1", input=source).stdout.endswith("Passed\n")


def test_a_pass_that_shows_little_warns(tilec):
    assert "NaN" in tilec("check", "-", "--device=eval", input=elementwise("y[n] = log(x[n])")).stderr
    assert "changes nothing" in tilec("check", "-", "--device=eval", input=elementwise("y[n + N] = 1")).stderr


def test_default_dimensions_meet_the_conditions(tilec):
    source = """kernel k(x: f32[A, B, C], out y: f32[A]) where A % B == 0, C % 256 == 0, C > 256 {
        parallel a in range(A) { y[a] = x[a, 0, 0] } }"""
    chosen = json.loads(tilec("check", "-", "--device=eval", "--json", input=source).stdout)["dims"]
    assert (chosen["A"] % chosen["B"], chosen["C"]) == (0, 512)


PLACEMENTS = [
    ["--layout=a=col", "--layout=c=col"],
    ["--pad=3", "--offset=1"],
    ["--strides=a=-100,2", "--strides=b=0,1", "--strides=c=3,-200"],
]


@pytest.mark.parametrize("device", ["eval", "sim", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_any_placement_gives_the_same_bits(tilec, device, placement):
    tilec("check", KERNELS / "gemm.tile", "--device", device, "--exact", *dims(M=19, N=24, K=40), *placement)


def test_the_gpu_and_the_simulator_agree(tilec, gpu_or_mock):
    args = ["--device=gpu", "--against=sim", "--exact", *dims(M=70, N=72, K=96)]
    assert "equal the simulator's" in tilec("check", KERNELS / "gemm.tile", *args, env=gpu_or_mock).stdout


def test_a_store_that_lost_its_bounds_check_kills_a_canary(tilec, check):
    source = elementwise("y[n] = x[n]")
    args = ["--arch=sm_80", *dims(N=99)]
    tir = tilec("-", "--emit=tir", "--set=n.size=128", *args, input=source).stdout
    [failure] = check(changed(tir, "param=y", "param=y inside=1"), "--device=sim", *args, reference=source)
    assert failure["kind"] == "stray_write"
    assert "changed 116 bytes outside the elements; the first is 396 bytes from the start" in failure["message"]
