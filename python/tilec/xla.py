"""A handler for XLA's foreign function interface. The structures are the parts of xla/ffi/api/c_api.h that it reads."""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from .frameworks import HOST

MAJOR_VERSION, MINOR_VERSION = 0, 4
METADATA_EXTENSION, UNKNOWN_ERROR = 1, 2

# Gets the call's one i64 attribute, the addresses of its operands and then its results, the device and the stream.
Run = Callable[[int, list[int], int, int], None]


def structure(**fields: Any) -> Any:
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


def sized(**fields: Any) -> Any:
    return structure(struct_size=c_size_t, extension=c_void_p, **fields)


Function = ctypes.CFUNCTYPE(c_void_p, c_void_p)  # gives an error, or NULL
Version = sized(major=c_int, minor=c_int)
Api = sized(
    version=Version,
    internal=c_void_p,
    create_error=Function,
    before_stream=Function * 3,
    get_stream=Function,
    before_ordinal=Function * 12,
    get_ordinal=Function,
)
Metadata = structure(struct_size=c_size_t, version=Version, traits=ctypes.c_uint32)
Extension = structure(struct_size=c_size_t, type=c_int, next=c_void_p, metadata=POINTER(Metadata))
Buffers = sized(size=c_int64, types=c_void_p, at=POINTER(POINTER(sized(dtype=c_int, data=c_size_t))))
Scalar = structure(dtype=c_int, value=POINTER(c_int64))
Attributes = sized(size=c_int64, types=c_void_p, names=c_void_p, at=POINTER(POINTER(Scalar)))
Frame = sized(api=POINTER(Api), context=c_void_p, stage=c_int, operands=Buffers, results=Buffers, attributes=Attributes)
ErrorArgs = sized(message=c_char_p, code=c_int)
StreamArgs, OrdinalArgs = sized(context=c_void_p, value=c_size_t), sized(context=c_void_p, value=ctypes.c_int32)


def query(function: Any, kind: Any, frame: Any) -> int:
    args = kind(ctypes.sizeof(kind), context=frame.context)
    if function(ctypes.byref(args)):
        raise RuntimeError("XLA gave this call no GPU or no stream")
    return args.value


def handler(run: Run, on_gpu: bool) -> Any:
    """A C function for jax.ffi.pycapsule. The caller keeps it alive."""

    def handle(address: int) -> int | None:
        frame = Frame.from_address(address)
        api = frame.api.contents
        if frame.extension and (extension := Extension.from_address(frame.extension)).type == METADATA_EXTENSION:
            metadata = extension.metadata.contents
            metadata.version = Version(
                ctypes.sizeof(Version), None, MAJOR_VERSION, min(MINOR_VERSION, api.version.minor)
            )
            metadata.traits = 0
            return None
        try:
            buffers = [side.at[i].contents.data for side in (frame.operands, frame.results) for i in range(side.size)]
            ordinal = query(api.get_ordinal, OrdinalArgs, frame) if on_gpu else HOST
            stream = query(api.get_stream, StreamArgs, frame) if on_gpu else 0
            run(frame.attributes.at[0].contents.value[0], buffers, ordinal, stream)
        except BaseException as error:  # ctypes would print it and report success
            args = ErrorArgs(ctypes.sizeof(ErrorArgs), None, f"tilec: {error}".encode(errors="replace"), UNKNOWN_ERROR)
            return api.create_error(ctypes.byref(args))
        return None

    return Function(handle)
