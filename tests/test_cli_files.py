"""Tensor files in and out of `tilec run`, as NumPy, ml_dtypes and safetensors write and read them."""

import io
import json
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
from safetensors.numpy import save

NUMPY_TYPES = {"bool": "?", "f16": "f2", "f32": "f4", "f64": "f8"} | {
    f"{sign}{8 * size}": f"{sign}{size}" for sign in "iu" for size in (1, 2, 4, 8)
}
# The language's name: the ml_dtypes type, its bits, and its name in safetensors.
NARROW_TYPES = {
    "bf16": (ml_dtypes.bfloat16, 16, "BF16"),
    "fp8e4m3": (ml_dtypes.float8_e4m3fn, 8, "F8_E4M3"),
    "fp8e5m2": (ml_dtypes.float8_e5m2, 8, "F8_E5M2"),
    "ue8m0": (ml_dtypes.float8_e8m0fnu, 8, "F8_E8M0"),
    "fp4e2m1": (ml_dtypes.float4_e2m1fn, 4, "F4"),
    "i4": (ml_dtypes.int4, 4, None),
    "u4": (ml_dtypes.uint4, 4, None),
}
VALUES = np.arange(30).reshape(2, 3, 5)


@pytest.fixture
def copy(tilec, tmp_path, monkeypatch):
    """Passes a file's bytes through a kernel that copies a tensor of rank 3."""
    monkeypatch.chdir(tmp_path)
    Path("copy.tile").write_text("""
        kernel copy<T = f32>(x: T[B, M, N], out y: T[B, M, N]) {
          parallel b in range(B), m in tiles(M), n in tiles(N) { y[b, m, n] = x[b, m, n] }
        }""")

    def run(data, elem="f32", output="y.npy", status=0):
        Path("données 1").write_bytes(data)
        return tilec("run", "copy.tile", "--device=eval", f"-DT={elem}", "x=données 1", f"y={output}", status=status)

    return run


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npy_with_header(header):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + bytes(4)


def archive(data=bytes(4), **entry):
    entry = {"dtype": "F32", "shape": [1, 1, 1], "data_offsets": [0, len(data)], **entry}
    header = json.dumps({"__metadata__": {"format": "pt"}, "x": entry}).encode()
    return struct.pack("<Q", len(header)) + header + data


def every_value(elem):
    dtype, bits, _ = NARROW_TYPES[elem]
    return np.arange(1 << bits, dtype=f"u{(bits + 7) // 8}").view(dtype).reshape(2, 2, -1)


def packed(array, bits):
    codes = array.view("u1").ravel()
    return (codes[::2] | codes[1::2] << 4 if bits == 4 else codes).tobytes()


def assert_output(expected):
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(np.load("y.npy"), expected.astype("f4"))


@pytest.mark.parametrize("elem", NUMPY_TYPES)
def test_numpy_types_come_back_byte_for_byte(copy, elem):
    dtype = np.dtype(NUMPY_TYPES[elem])
    array = VALUES % 3 == 0 if elem == "bool" else np.random.default_rng(0).bytes(30 * dtype.itemsize)
    array = np.frombuffer(array, dtype).reshape(VALUES.shape)
    array = np.where(array != array, 0, array).astype(dtype)
    copy(npy(np.asfortranarray(array.astype(dtype.newbyteorder(">")))), elem)
    result = np.load("y.npy")
    assert (result.dtype, result.shape, result.tobytes()) == (dtype, array.shape, array.tobytes())
    copy(save({"x": array}), elem, "y.safetensors")
    assert Path("y.safetensors").read_bytes() == save({"y": array})


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions(copy, version):
    copy(npy(VALUES, version))
    assert_output(VALUES)


@pytest.mark.parametrize("shape", [(0, 3, 5), (2, 3, 0)])
def test_empty_tensors(copy, shape):
    copy(npy(np.zeros(shape)))
    assert np.load("y.npy").shape == shape


@pytest.mark.parametrize("elem", NARROW_TYPES)
def test_every_value_of_an_ml_dtypes_file(copy, elem):
    array = every_value(elem)
    copy(npy(np.asfortranarray(array)), elem)
    assert_output(array)
    assert np.load("y.npy").dtype == ("i4" if elem in ("i4", "u4") else "f4")


