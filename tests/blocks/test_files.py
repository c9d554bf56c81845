"""Saving and loading block matrices and tensors."""

import io
import json
import os
import pickle
import zipfile

import numpy as np
import pytest
from support import tensor_cases as cases

from towpath.blocks import BlockMatrix, BlockTensor, load

HEADER = {
    "format": "towpath.blocks",
    "version": 1,
    "kind": "matrix",
    "dtype": "float64",
    "symmetry": "symmetric",
    "sizes": [[1, 2], [1, 2]],
    "blocks": 2,
    "parts": 1,
}
DENSE = [[3, 1, 2], [1, 0, 0], [2, 0, 0]]


def written(path, places=((0, 1), (0, 0)), values=(1.0, 2.0, 3.0), **changes):
    """A file that is written from the manual's description alone."""
    np.savez(path, **{"places-0": np.array(places), "values-0": np.array(values)})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("header.json", json.dumps(HEADER | changes))
    return path


def test_what_is_saved_loads(device, tmp_path):
    cases.save_samples(None, tmp_path)
    cases.assert_samples_load(None, tmp_path)


def test_the_format_is_as_documented(cpu, tmp_path):
    A = load(written(tmp_path / "a.npz", values=np.array([1, 2, 3], ">f8")))
    assert A.to_dense().tolist() == DENSE
    A.save(tmp_path / "b")
    with np.load(tmp_path / "b") as stored:
        assert json.loads(stored["header.json"]) == HEADER
        assert (stored["places-0"].tolist(), stored["values-0"].tolist()) == ([[0, 0], [0, 1]], [3, 1, 2])


def test_no_blocks(cpu, tmp_path):
    for empty in BlockMatrix([], [2], np.float32), BlockTensor.from_blocks([], [[1], [2], [3]], complex):
        empty.save(tmp_path / "a")
        assert repr(load(tmp_path / "a")) == repr(empty)


def test_a_failed_save_leaves_the_old_file(cpu, tmp_path, monkeypatch):
    def full_disk(*args, **options):
        raise OSError(28, "No space left on device")

    path = written(tmp_path / "a.npz")
    for where in (np.lib.format, "write_array"), (os, "fsync"):
        with monkeypatch.context() as patch, pytest.raises(ValueError, match=r"a.npz: .*No space left"):
            patch.setattr(*where, full_disk)
            (2 * load(path)).save(path)
        assert load(path).to_dense().tolist() == DENSE and list(tmp_path.iterdir()) == [path]
    for place, message in (tmp_path, "is a directory"), (tmp_path / "none" / "a", "folder does not exist"):
        with pytest.raises(ValueError, match=message):
            load(path).save(place)


def test_damage_is_never_misread(cpu, tmp_path):
    path = tmp_path / "a.npz"
    BlockMatrix.from_dense(DENSE, [1, 2]).save(path)
    whole = path.read_bytes()
    for at in range(0, len(whole), 7):
        path.write_bytes(whole[:at])
        with pytest.raises(ValueError, match=r"a.npz is (damaged|not a file of blocks)"):
            load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x11]) + whole[at + 1 :])
        try:
            assert load(path).to_dense().tolist() == DENSE  # ZIP has bytes that nothing reads, such as dates.
        except ValueError as error:
            assert "a.npz is damaged" in str(error) or "a.npz is not a file of blocks" in str(error)


@pytest.mark.parametrize(
    ("message", "changes"),
    [
        ("format version 2, and this Towpath reads version 1", {"version": 2}),
        ("damaged: its version is '1'", {"version": "1"}),
        ("not a file of blocks", {"format": "other"}),
        ("damaged: it should have 3 blocks, but has 2", {"blocks": 3}),
        ("damaged: .*places-1.npy", {"parts": 2}),
        ("damaged: there is no 'tensor' with 2 axes and symmetry", {"kind": "tensor"}),
        ("damaged: part 0 has a block outside", {"places": [[0, 2], [0, 0]]}),
        ("damaged: part 0 has a block below", {"places": [[1, 0], [0, 0]]}),
        (r"damaged: Block \(0, 0\) is given twice", {"places": [[0, 0], [0, 0]], "values": [1.0, 2.0]}),
        ("damaged: part 0 should have 3 of float64", {"values": [1.0]}),
        ("damaged: Object arrays cannot be loaded", {"values": [None] * 3}),
    ],
)
def test_wrong_contents(cpu, tmp_path, message, changes):
    with pytest.raises(ValueError, match=message):
        load(written(tmp_path / "a.npz", **changes))


def test_other_files(cpu, tmp_path):
    np.savez(archive := io.BytesIO(), a=np.eye(2))
    for data in b"", b"%%MatrixMarket matrix", pickle.dumps(BlockMatrix([1])), archive.getvalue():
        (tmp_path / "a").write_bytes(data)
        with pytest.raises(ValueError, match="is not a file of blocks"):
            load(tmp_path / "a")
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "b")
    with pytest.raises(ValueError, match="holds a matrix, which takes no split"):
        load(written(tmp_path / "a.npz"), split=0)
