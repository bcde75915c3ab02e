"""A place is one framework's arrays on one device. It hands them to the library and launches there."""

import functools
from typing import Any, NamedTuple

from . import _native
from .frameworks import HOST, Framework
from .signature import DLPACK_TYPES, Parameter

Args = tuple[Any, ...]
Dims = dict[str, int] | None
Parameters = tuple[Parameter, ...]

DEVICE_KINDS = {"gpu": _native.GPU, "sim": _native.SIMULATOR, "eval": _native.EVALUATOR}
ALIGNMENT = 256  # of tilec_alloc


@functools.cache
def open_device(kind: str, ordinal: int, target: str | None) -> object:
    return _native.open(DEVICE_KINDS[kind], ordinal, target)


class Description(NamedTuple):
    """A tensor as the extension reads it."""

    address: int
    dtype: tuple[int, int, int]
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def span(self) -> range:
        """The addresses from its lowest byte to its highest."""
        size = self.dtype[1] * self.dtype[2] // 8
        reach = [(length - 1) * stride * size for length, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(step, 0) for step in reach), sum(max(step, 0) for step in reach)
        return range(self.address + low, self.address + high + size)


def dlpack_type(parameter: Parameter, dtype: str) -> tuple[int, int, int]:
    if dtype not in DLPACK_TYPES:
        packing = ", two to a byte in a uint8 array" * parameter.packed
        raise TypeError(f"`{parameter.name}` must be {parameter.type}{packing}, not {dtype}")
    return DLPACK_TYPES[dtype]


def infer_from_shapes(kernel: object, args: Args, dims: Dims) -> tuple[int, ...]:
    """A kernel's dimensions, from descriptions of arrays that need not exist yet."""
    return _native.infer(kernel, _native.place(open_device("eval", 0, None), HOST, None, None), args, dims)


class Place:
    def __init__(self, framework: Framework, ordinal: int, kind: str, target: str | None) -> None:
        self.framework, self.ordinal = framework, ordinal
        self.device = open_device(kind, max(ordinal, 0), target)
        self.stream = framework.stream(ordinal) if kind == "gpu" else int
        self.exchanges = framework.exchanges and kind != "sim"
        scratch = framework.scratch(ordinal) if kind == "gpu" else None
        self.handle = _native.place(self.device, ordinal, framework.array_type if self.exchanges else None, scratch)

    def convert(self, parameters: Parameters, args: Args) -> Args:
        """The arguments as the extension reads them."""
        if self.exchanges:
            return args
        pairs = zip(parameters, args, strict=True)
        return tuple(self.describe(p, value) if p.shape and value is not None else value for p, value in pairs)

    def describe(self, parameter: Parameter, array: Any) -> Description:
        if not isinstance(array, self.framework.array_type):
            raise TypeError(
                f"`{parameter.name}` must be an array of the same framework as the first, not {type(array)}"
            )
        if self.framework.ordinal(array) != self.ordinal:
            raise ValueError(f"`{parameter.name}` is not on the same device as the first array")
        try:
            view = self.framework.view(array)
        except ValueError as error:
            raise ValueError(f"`{parameter.name}` cannot be passed: {error}") from None
        if parameter.access != "in" and not view.writable:
            raise ValueError(f"`{parameter.name}` is written, and the array is read-only")
        return Description(view.address, dlpack_type(parameter, view.dtype), view.shape, view.strides)

    def launch(self, kernel: object, parameters: Parameters, args: Args, dims: Dims, stream: int) -> None:
        """Takes converted arguments."""
        _native.launch(kernel, self.handle, args, dims, stream)


class Simulator(Place):
    """The simulator has its own memory. Arrays keep their strides, alignment and overlaps on the way there."""

    def launch(self, kernel: object, parameters: Parameters, args: Args, dims: Dims, stream: int) -> None:
        staged = list(args)
        spans = {i: arg.span() for i, arg in enumerate(staged) if parameters[i].shape and all(arg.shape)}
        blocks: list[int] = []
        shifts: dict[int, int] = {}
        try:
            for region in merge(list(spans.values())):
                blocks.append(_native.alloc(self.device, region.start % ALIGNMENT + len(region)))
                start = blocks[-1] + region.start % ALIGNMENT
                _native.write(self.device, start, region.start, len(region))
                shifts |= {i: start - region.start for i, span in spans.items() if span.start in region}
            for i, shift in shifts.items():
                staged[i] = staged[i]._replace(address=staged[i].address + shift)
            _native.launch(kernel, self.handle, tuple(staged), dims, stream)
            for i, span in spans.items():
                if parameters[i].access != "in":
                    _native.read(self.device, span.start, span.start + shifts[i], len(span))
        finally:
            for block in blocks:
                _native.free(self.device, block)


def merge(spans: list[range]) -> list[range]:
    regions: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if regions and span.start < regions[-1].stop:
            regions[-1] = range(regions[-1].start, max(regions[-1].stop, span.stop))
        else:
            regions.append(span)
    return regions


@functools.cache
def find_place(framework: Framework, ordinal: int, host: str, target: str | None) -> Place:
    kind = host if ordinal == HOST else "gpu"
    return (Simulator if kind == "sim" else Place)(framework, ordinal, kind, target)
