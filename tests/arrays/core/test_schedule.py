"""What shares a kernel, and that delaying work never shows."""

import contextlib
import inspect
import os
import pickle
import random
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest
from support import random_programs
from support.common import counted, in_new_thread
from support.moved_arrays import check_chain
from support.scheduled_programs import Program

import towpath as tp
from towpath.runtime.core import events, submitters
from towpath.runtime.submission.queues import current_engine

SEEDS = int(os.environ.get("TOWPATH_TEST_SEEDS", "0"))


@pytest.fixture
def interpreted():
    """Small arrays are scheduled as large ones are, and nothing is compiled."""
    tp.init("cpu")
    engine = current_engine()
    tiny, engine.tiny = engine.tiny, 0
    yield
    engine.tiny = tiny


@pytest.mark.parametrize("first", range(0, SEEDS or 200, 50))
def test_random_programs_equal_numpy(interpreted, first):
    for seed in range(first, first + 50):
        Program(seed).run(60)


def test_so_do_those_of_mixed_dtypes_and_layouts(interpreted):
    for seed in range(SEEDS or 20):
        random_programs.Program(seed).run(50)


def test_so_do_chains_of_index_maps(interpreted):
    for seed in range(SEEDS or 600):
        check_chain(seed)


@pytest.mark.parametrize("seed", range(1000, 1000 + (SEEDS // 100 or 1)))
def test_so_do_compiled_ones(gpu, seed):
    Program(seed).run(25)


def laplacian(xp, u):
    return xp.roll(u, 1, 0) + xp.roll(u, -1, 0) + xp.roll(u, 1, 1) + xp.roll(u, -1, 1) - 4 * u


def masked_update(xp, u):
    r = u * 2
    r[r > 1] = r[r > 1] / 3
    return r


def in_place_chain(xp, u):
    r = xp.zeros_like(u)
    r += u
    r -= u * u
    r /= 3
    return r


def softmax(xp, u):
    weights = xp.exp(u - u.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


IDIOMS = {
    "laplacian": (laplacian, 1),
    "masked update": (masked_update, 1),
    "in-place chain": (in_place_chain, 1),
    "softmax": (softmax, 1),
    "layer norm": (lambda xp, u: (u - u.mean(1)[:, None]) / xp.sqrt(u.var(1, keepdims=True) + 1e-5), 1),
    "slices of expressions": (lambda xp, u: (u * 2)[1:, ::-1].T + (u * 3)[:-1].T, 1),
    "joined": (lambda xp, u: xp.concatenate([u[-1:] * 2, xp.roll(u, 2, 1)[:-1]]) + 1, 1),
    "padded": (lambda xp, u: xp.pad(u * 2, ((1, 0), (2, 3)), constant_values=((4, 5), (6, 7))) + 1, 1),
    "stacked": (lambda xp, u: xp.stack([u * 2, u + 1, u * u], 1), 1),
    "two moments": (lambda xp, u: (u * u).sum() / u.sum(), 2),
    "two moments of rows": (lambda xp, u: (u * u).sum(1) / u.max(1), 2),
    "masked mean": (lambda xp, u: u[u > 0.5].mean(), 2),
}


@pytest.mark.parametrize(("idiom", "kernels"), IDIOMS.values(), ids=IDIOMS)
def test_an_idiom_takes_few_kernels_and_no_wait(device, idiom, kernels):
    values = np.random.default_rng(0).random((260, 270))
    u = tp.asarray(values)
    tp.wait()
    with counted() as count:
        tp.evaluate(result := idiom(tp, u))
    assert count.launches <= kernels and not count.host_waits
    np.testing.assert_allclose(result, idiom(np, values), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(("shape", "axis"), [((70, 5), 1), ((3, 9000), 1), ((6, 40), 0), ((4, 3, 70), (1, 2))])
def test_rows_of_each_form_are_updated_in_place(gpu, shape, axis):
    values = np.random.default_rng(0).integers(-99, 99, shape)
    x = tp.asarray(values)
    with counted() as count:
        x -= (highest := x.max(axis, keepdims=True))
    assert count.launches == 1 and highest.tolist() == values.max(axis, keepdims=True).tolist()
    assert x.tolist() == (values - values.max(axis, keepdims=True)).tolist()


@pytest.mark.parametrize(("length", "dtype"), [(100, "i4"), (1500, "f4"), (16001, "f8")])
def test_rows_of_a_large_array_are_held_in_registers(gpu, length, dtype):
    def centre(x, y):
        below = x - x.max(1, keepdims=True)
        x -= (below * y).min(1, keepdims=True) + below * y

    values, others = (
        np.random.default_rng(0).integers(-99, 99, (2, (1 << 22) // length + 1, length), "i1").astype(dtype)
    )
    x, y = tp.asarray(values), tp.asarray(others)
    with counted() as count:
        centre(x, y)
    centre(values, others)
    assert count.launches == 1 and np.array_equal(tp.to_numpy(x), values)


def test_stores_share_a_kernel_where_each_element_depends_on_itself(gpu):
    x, v = tp.asarray(np.arange(6.0).reshape(2, 3)), tp.asarray(np.ones((2, 3)))
    with counted() as count:
        v += x
        x[...] = x + v * 2
        v *= 0.5
    with counted() as across:
        x[0] += 1
        v[0] = x[0, ::-1]
    assert (count.launches, across.launches) == (1, 2)
    assert (x.tolist(), v.tolist()) == ([[3, 6, 9], [11, 14, 17]], [[9, 6, 3], [2, 2.5, 3]])


def test_columns_of_one_matrix_need_no_copy(gpu):
    x = tp.asarray(np.arange(12).reshape(3, 4))
    with counted() as count:
        x[:, 1] = x[:, 0] * 2 + x[:, 2]
    assert count.launches == 1 and x[:, 1].tolist() == [2, 14, 26]


def test_a_value_that_is_held_keeps_what_its_store_overwrites(gpu):
    x = tp.asarray([1, 2, 3])
    doubled = x * 2
    x[...] = doubled
    later = doubled + 1
    del doubled
    assert (later.tolist(), x.tolist()) == ([3, 5, 7], [2, 4, 6])


def test_elements_outside_a_mask_do_not_fault(device):
    x, exponents = tp.asarray([2, 3, 4]), tp.asarray([2, -1, 3])
    x[exponents > 0] = x[exponents > 0] ** exponents[exponents > 0]
    assert x.tolist() == [4, 3, 64]


def test_costly_work_is_not_repeated_at_each_slice(gpu):
    u = tp.asarray(np.linspace(0, 1, 9))
    flux = tp.exp(u)
    with counted() as count:
        tp.evaluate(change := flux[1:] - flux[:-1])
    assert count.launches == 2
    np.testing.assert_allclose(change, np.diff(np.exp(np.linspace(0, 1, 9))))


def in_a_kernel(x):
    return float(tp.parallel_reduce(len(x), lambda i, x: x[i], x)) / len(x)


def in_a_foreign_block(x):
    launches = events.totals.launches
    with tp.foreign(contract="stream"):
        assert events.totals.launches == launches + 1
    return float(x[0])


def on_a_queue(x):
    with tp.Queue():
        return float((x + 0)[0])


READERS = {
    "element": lambda x: float(x[1]),
    "values": lambda x: x.tolist()[0],
    "kernel": in_a_kernel,
    "queue": on_a_queue,
    "thread": lambda x: in_new_thread(x.tolist)[0],
    "pickle": lambda x: float(pickle.loads(pickle.dumps(x))[0]),
    "another device": lambda x: float(x.to_device("cpu")[0]),
    "export": lambda x: float(np.from_dlpack(x, device="cpu", copy=True)[0]),
    "product": lambda x: float(x @ tp.asarray([1.0, 0, 0, 0])),
    "foreign": in_a_foreign_block,
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_every_reader_sees_a_waiting_store(gpu, read):
    x = tp.asarray(np.ones(4))
    assert float(x[1]) == 1
    launches = events.totals.launches
    x += 2
    assert events.totals.launches == launches and read(x) == 3


def test_a_replay_sees_a_waiting_store(gpu):
    x, y = tp.asarray(np.ones(4)), tp.empty(4)
    with tp.record() as copy:
        y[...] = x
    x += 2
    copy.replay()
    assert y.tolist() == [3] * 4


def test_a_waiting_store_is_seen_by_a_forked_child_and_at_exit():
    program = """
        import atexit, os, numpy as np, towpath as tp
        tp.init("cpu")
        x = tp.asarray(np.ones(70_000))
        atexit.register(lambda: print(float(x[-1]), flush=True))
        x += 2
        if child := os.fork():
            os.waitpid(child, 0)
            x *= 2
    """
    result = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True)
    assert result.stdout.split() == ["3.0", "6.0"], result.stderr


def test_a_store_whose_kernel_fails_to_load_still_waits(driver):
    tp.init("sim")
    x = tp.asarray(np.ones(4))
    x += 2
    driver.fail("load_module")
    with pytest.raises(tp.DeviceError):
        x.tolist()
    assert x.tolist() == [3] * 4


def test_a_long_loop_settles_on_a_few_kernels_and_flat_memory(gpu):
    x, y = tp.asarray(np.linspace(0, 1, 9)), tp.zeros(9)
    twin_x, twin_y = np.linspace(0, 1, 9), np.zeros(9)
    plans, sizes = current_engine().plans, []
    for _ in range(300):
        force = x * y - x
        x, y = x + 0.01 * y, y + 0.01 * force
        twin_x, twin_y = twin_x + 0.01 * twin_y, twin_y + 0.01 * (twin_x * twin_y - twin_x)
        sizes.append((len(plans), tp.counters().bytes_in_use))
    assert len(set(sizes[12:])) == 1 and len(plans) <= 8
    assert (x.tolist(), y.tolist()) == (twin_x.tolist(), twin_y.tolist())


def test_a_loop_that_branches_on_the_host_settles_too(gpu):
    x, twin, coin = tp.asarray([1.0, 2.0]), np.array([1.0, 2.0]), random.Random(0)
    for _ in range(500):
        is_heads = coin.random() < 0.5
        x, twin = (x * 0.5, twin * 0.5) if is_heads else (x + 1, twin + 1)
    assert x.tolist() == twin.tolist() and len(current_engine().plans) <= 12


def test_a_loop_with_several_branches_settles_too(gpu):
    def run(u, v, w):
        coin, counts = random.Random(0), []
        for _ in range(400):
            if coin.random() < 0.5:
                u = u + 1
            if coin.random() < 0.5:
                v = v * 0.5 + u
            if coin.random() < 0.5:
                w = w - u * v
            counts.append(len(current_engine().plans))
        return w.tolist(), counts

    values, counts = run(*(tp.asarray([1.0, 2.0]) for _ in range(3)))
    assert values == run(*np.array([[1.0, 2.0]] * 3))[0]
    assert counts[-1] <= counts[150] + 2 <= 30


def test_a_second_call_needs_no_new_kernel(gpu):
    def iterate(z):
        count = tp.zeros(z.shape, int)
        for _ in range(20):
            z = tp.where(inside := abs(z) < 2, z * z + 0.3, z)
            count += inside
        return count.tolist()

    first, kernels = iterate(tp.asarray([0.1, 1.5])), len(current_engine().plans)
    assert iterate(tp.asarray([0.1, 1.5])) == first == [12, 1]
    assert len(current_engine().plans) == kernels


def test_a_short_loop_is_one_kernel(gpu):
    x = tp.asarray([1, 2])
    with counted() as count:
        total = 0
        for coefficient in range(1, 6):
            total = total * x + coefficient
        tp.evaluate(total)
    assert count.launches == 1 and total.tolist() == [15, 57]


def test_a_reduction_does_not_keep_a_large_temporary_while_the_next_is_made():
    tp.init("cpu")
    values, totals = np.ones(1 << 18), []
    for _ in range(3):
        temporary = tp.asarray(values)
        assert tp.counters().bytes_in_use < 1.1 * values.nbytes
        totals.append(temporary.sum())
        del temporary
    assert [float(total) for total in totals] == [1 << 18] * 3


def test_debugging_says_why_and_where_a_kernel_ended(monkeypatch, capsys):
    monkeypatch.setenv("TOWPATH_DEBUG", "2")
    tp.init("sim")
    x = tp.asarray([1.0, 2.0])
    x += 1
    line = inspect.currentframe().f_lineno - 1
    tp.wait()
    assert f"it ends at {__file__}:{line}, because the program waits" in capsys.readouterr().err
    monkeypatch.delenv("TOWPATH_DEBUG")
    events.follow_environment()


@pytest.mark.parametrize(("expression", "compiles"), [("x * x + x / 3", True), ("tp.exp(x) * x + x / 3", False)])
def test_a_small_plan_that_keeps_coming_back_is_compiled_if_that_gives_the_same_bits(expression, compiles):
    tp.init("cpu")
    names = {"tp": tp, "x": tp.asarray(np.random.default_rng(0).random(60_000))}
    first = tp.to_numpy(eval(expression, names))
    for _ in range(700):
        tp.evaluate(eval(expression, names))
    for thread in threading.enumerate():
        if thread.name == "towpath-compiler":
            thread.join()
    (found,) = current_engine().small_plans.values()
    assert (found.operation is not None) == compiles and tp.to_numpy(
        eval(expression, names)
    ).tobytes() == first.tobytes()


@pytest.fixture
def alone(monkeypatch):
    """Other tests' threads may still be running."""
    monkeypatch.setattr(submitters, "_known", {submitters.this_thread.submitter})


def test_gathers_fuse_and_see_their_source_as_it_was(gpu, alone):
    x, near, far = tp.asarray([1, 20, 300]), tp.asarray([0, 1]), tp.asarray([2, -1])
    with counted() as count:
        tp.evaluate(gap := x[far] - x[near])
    held = x[near]
    x[...] = 0
    assert count.launches == 1 and (gap.tolist(), held.tolist()) == ([299, 280], [1, 20])


@pytest.mark.parametrize("use", [lambda bad: None, lambda bad: tp.evaluate(bad[:1] + 1)], ids=["dropped", "sliced"])
@pytest.mark.parametrize("wait", [lambda x: float(x[0]), tp.to_numpy, lambda x: tp.finalize()])
def test_a_bad_index_is_raised_at_the_next_wait_whatever_becomes_of_the_result(gpu, alone, use, wait):
    x = tp.asarray([1.0, 2.0])
    use(x[tp.asarray([0, 2])])
    x += 1
    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        wait(x)


def test_a_masked_update_with_an_integer_power_does_not_wait(gpu):
    values = np.arange(50) * (1 + 1j)
    z = tp.asarray(values)
    tp.wait()
    with counted() as grown:
        inside = abs(z) < 9
        z[inside] = z[inside] ** 2 + 1
    assert grown.host_waits == 0
    np.testing.assert_array_equal(tp.to_numpy(z), np.where(abs(values) < 9, values**2 + 1, values))


@pytest.mark.parametrize(
    "first_use", ["g.sum().item()", "(g + 1).tolist()", "tp.empty(2).__setitem__(..., g); tp.wait()"]
)
def test_a_bad_index_is_raised_once_though_its_gather_is_worked_out_again(gpu, alone, first_use):
    names = {"tp": tp, "g": tp.asarray([1.0, 2.0])[tp.asarray([-1, 2])]}
    later = names["g"] * 2
    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        exec(first_use, names)
    assert later.tolist()[0] == 4
    tp.wait()


def test_a_thread_that_starts_later_is_not_given_a_waiting_fault(gpu, alone):
    x = tp.asarray([1.0, 2.0])
    bad = x[tp.asarray([0, 2])]
    assert in_new_thread(x.tolist) == [1, 2]
    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        bad.tolist()


def test_an_assigned_value_may_have_many_leading_axes(interpreted):
    values = np.arange(6).reshape(2, 3)
    deep = tp.asarray(values).reshape((1,) * 30 + (2, 3))
    x = tp.ones((2, 3), int) * 2
    x[...] = deep
    for array in (x, tp.full((2, 3), deep)):
        assert (tp.roll(array + 1, 1, 1) * 2).tolist() == (np.roll(values + 1, 1, 1) * 2).tolist()


def test_many_long_index_expressions_do_not_outgrow_a_kernel(interpreted):
    def chosen(xp):
        shape, names = (2,) * 4 + (1,) * 36, {"i": xp.asarray([1, 0, 3])}
        sums = ["+".join(f"(i * {axis * 99 + term} + 1)" for term in range(43)) for axis in range(40)]
        keys = [eval(text, names) % extent for text, extent in zip(sums, shape, strict=True)]
        return xp.arange(16).reshape(shape)[tuple(keys)].tolist()

    assert chosen(tp) == chosen(np)


def test_a_store_can_go_where_a_joined_part_would_have_started(gpu):
    x = tp.asarray(np.arange(8))
    x[:4:2] = tp.concatenate([tp.asarray([10, 20]) * 2, x[4::2]])[:2]
    assert x.tolist() == [20, 1, 40, 3, 4, 5, 6, 7]


def test_a_waiting_store_does_not_keep_a_large_temporary_while_the_next_is_made():
    tp.init("cpu")
    values = np.ones(1 << 18)
    total = tp.asarray(values)
    for _ in range(3):
        total += tp.asarray(values)
    assert sum(current_engine().pools[0].usage()) < 2.1 * values.nbytes and float(total[0]) == 4


@pytest.mark.parametrize("kept", ["x[x > 2]", "x > 2", "x.copy()", "x * x[::-1] + tp.asarray(values)"])
def test_results_that_pile_up_do_not_keep_the_arrays_that_they_came_from(kept):
    tp.init("cpu")
    values, results = np.ones(1 << 18), []
    for _ in range(10):
        x = tp.asarray(values)
        results.append(eval(kept))
    in_use = tp.counters().bytes_in_use
    assert in_use <= 1.2 * sum(result.nbytes for result in results) + 2 * x.nbytes


def test_selections_from_an_unrolled_loop_do_not_get_all_its_arrays_stored():
    tp.init("cpu")
    x, results = tp.asarray(np.ones(1 << 18)), []
    for _ in range(12):
        x = x * 0.5
        results.append(x[x > 2])
    assert sum(current_engine().pools[0].usage()) < 5 * x.nbytes and not any(map(len, results))


def test_a_number_that_the_host_has_read_is_passed_to_kernels_as_any_other(gpu):
    x = tp.asarray([1.0, 2.0])
    step = 0.5 * x.min()
    assert step > 0
    tp.evaluate(x * step)
    plans = len(current_engine().plans)
    assert (x * (step - 0.25)).tolist() == [0.25, 0.5] and len(current_engine().plans) == plans


@pytest.mark.parametrize("granted", [0, 1])
def test_an_update_that_fails_in_a_long_loop_counts_once(driver, granted):
    tp.init("sim")
    names = {"x": tp.asarray([1, 2]), "total": tp.zeros(2, int)}
    update, done = compile("total += x", "<loop>", "exec"), 0
    driver.fail("load_module", granted)
    for _ in range(12):
        with contextlib.suppress(tp.DeviceError):
            exec(update, names)
            done += 1
    assert done == 11 and names["total"].tolist() == [11, 22]


def test_asking_whether_a_queue_is_done_does_not_wait_for_a_count(gpu):
    x = tp.asarray([1, 2, 3])
    with tp.Queue() as queue, counted() as count:
        chosen = x[x > 1]
        queue.done()
    assert not count.host_waits and chosen.tolist() == [2, 3]


def test_totals_that_pile_up_unread_share_a_kernel_only_with_those_of_their_own_turn(gpu):
    totals, plans = [], len(current_engine().plans)
    for turn in range(40):
        x = tp.asarray([1, 2, turn])
        totals.append([x.sum(), x.max(), x.min()])
    with counted() as count:
        tp.wait()
    assert count.launches == 40 and len(current_engine().plans) == plans + 1
    assert list(map(int, totals[-1])) == [42, 39, 1]
