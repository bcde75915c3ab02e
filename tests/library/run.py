"""Makes a case's arguments, launches it on a device and judges what comes back."""

import zlib

import numpy as np

from . import formats, native, references
from .storage import Storage, View

SCALES = ("sa", "sb", "alpha", "scale")


def open_kernel(case):
    path = f"kernels/{case.kernel}.tile"
    return native.Kernel(case.source or (native.ROOT / path).read_text(), path, case.defines, case.pins)


def random_values(random, name, type_name, shape, exact):
    form = formats.FORMATS[type_name]
    if name in SCALES:
        return 2.0 ** (random.integers(-1, 2, shape) if exact else random.uniform(-2, 2, shape))
    if form.is_float:
        return random.integers(-2, 3, shape).astype(float) if exact else random.normal(size=shape)
    span = 1 << min(form.bits, 8)
    return random.integers(span, size=shape) - form.signed * span // 2


def make_arguments(case, kernel, exact):
    """A value for each parameter, outputs included: what a kernel does not write must survive."""
    random, given = np.random.default_rng(zlib.crc32(case.kernel.encode())), {**case.dims, **case.defines}
    # Scalars come first, since a tensor may be computed from them.
    for index, param in sorted(enumerate(kernel.params), key=lambda pair: pair[1].rank > 0):
        name, type_name = param.name.decode(), native.type_name(param.type)
        shape = kernel.shape(index, case.dims) if param.rank else ()
        values = random_values(random, name, type_name, shape, exact)
        chosen = case.inputs.get(name, values)
        chosen = chosen(random, values, given) if callable(chosen) else np.broadcast_to(chosen, shape)
        given[name] = formats.rounded(chosen, type_name)
    return given


def launch(case, kernel, device, given, guarded=True):
    """The values of the written tensors afterwards."""
    args, written = [], {}
    with device:
        for param in kernel.params:
            name, type_name = param.name.decode(), native.type_name(param.type)
            values = given[name]
            if not param.rank:
                field = "f" if formats.FORMATS[type_name].is_float else "i"
                args.append(native.Arg(param.type, scalar=native.Scalar(**{field: values.item()})))
                continue
            storage = Storage(type_name, values.shape, case.views.get(name, View()), param.interleaved)
            data = storage.pack(values, guarded and param.access > 0)
            address = device.alloc(data.nbytes)
            device.write(address, data)
            layout = values.ndim, values.shape, tuple(storage.strides), True, param.interleaved
            args.append(native.Arg(param.type, address + storage.offset_bytes, *layout))
            if param.access:
                written[name] = storage, address, data
        device.launch(kernel, args, case.dims)
        return {
            name: storage.unpack(device.read(address, np.empty_like(data)), data)
            for name, (storage, address, data) in written.items()
        }


def typical_size(values):
    """The root mean square of each value's row, and a little of the tensor's for rows that cancel."""
    squares = np.where(np.isfinite(values), values, 0) ** 2
    return np.sqrt(squares.mean(axis=-1, keepdims=True)) + np.sqrt(squares.mean()) / 4 + np.sqrt(squares)


def compare(name, got, want, allowed=0):
    assert got.shape == want.shape, f"`{name}` has shape {got.shape}, not {want.shape}"
    with np.errstate(invalid="ignore"):
        wrong = ~((got == want) | (np.abs(got - want) <= allowed) | (np.isnan(got) & np.isnan(want)))
    if wrong.any():
        places = np.argwhere(wrong)
        first, low, high = (tuple(place.tolist()) for place in (places[0], places.min(axis=0), places.max(axis=0)))
        raise AssertionError(
            f"`{name}`: {len(places)} of {wrong.size} are wrong, within {low}..{high}; "
            f"at {first} it is {got[first]}, not {want[first]}"
        )


def judge(case, kernel, given, results, exact):
    expected = (case.reference or getattr(references, case.kernel))(**given)
    assert expected.keys() == results.keys(), f"the reference gives {list(expected)}"
    types = {param.name.decode(): native.type_name(param.type) for param in kernel.params}
    for name, want in expected.items():
        if exact or want.dtype.kind == "i" or not case.tolerance or not want.size:
            compare(name, results[name], formats.rounded(want, types[name]))
        else:
            allowed = formats.spacing(want, types[name]) / 2 + case.tolerance * typical_size(want)
            compare(name, results[name], want, allowed)
