"""Kernels as XLA custom calls: they run on XLA's stream and buffers, inside jax.jit or outside it."""

import hashlib
from typing import Any, NamedTuple

import jax
import numpy as np

from . import xla
from .frameworks import Framework, numpy_dtype, row_major
from .kernel import Kernel
from .places import Args, Description, Dims, dlpack_type, find_place, infer_from_shapes
from .signature import Parameter

TARGET = "tilec_launch"


class Call(NamedTuple):
    """A launch that lacks only its addresses."""

    kernel: Kernel
    framework: Framework
    args: Args
    dims: Dims
    buffers: list[int]  # the parameter of each operand, then of each result


_calls: dict[int, Call] = {}


def run(key: int, addresses: list[int], ordinal: int, stream: int) -> None:
    kernel, framework, args, dims, buffers = _calls[key]
    values = list(args)
    for position, address in zip(buffers, addresses, strict=True):
        values[position] = args[position]._replace(address=address)
    place = find_place(framework, ordinal, kernel.options.host, kernel.options.target)
    place.launch(kernel.handle, kernel.parameters, tuple(values), dims, stream)


_handlers = {platform: xla.handler(run, platform == "CUDA") for platform in ("cpu", "CUDA")}
for _platform, _handler in _handlers.items():
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(_handler), platform=_platform)


def describe(parameter: Parameter, value: Any) -> Any:
    if not parameter.shape:
        if isinstance(value, jax.core.Tracer):
            raise TypeError(f"the scalar `{parameter.name}` cannot be traced: make it static, or a tensor of length 1")
        return value.item() if isinstance(value, jax.Array) else value
    if value is None:
        return None
    if not isinstance(value, jax.Array | jax.ShapeDtypeStruct):
        raise TypeError(f"`{parameter.name}` must be an array of the same framework as the first, not {type(value)}")
    return Description(0, dlpack_type(parameter, value.dtype.name), value.shape, row_major(value.shape))


def call_xla(kernel: Kernel, framework: Framework, args: Args, dims: Dims) -> Args:
    """Gives the arguments with a new array for each one that is written."""
    kernel.require_outputs(i for i, value in enumerate(args) if value is None)
    sizes = infer_from_shapes(kernel.handle, tuple(map(describe, kernel.parameters, args)), dims)
    values = list(args)
    for position, shape, dtype, zeroed in kernel.outputs(sizes):
        if jax.dtypes.canonicalize_dtype(numpy_dtype(dtype)).name != dtype:
            raise TypeError(f"`{kernel.parameters[position].name}` is {dtype}, which needs jax_enable_x64")
        if values[position] is None:
            values[position] = (jax.numpy.zeros if zeroed else jax.ShapeDtypeStruct)(shape, numpy_dtype(dtype))
    operands = [i for i, p in enumerate(kernel.parameters) if p.shape and isinstance(values[i], jax.Array)]
    results = [i for i, p in enumerate(kernel.parameters) if p.access != "in"]
    call = Call(kernel, framework, tuple(map(describe, kernel.parameters, values)), dims, operands + results)
    # JAX's persistent cache may hand the key to another process, so it depends on nothing but the call.
    key = int.from_bytes(hashlib.sha256(repr((kernel.digest, *call[2:])).encode()).digest()[:7], "little")
    _calls[key] = call
    function = jax.ffi.ffi_call(
        TARGET,
        [jax.ShapeDtypeStruct(values[i].shape, values[i].dtype) for i in results],
        input_output_aliases={operands.index(i): n for n, i in enumerate(results) if i in operands},
        vmap_method="sequential",
    )
    for position, array in zip(results, function(*[values[i] for i in operands], key=np.int64(key)), strict=True):
        values[position] = array
    return tuple(values)
