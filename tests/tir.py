"""Writes small TIR kernels, and runs them on the GPU if there is one for their target, else on the simulator."""

import math
from typing import NamedTuple

import numpy as np

TARGETS = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_120a"]
BITS = {"bool": 8, "i4": 4, "u4": 4, "f16": 16, "bf16": 16, "f32": 32, "f64": 64, "tf32": 32, "fp4e2m1": 4}
BITS |= {f"{sign}{bits}": bits for sign in "iu" for bits in (8, 16, 32, 64)}
BITS |= dict.fromkeys(["fp8e4m3", "fp8e5m2", "ue4m3", "ue8m0"], 8)


class Mode(NamedTuple):
    unit: str
    size: int
    axis: int | None = None
    stride: int = 0


def map_axes(layout, to):
    """Renames axis i to to[i]; where that is None, registers go and threads replicate."""
    moved = [m if m.axis is None else m._replace(axis=to[m.axis]) for m in layout]
    return [m for m in moved if m.axis is not None or m.unit != "reg"]


def layout_text(layout):
    def digits(unit):
        modes = [m for m in layout if m.unit == unit and m.size > 1]
        return ", ".join(str(m.size) if m.axis is None else f"{m.size}@{m.axis}:{m.stride}" for m in modes)

    return " ".join(f"{unit}({digits(unit)})" for unit in ("reg", "lane", "warp") if digits(unit))


def counted(modes):
    """A layout from (unit, size, axis) rows in which each axis's digits come shortest stride first."""
    strides, layout = {None: 0}, []
    for unit, size, axis in modes:
        layout.append(Mode(unit, size, axis, strides.setdefault(axis, 1)))
        strides[axis] *= size
    return layout


def extent(layout, axis):
    return math.prod(m.size for m in layout if m.axis == axis)


def tile(elem, shape, layout):
    if not shape:
        return elem
    return f"{elem}{list(shape)}" + (
        f"<{layout if isinstance(layout, str) else layout_text(layout)}>" if layout else ""
    )


class Kernel:
    """One CTA's code, or `items` CTAs'. Without a target it is HIR, and layouts must be None."""

    def __init__(self, target, warps=4, items=1):
        self.target, self.warps, self.items = target, warps, items
        self.params, self.declarations, self.lines = [], [], []
        self.inputs, self.outputs, self.shared_bytes, self.count = {}, [], 0, 0

    def name(self, prefix="%"):
        self.count += 1
        return f"{prefix}{self.count}"

    def op(self, text, result=None):
        name = self.name()
        self.lines.append(f"{name} = {text} : {result}" if result else text)
        return name

    def const(self, number, elem="i32"):
        return self.op(f"const {number}", elem)

    def param(self, access, elem, shape, data=None, facts="narrow"):
        name = self.name("p")
        facts = f" unit_axis={len(shape) - 1} {facts}" if self.target else ""
        self.params.append(f"{access} {name}: {elem}{list(shape)}{facts}")
        if data is not None:
            self.inputs[name] = data
        if access != "in":
            self.outputs.append(name)
        return name

    def indices(self, shape, layout):
        tiles = []
        for axis, length in enumerate(shape):
            own = map_axes(layout, [0 if i == axis else None for i in range(len(shape))])
            iota = self.op("iota", tile("i32", [length], own))
            axes = ", ".join("0" if i == axis else "_" for i in range(len(shape)))
            tiles.append(self.op(f"view {iota} axes=[{axes}]", tile("i32", shape, layout)))
        return tiles

    def load(self, elem, data, layout):
        param = self.param("in", elem, data.shape, data)
        return self.op(
            f"load {', '.join(self.indices(data.shape, layout))} param={param}", tile(elem, data.shape, layout)
        )

    def store(self, value, elem, shape, layout):
        param = self.param("out", elem, shape or [1])
        self.op(f"store {', '.join(self.indices(shape, layout) or [self.const(0)])}, {value} param={param}")
        return param

    def reserve(self, size):
        offset = self.shared_bytes
        self.shared_bytes += -(-size // 1024) * 1024
        return offset

    def buffer(self, elem, shape, panel=None, swizzle=0, stages=1):
        name, size = self.name("b"), -(-math.prod(shape) * BITS[elem] // 8192) * 1024
        self.declarations.append(
            f"buffer {name}: {elem}{list(shape)} panel_elems={panel or shape[-1]} swizzle_bytes={swizzle} "
            f"stages={stages} stage_bytes={size} offset_bytes={self.reserve(stages * size)}"
        )
        return name

    def window(self, buffer, elem, shape, axes=None, starts=None, stage=None):
        axes = axes or range(len(shape))
        operands = [stage or self.const(0), *(self.const(start) for start in starts or [0] * len(shape))]
        return self.op(f"window {', '.join(operands)} buffer={buffer} axes={list(axes)}", tile(elem, shape, "shared"))

    def text(self):
        head = f"tir test on {self.target}" if self.target else "hir test"
        fields = f"warps={self.warps} cluster=1 ctas_per_sm=1 shared_bytes={self.shared_bytes} items=({self.items})"
        opening = f"kernel test {fields if self.target else ''} {{"
        return "\n".join([head, *self.params, opening, *self.declarations, *self.lines, "yield", "}", ""])

    def run(self, tilec, folder, *options):
        """Gives every output by its parameter's name."""
        path = folder / "test.tir"
        path.write_text(self.text())
        files = {name: [] for name in [*self.inputs, *self.outputs]}
        for name, data in self.inputs.items():
            np.save(folder / f"{name}.in.npy", data)
            files[name].append(f"{folder / name}.in.npy")
        for name in self.outputs:
            files[name].append(f"{folder / name}.npy")
        where = ["--arch", self.target] if self.target else ["--device", "eval"]
        tilec("run", path, *where, *options, *(f"{name}={':'.join(paths)}" for name, paths in files.items()))
        return {name: np.load(folder / f"{name}.npy") for name in self.outputs}

    def ptx(self, tilec):
        return tilec("compile", "-", "--arch", self.target, input=self.text()).stdout
