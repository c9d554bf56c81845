"""Cholesky factors, against NumPy's."""

import itertools
import random
import re

import numpy as np
import pytest
from support.blas_operands import placed, values_of

import towpath as tp
from towpath import blas
from towpath.blas._arithmetic import factoring
from towpath.blas._planning import schedule

SIMS = [f"sim:{at}" for at in range(4)]


def positive_definite(order, dtype=np.float64):
    real, imaginary = np.random.default_rng(order).standard_normal((2, order, order))
    root = real + 1j * imaginary if np.dtype(dtype).kind == "c" else real
    return (root @ root.conj().T / max(order, 1) + np.eye(order)).astype(dtype)


def check(order, dtype, lower, homes, **options):
    """With one home, it works in place. NaN stands where it must not read, and 5 where it must not write."""
    whole, used = positive_definite(order, dtype), np.tri(order, dtype=bool)
    factor, used = (np.linalg.cholesky(whole), used) if lower else (np.linalg.cholesky(whole).conj().T, used.T)
    given = np.where(used, whole + 1j * np.eye(order) if whole.dtype.kind == "c" else whole, np.nan).astype(dtype)
    before = given if len(homes) == 1 else np.where(used, np.nan, 5).astype(dtype)
    a = placed(given, *homes[0])
    out = a if len(homes) == 1 else placed(before, *homes[1])
    assert blas.cholesky(a, out, lower=lower, **options) is out
    note, tolerance = f"{order} {dtype} {lower} {homes} {options}", 200 * np.finfo(dtype).eps
    np.testing.assert_allclose(values_of(out), np.where(used, factor, before), rtol=0, atol=tolerance, err_msg=note)
    if out is not a:
        np.testing.assert_array_equal(values_of(a), given, err_msg=note)


def check_at_random(places, sets_of_devices, count, seed=0):
    choose = random.Random(seed).choice
    for _ in range(count):
        dtype, tiles = np.dtype(choose("fdFD")), choose([7, 9, 14, 24, 63, None])
        homes = [(choose(places), choose("CF")) for _ in range(choose([1, 2, 2]))]
        options = {"devices": choose(sets_of_devices), "memory_limit": tiles and tiles * 256 * dtype.itemsize}
        check(choose([1, 17, 50, 70]), dtype, choose([False, True]), homes, **options)


@pytest.mark.parametrize("tail", [16, 6144])
def test_in_any_place(device, monkeypatch, tail):
    monkeypatch.setattr(schedule, "_DEPTH_OF_TAIL", tail)
    check_at_random(["numpy", "strided", "pinned", "sliced", "cpu", device, device], [None], 16, tail)


@pytest.mark.parametrize("tail", [16, 6144])
def test_on_several_devices(monkeypatch, tail):
    monkeypatch.setattr(schedule, "_DEPTH_OF_TAIL", tail)
    tp.init("sim:0")
    check_at_random(["numpy", "pinned", "sliced", "sim:0", "sim:2"], [SIMS[:2], SIMS[1:], "all"], 16, tail)


def test_the_other_triangle_may_hold_any_bits(device):
    a = np.array([[4, 2], [0, 2]], np.float32)
    a.view(np.uint32)[1, 0] = 0x7F800001  # a signalling NaN
    assert np.triu(tp.to_numpy(blas.cholesky(tp.asarray(a)))).tolist() == [[2, 1], [0, 1]]
    assert np.triu(tp.to_numpy(blas.cholesky(x := tp.asarray(a), x))).tolist() == [[2, 1], [0, 1]]


def test_a_large_tile_is_factored_in_pieces(device, monkeypatch):
    monkeypatch.setattr(factoring, "_LARGEST_PIECE", 10)
    for dtype, lower, orders in itertools.product("dD", [False, True], ["C", "CF"]):
        check(37, dtype, lower, [(device, order) for order in orders])


@pytest.mark.parametrize("row", [0, 20, 36])
def test_a_failure_in_any_piece_is_found_though_the_rest_is_diagonal(device, monkeypatch, row):
    monkeypatch.setattr(factoring, "_LARGEST_PIECE", 10)
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        blas.cholesky(tp.asarray(np.diag(1.0 * (np.arange(37) != row))))


@pytest.mark.parametrize("lower", [False, True])
def test_a_new_factor_solves_a_system(device, lower):
    a, b = positive_definite(40), np.ones((40, 3))
    factor = blas.cholesky(tp.asarray(a), lower=lower)
    np.testing.assert_allclose(tp.to_numpy(factor), np.linalg.cholesky(a, upper=not lower), atol=1e-13)
    first, second = "NT" if lower else "TN"
    x = blas.trsm(factor, blas.trsm(factor, b, lower=lower, trans=first), lower=lower, trans=second)
    np.testing.assert_allclose(a @ tp.to_numpy(x), b)
    assert blas.cholesky(np.empty((0, 0))).shape == (0, 0)
    assert blas.cholesky([[4, 2], [2, 2]], lower=True).tolist() == [[2, 0], [1, 1]]


@pytest.mark.parametrize(
    ("place", "devices", "bad"), [("sliced", None, -1), ("pinned", "all", 0), ("strided", "all", np.nan)]
)
def test_what_is_left_if_it_is_not_positive_definite(device, place, devices, bad):
    a = positive_definite(70)
    a[52, 52] = bad
    out = placed(np.full_like(a, 5), place)
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite") as raised:
        blas.cholesky(placed(a, "strided"), out, devices, 40_000, lower=True, progress=lambda done: None)
    assert re.search(r"first 64 rows.\s+Now out\[:48, :48\] holds", str(raised.value))
    np.testing.assert_allclose(np.tril(values_of(out)[:48, :48]), np.linalg.cholesky(a[:48, :48]), atol=1e-13)
    assert (values_of(out)[np.triu_indices(70, 1)] == 5).all()
    with pytest.raises(np.linalg.LinAlgError, match="no part of out is valid"):
        blas.cholesky(tp.asarray(a))
