"""The `with` blocks behave as Python's own do, for all that they guard against Ctrl-C."""

import asyncio
import itertools

import pytest
from support.common import in_new_thread

import towpath as tp
from towpath.runtime.core import state
from towpath.runtime.submission.queues import current_scope

BLOCKS = {
    "Queue": tp.Queue,
    "record": tp.record,
    "foreign": lambda: tp.foreign(writes=[tp.empty(4)]),
    "host_view": lambda: tp.host_view(tp.empty(4, device="cpu")),
}


def is_in_a_block():
    return bool(current_scope() or state.claims)


@pytest.mark.parametrize("kind", BLOCKS)
def test_a_look_at_a_block_does_not_end_it(device, kind):
    """Debuggers look, and so does `isinstance` with a protocol."""
    block = BLOCKS[kind]()
    assert hasattr(block, "__exit__")
    with block:
        assert hasattr(block, "__exit__")
        assert is_in_a_block()
    assert not is_in_a_block()


def test_foreign_as_a_decorator_makes_each_call_a_block(device):
    decorated = tp.foreign(writes=[tp.empty(4)])(is_in_a_block)
    assert [decorated(), is_in_a_block(), decorated()] == [True, False, True]


def test_tasks_keep_their_own_queues_when_one_is_cancelled(device):
    async def stay_in(queue, leave):
        with queue:
            await leave.wait()
            return current_scope().queue is queue

    async def main():
        leave = asyncio.Event()
        cancelled, other = (asyncio.create_task(stay_in(tp.Queue(), leave)) for _ in range(2))
        await asyncio.sleep(0)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        leave.set()
        return await other and not is_in_a_block()

    assert asyncio.run(main())


def holding(queue):
    with queue:
        yield


def started(generator):
    next(generator)
    return generator


def place():
    return str(tp.empty(1).device)


def test_a_generator_that_ends_inside_a_recording_leaves_it_recording(device):
    x, source = tp.zeros(3), started(holding(tp.Queue("sim:1")))
    with tp.record() as step:
        del source
        x += tp.ones(3)
    step.replay(10)
    assert x.tolist() == [10] * 3 and not is_in_a_block()


def test_a_generator_that_starts_inside_a_recording_does_not_prolong_it(device):
    x = tp.zeros(3)
    with tp.record():
        source = started(holding(tp.Queue()))
    x += 1
    source.close()
    assert x.tolist() == [1] * 3 and not is_in_a_block()


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_generators_end_their_own_blocks_in_any_order(order):
    tp.init("cpu")
    shared = tp.Queue("sim:1")
    queues = [shared, tp.Queue("sim:2"), shared]
    sources = {at: started(holding(queue)) for at, queue in enumerate(queues)}
    for at in order:
        assert place() == str(queues[max(sources)].device)
        sources.pop(at).close()
    assert not is_in_a_block()


def test_a_generator_that_another_thread_ends_leaves_that_threads_block_alone():
    tp.init("cpu")
    queue = tp.Queue("sim:1")
    source = started(holding(queue))

    def end_it():
        with queue:
            source.close()
            return place()

    assert (in_new_thread(end_it), place()) == ("sim:1", "cpu")
    with queue:
        pass
    assert not is_in_a_block()


def test_an_abandoned_asynchronous_generator_leaves_its_consumers_blocks_alone():
    async def batches():
        with tp.Queue("sim:1"):
            yield

    async def main():
        with tp.Queue("sim:2"):
            async for _ in batches():
                break
            for _ in range(3):
                await asyncio.sleep(0)  # The loop closes it in a task of its own.
            inside = place()
        return inside, place()

    tp.init("cpu")
    assert asyncio.run(main()) == ("sim:2", "cpu")


def test_a_task_keeps_the_queue_that_it_was_created_with():
    async def later():
        return place()

    async def main():
        with tp.Queue("sim:1"):
            task = asyncio.create_task(later())
        return place(), await task

    tp.init("cpu")
    assert asyncio.run(main()) == ("cpu", "sim:1")
