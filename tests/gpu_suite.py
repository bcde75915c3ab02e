#!/usr/bin/env python3
"""Runs the library's cases and the hazards on a GPU, or with --device sim on the simulator. It needs only NumPy.

It uses the library in $TILEC_BUILD, or in build/. The parts are:
  main      bf16 and blockwise FP8 GEMM at ragged sizes, also with n.size = 160
  library   every case of every kernel in kernels/, as code for each target
  large     the same cases under the schedules that large sizes get
  bits      the cases that never round: the GPU and the simulator must agree bit for bit
  hazards   inputs that have broken other tile compilers
  wide      a copy of 40960 x 128256 elements, which needs 21 GB (on the simulator, of its first 4 rows)
  memcheck  the library under compute-sanitizer; it runs only when it is named
"""

import argparse
import fnmatch
import json
import os
import queue
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from library.checks import ALL_CASES, FEW_SMS, HAZARD_CASES, LIBRARY_CASES, MAIN_CASES
from library.worker import Worker, child_environment

PARTS = ("wide", "main", "library", "large", "bits", "hazards", "memcheck")
ALL_SMS = 0


def part_jobs(part, device, targets):
    """Pairs of a title and a check with its arguments. The last target stands for the GPU's own."""
    if part == "wide":
        return [("wide/copy", ["copy_wide", device, targets[-1], 40960 if device == "gpu" else 4, 128256])]
    if part == "large":
        own = targets[-1]
        return [(f"large/{name}/{own}", ["execute_as_large", name, device, own]) for name in LIBRARY_CASES]
    exact = {name: case for name, case in LIBRARY_CASES.items() if case.exact}
    first_and_last = [target for target in targets if target in ("sm_80", targets[-1])]
    cases, chosen, sm_count, twin = {
        "main": (MAIN_CASES, first_and_last, ALL_SMS, None),
        "library": (LIBRARY_CASES, targets, FEW_SMS, None),
        "bits": (exact, first_and_last, FEW_SMS, "sim"),
        "hazards": (HAZARD_CASES, first_and_last, FEW_SMS, None),
        "memcheck": (LIBRARY_CASES, targets, FEW_SMS, None),
    }[part]
    return [
        (f"{part}/{name}/{target}", ["execute", name, device, target, sm_count, twin, part != "memcheck"])
        for target in reversed(chosen)
        for name in cases
        if device == "gpu" or not ALL_CASES[name].slow
    ]


def plan(options):
    jobs = [job for part in options.parts for job in part_jobs(part, options.device, options.targets.split(","))]
    jobs = {title: check for title, check in jobs if any(fnmatch.fnmatch(title, glob) for glob in options.only or "*")}
    # A comparison of bits makes the library's check too, and compiling is most of what either costs.
    return [
        (title, check)
        for title, check in jobs.items()
        if title.replace("library/", "bits/") not in jobs.keys() - {title}
    ]


def report(title, failure, remark, seconds):
    detail = " | ".join((failure or remark or "").splitlines()[:3])[:300]
    line = f"{'FAIL' if failure else 'ok  '} {title} {seconds:.1f}s {detail}".rstrip()
    print(f"{line}\n", end="", flush=True)  # one write, since threads share the output


def drain(jobs, results, options):
    """One thread of the parent: it feeds its own worker until the queue is empty."""
    with Worker(options.timeout) as worker:
        while job := jobs.get():
            title, check = job
            start, failure, remark = time.monotonic(), None, None
            try:
                remark = worker.call(*check)
            except AssertionError as error:
                failure = str(error)
            results[title] = failure, remark
            if failure or not options.quiet:
                report(title, failure, remark, time.monotonic() - start)


def memcheck(jobs, results, options):
    """One process under the sanitizer for many checks, since it is slow to start."""
    tool = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    command = [tool, "--tool", "memcheck", "--error-exitcode", "9", sys.executable, "-m", "library.worker"]
    lines = "".join(json.dumps(check) + "\n" for _, check in jobs)
    limit_s = options.timeout * len(jobs)
    try:
        done = subprocess.run(
            command, input=lines, capture_output=True, text=True, env=child_environment(), timeout=limit_s
        )
        output, trouble = (
            done.stdout.splitlines(),
            done.returncode and f"status {done.returncode}: {done.stderr[-300:]}",
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        output, trouble = [], str(error)
    replies = [json.loads(line) for line in output if line.startswith("{")]
    if trouble:
        print(*[line for line in output if line.startswith("=")][:20], sep="\n")
    for index, (title, _) in enumerate(jobs):
        failure = (replies[index].get("failure") if index < len(replies) else trouble or "no result") or trouble or None
        results[title] = failure, None
        if failure or not options.quiet:
            report(title, failure, None, 0)


def run(jobs, options):
    results, pending = {}, queue.SimpleQueue()
    sanitized = [job for job in jobs if job[0].startswith("memcheck/")]
    for job in [job for job in jobs if job not in sanitized] + [None] * options.jobs:
        pending.put(job)
    with ThreadPoolExecutor(options.jobs) as pool:
        tasks = [pool.submit(drain, pending, results, options) for _ in range(options.jobs)]
        shards = filter(None, (sanitized[first :: options.jobs] for first in range(options.jobs)))
        tasks += [pool.submit(memcheck, shard, results, options) for shard in shards]
        for task in tasks:
            task.result()
    return results


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=PARTS[:-1], metavar="PART")
    parser.add_argument("--device", choices=("gpu", "sim"), default="gpu")
    parser.add_argument("--targets", default="sm_75,sm_80,sm_89,sm_90a", help="oldest first (default: %(default)s)")
    parser.add_argument("--only", action="append", metavar="GLOB", help="titles to run, such as '*/gemm*/sm_90a'")
    parser.add_argument("--jobs", type=int, default=min(len(os.sched_getaffinity(0)), 16), help="processes")
    parser.add_argument("--timeout", type=float, default=20, help="seconds for each check (default: %(default)s)")
    parser.add_argument("--quiet", action="store_true", help="print only failures and the summary")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is called {unknown.pop()}; they are {', '.join(PARTS)}")
    if "memcheck" in options.parts and options.device != "gpu":
        parser.error("memcheck needs the GPU; the simulator checks every access by itself")
    return options


def main():
    options, start = parse_options(), time.monotonic()
    results = run(plan(options), options)
    failed = sorted(title for title, (failure, _) in results.items() if failure)
    print(f"\nfailed: {' '.join(failed[:40])}{' ...' * (len(failed) > 40)}" if failed else "")
    for part in options.parts:
        outcomes = [outcome for title, outcome in results.items() if title.startswith(f"{part}/")]
        wrong, refused = (sum(bool(outcome[column]) for outcome in outcomes) for column in (0, 1))
        print(f"{part}: {len(outcomes) - wrong - refused} passed, {refused} had their pins refused, {wrong} failed")
    print(f"{len(results)} checks on the {options.device} in {time.monotonic() - start:.1f} s")
    return 1 if failed or not results else 0


if __name__ == "__main__":
    sys.exit(main())
