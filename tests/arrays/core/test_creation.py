"""Creating arrays, and questions about dtypes and the namespace."""

import enum

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.common import CUDA, OPENCL, counted

import towpath as tp

on_real_devices = pytest.mark.parametrize("device", ["cpu", CUDA, OPENCL], indirect=True)


def assert_same_bits(ours, theirs):
    if isinstance(theirs, tuple):
        assert isinstance(ours, tuple)
        for pair in zip(ours, theirs, strict=True):
            assert_same_bits(*pair)
        return
    np.testing.assert_array_equal(np.asarray(ours), theirs, strict=True)
    assert np.asarray(ours).tobytes() == np.asarray(theirs).tobytes()


CALLS = """
xp.arange(0)
xp.arange(5, 1)
xp.arange(stop=4)
xp.arange(9, step=2)
xp.arange(10, -10, -3)
xp.arange(2**62, 2**62 + 5)
xp.arange(300, dtype=xp.int8)
xp.arange(9, 0, -2, dtype=xp.uint8)
xp.arange(0.5, 5, 1.25, dtype=int)
xp.arange(2, dtype=bool)
xp.arange(-0.0, 3)
xp.arange(0, 1e-300, 1e300)
xp.arange(-0.3, 9, 1.1, dtype=xp.float32)
xp.arange(1 + 1j, 9 + 9j, 1 + 1j)
xp.arange(xp.asarray(4))
xp.linspace(0, 1)
xp.linspace(2, 3, 0)
xp.linspace(2, 3, 1)
xp.linspace(2, 2, 4)
xp.linspace(0, 5e-324, 7)
xp.linspace(1, -2, 7, endpoint=False, retstep=True)
xp.linspace(-5, 5, 8, dtype=int)
xp.linspace(np.float32(0.1), 7, 9)
xp.linspace(1 + 2j, 3 + 7j, 6)
xp.linspace([0, 1], [[3.3], [7.1]], 5, axis=-1)
xp.linspace(xp.asarray(0.1, xp.float32), 0.7, 7)
xp.eye(0)
xp.eye(3, 5, 1)
xp.eye(4, k=-2, dtype=bool)
xp.eye(2, k=10**30)
xp.identity(3, xp.complex64)
xp.tril(xp.ones((2, 3, 4), bool), -1)
xp.triu(xp.full((3, 2), xp.nan), k=1)
xp.tril([1, 2, 3])
xp.diag([1, 2, 3], 2)
xp.diag([1.5, 2], -3)
xp.diag(xp.zeros(0))
xp.diag(xp.arange(12).reshape(3, 4), -1)
xp.meshgrid([1, 2], [3.0, 4, 5], [True])
xp.meshgrid([1, 2], [3, 4, 5], indexing="ij", sparse=True)
xp.meshgrid([1, 2], [3, 4, 5], copy=False)
xp.meshgrid([1, 2])
xp.indices((2, 3))
xp.indices((2, 3), xp.uint8, sparse=True)
xp.fromfunction(lambda i, j, scale: i * scale + j, (2, 3), scale=4)
xp.array([1, 2], float, ndmin=3)
xp.array([xp.ones(2, xp.int8), xp.zeros(2, xp.float32)])
xp.asarray([[xp.asarray(1), 2.5], (3, 4)])
xp.asarray([xp.arange(2), np.arange(2)], dtype=xp.uint8)
xp.ascontiguousarray(3)
xp.zeros_like([xp.ones(2, xp.int8)], shape=(3, 1))
xp.full((2, 2), [xp.asarray(1), 2])
xp.astype(xp.asarray([1.5, -2.5]), xp.int32)
""".strip().splitlines()


@on_real_devices
@pytest.mark.parametrize("call", CALLS)
def test_creation_equals_numpy(device, call):
    assert_same_bits(eval(call, {"xp": tp, "np": np}), eval(call, {"xp": np, "np": np}))


def test_compiled_ranges_round_as_numpy_does(device):
    """They would not, if the product and the sum became one instruction."""
    n = 200_001

    @given(st.floats(-1e3, 1e3), st.floats(0.01, 10), st.sampled_from([1, -1]))
    def check(start, size, sign):
        bounds = start, start + n * size * sign, size * sign
        assert_same_bits(tp.arange(*bounds, dtype=tp.float32), np.arange(*bounds, dtype=np.float32))
        assert_same_bits(tp.linspace(*bounds[:2], n), np.linspace(*bounds[:2], n))

    check()


