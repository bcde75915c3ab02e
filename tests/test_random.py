"""A quick slice of the campaign that random_programs.py runs."""

import pytest
from generator import generate
from random_programs import Outcome, check, reproducer, shrink


def assert_passes(seed, device):
    case = generate(seed)
    outcome = check(case, device, timeout=300)
    assert not outcome.failure, reproducer("FILE", case, outcome)


@pytest.mark.parametrize("seed", range(40))
def test_simulator_matches_evaluator(seed):
    assert_passes(seed, "sim")


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(40, 100))
def test_gpu_matches_evaluator(seed):
    assert_passes(seed, "gpu")


@pytest.mark.parametrize("emit", ["hir", "tir"])
@pytest.mark.parametrize("seed", range(100, 110))
def test_ir_reads_back(tilec, seed, emit):
    case = generate(seed)
    pairs = zip(case.arguments, case.arguments[1:], strict=False)
    options = [word for pair in pairs if pair[0] in ("--dim", "--arch") for word in pair]
    text = tilec("compile", "-", "--emit", emit, *options, input=case.source).stdout
    assert tilec("compile", "-", "--emit", emit, *options, input=text).stdout == text


def test_shrinking_keeps_the_failure():
    def run(case):
        return Outcome("scans" if "cumsum" in case.source else "", [], "")

    seeds = [seed for seed in range(200) if run(generate(seed)).failure]
    shrunk = [shrink(seed, run(generate(seed)), run, seconds=300)[0] for seed in seeds[:5]]
    assert len(shrunk) == 5
    assert all(run(case).failure for case in shrunk)
    assert sum(len(case.source) for case in shrunk) < sum(len(generate(seed).source) for seed in seeds[:5]) * 0.75
