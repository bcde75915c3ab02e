"""Runs every case under golden/, and compares what tilec prints with the file beside it.

A case is golden/DIR/NAME.tile or NAME.ir, whose first line is `# tilec ARGS...`. It runs in its own folder, and its
file name goes after the command's words unless ARGS has it. NAME.out holds the output of a success, and NAME.err the
message of a refusal. `pytest tests/test_golden.py --update` rewrites them. A command that takes no file
is a NAME.args with that line alone.
"""

import itertools
import shlex
from pathlib import Path

import pytest

GOLDEN = Path(__file__).resolve().parent.parent / "golden"
CASES = sorted(path for path in GOLDEN.glob("*/*") if path.suffix in (".tile", ".ir", ".args"))


def arguments(case):
    first_line = case.read_text(encoding="utf-8").partition("\n")[0]
    assert first_line.startswith("# tilec"), f"{case} must open with `# tilec ARGS...`"
    args = shlex.split(first_line)[2:]
    if case.suffix != ".args" and case.name not in args:
        args.insert(len(list(itertools.takewhile(str.isalpha, args))), case.name)
    return args


@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case.relative_to(GOLDEN)))
def test_case(tilec, update, case):
    result = tilec(*arguments(case), status=None, cwd=case.parent, encoding="utf-8")
    assert result.returncode in (0, 1), f"wrong usage: {result.stderr}"
    actual = result.stdout + result.stderr
    expected, opposite = (case.with_suffix(suffix) for suffix in (".out", ".err")[:: -1 if result.returncode else 1])
    if update:
        expected.write_text(actual, encoding="utf-8")
        opposite.unlink(missing_ok=True)
    assert expected.exists(), f"exit status {result.returncode}, but there is no {expected.name}:\n{actual}"
    assert actual == expected.read_text(encoding="utf-8")


def test_every_expected_file_has_its_case():
    expected = {path.with_suffix("") for path in GOLDEN.glob("*/*") if path.suffix in (".out", ".err")}
    assert expected <= {case.with_suffix("") for case in CASES}
