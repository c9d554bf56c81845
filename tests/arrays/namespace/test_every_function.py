"""Every public function and method gives scalars, views and layouts where NumPy's does.

Each is tried on many lists of arguments. Wherever both libraries accept one, the results are compared. A function that
accepts none fails the test until it is given a call of its own, or a reason to be left out.
"""

import copy
import functools
import itertools
import operator
import random
import warnings

import numpy as np
import pytest
import scipy.special

import towpath as tp

NO_ARRAY_RESULT = """
    broadcast_shapes can_cast copyto errstate evaluate fill_diagonal finfo foreign host_view iinfo iscomplexobj
    isrealobj load loadtxt locate ndim put_along_axis result_type seterr shape shares_memory size to_numpy to_pyopencl
    __array_namespace_info__ .data_ptr .device .dtype .fill .item .itemsize .nbytes .ndim .shape .size .sort
    .strides .tolist isfortran may_share_memory min_scalar_type ndenumerate place put putmask frombuffer fromfile
    fromregex fromstring genfromtxt .base .dump .dumps .flags .partition .put .setflags .tofile
""".split()
UNSPECIFIED_VALUES = """
    empty empty_like unique_values linalg.eig linalg.eigvals linalg.eigh linalg.svd linalg.qr linalg.lstsq polyfit
    partition argpartition .argpartition roots
""".split()
SHARES_MEMORY_OR_PINS = ["from_dlpack", "pinned"]  # tests/interop has these

# Mostly calls for which NumPy's result follows from how it happens to be written.
LEFT_OUT_CALLS = {
    **dict.fromkeys(("median", "nanmedian"), lambda x, *_, **options: not ndim(x) and "keepdims" in options),
    **dict.fromkeys(("quantile", "nanquantile", "percentile", "nanpercentile"), lambda *args, **_: ndim(args[-1]) > 1),
    **dict.fromkeys(
        ("imag", ".imag", "isreal"), lambda x, *_, **__: ndim(x) > 1
    ),  # Ours are zeros that take no memory.
    **dict.fromkeys((".conj", ".conjugate", ".view"), lambda *args, **_: len(args) > 1 and not callable(args[1])),
    **dict.fromkeys(("linalg.matrix_rank", "linalg.pinv"), lambda *args, **_: len(args) > 2),
    **dict.fromkeys(("diff", "polyint"), lambda x, *_, **__: not ndim(x)),
    "require": lambda *args, **_: len(args) > 2,
    "linalg.qr": lambda x, *_, **__: ndim(x) > 2,
    # A 0-d index counts as its value, since `parallel_reduce` gives one.
    "operator.getitem": lambda *args, **_: type(args[-1]) is np.ndarray and not args[-1].ndim,
}

OPERATORS = "add mul pow matmul lt eq and_ neg abs getitem".split()
OTHER_CALLS = {
    **{f"operator.{name}": (getattr(operator, name),) * 2 for name in OPERATORS},
    **{
        f"{name}.{method}": (getattr(getattr(tp, name), method), getattr(getattr(np, name), method))
        for name in ("add", "maximum")
        for method in ("reduce", "accumulate", "outer")
    },
    "copy.copy": (copy.copy,) * 2,
    "copy.deepcopy": (lambda x: copy.deepcopy(x),) * 2,
    "erf": (tp.erf, lambda x: scipy.special.erf(x)),
    "erfc": (tp.erfc, lambda x: scipy.special.erfc(x)),
    "sliding_window_view": (tp.sliding_window_view, np.lib.stride_tricks.sliding_window_view),
    ".flat": (lambda x, key: x.flat[key],) * 2,
    ".to_device": (lambda x: x.to_device(x.device), lambda x: x),
}


def ndim(x):
    return x.ndim if isinstance(x, np.ndarray) else 0


def member(name):
    def call(x, *args, **options):
        if not isinstance(x, tp.Array | np.ndarray | np.generic):
            raise TypeError
        found = getattr(x, name)
        return found(*args, **options) if callable(found) or args or options else found

    return call


