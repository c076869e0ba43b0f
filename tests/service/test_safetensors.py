import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

from anyshape.errors import Malformed, UnsupportedDType
from anyshape.wire.safetensors import SLICE_BYTES, pack, slices, unpack
from anyshape_kernels.dtypes import NUMPY

ARRAYS = {name: np.arange(6).reshape(2, 3).astype(dtype) for name, dtype in NUMPY.items()} | {
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 3), np.float32),
}


def file_of(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def assert_same(got, want):
    assert got.keys() == want.keys()
    for name, array in want.items():
        np.testing.assert_array_equal(got[name], array, strict=True)


def test_the_safetensors_package_reads_ours_and_we_read_its(tmp_path):
    path = tmp_path / "ours.safetensors"
    path.write_bytes(b"".join(pack(ARRAYS, {"note": "é"})))
    assert_same(safetensors.numpy.load_file(path), ARRAYS)
    arrays, metadata = unpack(safetensors.numpy.save(ARRAYS, {"note": "é"}))
    assert_same(arrays, ARRAYS)
    assert metadata == {"note": "é"}


def test_nothing_is_copied_unless_it_is_strided():
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    assert np.shares_memory(np.asarray(pack({"x": x})[1]), x)
    strided = {"transposed": x.T, "stepped": x[0, ::2], "broadcast": np.broadcast_to(x[0, :1], 5)}
    body = np.frombuffer(b"".join(pack(strided)), np.uint8)
    arrays, _ = unpack(body)
    assert_same(arrays, strided)
    assert np.shares_memory(arrays["stepped"], body)


def test_slices_are_bounded_and_never_empty():
    assert [len(part) for part in slices([b"ab", b"", bytes(SLICE_BYTES + 1)])] == [2, SLICE_BYTES, 1]


def entry(shape, start, end, dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "empty"),
        (b'{"op": "sum"}', "not a whole safetensors file"),
        (b"\x93NUMPY\1\0v\0", "a .npy file"),
        (b"PK\3\4\0\0\x08\x08", "torch.save"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\1\0\0\0\0\0\0\0\xff", "not JSON"),
        (file_of([]), "JSON object"),
        (file_of({"__metadata__": {"request": {}}}), "strings"),
        (file_of({"x": entry([-1], 0, 0)}), "needs"),
        (file_of({"\ud800": entry([0], 0, 0)}), "printable"),
        (file_of({"x": entry([3], 0, 2)}, b"ab"), "does not fill"),
        (file_of({"x": entry([2], 0, 2), "y": entry([2], 1, 3)}, b"abc"), "begins at byte 1"),
        (file_of({"x": entry([2], 0, 2)}, b"a"), "2 bytes of data, and 1 follow"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(body, words):
    with pytest.raises(Malformed, match=words):
        unpack(body)


def test_an_unsupported_dtype_is_refused_by_name():
    with pytest.raises(UnsupportedDType, match="F8_E4M3"):
        unpack(file_of({"x": entry([1], 0, 1, "F8_E4M3")}, b"a"))
    with pytest.raises(UnsupportedDType, match="complex64"):
        pack({"x": np.zeros(1, np.complex64)})


def test_the_codec_is_light():
    code = "import sys, anyshape.wire.safetensors; assert not {'numba', 'fastapi', 'pydantic'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
