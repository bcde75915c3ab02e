"""Breaks the compiler's own PTX in one way at a time; the simulator must notice, and name a line of the source.

The PTX is edited where it lies in a private disk cache, so `tilec check` launches it as it would the original.
"""

import os
import re
import struct

import pytest
from conftest import ROOT

WAIT = r"mbarrier\.(?:try|test)_wait\.parity\S* (\w+), (\[[^]]*\]), ([^;]+);"
FLIPPED = r"{ .reg .b32 flip; xor.b32 flip, \3, 1; mbarrier.test_wait.parity.shared.b64 \1, \2, flip; }"
SWIZZLE_128 = 1 << 62


def drop(opcode):
    return rf"(@\S+\s+)?\b{opcode}[^;]*;", "", 0


def narrow_swizzle(match):
    value = int(match[0])
    return str(value + SWIZZLE_128 - 2**64 if value >> 62 == 1 else value)


# A pattern, its replacement, and how many matches to replace (0 for all).
MUTATIONS = {
    "drop the first wait": (WAIT, r"mov.pred \1, 1;", 1),
    "drop every wait": (WAIT, r"mov.pred \1, 1;", 0),
    "flip the first phase": (WAIT, FLIPPED, 1),
    "flip every phase": (WAIT, FLIPPED, 0),
    "drop the releases": drop(r"mbarrier\.arrive\.shared"),
    "drop expect_tx": drop(r"mbarrier\.arrive\.expect_tx"),
    "drop the copies' arrival": drop(r"cp\.async\.mbarrier\.arrive"),
    "arrive before the copies end": (r"cp\.async\.mbarrier\.arrive\S*", "mbarrier.arrive.shared.b64 _,", 0),
    "drop the barriers": drop(r"bar\.sync"),
    "drop the cluster barriers": drop(r"barrier\.cluster"),
    "drop the proxy fences": drop(r"fence\.proxy\.async"),
    "drop the first proxy fence": (*drop(r"fence\.proxy\.async")[:2], 1),
    "drop wgmma.fence": drop(r"wgmma\.fence"),
    "drop wgmma.commit_group": drop(r"wgmma\.commit_group"),
    "wait for one product too few": (r"(wgmma\.wait_group\S*\s+)(\d)", lambda m: f"{m[1]}{int(m[2]) + 1}", 1),
    "drop the stores' waits": drop(r"cp\.async\.bulk\.wait_group"),
    "change the swizzle": (r"\b\d{19}\b", narrow_swizzle, 0),
}
RING = ["drop the first wait", "drop every wait", "flip the first phase", "flip every phase", "drop the releases"]
TMA = ["drop expect_tx", "drop the proxy fences", "drop the stores' waits"]
ASYNC = ["drop the copies' arrival", "arrive before the copies end"]
WGMMA = ["drop wgmma.fence", "drop wgmma.commit_group", "wait for one product too few"]

# Each has several tiles to a CTA, and more steps than stages.
SCHEDULES = {
    "sm_90a cluster=(1,1) mainloop=cooperative": [*RING, *TMA, *WGMMA, "change the swizzle", "drop the barriers"],
    "sm_90a cluster=(2,1) mainloop=cooperative": [*RING, "drop expect_tx", "drop the cluster barriers"],
    "sm_90a cluster=(1,1) mainloop=pingpong": [*RING, *WGMMA],
    "sm_90a cluster=(1,1) a.copy=async": [*ASYNC, "drop the first proxy fence"],
    "sm_90a cluster=(1,1) mainloop=plain": ["drop the barriers", "drop the proxy fences"],
    "sm_80 mainloop=cooperative": [*RING, *ASYNC, "drop the barriers"],
    "sm_120a mainloop=cooperative": [*RING, *TMA],
}


def reseal(variant, edit):
    """Applies `edit` to a cached variant's PTX, keeping its length, and renews the FNV-1a checksum in its header."""
    found = re.search(rb"(?s)\.version.*\n}\n", variant)
    before = re.sub(r"\n\t", "\n", found[0].decode())
    after = edit(before)
    assert after != before, "the PTX has nothing of that kind to break"
    assert len(after) <= len(found[0])
    payload = variant[24 : found.start()] + after.ljust(len(found[0])).encode() + variant[found.end() :]
    checksum = 0xCBF29CE484222325
    for byte in payload:
        checksum = (checksum ^ byte) * 0x100000001B3 % 2**64
    return variant[:16] + struct.pack("<Q", checksum) + payload


@pytest.fixture(scope="module")
def checked(tilec, tmp_path_factory):
    """Gives a schedule's `check` command, cache file and that file's bytes, once the unbroken kernel has passed."""
    made = {}

    def make(schedule):
        cache = tmp_path_factory.mktemp("mutations")
        arch, *pins = schedule.split()
        options = ["--device=sim", "--sms=2", f"--arch={arch}", "--exact", "--dim=M=256", "--dim=N=192", "--dim=K=320"]
        options += [f"--set={pin}" for pin in ["m.size=128", "n.size=64", "k.size=64", *pins]]
        if "plain" not in schedule:
            options.append("--set=k.stages=3")

        def check(status):
            environment = {**os.environ, "XDG_CACHE_HOME": str(cache)}
            return tilec("check", "kernels/gemm.tile", *options, status=status, env=environment, cwd=ROOT)

        check(0)
        [path] = cache.rglob("*.variant")
        return check, path, path.read_bytes()

    return lambda schedule: made.get(schedule) or made.setdefault(schedule, make(schedule))


@pytest.mark.parametrize(("schedule", "mutation"), [(s, m) for s, mutations in SCHEDULES.items() for m in mutations])
def test_mutation_is_caught(checked, schedule, mutation):
    check, path, variant = checked(schedule)
    pattern, replacement, count = MUTATIONS[mutation]
    path.write_bytes(reseal(variant, lambda ptx: re.sub(pattern, replacement, ptx, count=count)))
    result = check(1)
    assert re.search(r"simulator: kernels/gemm\.tile:[1-9]: ", result.stdout + result.stderr), result


def test_harmless_edit_passes(checked):
    check, path, variant = checked(next(iter(SCHEDULES)))
    path.write_bytes(reseal(variant, lambda ptx: ptx.replace("wgmma.fence", "fence.proxy.async; wgmma.fence")))
    check(0)
