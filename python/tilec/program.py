"""Reading source text into programs, whose attributes are their kernels."""

import functools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from . import _native
from .kernel import Kernel, Options

LIBRARY = Path(__file__).with_name("kernels")


class Source:
    def __init__(self, text: bytes, path: str) -> None:
        self.text, self.path = text, path
        self.handle, self.names = _native.compile(text, os.fsencode(path))


# Loading the same thing again is free, and code that a CUDA graph launches is never unloaded.
_source = functools.cache(Source)
_kernel = functools.cache(Kernel)


class Program:
    """The kernels of one file: `program.gemm` or `program["gemm"]`. Iterating gives their names."""

    def __init__(self, source: Source, options: Options) -> None:
        self.__source, self.__options = source, options

    def __iter__(self) -> Iterator[str]:
        return iter(self.__source.names)

    def __dir__(self) -> list[str]:
        return list(self)

    def __getitem__(self, name: str) -> Kernel:
        if name not in self:
            raise KeyError(f"{self.__source.path} has no kernel `{name}`; it has {', '.join(self)}")
        return _kernel(self.__source, name, self.__options)

    def __getattr__(self, name: str) -> Kernel:
        if name.startswith(("__", "_Program__")):
            raise AttributeError(name)
        try:
            return vars(self).setdefault(name, self[name])
        except KeyError as error:
            raise AttributeError(*error.args) from None


def loads(
    text: str | bytes,
    path: str = "<string>",
    *,
    defines: Mapping[str, str | int] | None = None,
    pins: str = "",
    host: str = "eval",
    target: str | None = None,
    cache: bool = True,
) -> Program:
    """Reads a program from its text. `path` names it in messages.

    `defines` sets the kernels' <parameters>, as in {"T": "f16"}. `pins` is the inside of a schedule block.
    `host` runs arrays in CPU memory: the evaluator, "eval", or the simulator, "sim". `target` is what to compile
    for, if not the device's own architecture. `cache` allows the disk cache of compiled code.
    """
    if host not in ("eval", "sim"):
        raise ValueError(f"`host` must be 'eval' or 'sim', not {host!r}")
    settings = {name: value if isinstance(value, str) else f"{value:d}" for name, value in (defines or {}).items()}
    options = Options(tuple(sorted(settings.items())), pins, host, target, cache)
    return Program(_source(text.encode() if isinstance(text, str) else text, path), options)


def load(path: str | os.PathLike[str], **options: Any) -> Program:
    """Reads a .tile file. The options are those of `loads`."""
    return loads(Path(path).read_bytes(), os.fspath(path), **options)


def library(name: str, **options: Any) -> Program:
    """Reads one of the files that come with tilec, such as "gemm". The options are those of `loads`."""
    names = sorted(path.stem for path in LIBRARY.glob("*.tile"))
    if name not in names:
        raise ValueError(f"the library has no `{name}`; it has {', '.join(names)}")
    return load(LIBRARY / f"{name}.tile", **options)
