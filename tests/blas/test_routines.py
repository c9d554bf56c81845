"""Every routine and option, against SciPy's BLAS."""

import itertools
import random

import numpy as np
import pytest
import scipy.linalg
from support.blas_operands import placed, values_of

import towpath as tp
from towpath import blas
from towpath.backends.contract import Blas
from towpath.backends.cpu import host_copy
from towpath.blas._arithmetic import steps
from towpath.blas._running import solving
from towpath.runtime.submission.queues import current_lane, queue_engine

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]
SHAPES = [(37, 50, 41), (50, 18, 35), (33, 33, 70), (1, 40, 35), (45, 1, 20), (20, 35, 1), (3, 2, 300), (300, 2, 3)]
SIDES, TRIANGLES = {"side": ["left", "right"]}, {"lower": [False, True]}
OPTIONS = {
    "gemm": {"trans_a": "NTC", "trans_b": "NTC"},
    **dict.fromkeys(["symm", "hemm"], SIDES | TRIANGLES),
    **dict.fromkeys(["syrk", "syr2k", "syrkx"], TRIANGLES | {"trans": "NT"}),
    **dict.fromkeys(["herk", "her2k", "herkx"], TRIANGLES | {"trans": "NC"}),
    **dict.fromkeys(["trmm", "trsm"], SIDES | TRIANGLES | {"trans": "NTC", "unit_diagonal": [False, True]}),
}


def all_options(name):
    return [dict(zip(OPTIONS[name], choice, strict=True)) for choice in itertools.product(*OPTIONS[name].values())]


class Case:
    """NaN stands wherever BLAS must not read."""

    def __init__(self, name, dtype, shape, options, alpha=0.75, beta=0.0, seed=0):
        self.name, self.dtype, self.options = name, np.dtype(dtype), options
        self._random = np.random.default_rng(seed)
        (m, n, k), is_complex = shape, self.dtype.kind == "c"
        self.alpha = alpha * (1 - 0.5j) if is_complex and name != "herk" else alpha
        self.beta = beta * (1 + 0.5j) if is_complex and not name.startswith("her") else beta
        self.is_triangular, self.is_update = name.startswith("tr"), "k" in name
        if name == "gemm":
            self.inputs = [self._matrix(m, k, options["trans_a"]), self._matrix(k, n, options["trans_b"])]
        elif self.is_update:
            self.inputs, n = [self._matrix(m, k, options["trans"]) for _ in range(1 if name[-2:] == "rk" else 2)], m
            if name.endswith("x"):
                self.inputs[1] = self.inputs[0] * 1.5
                self.alpha = alpha if name == "herkx" else self.alpha
        else:
            order = m if options["side"] == "left" else n
            a = self._matrix(order, order) / max(order, 1) + 2 * np.eye(order, dtype=dtype)
            a[~self._triangle(order)] = np.nan
            if options.get("unit_diagonal"):
                np.fill_diagonal(a, np.nan)
            self.inputs = [a, self._matrix(m, n)]
        self.written = self._triangle(m) if self.is_update else np.ones((m, n), bool)
        self.out = self._matrix(m, n)
        if self.is_triangular or not beta:
            self.out[self.written] = np.nan
        self.out[~self.written & (self._random.random((m, n)) < 0.5)] = np.nan

    def _matrix(self, rows, columns, trans="N"):
        real, imaginary = self._random.standard_normal((2, *((rows, columns) if trans == "N" else (columns, rows))))
        return (real + 1j * imaginary if self.dtype.kind == "c" else real).astype(self.dtype)

    def _triangle(self, order):
        return np.tri(order, dtype=bool) if self.options["lower"] else np.tri(order, dtype=bool).T

    def expected(self):
        name, options, inputs, alpha = self.name, self.options, self.inputs, self.alpha
        name = name if self.dtype.kind == "c" else name.replace("he", "sy")
        if name.endswith("x"):
            name, inputs, alpha = name[:-1], inputs[:1], alpha * 1.5
        names = {"unit_diagonal": "diag", "trans": "trans_a" if self.is_triangular else "trans"}
        codes = {"N": 0, "T": 1, "C": 2, "left": 0, "right": 1}
        theirs = {names.get(key, key): codes.get(value, value) for key, value in options.items()}
        if not self.is_triangular:
            theirs |= {"beta": self.beta, "c": np.nan_to_num(self.out)}
        values = getattr(scipy.linalg.blas, {"f": "s", "d": "d", "F": "c", "D": "z"}[self.dtype.char] + name)(
            alpha, *inputs, **theirs
        )
        return np.where(self.written, values, self.out)

    def run(self, inputs, out, **more):
        scalars = {"alpha": self.alpha} | ({} if self.is_triangular else {"beta": self.beta})
        return getattr(blas, self.name)(*inputs, out=out, **scalars, **self.options, **more)

    def check(self, result, expected, note=""):
        result, tolerance = np.asarray(result), 2000 * np.finfo(self.dtype).eps
        np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance, err_msg=note)
        np.testing.assert_array_equal(result[~self.written], expected[~self.written], err_msg=note)
        assert result.dtype == self.dtype
        if self.name.startswith("her"):
            assert not result.diagonal().imag.any(), note


