"""Each driver call and each allocation of a small program fails in turn, on sim."""

import itertools
from collections import Counter

import pytest
from soak.small_program import SmallProgram, bytes_in_use, noted
from support.common import EXHAUSTIVE, WatchedPool

import towpath as tp
from towpath.backends.cpu import device
from towpath.backends.gpu import workspace
from towpath.runtime.devices import engines
from towpath.runtime.memory import sources
from towpath.runtime.memory.pool import Pool


def calls_of(driver, function):
    """Each as its name, and how many of that name come before it."""
    before = Counter(driver.calls)
    function()
    return [(name, after) for name, count in (driver.calls - before).items() for after in range(count)]


def stride(step):
    """A product of block matrices makes hundreds of calls."""
    return 9 if step == "blocks" and not EXHAUSTIVE else 1


def check_recovery(program, step, in_use):
    program.check_nothing_is_held()
    program.check_older_arrays()
    assert bytes_in_use() == in_use
    getattr(program, step)()


def check_all_is_given_back(driver):
    tp.finalize()
    assert driver.live_objects() == 0 and driver.retains == driver.releases


def ready_for(step, program):
    """The first use of everything, but for the many kernels of blocks, which are slow to load again."""
    if program and step == "blocks":
        tp.wait()
        tp.trim()
        return program
    tp.finalize()
    return SmallProgram()


@pytest.mark.parametrize("step", SmallProgram.STEPS)
def test_each_driver_call_fails_in_turn(driver, step):
    getattr(program := SmallProgram(), step)()
    failed = 0
    for call, after in calls_of(driver, getattr(program := ready_for(step, program), step))[:: stride(step)]:
        with noted(f"after a failure of {call} number {after + 1}"):
            program, in_use = ready_for(step, program), bytes_in_use()
            driver.fail(call, after)
            try:
                getattr(program, step)()
            except tp.DeviceError as error:
                assert f"failed in {call}" in str(error)
                failed += 1
            else:  # The simulator's schedule decides how often some calls are needed.
                assert driver._failures.pop(call) > driver.calls[call], "the failure was swallowed"
            check_recovery(program, step, in_use)
            if step != "blocks":
                check_all_is_given_back(driver)
    check_all_is_given_back(driver)
    assert failed


def test_each_driver_call_of_starting_fails_in_turn(driver):
    for call, after in calls_of(driver, SmallProgram):
        with noted(f"after a failure of {call} number {after + 1}"):
            check_all_is_given_back(driver)
            driver.fail(call, after)
            with pytest.raises(tp.DeviceError, match=f"failed in {call}"):
                SmallProgram()
            SmallProgram().check_older_arrays()
    check_all_is_given_back(driver)


def test_each_driver_call_of_finalize_fails_in_turn_and_the_others_are_still_made(driver):
    def use():
        program = SmallProgram()
        for step in (program.blas, program.recording, program.kernels):
            step()

    use()
    for call, after in calls_of(driver, tp.finalize):
        with noted(f"after a failure of {call} number {after + 1}"):
            use()
            driver.fail(call, after)
            with pytest.raises(tp.DeviceError, match=f"failed in {call}"):
                tp.finalize()
            if call == "release":
                driver.release(0)
            assert driver.live_objects() <= 1 and driver.retains == driver.releases  # the one that it would not take


class Shortage:
    """From some allocation on, neither the host nor the device has any memory."""

    def __init__(self, driver, monkeypatch):
        self.allocations_left = float("inf")
        from_driver = driver.allocate

        def watched_pool(*args):
            pool = Pool(*args)
            return WatchedPool(pool, lambda: self.is_due() and pool.trim())

        def failing(allocate):
            def allocate_or_fail(*args):
                if self.is_due():
                    raise MemoryError("out of memory")
                return allocate(*args)

            return allocate_or_fail

        monkeypatch.setattr(engines, "Pool", watched_pool)
        monkeypatch.setattr(driver, "allocate", failing(from_driver))
        monkeypatch.setattr(driver, "register", failing(driver.register))
        for module in (sources, workspace):
            monkeypatch.setattr(module, "host_memory", failing(device.host_memory))

    def is_due(self):
        self.allocations_left -= 1
        return self.allocations_left < 0


@pytest.mark.parametrize("step", [step for step in SmallProgram.STEPS if step != "kernels"])
def test_each_allocation_fails_in_turn(driver, step, monkeypatch):
    shortage = Shortage(driver, monkeypatch)
    getattr(program := SmallProgram(), step)()
    for successes in itertools.count(0, stride(step)):
        with noted(f"after a failure of allocation number {successes + 1}"):
            program, in_use = ready_for(step, program), bytes_in_use()
            shortage.allocations_left = successes
            try:
                getattr(program, step)()
            except MemoryError as error:
                assert "no room for" in str(error) and " bytes" in str(error)
            else:
                assert shortage.allocations_left >= 0, "the failure was swallowed"
                break
            finally:
                shortage.allocations_left = float("inf")
            check_recovery(program, step, in_use)
            if step != "blocks":
                check_all_is_given_back(driver)
    check_all_is_given_back(driver)
    assert successes
