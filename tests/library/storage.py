"""Where a test puts a tensor's elements in memory. Everything between and around them is poison."""

from dataclasses import dataclass

import numpy as np

from . import formats

GUARD_ELEMS = 512  # after the last element, and a multiple of every alignment


@dataclass(frozen=True)
class View:
    order: tuple | None = None  # the axes from slowest to fastest
    pad: int = 0  # unused elements after each run of the fastest axis
    offset: int = 0  # unused elements before the first


COLUMNS = View(order=(1, 0))


def strides_of(shape, view):
    strides, extent, pad = [0] * len(shape), 1, view.pad
    for axis in reversed(view.order or range(len(shape))):
        strides[axis] = extent
        extent, pad = extent * (max(shape[axis], 1) + pad), 0
    return strides


class Storage:
    def __init__(self, type_name, shape, view, interleaved):
        self.type_name, self.offset_bytes = type_name, view.offset * formats.FORMATS[type_name].bits // 8
        index = np.indices(shape, sparse=True)
        if interleaved:
            *outer, rows, columns = shape
            blocks = (*outer, -(-rows // 128), -(-columns // 4), 32, 4, 4)
            *batch, row, column = index
            index = (*batch, row // 128, column // 4, row % 32, row % 128 // 32, column % 4)
            steps = strides_of(blocks, view)
            self.strides, count = [*steps[: len(outer)], 0, 0], np.prod(blocks)
        else:
            self.strides = steps = strides_of(shape, view)
            count = max(length * step for length, step in zip(shape, steps, strict=True))
        self.places = np.broadcast_to(view.offset + sum(i * step for i, step in zip(index, steps, strict=True)), shape)
        self.count = int(view.offset + count + 1) // 2 * 2

    def pack(self, values, guarded):
        """The bytes to upload. Without a guard the allocation ends with the tensor, so that over-reads are caught."""
        form = formats.FORMATS[self.type_name]
        nan = 0x7F if self.type_name == "ue4m3" else (1 << form.bits) - 1
        codes = np.full(self.count + guarded * GUARD_ELEMS, nan, form.code_type)
        codes[self.places] = formats.encode(values, self.type_name)
        return formats.to_bytes(codes, self.type_name)

    def unpack(self, data, uploaded):
        """The values in `data`, whose other bits must still be those that were uploaded."""
        codes = formats.from_bytes(data, self.type_name)
        changed = codes != formats.from_bytes(uploaded, self.type_name)
        changed[self.places] = False
        assert not changed.any(), f"{changed.sum()} elements outside the view changed, first at {changed.argmax()}"
        return formats.decode(codes[self.places], self.type_name)
