"""A kernel as a Python function: binding its arguments, allocating its outputs and launching it."""

import functools
import hashlib
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native
from .frameworks import Framework, Jax, framework_of
from .places import Args, Dims, Place, find_place
from .signature import Parameter

if TYPE_CHECKING:
    from .program import Source

EMIT_KINDS = {kind: getattr(_native, f"EMIT_{kind.upper()}") for kind in ("ptx", "hir", "tir", "llvm", "schedule")}
BY_DIGEST: dict[str, "Kernel"] = {}  # a traced graph can only refer to a kernel by a constant


class Options(NamedTuple):
    """The keywords of `load`, normalized."""

    defines: tuple[tuple[str, str], ...]
    pins: str
    host: str
    target: str | None
    cache: bool


class Output(NamedTuple):
    position: int
    shape: tuple[int, ...]
    dtype: str
    zeroed: bool


class Kernel:
    """Call it with the kernel's parameters, by position or name, and any dimension that no argument binds by name.

    An `out` that is left out or None is allocated. The result is the written array, or a tuple if there are several.
    """

    def __init__(self, source: "Source", name: str, options: Options) -> None:
        self.source, self.name, self.options = source, name, options
        cache = None if options.cache else ""
        self.handle, parameters, self.dims = _native.create(source.handle, name, options.defines, options.pins, cache)
        self.parameters = tuple(Parameter(*fields) for fields in parameters)
        self._positions = {p.name: i for i, p in enumerate(self.parameters)}
        self._tensors = tuple(i for i, p in enumerate(self.parameters) if p.shape)
        self._required = tuple(i for i, p in enumerate(self.parameters) if p.access != "out")
        self._written = tuple(i for i, p in enumerate(self.parameters) if p.access != "in")
        self.digest = hashlib.sha256(repr((source.text, source.path, name, options)).encode()).hexdigest()[:16]
        BY_DIGEST[self.digest] = self
        # Where the next call is tried first, since finding out takes half as long as a launch.
        self._recent: Place | None = None
        self.outputs = functools.lru_cache(maxsize=1024)(self._plan_outputs)

    def __repr__(self) -> str:
        return f"kernel {self.name}({', '.join(map(str, self.parameters))})"

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if "torch" in sys.modules and sys.modules["torch"].compiler.is_compiling():
            from .torch_op import call_traced

            args = call_traced(self, *self._bind(args, named))
        elif (
            named
            or not (place := self._recent)
            or not _native.relaunch(self.handle, place.handle, args, place.stream())
        ):
            args = self.launch(*self._bind(args, named))
        if len(self._written) == 1:
            return args[self._written[0]]
        return tuple(args[i] for i in self._written) or None

    def launch(self, args: Args, dims: Dims) -> Args:
        """A call with a value or None for every parameter. Gives the arguments, with allocated outputs in place."""
        framework, first = self._first_array(args)
        if isinstance(framework, Jax):
            from .jax_op import call_xla

            return call_xla(self, framework, args, dims)
        place, args = self._complete(framework, first, args, dims)
        place.launch(self.handle, self.parameters, place.convert(self.parameters, args), dims, place.stream())
        self._recent = place if place.exchanges else None
        return args

    def warm(self, /, *args: Any, **named: Any) -> None:
        """Compiles and loads the code for this call, and runs nothing. Threads may compile side by side."""
        _native.warm(*self._request(args, named))

    def emit(self, kind: str, /, *args: Any, **named: Any) -> str:
        """The "ptx", "llvm", "tir" or "hir" of the code for this call, or its "schedule" as pins."""
        if kind not in EMIT_KINDS:
            raise ValueError(f"cannot emit {kind!r}; the kinds are {', '.join(EMIT_KINDS)}")
        return _native.emit(*self._request(args, named), EMIT_KINDS[kind])

    def statistics(self) -> dict[str, int]:
        """The `variants` in use, how many of them were `compiled` here, and the `shapes` that had to choose one."""
        return _native.statistics(self.handle)

    def require_outputs(self, missing: Iterable[int]) -> None:
        """Only an `out` may be left out of a call."""
        for position in missing:
            if self.parameters[position].access != "out":
                raise TypeError(f"{self!r} needs a value for `{self.parameters[position].name}`")

    def _bind(self, args: Args, named: dict[str, Any]) -> tuple[Args, Dims]:
        """A value for each parameter, with None for an `out` to allocate; and the dimensions given by name."""
        missing = len(self.parameters) - len(args)
        if not missing and not named:
            return args, None
        if missing < 0:
            raise TypeError(f"{self!r} takes {len(self.parameters)} arguments, and got {len(args)}")
        values, dims = [*args, *[None] * missing], {}
        for name, value in named.items():
            if name in self._positions:
                if self._positions[name] < len(args):
                    raise TypeError(f"{self!r} got `{name}` twice")
                values[self._positions[name]] = value
            elif name in self.dims:
                dims[name] = value
            else:
                raise TypeError(f"{self!r} has no parameter or dimension `{name}`")
        return tuple(values), dims or None

    def _first_array(self, args: Args) -> tuple[Framework, Any]:
        for position in self._tensors:
            if args[position] is not None:
                return framework_of(args[position], self.parameters[position]), args[position]
        raise TypeError(f"{self!r} needs at least one array, to know where to run")

    def _complete(self, framework: Framework, first: Any, args: Args, dims: Dims) -> tuple[Place, Args]:
        """Finds where the call runs, which is where its first array is, and allocates the outputs that it lacks."""
        place = find_place(framework, framework.ordinal(first), self.options.host, self.options.target)
        for value in args:
            if value is None:
                return place, self._allocate(place, first, args, dims)
        return place, args

    def _allocate(self, place: Place, like: Any, args: Args, dims: Dims) -> Args:
        for position in self._required:
            if args[position] is None:
                self.require_outputs([position])
        values = list(args)
        sizes = _native.infer(self.handle, place.handle, place.convert(self.parameters, args), dims)
        for position, shape, dtype, zeroed in self.outputs(sizes):
            if values[position] is None:
                values[position] = place.framework.allocate(like, shape, dtype, zeroed)
        return tuple(values)

    def _plan_outputs(self, sizes: tuple[int, ...]) -> list[Output]:
        outputs = []
        for position, parameter in enumerate(self.parameters):
            if parameter.access != "out":
                continue
            shape, size, overwritten = _native.dense(self.handle, position, sizes)
            if parameter.interleaved:
                shape = (size // parameter.itemsize,)
            elif parameter.packed:
                if shape[-1] % 2:
                    raise ValueError(f"a uint8 array cannot hold `{parameter.name}`: its rows have {shape[-1]} halves")
                shape = (*shape[:-1], shape[-1] // 2)
            outputs.append(Output(position, shape, parameter.dtype, parameter.interleaved or not overwritten))
        return outputs

    def _request(self, args: Args, named: dict[str, Any]) -> tuple[object, object, Args, Dims]:
        args, dims = self._bind(args, named)
        place, args = self._complete(*self._first_array(args), args, dims)
        return self.handle, place.handle, place.convert(self.parameters, args), dims