def test_four_bit_rows_of_odd_length(copy):
    copy(npy((VALUES % 16 - 8).astype(ml_dtypes.int4)), "i4")
    assert_output(VALUES % 16 - 8)


@pytest.mark.parametrize("elem", [elem for elem, (_, _, name) in NARROW_TYPES.items() if name])
def test_narrow_types_in_safetensors(copy, elem):
    _, bits, name = NARROW_TYPES[elem]
    array = every_value(elem)
    copy(archive(packed(array, bits), dtype=name, shape=array.shape))
    assert_output(array)

    with np.errstate(invalid="ignore"):
        finite = np.where(np.isfinite(array.astype("f4")), array, array.flat[0])
    copy(npy(finite.astype("f4")), elem, "y.safetensors")
    [(_, written)] = safetensors.deserialize(Path("y.safetensors").read_bytes())
    assert (written["dtype"], tuple(written["shape"]), written["data"]) == (name, array.shape, packed(finite, bits))


def test_checkpoint_bytes_are_pairs_for_a_four_bit_parameter(copy):
    array = every_value("fp4e2m1")
    copy(archive(packed(array, 4), dtype="U8", shape=[2, 2, 2]), "fp4e2m1")
    assert_output(array)


def test_conversion_rounds_once_and_warns_when_an_integer_changes(copy):
    assert copy(npy(np.array([[[1.0625001, 1e9]]])), "fp8e4m3").stderr == ""
    assert_output(np.array([[[1.125, 448]]]))
    assert "the 300 in données 1 becomes 44" in copy(npy(np.array([[[1, 300]]])), "u8").stderr
    assert "if it holds bits" in copy(npy(VALUES.astype("u2")), "bf16").stderr


def test_a_scalar_from_a_file_of_rank_0(tilec, tmp_path):
    np.save(tmp_path / "v.npy", np.float16(2.5))
    source = "kernel k(v: f32, out y: f32[1]) { parallel i in range(1) { y[i] = v } }"
    assert "[2.5]" in tilec("run", "-", "--device=eval", f"v={tmp_path}/v.npy", input=source).stdout


HEADER = "{'descr': '<f4', 'fortran_order': False, 'shape': (1, 1, 1), }"
BAD_FILES = {
    "it is empty": b"",
    "neither a .npy nor": b"1,2,3\n4,5,6\n",
    "zip archive": b"PK\3\4" + bytes(30),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "truncated inside its header": npy(VALUES)[:40],
    "needs 240 bytes of data, and it has 239": npy(VALUES)[:-1],
    "data past its array": npy(VALUES) * 2,
    "version is 4.0": npy(VALUES).replace(b"NUMPY\1", b"NUMPY\4"),
    "`<c16` is not supported": npy(VALUES.astype(complex)),
    "`|O` is not supported": npy(VALUES.astype(object)),
    "holds records": npy(np.zeros(2, "f4,i4")),
    "does not name": npy(VALUES.astype(ml_dtypes.float8_e4m3fn)),
    "has 3 axes, but données 1 is i64[30]": npy(VALUES.ravel()),
    "more than 8 axes": npy(np.zeros([1] * 9)),
    "malformed at `-1": npy_with_header(HEADER.replace("(1", "(-1")),
    "shape is too large": npy_with_header(HEADER.replace("1, 1, 1", f"0, {1 << 62}, {10**30}")),
    "lacks `descr`": npy_with_header("{}"),
    "`?[2J` is not supported": npy_with_header(HEADER.replace("<f4", "\x1b[2J")),
    "over the limit": struct.pack("<Q", 1 << 63) + b"{}",
    "not valid JSON": struct.pack("<Q", 100001) + b'{"":' + b"[" * 99997,
    "is truncated: `x` ends at byte 4": archive()[:-1],
    "offsets are -4 and 0": archive(data_offsets=[-4, 0]),
    "needs 8 bytes": archive(shape=[1, 1, 2]),
    "other than a length": archive(shape=[1, 1, 1.5]),
    "`C64` is not supported": archive(dtype="C64"),
    "entry for `x` is malformed": archive(data_offsets=[0]),
    "no tensor named `x`": save({"p": VALUES, "q": VALUES}),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(copy, message):
    error = copy(BAD_FILES[message], status=1).stderr
    assert message in error
    assert "données 1" in error
    assert not Path("y.npy").exists()
