"""Checks random programs against the evaluator, and shrinks and saves those that fail.

    python tests/random_programs.py --seeds 0:10000 -j 2
    python tests/random_programs.py --seeds 0:500 --device gpu
    python tests/random_programs.py --show 42

The programs' results are exact, so any difference is a bug. The compiler may refuse pins with a reason; the program
then runs without them.
"""

import argparse
import functools
import os
import re
import shlex
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from generator import generate
from generator.choices import MUTED

TILEC = Path(os.environ.get("TILEC_BUILD", Path(__file__).resolve().parent.parent / "build")) / "tilec"
NO_REFUSAL = r"a bug in tilec|^FAIL|error: .*(simulat|race|CUDA|driver)|Sanitizer|runtime error"


@dataclass
class Outcome:
    failure: str  # empty if it passed; else a summary without numbers, by which failures are grouped
    arguments: list
    output: str
    refusal: str = ""  # why it ran without its pins


def summarize(output, status):
    if status < 0:
        return f"signal {-status}"
    line = re.search(r"error: (.*)|^FAIL \w+: (.*)|(.*(?:ERROR|Sanitizer).*)", output, re.MULTILINE)
    text = next(filter(None, line.groups())) if line else f"status {status}"
    place = re.search(r"\w+\.c:\d+", text)
    text = re.sub(r"`%[^`]*= (\w+)[^`]*`", r"\1", re.split(r"; its operands|, all inside", text)[0])
    return place[0] if place else re.sub(r"\d+", "N", re.sub(r"`[^`]*`|\[[^]]*\]", "_", text))[:120]


def run_once(source, arguments, timeout):
    command = [TILEC, "check", "-", *arguments]
    # Compiled variants would only fill the user's cache.
    environment = {**os.environ, "XDG_CACHE_HOME": os.devnull}
    try:
        result = subprocess.run(
            command, input=source, capture_output=True, text=True, errors="replace", timeout=timeout, env=environment
        )
    except subprocess.TimeoutExpired:
        return Outcome("hang", arguments, f"no result after {timeout} s")
    output = result.stdout + result.stderr
    return Outcome(summarize(output, result.returncode) if result.returncode else "", arguments, output)


def is_refusal(outcome):
    """An error from the compiler that does not blame the compiler."""
    return "error: " in outcome.output and not re.search(NO_REFUSAL, outcome.output, re.MULTILINE)


def check(case, device="sim", timeout=60):
    arguments = [
        *case.arguments,
        "--device",
        device,
        "--exact",
        "--verify",
        "--tile-sizes",
        "64,13" if device == "eval" else "64",
    ]
    outcome = run_once(case.source, arguments + case.pins, timeout)
    if outcome.failure and case.pins and is_refusal(outcome):
        outcome = replace(run_once(case.source, arguments, timeout), refusal=outcome.failure)
    return outcome


def simplifications(case, path):
    yield MUTED
    yield from (child[-1] for child, kind in case.parts.items() if child[:-1] == path and kind == case.parts[path])


def size(case):
    return len(case.source) + len(" ".join(case.arguments + case.pins))


def shrink(seed, outcome, run, seconds):
    """The smallest case found that fails in the same way, and its outcome. Outer parts are tried first."""
    edits, tried, case, deadline = {}, set(), generate(seed), time.monotonic() + seconds
    while (paths := [path for path in case.parts if path not in tried]) and time.monotonic() < deadline:
        path = min(paths, key=len)
        tried.add(path)
        for edit in list(simplifications(case, path)):
            smaller = generate(seed, {**edits, path: edit})
            if size(smaller) < size(case) and (result := run(smaller)).failure == outcome.failure:
                edits[path], case, outcome = edit, smaller, result
                break
    return case, outcome


def reproducer(path, case, outcome):
    command = shlex.join(["tilec", "check", str(path), *outcome.arguments])
    report = "".join(f"# {line[:300]}\n" for line in outcome.output.splitlines()[:12])
    return f"{case.source}# {command}\n{report}"


def campaign(options):
    run = functools.partial(check, device=options.device, timeout=options.timeout)
    seeds = range(*map(int, options.seeds.split(":")))
    if options.arch:
        seeds = [seed for seed in seeds if options.arch in generate(seed).arguments]
    failures, start = Counter(), time.monotonic()

    def attempt(seed):
        outcome = run(case := generate(seed))
        failures[outcome.failure] += 1
        if outcome.failure and failures[outcome.failure] <= options.keep:
            case, outcome = shrink(seed, outcome, run, options.shrink * (outcome.failure != "hang"))
            options.out.mkdir(parents=True, exist_ok=True)
            path = options.out / f"{seed}.tile"
            path.write_text(reproducer(path, case, outcome))
            print(f"{path}: {outcome.failure}", flush=True)
        return outcome.refusal

    with ThreadPoolExecutor(options.jobs) as pool:
        refusals = Counter(filter(None, pool.map(attempt, seeds)))
    print(f"{failures.pop('', 0)} of {len(seeds)} passed in {time.monotonic() - start:.0f} s")
    for title, counts in ("failed", failures), ("refused", refusals):
        for text, count in counts.most_common():
            print(f"{count:6} {title}: {text}")
    return bool(failures)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", default="0:100", metavar="FIRST:END")
    parser.add_argument(
        "--device", default="sim", choices=["sim", "gpu", "eval"], help="eval tests the generator itself"
    )
    parser.add_argument("--arch", help="only the programs that are for this target")
    parser.add_argument("-j", "--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--out", type=Path, default=Path("build/failures"), help="where failing programs are saved")
    parser.add_argument("--keep", type=int, default=3, help="how many failures of each kind to shrink and save")
    parser.add_argument("--shrink", type=float, default=20, metavar="SECONDS", help="the time to spend on each")
    parser.add_argument("--timeout", type=float, default=60, metavar="SECONDS", help="after which a run counts as hung")
    parser.add_argument("--show", type=int, metavar="SEED", help="print one program and its arguments instead")
    options = parser.parse_args()
    if options.show is None:
        return campaign(options)
    case = generate(options.show)
    print(f"{case.source}# {shlex.join(case.arguments + case.pins)}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
