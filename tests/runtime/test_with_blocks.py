"""The `with` blocks behave as Python's own do, for all that they guard against Ctrl-C."""

import asyncio

import pytest

import towpath as tp
from towpath.runtime import state
from towpath.runtime.queues import current_scope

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
