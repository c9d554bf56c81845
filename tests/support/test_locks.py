"""The libraries' locks, across a fork."""

from support.common import run_script

PROGRAM = """
    import os
    import signal
    import threading

    import towpath as tp
    from towpath.blocks import BlockMatrix
    from towpath.random import _bit_generator

    A, holding, done = BlockMatrix([1]), threading.Event(), threading.Event()


    def hold():
        with _bit_generator._counting, A._changing, A._contents._lock:
            holding.set()
            done.wait()


    threading.Thread(target=hold).start()
    assert holding.wait(30)
    if os.fork() == 0:
        signal.alarm(60)
        A[0, 0] = [[2.0]]
        print(A[0, 0].item(), 0 <= tp.random.default_rng(0).random() < 1, flush=True)
        os._exit(0)
    os.wait()
    done.set()
"""


def test_a_child_finds_them_free(tmp_path):
    assert run_script(tmp_path, PROGRAM, TOWPATH_DEVICE="cpu").stdout == "2.0 True\n"