def check_at_random(name, dtypes, places, seed, devices=lambda choose: None, repeats=1, fewest_tiles=5, sample=None):
    choose = random.Random(f"{name} {seed}").choice
    chosen = [choose(all_options(name)) for _ in range(sample)] if sample else all_options(name)
    for at, (options, dtype) in enumerate(itertools.product(chosen * repeats, dtypes)):
        dtype = dtype or choose(DTYPES)
        shape = choose(SHAPES if name == "gemm" else SHAPES[:-1])
        case = Case(name, dtype, shape, options, beta=choose([0.0, -0.5]), seed=at)
        homes = [(choose(places), choose("CF")) for _ in range(3)]
        *inputs, out = (placed(operand, *home) for operand, home in zip([*case.inputs, case.out], homes, strict=False))
        if case.is_triangular and choose([False, True]):
            out = inputs[1]
        tiles = choose([fewest_tiles, 8, 14, 24, 63, None])
        more = {"memory_limit": tiles and tiles * 256 * case.dtype.itemsize, "devices": devices(choose)}
        assert case.run(inputs, out, **more) is out
        case.check(values_of(out), case.expected(), f"{options} {dtype} {shape} {homes} {more} beta={case.beta}")


@pytest.mark.parametrize("name", OPTIONS)
def test_every_option_and_dtype_in_any_place(device, name):
    dtypes = DTYPES if device.kind == "cuda" or len(all_options(name)) <= 4 else [None, None]  # None is a random one
    check_at_random(name, dtypes, ["numpy", "strided", "pinned", "cpu", device, device], str(device))


