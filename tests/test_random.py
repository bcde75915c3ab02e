"""A quick slice of the campaign that random_programs.py runs."""

import re

import pytest
from generator import generate
from random_programs import ROOT, SIMULATED_ONLY, Outcome, check, compile_options, reproducer, shrink


def assert_passes(seed, device, assembles=False):
    outcome = check(generate(seed), device, timeout=300, assembles=assembles)
    assert not outcome.failure, reproducer("FILE", outcome)


@pytest.mark.parametrize("seed", range(40))
def test_simulator_matches_evaluator(seed):
    assert_passes(seed, "sim", assembles=seed % 8 == 0 or bool(SIMULATED_ONLY & set(generate(seed).arguments)))


@pytest.mark.unsanitized
@pytest.mark.parametrize("seed", [1551, 1822, 2112, 3598, 8421, 302, 5923, 9523])
def test_ptxas_has_room(seed):
    """Under the model's first choice these spill: for ptxas's appetite, a large fixed tile, or a second launch."""
    assert_passes(seed, "sim", assembles=True)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(40, 100))
def test_gpu_matches_evaluator(seed):
    assert_passes(seed, "gpu")


@pytest.mark.parametrize("emit", ["hir", "tir"])
@pytest.mark.parametrize("seed", range(100, 110))
def test_ir_reads_back(tilec, seed, emit):
    case = generate(seed)
    options = compile_options(case.arguments)
    text = tilec("compile", "-", "--emit", emit, *options, input=case.source).stdout
    options = [word for pair in zip(options[::2], options[1::2], strict=True) if pair[0] != "-D" for word in pair]
    assert tilec("compile", "-", "--emit", emit, *options, input=text).stdout == text


def test_every_knob_is_pinned(tilec):
    message = tilec("compile", ROOT / "kernels/softmax.tile", "--dim", "D=8", "--set", "unknown=1", status=1).stderr
    knobs = re.search(r"the knobs are (.*)", message)[1].split(", ")
    pins = " ".join(word for seed in range(300) for word in generate(seed).pins)
    assert not set(knobs) - set(re.findall(r"(\w+)=", pins))


def test_shrinking_keeps_the_failure():
    def run(case):
        return Outcome("scans" if "cumsum" in case.source else "", [], "")

    seeds = [seed for seed in range(400) if run(generate(seed)).failure]
    shrunk = [shrink(seed, run(generate(seed)), run, seconds=300)[0] for seed in seeds[:5]]
    assert len(shrunk) == 5
    assert all(run(case).failure for case in shrunk)
    assert sum(len(case.source) for case in shrunk) < sum(len(generate(seed).source) for seed in seeds[:5]) * 0.75