def test_ranges_and_grids_fuse_and_take_no_memory(gpu):
    with counted() as made:
        total = tp.eye(64) * tp.arange(64) + tp.fromfunction(lambda i, j: i - j, (64, 64))
    with counted() as evaluated:
        tp.evaluate(total)
    assert (made.launches, made.bytes_in_use, evaluated.launches) == (0, 0, 1)
    assert_same_bits(total, np.eye(64) * np.arange(64) + np.fromfunction(lambda i, j: i - j, (64, 64)))


def test_nested_arrays_stay_on_their_device():
    tp.init("cpu")
    x = tp.asarray([1.0, 2.0], device="sim:1")
    with counted() as grown:
        nested = tp.asarray([[x, x], (x, x)])
        nested[0] = [x, x]
        assert tp.shape([[x, x]]) == (1, 2, 2)
    assert (grown.host_waits, nested.device, nested.tolist()) == (0, x.device, [[[1, 2]] * 2] * 2)
    assert str(tp.asarray([x], device="cpu").device) == "cpu"


def test_copies_are_made_when_asked(device):
    x = tp.asarray(np.ones((2, 3)))
    assert tp.asanyarray(x) is x and tp.astype(x, x.dtype, copy=False) is x and tp.ascontiguousarray(x) is x
    copies = [tp.array(x), tp.copy(x), tp.asarray(x, copy=True), tp.astype(x, x.dtype), tp.meshgrid(x[0])[0]]
    x[...] = np.zeros((2, 3))
    assert all(np.asarray(array).all() for array in copies)
    assert str(tp.astype(x, x.dtype, copy=False, device="sim:1").device) == "sim:1"


@pytest.mark.parametrize("as_stream", [lambda queue: queue, lambda queue: queue.handle])
def test_to_device_copies_on_the_stream_given(gpu, as_stream):
    staged, queue = tp.pinned(3), tp.Queue()
    staged[...] = [1, 2, 3]
    x = staged.to_device(gpu, stream=as_stream(queue))
    assert {stamp.lane.stream.handle for stamp in x._view.block.stamps} == {queue.handle}
    assert x.to_device("cpu", stream=as_stream(queue)).tolist() == [1, 2, 3]
    with pytest.raises(tp.DeviceError, match="queue is on cpu"):
        staged.to_device(gpu, stream=tp.Queue("cpu"))


def test_dlpack_devices_may_be_plain_enums(gpu):
    on_host = enum.Enum("DeviceType", {"CPU": 1}).CPU, 0

    class Producer:
        def __dlpack__(self, **options):
            return tp.asarray([1, 2]).__dlpack__(**options, dl_device=on_host)

        def __dlpack_device__(self):
            return on_host

    imported = tp.from_dlpack(Producer())
    assert (str(imported.device), imported.tolist()) == ("cpu", [1, 2])


def test_orders():
    tp.init("cpu")
    x = tp.asarray([[1.0, 2, 3], [4, 5, 6]])
    assert tp.zeros((2, 3), order="F").strides == tp.array(x, order="F").strides == (8, 16)
    assert tp.ascontiguousarray(x.T).strides == (16, 8) and tp.copy(x, "F").tolist() == x.tolist()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("tp.arange()", TypeError, "stop at"),
        ("tp.arange(0, 1, 0)", ZeroDivisionError, "step is zero"),
        ("tp.arange(0, tp.nan)", ValueError, "cannot be counted"),
        ("tp.arange([1, 2])", TypeError, "takes numbers"),
        ("tp.arange(3, dtype=bool)", TypeError, "at most two"),
        ("tp.arange(3, dtype=np.longdouble)", TypeError, "cannot hold float128"),
        ("tp.linspace(0, 1, -1)", ValueError, "negative"),
        ("tp.linspace(0, 1, 2.5)", TypeError, "integer"),
        ("tp.eye(-1)", ValueError, "not a shape"),
        ("tp.tril(1)", ValueError, "no triangle"),
        ("tp.diag(tp.ones((1, 1, 1)))", ValueError, "vector or a matrix"),
        ("tp.meshgrid([1], indexing='yx')", ValueError, "'xy' or 'ij'"),
        ("tp.asarray([tp.ones(2), tp.ones(1)])", ValueError, "one shape"),
        ("tp.asarray([tp.ones(2)], copy=False)", ValueError, "no memory to share"),
        ("tp.array(tp.ones((2, 2)), order='F', copy=False)", ValueError, "takes a copy"),
        ("tp.zeros(2, order='X')", ValueError, "'C' or 'F'"),
        ("tp.finfo(tp.int8)", ValueError, "int8"),
        ("tp.__array_namespace_info__().dtypes(device='tpu')", tp.DeviceError, "not a device"),
    ],
)
def test_bad_calls_raise(call, error, message):
    tp.init("cpu")
    with pytest.raises(error, match=message):
        eval(call)


