"""The checks that a worker runs. Each takes plain arguments, raises if something is wrong and may return a remark."""

import numpy as np

from . import native
from .cases import CASES
from .hazards import COPY, HAZARD_CASES, MAIN_CASES
from .run import compare, judge, launch, make_arguments, open_kernel

LIBRARY_CASES = {case.name: case for case in CASES}
ALL_CASES = LIBRARY_CASES | HAZARD_CASES | MAIN_CASES
TARGETS = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_120a")
FEW_SMS = 2  # so that each persistent CTA takes several tiles


def evaluate(name, tile_size):
    """The evaluator gives the reference's answer."""
    case = ALL_CASES[name]
    with open_kernel(case) as kernel:
        given = make_arguments(case, kernel, exact=False)
        judge(case, kernel, given, launch(case, kernel, native.open_device("eval", tile_size=tile_size), given), False)


def execute(name, kind, target, sm_count=FEW_SMS, twin="eval", guarded=True):
    """Compiled code gives the reference's answer and, where nothing rounds, the very bits that `twin` gives."""
    case, device = ALL_CASES[name], native.open_device(kind, target, sm_count=sm_count)
    with open_kernel(case) as kernel:
        for exact in {False, case.exact}:
            given = make_arguments(case, kernel, exact)
            try:
                results = launch(case, kernel, device, given, guarded)
            except native.Error as error:
                if case.refusable and error.status == native.BAD_SOURCE and "unknown" not in str(error):
                    return f"refused: {error}"
                raise
            judge(case, kernel, given, results, exact)
        if case.exact and twin:
            other = native.open_device(twin, target, sm_count=sm_count) if twin == "sim" else native.open_device(twin)
            for output, values in launch(case, kernel, other, given).items():
                compare(f"{output}` beside `{twin}", results[output], values)
    return ""


def emit(name, kind, target, dims):
    with open_kernel(ALL_CASES[name]) as kernel:
        return kernel.emit(kind, target, dims)


def copy_wide(kind, target, rows, columns):
    """Copies a 16-bit tensor, and reads back rows that lie around each multiple of 2^31 bytes, and the last."""
    device, row_bytes = native.open_device(kind, target), 2 * columns
    edges = range(0, rows * row_bytes, 2**31)
    marked = sorted({rows - 1, *(min(edge // row_bytes + step, rows - 1) for edge in edges for step in (0, 1))})
    marks = np.random.default_rng(0).integers(1, 2**16, (len(marked), columns), np.uint16)
    with native.Kernel(COPY, "copy.tile", {"FROM": "u16", "TO": "u16"}, "") as kernel, device:
        x, y = device.alloc(rows * row_bytes), device.alloc(rows * row_bytes)
        device.fill(x, 0, rows * row_bytes)
        device.fill(y, 0, rows * row_bytes)
        for row, mark in zip(marked, marks, strict=True):
            device.write(x + row * row_bytes, mark)
        device.launch(kernel, [native.Arg(kernel.params[0].type, at, 2, (rows, columns)) for at in (x, y)], {})
        for row, mark in zip(marked, marks, strict=True):
            compare(f"y[{row}]", device.read(y + row * row_bytes, np.empty_like(mark)), mark)
