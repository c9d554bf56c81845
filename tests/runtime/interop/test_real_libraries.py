"""What only a real GPU shows: JAX, cuBLASXt, and pools that share the card."""

import ctypes
import functools
import runpy
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from support.common import counted, needs_gpu, run_script, slow_fill
from support.libraries import SIZE, add, last, with_interface, zeros

import towpath as tp

pytestmark = needs_gpu


@pytest.fixture(autouse=True)
def _on_cuda():
    tp.init("cuda:0")


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        yield jax


def test_towpath_to_jax(jax):
    cupy = pytest.importorskip("cupy")
    plus_one = jax.jit(lambda a: a + 1)

    def read(share):
        x = zeros()
        theirs = share(x, lambda: slow_fill(x, 5))
        return int(plus_one(theirs)[-1])

    def ordered(x, write):
        write()
        return jax.dlpack.from_dlpack(x)

    def by_address(x, write):
        theirs = jax.dlpack.from_dlpack(cupy.asarray(with_interface(x.data_ptr(), x)))
        write()
        return theirs

    assert [read(mode) for mode in (ordered, ordered, by_address)] == [6, 6, 1]


def test_jax_to_towpath(jax):
    @functools.partial(jax.jit, donate_argnums=0)
    def slowly_add_one(small):
        spread = jax.numpy.full((4096, 4096), 1 / 4096)
        large = jax.lax.fori_loop(0, 20, lambda _, a: a @ spread, spread * (small[0] + 1), unroll=True)
        return jax.numpy.round(large[0, :SIZE] * 4096).astype(np.int64)

    theirs, y, seen = jax.numpy.zeros(SIZE, np.int64), zeros(), []
    for _ in range(3):
        theirs = slowly_add_one(theirs)
        tp.parallel_for(SIZE, add, y, theirs, 0)
        seen.append(last(y))
        tp.wait()
    assert seen == [1, 2, 3]

    # The twin. A donated array keeps its address, so this reads the next result with no hand-over.
    theirs = jax.numpy.full(SIZE, 5, np.int64)
    address = theirs.unsafe_buffer_pointer()
    unordered = tp.asarray(with_interface(address), copy=False)
    theirs = slowly_add_one(theirs)
    tp.parallel_for(SIZE, add, y, unordered, 0)
    assert (last(y), int(theirs[-1]), theirs.unsafe_buffer_pointer()) == (5, 6, address)
    with pytest.raises(ValueError, match="read-only"):
        tp.from_dlpack(theirs)[...] = 0


@tp.kernel
def spread(i, j, matrix, source):
    matrix[i, j] = source[0]


def test_cublasxt_is_right_under_the_blocking_contract():
    from cuda.pathfinder import load_nvidia_dynamic_lib

    cublas, handle, n = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path), ctypes.c_void_p(), 512
    assert cublas.cublasXtCreate(ctypes.byref(handle)) == 0
    assert cublas.cublasXtDeviceSelect(handle, 1, (ctypes.c_int * 1)(0)) == 0
    size, one, zero = ctypes.c_size_t(n), ctypes.byref(ctypes.c_double(1)), ctypes.byref(ctypes.c_double(0))
    a, b, c, source, unrelated = tp.zeros((n, n)), tp.ones((n, n)), tp.zeros((n, n)), tp.zeros(1), tp.zeros(1)
    other = tp.Queue()

    def multiply(value, guard):
        slow_fill(source, float(value))
        tp.parallel_for((n, n), spread, a, source)
        with other:
            for _ in range(5):
                slow_fill(unrelated, 0.0)
        with counted() as count:
            with guard:
                before = count_now()
                still_running = not other.done()
                x, y, z = (ctypes.c_void_p(array.data_ptr()) for array in (a, b, c))
                assert cublas.cublasXtDgemm(handle, 0, 0, size, size, size, one, x, size, y, size, zero, z, size) == 0
            after = count_now() - before
        right = bool((tp.to_numpy(c) == n * value).all())
        tp.wait()
        return right, count.host_waits, after, still_running

    def count_now():
        return tp.counters().host_waits

    multiply(0, tp.foreign([a, b], [c], "blocking"))
    guarded = [multiply(value, tp.foreign([a, b], [c], "blocking")) for value in range(1, 21)]
    bare = [multiply(value, nullcontext())[0] for value in range(21, 41)]
    cublas.cublasXtDestroy(handle)
    assert guarded == [(True, 1, 0, True)] * 20
    assert not all(bare)


def test_other_pools_are_asked_for_memory_before_giving_up(tmp_path):
    # The driver is made to refuse once they have memory cached, so that the test need not fill a shared card.
    program = """
        import cupy, torch, towpath as tp
        from towpath.backends.gpu.device import Gpu
        tp.init("cuda")
        cupy.zeros(1 << 20), torch.zeros(1 << 20, device="cuda")
        cached = lambda: cupy.get_default_memory_pool().total_bytes() + torch.cuda.memory_reserved()
        allocate = Gpu.allocate
        Gpu.allocate = lambda gpu, size: allocate(gpu, 1 << 45 if cached() else size)
        assert cached() and tp.ones(1 << 20)[-1].item() == 1 and not cached()
    """
    result = run_script(tmp_path, program)
    assert result.returncode == 0, result.stderr


def test_the_streaming_example(tmp_path):
    for name in ("cupy", "torch"):
        pytest.importorskip(name)
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "stream_file.py"))
    values = np.random.default_rng(0).standard_normal((7, 16, 256))
    np.save(tmp_path / "signals.npy", values)
    pipeline = example["Pipeline"](np.load(tmp_path / "signals.npy", mmap_mode="r"), layers=3)
    np.testing.assert_allclose(pipeline.run(), example["with_numpy"](values, layers=3), rtol=1e-10)
