"""Checks and times tilec's kernels beside their peers, in one run and on the same data."""

import argparse
import collections
import functools
import os
import shlex
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from . import host, report, selection, timing
from .measure import OURS, Job, Runner, Settings, guarded
from .rows import Row, all_rows, shrink
from .workers import Result, run_jobs

FATAL_LIMIT = 2  # crashes or hangs of a contender on one kernel, after which it is not tried there again
VARIANTS_PER_WORKER = 4  # a worker takes about as long to start as these take to compile


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("families", nargs="*", metavar="FAMILY", help="families or groups, as --list shows them, or core; default: all")
    add("--rows", action="append", default=[], metavar="GLOB,...", help="such as 'bf16/4096*' or '16x*'")
    add(
        "--peers",
        default="all",
        help=f"all, none, libraries (those that compile nothing) or {','.join(selection.PEERS)}",
    )
    add("--set", action="append", default=[], metavar="PINS", help="also time these; 'stages={3|4}' stands for both")
    add("--sweep", type=Path, metavar="FILE", help="lines of `GLOB,...: PINS`; alone, it also picks the rows")
    add("--quick", action="store_true", help="3 replays of 3 ms, not 7 of 10 ms")
    add("--schedules", action="store_true", help="show the schedule that the compiler chose")
    add("--json", type=Path, metavar="FILE", help="write the results here, after every row")
    add("--earlier", type=Path, metavar="FILE", help="also show the fastest peers from this JSON, for planning")
    add("--device", choices=("gpu", "sim", "eval"), default="gpu", help="sim and eval check tiny shapes on the CPU")
    add("--arch", help="compile for this target")
    add("--seed", type=int, default=0, help="draws the shapes of the seeded rows")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes that compile before the timing")
    add("--list", action="store_true", help="show the rows with their groups and peers, and run nothing")
    options = parser.parse_args()
    try:
        resolve(options)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    return options


def resolve(options: argparse.Namespace) -> None:
    """Replaces words and paths by what they stand for."""
    rows = all_rows(options.seed)
    known = dict.fromkeys([*(row.family for row in rows), *(row.group for row in rows), "core", "host"])
    for word in options.families:
        if word not in known:
            raise ValueError(f"unknown family `{word}`; choose from {', '.join(known)}")
    sweep = selection.read_sweep(options.sweep) if options.sweep else []
    globs = ",".join(options.rows or [globs for globs, _ in sweep if not options.families]) or "*"

    def wanted(name: str, group: str) -> bool:
        return selection.in_families(name.split("/")[0], group, options.families) and selection.matches(name, globs)

    rows = [row for row in rows if wanted(row.name, row.group)]
    options.rows = rows if options.device == "gpu" else shrink(rows)
    options.host_rows = [name for name in host.ROWS if options.device == "gpu" and wanted(name, "host")]
    if not options.rows and not options.host_rows:
        raise ValueError("no row matches; --list shows them all, and the host rows need a GPU")
    options.sweep = [*(("*", pins) for pins in options.set), *sweep]
    options.peers = selection.choose_peers(options.peers)
    options.earlier = report.load(options.earlier)["rows"] if options.earlier else []


def jobs_of(row: Row, options: argparse.Namespace) -> list[Job]:
    peers = [Job(row, peer) for peer in options.peers if peer in row.workload.peers()]
    return peers + [Job(row, OURS, pins) for pins in selection.pins_for(row.name, options.sweep)]


def warm(jobs: list[Job], runner: Runner, limit: int) -> dict[Job, Result]:
    """Compiles side by side into the disk caches. Gives the jobs that ended their process."""
    slow = [job for peer in selection.COMPILING_PEERS for job in jobs if job.contender == peer]
    ours = [job for job in jobs if job.contender == OURS]
    count = min(limit, len(slow) + len(ours) // VARIANTS_PER_WORKER)
    if count < 2:
        return {}
    start = time.perf_counter()
    results = dict(run_jobs(slow + ours, functools.partial(guarded, runner.warm), count))
    print(f"Compiled {len(results)} contenders in {count} processes in {time.perf_counter() - start:.1f} s", flush=True)
    return {job: {"error": f"while compiling: {r['error']}"} for job, r in results.items() if r.get("fatal")}


def new_record(name: str, group: str, flops: int) -> report.Record:
    return {
        "name": name,
        "family": name.split("/")[0],
        "group": group,
        "flops": flops,
        "bytes": 0,
        "ours": {},
        "peers": {},
    }


def enter(record: report.Record, contender: str, pins: str, result: Result) -> None:
    for fact in ("bytes", "device"):
        if fact in result:
            record[fact] = result.pop(fact)
    if contender == OURS:
        record["ours"][pins] = result
    elif contender == "copy":
        record["copy"] = result
    else:
        record["peers"][contender] = result


def gpu_records(options: argparse.Namespace) -> Iterator[report.Record]:
    runner = Runner(Settings(options.device, options.arch, timing.QUICK if options.quick else timing.FULL))
    plan = {row: jobs_of(row, options) for row in options.rows}
    jobs = [job for row_jobs in plan.values() for job in row_jobs]
    lost = warm(jobs, runner, options.jobs)
    fatal: collections.Counter[Any] = collections.Counter()

    def measure(task: tuple[Job, Result | None]) -> Result:
        return task[1] or guarded(runner.measure, task[0])

    def tasks() -> Iterator[tuple[Job, Result | None]]:
        for job in jobs:
            given_up = fatal[job.row.kind, job.contender, job.pins] >= FATAL_LIMIT
            yield job, lost.get(job, {"error": "skipped after repeated crashes or hangs"} if given_up else None)

    records = {row: new_record(row.name, row.group, row.workload.flops()) for row in plan}
    for (job, _), result in run_jobs(tasks(), measure):
        fatal[job.row.kind, job.contender, job.pins] += bool(result.get("fatal"))
        enter(records[job.row], job.contender, job.pins, result)
        if job == plan[job.row][-1]:
            yield records[job.row]


def host_records(options: argparse.Namespace) -> Iterator[report.Record]:
    for name in options.host_rows:
        record = new_record(name, "host", 0)
        contenders = [OURS, *(peer for peer in options.peers if peer == host.ROWS[name][1])]
        for contender, result in run_jobs(
            contenders, functools.partial(guarded, functools.partial(host.measure, name))
        ):
            enter(record, contender, "", result)
        yield record


def main() -> int:
    options = parse_options()
    if options.list:
        for row in options.rows:
            print(f"{row.name:<40}{row.group:<11}{' '.join(row.workload.peers())}")
        for name in options.host_rows:
            print(f"{name:<40}{'host':<11}{host.ROWS[name][1]}")
        return 0
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # the workers are the parallelism
    start, table = time.perf_counter(), None
    records: list[report.Record] = []
    document = {"command": shlex.join(sys.argv[1:]), "torch": torch.__version__, "device": "no device", "rows": records}
    for source in (gpu_records, host_records):
        for record in source(options):
            document["device"] = record.pop("device", document["device"])
            records.append(record)
            table = table or report.Table(options.schedules, options.earlier)
            table.add(record)
            if options.json:
                report.save(options.json, document)
    report.print_summary(records)
    failed = [record["name"] for record in records if "error" in record["ours"][""]]
    elapsed = time.perf_counter() - start
    print(f"{len(records)} rows on {document['device']} in {elapsed:.0f} s; tilec failed on {len(failed)}", flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