@pytest.mark.parametrize("name", OPTIONS)
def test_on_one_to_four_devices(name):
    tp.init("sim:0")
    names = [f"sim:{at}" for at in range(4)]
    sets = [names[1:2], names[:2], names[1:], names, names]
    places, repeats = ["numpy", "pinned", "sim:0", "sim:2"], max(1, 12 // len(all_options(name)))
    check_at_random(name, [None], places, 0, lambda choose: choose(sets), repeats)


@pytest.mark.parametrize("name", OPTIONS)
def test_operands_that_only_slice(device, name):
    check_at_random(name, [None], ["sliced", "sliced", "sliced", device], "sliced", fewest_tiles=7, sample=4)


def test_all_devices(device):
    a = np.random.default_rng(0).random((64, 64))
    np.testing.assert_allclose(blas.gemm(a, a, devices="all", memory_limit=40_000), a @ a)
    if device.kind == "sim":
        assert all(tp.memory_usage(f"sim:{at}").cached for at in range(4))


@pytest.mark.parametrize("name", OPTIONS)
def test_every_order_of_operands_on_the_device(device, name):
    options = itertools.cycle(random.Random(0).sample(all_options(name), 4))
    for orders in itertools.product("CF", repeat=3):
        case = Case(name, np.complex128, (270, 9, 6), next(options), beta=0.5)
        *inputs, out = map(placed, [*case.inputs, case.out], [device] * 3, orders)
        case.check(case.run(inputs, out), case.expected(), f"{orders} {case.options}")


@pytest.mark.parametrize("name", OPTIONS)
def test_with_nothing_to_add_only_beta_acts(device, name):
    places = itertools.cycle(["numpy", "pinned", device])
    shapes = [((20, 35, 18), 0), ((0, 5, 4), 1), ((0, 0, 0), 1)]
    shapes += [((20, 35, 0), 1)] * (name == "gemm" or "k" in name) + [((5, 0, 4), 1)] * ("k" not in name)
    for (shape, alpha), beta in itertools.product(shapes, [0] if name.startswith("tr") else [0, 0.5]):
        case, place = Case(name, np.complex128, shape, all_options(name)[-1], alpha, beta), next(places)
        out = placed(case.out, place)
        case.run([placed(operand * np.nan, place) for operand in case.inputs], out, memory_limit=30_000)
        expected = np.where(case.written, case.beta * np.nan_to_num(case.out), case.out)
        if name.startswith("her"):
            np.fill_diagonal(expected.imag, 0)
        case.check(out, expected, f"{shape} {beta} {place}")


@pytest.mark.parametrize("name", OPTIONS)
def test_empty_shapes_on_several_devices(name):
    tp.init("sim:0")
    for count, shape in enumerate([(0, 5, 4), (5, 0, 4), (20, 35, 0)], start=2):
        case = Case(name, np.float64, shape, all_options(name)[0], alpha=0, beta=0.5)
        out = placed(case.out, "pinned")
        case.run(case.inputs, out, memory_limit=16_000, devices=[f"sim:{at}" for at in range(count)])
        case.check(out, np.where(case.written, 0.5 * np.nan_to_num(case.out), case.out), str(shape))


@pytest.mark.parametrize("name", ["gemm", "herk", "trsm"])
def test_a_new_result_lives_where_the_operands_do(device, name):
    case = Case(name, np.float64, (20, 35, 18), all_options(name)[0])
    expected = np.where(case.written, case.expected(), 0)
    for place in ("numpy", "pinned", device):
        result = case.run([placed(operand, place) for operand in case.inputs], None)
        case.check(result, expected)
        if place == "numpy":
            assert type(result) is np.ndarray
        else:
            assert result.device == tp.device("cpu" if place == "pinned" else device)


def test_hermitian_routines_take_any_transposition(device):
    a, b = Case("her2k", np.complex128, (20, 0, 35), {"lower": True, "trans": "T"}).inputs
    product = a.T @ b.conj()
    np.testing.assert_allclose(blas.her2k(a, b, trans="T"), np.triu(product + product.conj().T), atol=1e-12)


def test_mixed_dtypes_are_promoted(device):
    whole = np.arange(40 * 33).reshape(40, 33) % 7
    single, expected = whole.T.astype(np.float32), whole @ whole.T
    for a, b, alpha, dtype in [
        (whole, whole.T.tolist(), 1, np.float64),
        (whole.astype(np.float16), single.astype(">f4"), np.float64(2), np.float32),
        (single.T, single, 2j, np.complex64),
        (tp.asarray(whole), single, tp.asarray(3), np.float64),
    ]:
        result = blas.gemm(a, b, alpha=alpha, memory_limit=20_000)
        assert result.dtype == dtype
        np.testing.assert_array_equal(result, complex(alpha) * expected)
    narrow = np.ones((40, 40), np.float32)
    np.testing.assert_array_equal(blas.gemm(whole, whole.T, narrow, 1, 1), expected + 1)


def test_any_strides_on_any_device(gpu):
    values = np.random.default_rng(0).random((40, 70))
    for place, devices in [(gpu, None), ("pinned", None), (gpu, "cpu"), (gpu, "sim:1")]:
        a, out = placed(values, place), placed(np.ones((40, 80)), place)
        blas.gemm(a[::-1, ::2], a[:, 1::2].T, out[:, ::2], 1, 2, devices, 20_000)
        np.testing.assert_allclose(tp.to_numpy(out)[:, ::2], values[::-1, ::2] @ values[:, 1::2].T + 2)
        assert (tp.to_numpy(out)[:, 1::2] == 1).all()


@pytest.mark.parametrize("place", ["numpy", "pinned", None])
def test_blocks_of_one_matrix(device, place):
    values = np.random.default_rng(0).random((60, 60))
    whole = placed(values, place or device)
    blas.gemm(whole[20:, :20], whole[:20, 20:], whole[20:, 20:], -1, 1, memory_limit=20_000)
    values[20:, 20:] -= values[20:, :20] @ values[:20, 20:]
    np.testing.assert_allclose(np.asarray(whole), values, atol=1e-12)


@pytest.mark.parametrize("copier", ["numpy", "c"])
@pytest.mark.parametrize("lower", [False, True])
def test_tiles_large_enough_for_several_threads(monkeypatch, lower, copier, gpu):
    monkeypatch.setenv("TOWPATH_THREADS", "3")
    monkeypatch.setattr(host_copy, "_LEAST_BYTES", 1 if copier == "c" else np.inf)
    case = Case("syrk", np.float64, (701, 0, 5), {"lower": lower, "trans": "N"}, beta=2.0)
    case.check(case.run(case.inputs, placed(case.out, "numpy")), case.expected())


def test_the_copy_in_c_takes_what_suits_it_and_touches_nothing_else(monkeypatch):
    monkeypatch.setattr(host_copy, "_LEAST_BYTES", 1)
    for shape in (100_003, 2), (3, 30_001), (1, 1):
        values, whole = np.random.default_rng(0).random(shape[::-1], "f").T, np.zeros(np.add(shape, 2), "f", "F")
        assert host_copy.copy(whole[1:-1, 1:-1], values[:, ::-1], None)
        np.testing.assert_array_equal(whole, np.pad(values[:, ::-1], 1))
    assert not any(host_copy.copy(whole, matrix, None) for matrix in (whole[::-1], whole.astype(">f4")))
    monkeypatch.setenv("CC", "absent")
    monkeypatch.setattr(host_copy, "_load", host_copy._load.__wrapped__)
    with pytest.warns(RuntimeWarning, match="C compiler"):
        assert not host_copy.copy(whole, whole + 1, None)


@pytest.mark.parametrize("place", ["pinned", "numpy"])
def test_many_solves_take_turns_on_four_queues_within_the_limit(monkeypatch, gpu, place):
    monkeypatch.setattr(solving, "_ROWS_A_QUEUE", 16)
    monkeypatch.setattr(solving, "BLAS_WORKSPACE_BYTES", 256)
    limit, lanes, call_blas = 17 * 256 * 16, set(), steps.call_blas

    def note_lane(routine, a, *rest, **letters):
        lanes.add(current_lane(a.engine))
        call_blas(routine, a, *rest, **letters)

    monkeypatch.setattr(steps, "call_blas", note_lane)
    for side, order in itertools.product(["left", "right"], "CF"):
        case = Case("trsm", np.complex128, (37, 50, 0), {"side": side, "lower": order == "C", "trans": "C"})
        a, b = (placed(operand, place, order) for operand in case.inputs)
        case.check(case.run([a, b], b, memory_limit=limit), case.expected(), f"{side} {order}")
        assert tp.memory_usage().cached <= limit
    assert len(lanes) == (4 if queue_engine(tp.Queue()).offers(Blas) else 1)
    a, b = (placed(operand, place) for operand in case.inputs)
    case.check(case.run([a, b], b, memory_limit=5 * 256 * 16), case.expected(), "with no room for more queues")
