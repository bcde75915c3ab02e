"""Kernels as PyTorch custom operators, which is how torch.compile and torch.export see a call."""

import functools
import re
from typing import Any

import torch

from .kernel import BY_DIGEST, Kernel
from .places import Args, Description, Dims, dlpack_type, infer_from_shapes
from .signature import Parameter


def call_traced(kernel: Kernel, args: Args, dims: Dims) -> Args:
    """Makes the call through an operator, and gives the arguments with the missing outputs filled in."""
    dims = dims or {}
    missing = tuple(i for i, value in enumerate(args) if value is None)
    operator = getattr(torch.ops.tilec, operator_name(kernel.digest, missing, tuple(dims)))
    results = operator(*[value for value in args if value is not None], *dims.values())
    made = iter([results] if len(missing) == 1 else results or [])
    return tuple(next(made) if value is None else value for value in args)


@torch.compiler.assume_constant_result
def operator_name(digest: str, missing: tuple[int, ...], dims: tuple[str, ...]) -> str:
    return find_operator(BY_DIGEST[digest], missing, dims).name


def schema_type(index: int, parameter: Parameter) -> str:
    if parameter.shape:
        return "Tensor" if parameter.access == "in" else f"Tensor(a{index}!)"
    return "bool" if parameter.type == "bool" else "SymInt" if parameter.type[0] in "iu" else "float"


class Operator:
    """One way to call a kernel. It takes the arguments that are given, then the dimensions, and returns the rest."""

    def __init__(self, kernel: Kernel, missing: tuple[int, ...], dims: tuple[str, ...]) -> None:
        kernel.require_outputs(missing)
        self.kernel, self.missing, self.dims = kernel, missing, dims
        tags = [*map(str, missing), *(f"d{kernel.dims.index(name)}" for name in dims)]
        self.name = "_".join([re.sub(r"[^A-Za-z0-9_]", "_", kernel.name), kernel.digest, *tags])
        given = {i: parameter for i, parameter in enumerate(kernel.parameters) if i not in missing}
        fields = [f"{schema_type(i, parameter)} arg{i}" for i, parameter in given.items()]
        fields += [f"SymInt dim{i}" for i in range(len(dims))]
        results = "Tensor" if len(missing) == 1 else f"({', '.join(['Tensor'] * len(missing))})"
        mutated = [f"arg{i}" for i, parameter in given.items() if parameter.access != "in"]
        self.definition = torch.library.custom_op(
            f"tilec::{self.name}", self.run, mutates_args=mutated, schema=f"({', '.join(fields)}) -> {results}"
        )
        self.definition.register_fake(self.fake)

    def split(self, values: Args) -> tuple[Args, dict[str, Any]]:
        rest = iter(values)
        args = tuple(None if i in self.missing else next(rest) for i in range(len(self.kernel.parameters)))
        return args, dict(zip(self.dims, rest, strict=True))

    def run(self, *values: Any) -> Any:
        args = self.kernel.launch(*self.split(values))
        return pack([args[i] for i in self.missing])

    def fake(self, *values: Any) -> Any:
        args, dims = self.split(values)
        known = dict(dims)  # lengths, which may be symbols, by how the source spells them
        for parameter, value in zip(self.kernel.parameters, args, strict=True):
            if value is not None and parameter.shape and not parameter.packed and not parameter.interleaved:
                known |= zip(parameter.shape, value.shape, strict=False)
        like = next(value for value in args if isinstance(value, torch.Tensor))
        dtypes = [getattr(torch, parameter.dtype) for parameter in self.kernel.parameters]
        return pack([like.new_empty(self.shape(i, args, dims, known), dtype=dtypes[i]) for i in self.missing])

    def shape(self, position: int, args: Args, dims: dict[str, Any], known: dict[str, Any]) -> list[Any]:
        """A length spelled like an input's stays symbolic. The library works out any other, from lengths that are
        then fixed for this graph."""
        parameter = self.kernel.parameters[position]
        # Packing changes the last length, and interleaving all of them.
        plain = 0 if parameter.interleaved else len(parameter.shape) - parameter.packed
        symbols = {axis: known[text] for axis, text in enumerate(parameter.shape[:plain]) if text in known}
        others = [text for axis, text in enumerate(parameter.shape) if axis not in symbols]
        if not others:
            return list(symbols.values())
        sizes = self.infer(args, dims, set(re.findall(r"\w+", " ".join(others))))
        shape = next(output.shape for output in self.kernel.outputs(sizes) if output.position == position)
        return [symbols.get(axis, length) for axis, length in enumerate(shape)]

    def infer(self, args: Args, dims: dict[str, Any], fixed: set[str]) -> tuple[int, ...]:
        """The kernel's dimensions. Lengths that mention a `fixed` name are guarded; others take their example value."""

        def value_of(length: Any, text: str) -> int:
            is_free = isinstance(length, torch.SymInt) and fixed.isdisjoint(re.findall(r"\w+", text))
            return length.node.hint if is_free and length.node.hint is not None else int(length)

        def describe(parameter: Parameter, value: Any) -> Any:
            if value is None or not parameter.shape:
                return None
            texts = parameter.shape if len(parameter.shape) == value.dim() else [""] * value.dim()
            shape = tuple(map(value_of, value.shape, texts))
            strides = tuple(value_of(stride, "") for stride in value.stride())
            return Description(0, dlpack_type(parameter, str(value.dtype).removeprefix("torch.")), shape, strides)

        described = tuple(map(describe, self.kernel.parameters, args))
        sizes = {name: value_of(length, name) for name, length in dims.items()}
        return infer_from_shapes(self.kernel.handle, described, sizes)


def pack(tensors: list[torch.Tensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors) or None


find_operator = functools.cache(Operator)
