"""Copies between GPUs are direct wherever the driver allows."""

import numpy as np
import pytest

import towpath as tp
from towpath.runtime.submission import transfers


def send(source, *destinations):
    x = tp.asarray(np.arange(5.0), device=f"sim:{source}")
    for ordinal in destinations:
        assert x.to_device(f"sim:{ordinal}").tolist() == [0, 1, 2, 3, 4]


def test_gpus_are_connected_once_and_the_others_get_no_context(driver):
    before = driver.calls["enable_peer_access"]
    send(1, 3, 3)
    send(3, 1)
    assert driver.copies_through_host == 0 and driver.calls["enable_peer_access"] == before + 2
    assert driver.devices_with_context() == [1, 3]


def test_twin_without_peer_access_copies_pass_through_the_host(driver, monkeypatch):
    monkeypatch.setattr(transfers, "connect", lambda *engines: None)
    send(1, 3, 3)
    assert driver.copies_through_host == 2


@pytest.mark.parametrize(("most_peers", "slow"), [(0, 6), (1, 4), (2, 2), (3, 0)])
def test_gpus_that_cannot_be_connected_still_copy(driver, monkeypatch, most_peers, slow):
    monkeypatch.setattr(driver, "most_peers", most_peers)
    send(0, 1, 2, 3, 1, 2, 3)
    assert driver.copies_through_host == slow


@pytest.mark.parametrize("held", [[0], [0, 1]])
def test_after_finalize_whichever_contexts_another_library_holds(driver, held):
    contexts = [driver.retain(ordinal) for ordinal in held]
    try:
        if len(held) == 2:
            assert driver.call_in(contexts[0], driver.enable_peer_access, contexts[1])
        for _ in range(2):
            send(0, 1)
            tp.finalize()
        assert driver.copies_through_host == 0
    finally:
        for ordinal in held:
            driver.release(ordinal)


@pytest.mark.parametrize("after", [0, 1])
def test_a_failure_to_connect_is_raised_and_the_next_copy_is_direct(driver, after):
    driver.fail("enable_peer_access", after)
    with pytest.raises(tp.DeviceError, match="enable_peer_access"):
        send(0, 1)
    send(0, 1)
    assert driver.copies_through_host == 0
