"""Runs checks in a child process, so that a crash, a hang or a GPU fault costs one check and not the whole run."""

import json
import os
import platform
import select
import subprocess
import sys
import traceback

from . import checks, native


def child_environment():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": str(native.ROOT / "tests")}
    if native.is_sanitized():
        # Python itself is not, so the sanitizers' runtime is loaded first; and the interpreter's leaks are not ours.
        find = ["clang-22", f"-print-file-name=libclang_rt.asan-{platform.machine()}.so"]
        environment["LD_PRELOAD"] = subprocess.run(find, capture_output=True, text=True, check=True).stdout.strip()
        environment["ASAN_OPTIONS"] = f"{environment.get('ASAN_OPTIONS', '')}:detect_leaks=0"
    return environment


class Worker:
    """`worker.call("evaluate", "gemm", 64)` gives that check's result, or raises AssertionError."""

    def __init__(self, timeout_s=600):
        self.timeout_s, self.process = timeout_s, None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def call(self, check, *args):
        if not self.process:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self.process = subprocess.Popen([sys.executable, "-m", __name__], env=child_environment(), **pipes)
        print(json.dumps([check, *args]), file=self.process.stdin, flush=True)
        if not select.select([self.process.stdout], [], [], self.timeout_s)[0]:
            self.stop()
            raise AssertionError(f"no result after {self.timeout_s} s")
        if not (line := self.process.stdout.readline()):
            status = self.process.wait()
            self.stop()
            raise AssertionError(f"the process ended with status {status}")
        reply = json.loads(line)
        if reply.get("spoiled"):
            self.stop()
        if "failure" in reply:
            raise AssertionError(reply["failure"])
        return reply["result"]


def serve():
    for line in sys.stdin:
        check, *args = json.loads(line)
        try:
            reply = {"result": getattr(checks, check)(*args)}
        except (AssertionError, native.Error) as error:
            # After a fault on the GPU, every later call in its context fails too.
            reply = {"failure": str(error), "spoiled": getattr(error, "status", None) == native.DRIVER}
        except Exception:
            reply = {"failure": traceback.format_exc()}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    serve()
