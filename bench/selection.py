"""From the command line's words to rows, peers and pins."""

import importlib.util
import itertools
import re
from fnmatch import fnmatchcase
from pathlib import Path

from .report import CORE_GROUPS

PEERS = ("cublas", "cudnn", "flash", "torch", "copy", "triton", "compile", "deepgemm")
COMPILING_PEERS = ("compile", "deepgemm", "triton")  # slowest first
MODULES = {"triton": "triton", "deepgemm": "deep_gemm"}

Sweep = list[tuple[str, str]]  # globs of rows, and pins


def matches(name: str, globs: str) -> bool:
    """Whether a row's name, family or shape matches one of the comma-separated globs."""
    return any(fnmatchcase(part, glob.strip()) for glob in globs.split(",") for part in (name, *name.split("/")))


def in_families(family: str, group: str, words: list[str]) -> bool:
    return not words or family in words or group in words or ("core" in words and group in CORE_GROUPS)


def choose_peers(text: str) -> list[str]:
    """A peer that is asked for by name must be there; "all" takes those that are installed."""
    sets = {
        "none": [],
        "libraries": [peer for peer in PEERS if peer not in COMPILING_PEERS],
        "all": [peer for peer in PEERS if importlib.util.find_spec(MODULES.get(peer, "torch"))],
        **{peer: [peer] for peer in PEERS},
    }
    for word in text.split(","):
        if word not in sets:
            raise ValueError(f"unknown peer `{word}`; choose from {', '.join(sets)}")
    return [peer for peer in PEERS if any(peer in sets[word] for word in text.split(","))]


def expand(pins: str) -> list[str]:
    """Every combination of the `{a|b}` choices."""
    parts = re.split(r"\{([^{}]*)\}", pins)
    choices = [part.split("|") if index % 2 else [part] for index, part in enumerate(parts)]
    return ["".join(combination).strip() for combination in itertools.product(*choices)]


def read_sweep(path: Path) -> Sweep:
    sweep = []
    for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
        globs, colon, pins = line.partition("#")[0].partition(":")
        if colon:
            sweep.append((globs, pins))
        elif globs.strip():
            raise ValueError(f"{path}:{number}: expected `rows: pins`")
    return sweep


def pins_for(name: str, sweep: Sweep) -> list[str]:
    """The compiler's own schedule first."""
    chosen = (pins for globs, text in sweep if matches(name, globs) for pins in expand(text))
    return list(dict.fromkeys(["", *chosen]))