def functions():
    """Each name, with our function and NumPy's."""
    found = {f".{name}": (member(name),) * 2 for name in dir(tp.Array) if not name.startswith("_")}
    for prefix, ours, theirs in (("", tp, np), ("linalg.", tp.linalg, np.linalg), ("fft.", tp.fft, np.fft)):
        for name in ours.__all__:
            function = getattr(ours, name)
            is_ours = getattr(function, "__module__", "").startswith(
                ("towpath.arrays", "towpath.linalg", "towpath.fft")
            )
            if is_ours and hasattr(function, "__code__"):
                found[prefix + name] = function, getattr(theirs, name, None)
    left_out = (*NO_ARRAY_RESULT, *SHARES_MEMORY_OR_PINS)
    return {name: pair for name, pair in (found | OTHER_CALLS).items() if name not in left_out}


FUNCTIONS = functions()


def rebuilt(value, xp):
    """In new memory, which the call may write. The strides are the same, and a scalar stays one."""
    if isinstance(value, list | tuple):
        return type(value)(rebuilt(item, xp) for item in value)
    if isinstance(value, np.generic):
        return xp.sum(xp.asarray([value]))
    if not isinstance(value, np.ndarray):
        return value
    if value.base is None:
        return xp.array(value)
    memory, start = xp.array(value.base), value.ctypes.data - value.base.ctypes.data
    if xp is np:
        return np.ndarray(value.shape, value.dtype, memory, start, value.strides)
    strides = tuple(stride // value.itemsize for stride in value.strides)
    return tp.Array(memory._view.reshaped(value.shape, strides, start // value.itemsize))


def axis_order(x):
    """Of the axes that have several elements, from slowest to fastest."""
    long = [axis for axis, extent in enumerate(x.shape) if extent > 1 and x.size]
    return sorted(long, key=lambda axis: -abs(x.strides[axis]))


def arrays_in(value):
    if isinstance(value, list | tuple):
        return [array for item in value for array in arrays_in(item)]
    return [value]


def describe(result, args, xp):
    if not isinstance(result, tp.Array | np.ndarray) or xp.isscalar(result):
        return "scalar"
    given = [item for item in arrays_in(args) if isinstance(item, tp.Array | np.ndarray)]
    is_view = any(xp.shares_memory(result, item) for item in given)
    return result.shape, axis_order(result), "view" if is_view else "new"


def differences(name, calls):
    """For each call that both libraries accept, how the results differ, if at all."""
    ours, theirs = FUNCTIONS[name]
    for args, options in calls:
        if not any(isinstance(item, np.ndarray | np.generic) for item in arrays_in(args)) and name not in OWN_CALLS:
            continue
        if name in LEFT_OUT_CALLS and LEFT_OUT_CALLS[name](*args, **options):
            continue
        try:
            expected = arrays_in(theirs(*(own := rebuilt(args, np)), **options))
            got = arrays_in(ours(*(given := rebuilt(args, tp)), **options))
        except (TypeError, ValueError, IndexError, AttributeError, ZeroDivisionError, NotImplementedError):
            continue
        kinds = [describe(item, given, tp) for item in got], [describe(item, own, np) for item in expected]
        call = [(type(item).__name__, np.shape(item), getattr(item, "strides", item)) for item in arrays_in(args)]
        if kinds[0] != kinds[1]:
            yield f"{name} of {call} {options}: {kinds[0]}, where NumPy has {kinds[1]}"
        elif name not in UNSPECIFIED_VALUES and not all(map(are_close, got, expected)):
            yield f"{name} of {call} {options}: other values"
        else:
            yield None


def are_close(got, expected):
    if isinstance(expected, bytes | str):
        return got == expected
    return np.allclose(np.asarray(got), expected, rtol=1e-3, atol=1e-6, equal_nan=True)


def check(name, calls):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = list(differences(name, calls))
    assert not (wrong := list(filter(None, found))), "\n".join(wrong[:4])
    return len(found)


def call(*args, **options):
    return args, options


VECTOR, MATRIX = np.array([1.0, 2.0, 4.0]), np.array([[4.0, 1, 0], [1, 3, 1], [0, 1, 2]])
POINTS = [np.float64(0.5), np.array(0.5), np.int64(1), np.array(1), np.complex128(1 + 2j), np.array(1j)]
OPERANDS = [*POINTS[:4], VECTOR, MATRIX, np.array([1]), 0]
SMALL_CALLS = [
    *(call(operand) for operand in (*POINTS[4:], *OPERANDS, np.array([2.0]), np.array([[2.0]]))),
    *(call(*pair) for pair in itertools.product(OPERANDS, repeat=2)),
    *(call(x, other) for x in (*POINTS, np.array([2.0])) for other in ((), (1,), 1, -1, np.float64, np.int64, [x, x])),
    *(call(x, **option) for x in (*POINTS, VECTOR) for option in ({"keepdims": True}, {"copy": False}, {"axis": 0})),
]
INDEXES = np.array([1, 0])
OWN_CALLS = {
    **{name: [call(3), call(())] for name in ("empty", "zeros", "ones")},
    **{name: [call(3)] for name in ("tril_indices", "triu_indices", "fft.fftfreq", "fft.rfftfreq")},
    "eye": [call(3, order="F"), call(2, 3)],
    "indices": [call((2, 3))],
    "fromfunction": [call(operator.add, (2, 3))],
    "full": [call((2, 3), 1.0, order="F"), call((), POINTS[0])],
    "apply_along_axis": [call(lambda row: row[:2], 0, MATRIX), call(lambda row: row.sum(), 0, VECTOR)],
    "apply_over_axes": [call(lambda x, axis: x.sum(axis), MATRIX, (0, 1))],
    "dsplit": [call(MATRIX[None], 3)],
    "mask_indices": [call(3, lambda x, k: x.cumsum(1) > k, 1)],
    "piecewise": [call(x, [x > 1], [operator.neg, 2]) for x in (*POINTS[:4], VECTOR)],
    "ravel_multi_index": [call(index, (2, 3)) for index in ((POINTS[3], 2), (INDEXES, INDEXES))],
    "unpackbits": [call(MATRIX.T.astype(np.uint8), axis) for axis in (None, 0, 1)],
    "average": [call(VECTOR, None, weights, True) for weights in (None, VECTOR)],
    "clip": [call(x, *bounds) for x in POINTS[:4] for bounds in ((0, 1), (None, None))],
    "einsum": [call(*args) for args in (("i,i", VECTOR, VECTOR), ("ii", MATRIX), ("", POINTS[1]), ("i->", VECTOR))],
    "insert": [call(VECTOR, 1, POINTS[0])],
    "interp": [call(x, VECTOR, VECTOR, period=period) for x in (*POINTS[:2], 2.0, VECTOR) for period in (None, 3)],
    "linspace": [call(*POINTS[:2], 3, retstep=True)],
    "moveaxis": [call(x, (), ()) for x in POINTS],
    "polyfit": [call(VECTOR, VECTOR, 1)],
    "select": [call([np.array(True)], [x]) for x in POINTS],
    "where": [call(np.array(True), x, x) for x in POINTS],
    "operator.getitem": [call(MATRIX, key) for key in ((POINTS[3],) * 2, (POINTS[2], 0, ...), (INDEXES, 0))]
    + [call(x, key) for x in POINTS for key in (None, ...)],
    **{name: [call(VECTOR, VECTOR, axes=1)] for name in ("tensordot", "linalg.tensordot")},
    **{name: [call(MATRIX, 0, 1)] for name in ("swapaxes", ".swapaxes")},
    "linalg.matrix_power": [call(MATRIX, 2)],
    "linalg.cond": [call(MATRIX, 1)],
    "linalg.norm": [call(MATRIX, order) for order in (1, 2, "nuc")],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_scalars_and_arrays_of_no_dimensions(name):
    tp.init("cpu")
    assert FUNCTIONS[name][1], f"Name NumPy's counterpart of {name} in OTHER_CALLS."
    assert check(name, SMALL_CALLS + OWN_CALLS.get(name, [])), f"Add a call of {name} to OWN_CALLS."


def scrambled(rng, shape, dtype=float, steps=(1, 1, 1, 1, 2, -1)):
    """An array whose axes lie in memory in a random order, and some of which have gaps or run backwards."""
    order, chosen = rng.sample(range(len(shape)), len(shape)), [rng.choice(steps) for _ in shape]
    extents = [shape[axis] * abs(chosen[axis]) for axis in order]
    values = np.random.default_rng(rng.getrandbits(32)).random(np.prod(extents)) * 2
    return (
        values.astype(dtype).reshape(extents).transpose(np.argsort(order))[tuple(slice(None, None, n) for n in chosen)]
    )


def layout_calls(rng, shape):
    a, b = scrambled(rng, shape), scrambled(rng, shape)
    b = rng.choice([a, b, b, b[:1], b[..., :1], b[0]])
    whole, axis = scrambled(rng, shape, int), rng.randrange(len(shape))
    yield from (call(a), call(whole), call(a, b), call(whole, whole), call(a, 1), call(a, 0.5), call([a, b]))
    yield from (call(a, axis=axis), call(a, axis=axis, keepdims=True), call(a, 1, axis=axis), call([a, b], axis=axis))
    yield from (call(a, np.float32), call(a, -1), call(a, whole, axis=axis), call(whole > 0, a, b), call(a, 0.5, b))
    order = rng.choice("CFAK")
    yield from (call(a, order=order), call(a, b, order=order), call(a, np.float32, order=order))
    yield from (call(a, -1, order=order), call(a, 1, "wrap"), call(a, shape=(2,) * a.ndim), call(a, 1, 0, axis=axis))


@functools.cache
def random_calls():
    rng = random.Random(0)
    shapes = [(3, 3), (2, 3), (3, 2), (3, 3, 3), (2, 3, 3), (2, 1, 3), (2, 2, 3, 3)]
    return [case for shape in shapes for case in layout_calls(rng, shape)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_layouts(name):
    tp.init("cpu")
    check(name, random_calls())


def test_random_indexes_give_numpys_layouts():
    tp.init("cpu")
    rng = random.Random(0)

    def index():
        arrays = [scrambled(rng, shape, int) for shape in ((2,), (3, 2), (1, 2), (2, 3, 2))]
        return rng.choice([*arrays, np.array([True, False, True]), 1, None, *[slice(None), slice(None, None, -2)] * 2])

    shapes = [(3,) * rng.randint(1, 4) for _ in range(600)]
    calls = [call(scrambled(rng, shape), tuple(index() for _ in range(rng.randint(1, 3)))) for shape in shapes]
    assert check("operator.getitem", calls) > 400


def test_numpys_own_names_give_the_same_kinds(device):
    x = tp.asarray(MATRIX.T)
    assert all(tp.isscalar(f(x)) for f in (np.median, np.nanmax, np.linalg.det, lambda x: np.take(x, 1)))
    assert all(axis_order(f(x)) == [1, 0] for f in (np.exp, np.sort, np.zeros_like, np.fft.fft))


DRAWS = {
    **{name: [(), (POINTS[1],)] for name in ("uniform", "normal", "lognormal", "exponential")},
    **{name: [()] for name in ("random", "standard_normal")},
    "integers": [(3,), (POINTS[3],), (MATRIX.T.astype(int) + 1,)],
    "choice": [(3,), (VECTOR,), (MATRIX,)],
}
DRAWS["normal"].append((MATRIX.T,))


def test_draws():
    tp.init("cpu")
    assert {name for name in dir(tp.random.Generator) if name[0] != "_"} >= {*DRAWS, "permutation", "shuffle"}
    for name, calls in DRAWS.items():
        for args in calls:
            for size in (None, np.shape(args[0]) if args and name != "choice" else ()):
                got, expected = (
                    describe(getattr(xp.random.default_rng(0), name)(*rebuilt(args, xp), size=size), (), xp)
                    for xp in (tp, np)
                )
                assert got == expected, (name, args, size)
