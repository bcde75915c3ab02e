"""The built Python package, and small kernels for its tests."""

import importlib
import os
import subprocess
import sys

import pytest
from library.native import BUILD, ROOT, is_sanitized

if is_sanitized():
    pytest.skip("a sanitizer build has no Python package", allow_module_level=True)
sys.path.insert(0, str(BUILD / "python"))
tilec = importlib.import_module("tilec")

SOURCE = """
const G = 4

kernel axpy<T = f32>(alpha: T, x: T[M, N], inout y: T[M, N]) {
  parallel m in tiles(M), n in tiles(N) { y[m, n] += alpha * x[m, n] }
}

kernel both(x: f32[M, N], out doubled: f32[M, N], out negated: f32[M, N]) {
  parallel m in tiles(M), n in tiles(N) {
    doubled[m, n] = x[m, n] * 2
    negated[m, n] = -x[m, n]
  }
}

kernel every_fourth(x: f32[M, N], out y: f32[M, cdiv(N, G)]) {
  parallel m in tiles(M), j in tiles(cdiv(N, G)) { y[m, j] = x[m, j * G] }
}

kernel prefix(x: f32[N], count: i32, out y: f32[L]) {
  parallel n in tiles(count) { y[n] = x[n] }
}

kernel widen(x: u4[M, N], out y: i32[M, N]) {
  parallel m in tiles(M), n in tiles(N) { y[m, n] = x[m, n] as i32 }
}

kernel narrow(x: i32[M, N], out y: u4[M, N]) {
  parallel m in tiles(M), n in tiles(N) { y[m, n] = x[m, n] as u4 }
}

kernel interleave(x: f32[M, S], out y: ue4m3[M, S] interleaved) {
  parallel m in tiles(M), s in tiles(S) { y[m, s] = x[m, s] as ue4m3 }
}

kernel deinterleave(x: ue4m3[M, S] interleaved, out y: f32[M, S]) {
  parallel m in tiles(M), s in tiles(S) { y[m, s] = x[m, s] as f32 }
}
"""


def kernels(**options):
    return tilec.loads(SOURCE, "kernels.tile", **options)


def run_python(*args, status=0):
    environment = {**os.environ, "PYTHONPATH": str(BUILD / "python")}
    command = [sys.executable, *map(str, args)]
    result = subprocess.run(command, capture_output=True, text=True, check=False, cwd=ROOT, env=environment)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def example_errors(name):
    """The errors that an example prints, one to a line."""
    return [float(line.split()[-1]) for line in run_python(ROOT / "examples" / name).stdout.splitlines()]
