"""Bad arguments get a clear error, before anything is written."""

import numpy as np
import pytest
import scipy.sparse

import towpath as tp
from towpath import blas

SQUARE, WIDE = np.ones((20, 20)), np.ones((20, 30))
BAD = [
    (lambda out: blas.gemm(WIDE, WIDE, out), ValueError, "as many columns"),
    (lambda out: blas.gemm(SQUARE, WIDE, out), ValueError, r"shape \(20, 30\), but out"),
    (lambda out: blas.gemm(SQUARE, SQUARE[0], out), ValueError, "b must be a matrix"),
    (lambda out: blas.symm(WIDE, SQUARE, out), ValueError, "must be square"),
    (lambda out: blas.trsm(SQUARE, WIDE, out, side="right"), ValueError, "each column of b"),
    (lambda out: blas.syr2k(SQUARE, WIDE, out), ValueError, "must be alike"),
    (lambda out: blas.gemm(out, SQUARE, out), ValueError, "out overlaps a"),
    (lambda out: blas.gemm(SQUARE[:5], out, out[3:8]), ValueError, "out overlaps b"),
    (lambda out: blas.trmm(SQUARE, out.T, out), ValueError, "or b itself"),
    (lambda out: blas.trsm(out, out, out), ValueError, "out overlaps a"),
    (lambda out: blas.cholesky(WIDE, out), ValueError, "must be square"),
    (lambda out: blas.cholesky(out.T, out), ValueError, "or a itself"),
    (lambda out: blas.gemm(SQUARE[::-1], SQUARE, out, memory_limit=1000), ValueError, "smallest tiles"),
    (lambda out: blas.gemm(SQUARE, SQUARE, out, memory_limit="1GiB"), ValueError, "number of bytes"),
    (lambda out: blas.gemm(SQUARE, SQUARE, out, memory_limit=-1), ValueError, "number of bytes"),
    (lambda out: blas.gemm(SQUARE, SQUARE, out, alpha=1j), TypeError, "cannot hold"),
    (lambda out: blas.gemm(SQUARE, SQUARE, out, alpha="2"), TypeError, "must be a number"),
    (lambda out: blas.gemm(SQUARE, SQUARE, beta=1), ValueError, "no out"),
    (lambda out: blas.herk(SQUARE * 1j, alpha=1j), ValueError, "must be real"),
    (lambda out: blas.syrk(SQUARE * 1j, trans="C"), ValueError, "does not conjugate"),
    (lambda out: blas.gemm(SQUARE, SQUARE, out, trans_a="H"), ValueError, "trans_a is 'H'"),
    (lambda out: blas.symm(SQUARE, SQUARE, out, side="L"), ValueError, '"left" or "right"'),
    (lambda out: blas.syrk(SQUARE, out, lower="U"), TypeError, "True or False"),
    (lambda out: blas.gemm(SQUARE, SQUARE, out, progress="yes"), TypeError, "progress is"),
    (lambda out: blas.gemm(SQUARE, SQUARE, SQUARE.tolist()), TypeError, "out must be an array"),
    (lambda out: blas.gemm(scipy.sparse.csr_array(SQUARE), SQUARE, out), TypeError, "dense array"),
    (lambda out: blas.gemm(np.ma.masked_array(SQUARE, True), SQUARE, out), TypeError, "has a mask"),
    (lambda out: blas.gemm(SQUARE, SQUARE, out, devices=[]), tp.DeviceError, "one or more"),
    (lambda out: blas.gemm(SQUARE, SQUARE, out, devices=["cpu", "sim:0"]), tp.DeviceError, "one kind"),
    (lambda out: blas.gemm(SQUARE, SQUARE, out, devices=["sim:1", "sim:1"]), tp.DeviceError, "each once"),
]


@pytest.mark.parametrize("place", [np.array, tp.asarray])
def test_nothing_is_written(device, place):
    out = place(np.full((20, 20), 3.0))
    for call, error, message in BAD:
        with pytest.raises(error, match=message):
            call(out)
    assert (np.asarray(out) == 3).all()


def test_out_must_be_writable(device):
    for out in (np.broadcast_to(0.0, (20, 20)), tp.broadcast_to(tp.asarray(SQUARE[0]), (20, 20))):
        with pytest.raises(ValueError, match="read-only"):
            blas.gemm(SQUARE, SQUARE, out)
    with pytest.raises(ValueError, match="overlap each other"):
        blas.gemm(SQUARE, SQUARE, np.lib.stride_tricks.as_strided(np.zeros(40), (20, 20), (8, 8)))


def test_two_maps_of_one_file_are_the_same_memory(device, tmp_path):
    np.save(path := tmp_path / "both.npy", np.ones((40, 20)))
    read, written = np.load(path, mmap_mode="r"), np.load(path, mmap_mode="r+")
    with pytest.raises(ValueError, match="out overlaps a"):
        blas.gemm(read[1:21], SQUARE, written[20:])
    blas.gemm(read[:20], SQUARE, written[20:])
    blas.trmm(np.eye(20), read[20:], written[20:], alpha=2)
    blas.gemm(read[:20], SQUARE, np.load(path, mmap_mode="c")[:20])
    assert (read[:20] == 1).all() and (read[20:] == 40).all()


def test_not_in_a_recording_or_after_finalize(device):
    a = tp.asarray(SQUARE)
    with pytest.raises(RuntimeError, match=r"inside tp\.record"), tp.record():
        blas.gemm(a, a)
    tp.finalize()
    with pytest.raises(tp.DeviceError, match="finalize"):
        blas.gemm(a, a)
