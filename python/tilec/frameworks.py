"""What differs between NumPy, PyTorch, CuPy and JAX. None is imported until one of its arrays is seen."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .signature import Parameter

HOST = -1  # in place of a GPU's ordinal


class View(NamedTuple):
    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    writable: bool = True


class Framework:
    module_name = type_name = ""
    exchanges = False  # whether its arrays offer DLPack's C exchange API

    def __init__(self) -> None:
        self.module: Any = sys.modules[self.module_name]
        self.array_type: type = getattr(self.module, self.type_name)

    def ordinal(self, array: Any) -> int:
        raise NotImplementedError

    def view(self, array: Any) -> View:
        raise NotImplementedError

    def allocate(self, like: Any, shape: tuple[int, ...], dtype: str, zeroed: bool) -> Any:
        """A row-major array on the device of `like`."""
        raise NotImplementedError

    def stream(self, ordinal: int) -> Callable[[], int]:
        """A function that gives a GPU's current stream."""
        return int

    def scratch(self, ordinal: int) -> Callable[[int], tuple[object, int]] | None:
        """A function that allocates bytes in the current stream's order, and gives their owner and address."""
        return None


def element_strides(array: Any) -> tuple[int, ...]:
    if any(stride % array.itemsize for stride in array.strides):
        raise ValueError(f"its strides {array.strides} are not whole elements")
    return tuple(stride // array.itemsize for stride in array.strides)


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def numpy_dtype(name: str) -> Any:
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        return getattr(ml_dtypes, name)
    return name


class NumPy(Framework):
    module_name, type_name = "numpy", "ndarray"

    def ordinal(self, array: Any) -> int:
        return HOST

    def view(self, array: Any) -> View:
        if not array.dtype.isnative:
            raise ValueError("its byte order is not this machine's")
        return View(array.ctypes.data, array.dtype.name, array.shape, element_strides(array), array.flags.writeable)

    def allocate(self, like: Any, shape: tuple[int, ...], dtype: str, zeroed: bool) -> Any:
        return self.module.zeros(shape, numpy_dtype(dtype))


class PyTorch(Framework):
    module_name, type_name = "torch", "Tensor"

    def __init__(self) -> None:
        super().__init__()
        self.exchanges = hasattr(self.array_type, "__dlpack_c_exchange_api__")  # from PyTorch 2.10

    def ordinal(self, array: Any) -> int:
        if array.is_cuda or array.is_cpu:
            return array.get_device()
        raise ValueError(f"tilec runs on CUDA and CPU tensors, not on {array.device}")

    def view(self, array: Any) -> View:
        return View(array.data_ptr(), str(array.dtype).removeprefix("torch."), tuple(array.shape), array.stride())

    def allocate(self, like: Any, shape: tuple[int, ...], dtype: str, zeroed: bool) -> Any:
        return (like.new_zeros if zeroed else like.new_empty)(shape, dtype=getattr(self.module, dtype))

    def stream(self, ordinal: int) -> Callable[[], int]:
        # torch.cuda.current_stream costs as much as a launch.
        return functools.partial(self.module._C._cuda_getCurrentRawStream, ordinal)

    def scratch(self, ordinal: int) -> Callable[[int], tuple[object, int]]:
        empty = functools.partial(
            self.module.empty, dtype=self.module.uint8, device=self.module.device("cuda", ordinal)
        )

        def allocate(size: int) -> tuple[object, int]:
            block = empty(size)
            return block, block.data_ptr()

        return allocate


class CuPy(Framework):
    module_name, type_name = "cupy", "ndarray"

    def ordinal(self, array: Any) -> int:
        return array.device.id

    def view(self, array: Any) -> View:
        return View(array.data.ptr, array.dtype.name, array.shape, element_strides(array))

    def allocate(self, like: Any, shape: tuple[int, ...], dtype: str, zeroed: bool) -> Any:
        with like.device:
            make = self.module.zeros if zeroed else self.module.empty
            return make(shape, "uint8" if dtype.startswith("float8") else numpy_dtype(dtype))  # CuPy has no fp8

    def stream(self, ordinal: int) -> Callable[[], int]:
        return lambda: self.module.cuda.get_current_stream(ordinal).ptr

    def scratch(self, ordinal: int) -> Callable[[int], tuple[object, int]]:
        def allocate(size: int) -> tuple[object, int]:
            with self.module.cuda.Device(ordinal):
                block = self.module.cuda.alloc(size)
            return block, block.ptr

        return allocate


class Jax(Framework):
    """XLA owns the streams and the buffers, so launches go through jax_op.py. This serves `warm` and `emit`."""

    module_name, type_name = "jax", "Array"

    def ordinal(self, array: Any) -> int:
        return HOST if array.device.platform == "cpu" else array.device.local_hardware_id

    def view(self, array: Any) -> View:
        return View(array.unsafe_buffer_pointer(), array.dtype.name, array.shape, row_major(array.shape))

    def allocate(self, like: Any, shape: tuple[int, ...], dtype: str, zeroed: bool) -> Any:
        return self.module.numpy.zeros(shape, numpy_dtype(dtype), device=like.device)


_by_type: dict[type, Framework] = {}
_instance = functools.cache(lambda kind: kind())


def framework_of(array: object, parameter: Parameter) -> Framework:
    if known := _by_type.get(type(array)):
        return known
    for kind in (PyTorch, NumPy, CuPy, Jax):
        if kind.module_name in sys.modules and isinstance(array, _instance(kind).array_type):
            return _by_type.setdefault(type(array), _instance(kind))
    raise TypeError(f"`{parameter.name}` must be a PyTorch, CuPy, JAX or NumPy array, not {type(array).__name__}")
