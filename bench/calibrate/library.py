"""The little of tilec.h that calibration needs. The Python package has no prepared launches to time."""

import ctypes as C
import functools
from typing import Any

from .. import BUILD
from .cases import Case, Family

lib = C.CDLL(str(BUILD / "runtime" / "libtilec.so"))
lib.tilec_log_text.restype = C.c_char_p
EMIT_SCHEDULE = 4
Pointer = C.c_void_p
Name, Int, Size = C.c_char_p, C.c_int, C.c_size_t


def struct(**fields: Any) -> Any:
    return type("Struct", (C.Structure,), {"_fields_": list(fields.items())})


Setting, Dim = struct(name=Name, value=Name), struct(name=Name, value=C.c_int64)
Lengths = C.c_int64 * 8
Arg = struct(type=Int, data=Pointer, rank=Int, shape=Lengths, strides=Lengths, flags=C.c_bool * 2, scalar=C.c_double)
Param = struct(name=Name, type=Int, access=Int, rank=Int, shape=Name * 8, interleaved=C.c_bool)
Signature = struct(name=Name, param_count=Int, dim_count=Int, params=C.POINTER(Param), dims=C.POINTER(Name))
KernelOptions = struct(size=Size, name=Name, defines=C.POINTER(Setting), define_count=Int, pins=Name)
Request = struct(
    size=Size,
    target=Name,
    device=Pointer,
    sms=Int,
    dims=C.POINTER(Dim),
    dim_count=Int,
    layouts=C.POINTER(Setting),
    layout_count=Int,
    padding=Int,
)
Buffer = struct(data=Name, length=Size)
lib.tilec_kernel_signature.restype = C.POINTER(Signature)


class Refused(Exception):
    pass


def call(name: str, *args: Any) -> None:
    log = Pointer()
    if getattr(lib, f"tilec_{name}")(*args, C.byref(log)):
        raise Refused(lib.tilec_log_text(log).decode())


def made(name: str, *args: Any) -> Pointer:
    handle = Pointer()
    call(name, *args, C.byref(handle))
    return handle


def settings(pairs: Any) -> tuple[Any, int]:
    values = [Setting(name.encode(), value.encode()) for name, value in pairs]
    return (Setting * len(values))(*values), len(values)


@functools.cache
def kernel(family: Family, pins: str) -> Pointer:
    program = made("compile", family.source, Size(len(family.source)), None)
    options = KernelOptions(C.sizeof(KernelOptions), None, *settings(family.defines), pins.encode())
    return made("kernel_create", program, C.byref(options))


def signature(family: Family) -> Any:
    return lib.tilec_kernel_signature(kernel(family, "")).contents


def parameters(family: Family) -> list[Any]:
    return list(signature(family).params[: signature(family).param_count])


def dims(case: Case) -> dict[bytes, int]:
    names = signature(case.family).dims[: signature(case.family).dim_count]
    return {name: case.sizes[name.decode()] for name in names}


def full_schedule(case: Case, pins: str) -> str:
    """What the compiler makes of the pins on an H100."""
    sizes = [Dim(*pair) for pair in dims(case).items()]
    layouts = settings((name, "col") for name in case.family.columns)
    request = Request(C.sizeof(Request), None, None, 0, (Dim * len(sizes))(*sizes), len(sizes), *layouts)
    text = Buffer()
    call("emit", kernel(case.family, pins), EMIT_SCHEDULE, C.byref(request), C.byref(text))
    return str(text.data.decode().strip())
