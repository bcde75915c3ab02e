"""Jobs in forked processes, so that a crash, a hang or a ruined CUDA context costs one result and not the run.

The parent must never initialize CUDA.
"""

import multiprocessing
import signal
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

Job = TypeVar("Job")
Result = dict[str, Any]  # has "error" if the job failed, and "fatal" if that ended its process


def deadline(seconds: int) -> None:
    """Ends this worker unless it finishes its job or sets another deadline in time."""
    signal.alarm(seconds)


def serve(connection: Connection, handle: Callable[[Any], Result]) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    parent = multiprocessing.parent_process()
    while parent and parent.sentinel not in wait([connection, parent.sentinel]):
        result = handle(connection.recv())
        deadline(0)
        connection.send(result)


class Worker:
    def __init__(self, handle: Callable[[Any], Result]) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(target=serve, args=(theirs, handle))
        self.process.start()
        theirs.close()

    def receive(self) -> Result:
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            code = self.process.exitcode or 0
            cause = f"crashed: {signal.strsignal(-code) if code < 0 else f'exit status {code}'}"
            return {"error": "timed out" if code == -signal.SIGALRM else cause, "fatal": True}


def run_jobs(jobs: Iterable[Job], handle: Callable[[Job], Result], count: int = 1) -> Iterator[tuple[Job, Result]]:
    """Yields results as they come. A job is drawn only when a worker is free, so it may depend on earlier results."""
    pending = iter(jobs)
    workers: list[Worker] = []
    busy: dict[Any, tuple[Worker, Job]] = {}
    idle: list[Worker] = []
    try:
        while True:
            while len(busy) < count and (job := next(pending, None)) is not None:
                if not idle:
                    workers.append(Worker(handle))
                    idle.append(workers[-1])
                worker = idle.pop()
                worker.connection.send(job)
                busy[worker.connection] = worker, job
            if not busy:
                return
            worker, job = busy.pop(wait(list(busy))[0])
            result = worker.receive()
            if result.get("fatal"):
                worker.process.kill()
                worker.process.join()
            else:
                idle.append(worker)
            yield job, result
    finally:
        for worker in workers:
            worker.process.kill()
        for worker in workers:
            worker.process.join()