def test_questions_about_dtypes_never_compute(gpu):
    x = tp.empty((2, 3), tp.float32) + 1j
    with counted() as grown:
        assert tp.result_type(x, 1.0, tp.int8) == tp.complex64 and tp.result_type(x, tp.float64) == tp.complex128
        assert tp.can_cast(x, tp.complex128) and not tp.can_cast(x, tp.float64)
        assert type(tp.finfo(x).eps) is float and tp.finfo(x).eps == 2.0**-23 and tp.finfo(x).dtype == tp.float32
        assert tp.iinfo(tp.empty(1, tp.uint8)).max == 255
        assert tp.isdtype(x.dtype, "complex floating") and tp.issubdtype(x.dtype, tp.inexact)
        assert (tp.shape(x), tp.ndim(x), tp.size(x), tp.size(x, -1), tp.ndim(2)) == ((2, 3), 2, 6, 3, 0)
        assert tp.asarray(x) is x and tp.empty_like(x).dtype == x.dtype and isinstance(x, tp.ndarray)
    assert (grown.launches, grown.host_waits) == (0, 0)


def test_the_namespace_describes_itself(device):
    info = tp.__array_namespace_info__()
    assert tp.empty(1).__array_namespace__(api_version=tp.__array_api_version__) is tp
    assert info.default_device() == device and device in info.devices()
    assert info.default_dtypes()["real floating"] == tp.empty(1).dtype
    assert len(info.dtypes()) == 13 and set(info.dtypes(kind=("bool", "real floating"))) == {
        "bool",
        "float32",
        "float64",
    }
    assert tp.empty((1,) * info.capabilities()["max dimensions"]).size == 1


def test_ndarray_creates_an_array_as_empty_does(device):
    x, y = tp.ndarray((2, 3), tp.int32, order="F"), tp.ndarray(shape=4)
    assert (x.shape, x.dtype, x.strides, x.device) == ((2, 3), tp.int32, (4, 8), tp.device())
    y[:] = 2
    assert y.dtype == tp.float64 and y.tolist() == [2.0] * 4
    with pytest.raises(ValueError, match="not a shape"):
        tp.ndarray(-1)
    with pytest.raises(TypeError, match="buffer"):
        tp.ndarray(2, buffer=bytes(16))


def test_assigning_a_shape_changes_only_that_array(device):
    x = tp.arange(6.0) + 1
    earlier, doubled = x[:], x * 2
    x.shape = 2, -1
    x[1, 0] = 0
    assert x.tolist() == [[1, 2, 3], [0, 5, 6]] and earlier.tolist() == [1, 2, 3, 0, 5, 6]
    assert doubled.tolist() == [2, 4, 6, 8, 10, 12]
    with pytest.raises(ValueError, match="cannot be reshaped"):
        x.shape = 5
    with pytest.raises(AttributeError, match="takes a copy"):
        x.T.shape = 6
    with pytest.raises(AttributeError, match="scalar"):
        x.sum().shape = 1
    assert x.shape == (2, 3)


@pytest.mark.parametrize(
    "view",
    """
    x[...] x.T x.ravel() x.reshape(6) x.view() x.transpose() x.swapaxes(0,0) xp.reshape(x,6) xp.ravel(x)
    xp.broadcast_to(x,6) xp.moveaxis(x,0,0) xp.flip(x,()) xp.expand_dims(x,()) xp.split(x,1)[0]
    """.split(),
)
def test_a_view_that_changes_nothing_still_has_its_own_shape(view):
    for xp in (np, tp):
        x = xp.arange(6)
        eval(view).shape = 2, 3
        assert x.shape == (6,)
