"""Runs PTX text on the simulator alone, with no compiler involved."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from conftest import BUILD

BAD_ARGUMENT, BAD_PTX, REPORT = 1, 2, 3
MAP_TYPES = {"uint8": 0, "uint16": 1, "uint32": 2, "int32": 3, "float16": 6, "float32": 7, "bfloat16": 9}


class SimError(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


@dataclass
class Map:
    """A tensor map of `array`. Sides go outermost first; `shape` may name a smaller view. Swizzle 3 is 128 bytes."""

    array: np.ndarray
    box: tuple
    swizzle: int = 0
    shape: tuple = ()

    def numbers(self):
        kind = MAP_TYPES.get(self.array.dtype.name, 0)
        dims = self.shape or self.array.shape
        return [kind, self.swizzle, len(dims), *dims[::-1], *self.box[::-1], *self.array.strides[-2::-1]]


def triple(extents, fill):
    return ",".join(map(str, [*np.atleast_1d(extents), fill, fill][:3]))


def run(ptx, *params, grid=1, block=32, cluster=0, shared=0, seed=0, checked=True):
    """Launches the text's first entry. Arrays among the parameters are updated in place."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ptx").write_text(ptx)
        entry = re.search(r"\.entry\s+(\w+)", ptx)[1]
        command = [BUILD / "tests/run_ptx", "ptx", entry, seed, int(checked)]
        command += [triple(grid, 1), triple(block, 1), triple(cluster, 0), shared]
        arrays = {}
        for i, param in enumerate(params):
            if isinstance(param, int):
                command.append(param)
                continue
            is_map = isinstance(param, Map)
            array = arrays[Path(folder, str(i))] = param.array if is_map else param
            Path(folder, str(i)).write_bytes(array.tobytes())
            command.append(",".join(map(str, [f"@{i}", *(param.numbers() if is_map else [])])))
        result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, cwd=folder)
        if result.returncode:
            raise SimError(result.returncode, result.stderr)
        for path, array in arrays.items():
            array[...] = np.frombuffer(path.read_bytes(), array.dtype).reshape(array.shape)


def kernel(body, pointers=0, maps=0, target="sm_90a"):
    """Wraps instructions in an entry. Line n of `body` is line n of test.tile.

    The parameters are in %p0 and on, pointers first. %t is the thread's index, %s the start of dynamic shared memory,
    and %r<200>, %x<16> and %q<8> are free 32-bit, 64-bit and predicate registers.
    """
    params = [f".param .u64 p{i}" for i in range(pointers)]
    params += [f".param .align 128 .b8 p{i}[128]" for i in range(pointers, pointers + maps)]
    loads = [f"ld.param.u64 %p{i}, [p{i}];" for i in range(pointers)]
    loads += [f"cvta.param.u64 %p{i}, p{i};" for i in range(pointers, pointers + maps)]
    lines = "\n".join(f".loc 1 {n} 0\n{line}" for n, line in enumerate(body.split("\n"), 1))
    return f""".version 8.8
        .target {target}
        .address_size 64
        .extern .shared .align 1024 .b8 memory[];
        .visible .entry test({", ".join(params)}) {{
        .reg .b32 %t, %s, %r<200>; .reg .b64 %p<8>, %x<16>; .reg .pred %q<8>;
        mov.u32 %t, %tid.x; mov.u32 %s, memory; {" ".join(loads)}
        {lines}
        }}
        .file 1 "test.tile"
        """
