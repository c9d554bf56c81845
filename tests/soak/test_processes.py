"""Real signals, `fork`, exit and the garbage collector, each in the middle of other work."""

import contextlib
import gc
import inspect
import textwrap

from soak.operations import PRIME, SIZE, SLOW_ROUNDS, mix
from soak.small_program import VALUES, add
from support.common import run_script
from support.libraries import Mock, with_interface

import towpath as tp

PRELUDE = f"""
        import os, signal, sys, threading, time, numpy as np, towpath as tp
        VALUES, SIZE, PRIME, SLOW_ROUNDS = np.arange({SIZE}.0), {SIZE}, {PRIME}, {SLOW_ROUNDS}
{textwrap.indent(inspect.getsource(mix.kernel_function) + inspect.getsource(add), " " * 8)}
        def has_ended(child):
            for _ in range(6000):
                if (found := os.waitpid(child, os.WNOHANG))[0]:
                    return found[1] == 0
                time.sleep(0.01)
            os.kill(child, signal.SIGKILL)
"""


def check_script(folder, text, **variables):
    result = run_script(folder, PRELUDE + text, OPENBLAS_NUM_THREADS="1", **variables)
    assert (result.returncode, result.stdout.strip()) == (0, "done"), result.stderr
    return result.stderr


def test_ctrl_c_in_a_wait_loses_no_work(gpu, tmp_path):
    program = """
        x, total, queue = tp.asarray(VALUES), tp.asarray(0 * VALUES), tp.Queue()
        rounds = SLOW_ROUNDS if x.device.kind == "cuda" else 0
        for turn in range(1, 21):
            with queue:
                for _ in range(50):
                    tp.parallel_for(SIZE, mix, total, x, 1, rounds)
            try:
                threading.Timer(turn * 1e-4, os.kill, (os.getpid(), signal.SIGINT)).start()
                while True:
                    (tp.wait, queue.wait, total.tolist)[turn % 3]()
            except KeyboardInterrupt:
                assert (tp.to_numpy(total) == turn * 50 * VALUES % PRIME).all()
        tp.finalize()
        print("done")
    """
    assert not check_script(tmp_path, program, TOWPATH_DEVICE=str(gpu))


def test_ctrl_c_at_random_moments_of_every_layer(gpu, tmp_path):
    program = """
        import random
        from soak.small_program import SmallProgram, bytes_in_use
        program, choice, interrupted = SmallProgram(tp.device()), random.Random(0), 0
        steps = [getattr(program, name) for name in program.STEPS if name != "blocks"]
        for step in steps * 5:
            step()
        in_use = bytes_in_use()
        def repeat_until_interrupted(step):
            signal.setitimer(signal.ITIMER_REAL, choice.uniform(1e-5, 1e-3))
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                step()
            time.sleep(1)
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
        for step in steps * int(os.environ.get("TOWPATH_TEST_ROUNDS", 30)):
            try:
                repeat_until_interrupted(step)
            except KeyboardInterrupt:
                interrupted += 1
                program.check_nothing_is_held(tp.device().kind)
            program.check_older_arrays()
        assert interrupted > 300 and bytes_in_use() == in_use
        tp.finalize()
        print("done")
    """
    check_script(tmp_path, program, TOWPATH_DEVICE=str(gpu))


def compiler_that_first_runs(folder, command):
    """Settings for an empty cache, and a C compiler that runs a shell command before its first kernel."""
    path = folder / "cc"
    path.write_text(f'#!/bin/sh\nmkdir "$0.ran" 2>/dev/null && {{ {command}; }}\nexec cc "$@"\n')
    path.chmod(0o700)
    return {"CC": str(path), "TOWPATH_DEVICE": "sim:0", "TOWPATH_CACHE": str(folder / "cache")}


def test_ctrl_c_in_a_compile_leaves_nothing_behind(tmp_path):
    program = """
        x = tp.asarray(VALUES)
        try:
            add(x, x.copy())
        except KeyboardInterrupt:
            assert not os.listdir(os.environ["TOWPATH_CACHE"])
            add(x, x.copy())
            assert (tp.to_numpy(x) == 2 * VALUES).all()
            print("done")
    """
    assert not check_script(tmp_path, program, **compiler_that_first_runs(tmp_path, "kill -INT $PPID; exec sleep 600"))


FIRST_USES = """
        def first_uses():
            x = tp.asarray(VALUES, device="cpu")
            add(x, tp.sqrt(x * x))
            assert float(tp.sum(x)) == 2 * VALUES.sum()
            return tp.__all__

        def on_import(number, action):
            '''Calls it as the module of that number, among those that Towpath has yet to load, ends or starts.'''
            def hook(frame, event, _):
                nonlocal number
                if event in ("call", "return") and frame.f_code.co_name == "<module>":
                    number -= frame.f_globals.get("__name__", "").startswith("towpath")
                    if number < 0:
                        sys.setprofile(None)
                        action()
            sys.setprofile(hook)
"""


def test_ctrl_c_in_a_lazy_import_loses_no_function(tmp_path):
    program = """
        def interrupt():
            raise KeyboardInterrupt
        read, write = os.pipe()
        if not (child := os.fork()):
            os.write(write, " ".join(first_uses()).encode())
            os._exit(0)
        assert has_ended(child)
        names, interrupted = os.read(read, 1 << 16).decode().split(), 0
        for number in range(8, 1000, 8):
            on_import(number, interrupt)
            try:
                first_uses()
                break
            except KeyboardInterrupt:
                interrupted += 1
        sys.setprofile(None)
        assert first_uses() == names and interrupted > 3
        print("done")
    """
    check_script(tmp_path, FIRST_USES + program)


def test_fork_while_another_thread_imports(tmp_path):
    program = """
        inside, forked = threading.Event(), threading.Event()
        def use():
            on_import(6, lambda: (inside.set(), forked.wait()))
            first_uses()
        threading.Thread(target=use).start()
        inside.wait()
        if not (child := os.fork()):
            first_uses()
            os._exit(0)
        forked.set()
        print("done" if has_ended(child) else "stuck")
    """
    check_script(tmp_path, FIRST_USES + program)


def test_fork_while_another_thread_compiles(tmp_path):
    """A child that inherited the compiler's input would keep it from ending."""
    program = """
        import subprocess
        started, communicate = threading.Event(), subprocess.Popen.communicate
        def communicate_late(*args, **options):
            started.set()
            time.sleep(0.1)
            return communicate(*args, **options)
        subprocess.Popen.communicate = communicate_late
        x, (read, write) = tp.asarray(VALUES), os.pipe()
        thread = threading.Thread(target=add, args=(x, x.copy()))
        thread.start()
        started.wait()
        if not (child := os.fork()):
            os._exit(len(os.read(read, 1)) - 1)
        thread.join(60)
        print("stuck" if thread.is_alive() else "done")
        os.write(write, b".")
    """
    check_script(tmp_path, program, **compiler_that_first_runs(tmp_path, "true"))


BUSY_THREADS = """
        def keep_busy(device, shared):
            x = tp.asarray(VALUES, device=device)
            with tp.Queue(device):
                while True:
                    add(shared, x)
                    y, lent = x.copy(), tp.pinned(SIZE, float)
                    lent[...] = y
                    with tp.host_view(lent):
                        busy.release()
        busy, on_cpu = threading.Semaphore(0), tp.asarray(0 * VALUES, device="cpu")
        for device, shared in [("cpu", on_cpu), (None, tp.asarray(VALUES))] * 2:
            add(shared, shared.copy())
            threading.Thread(target=keep_busy, args=(device, shared), daemon=True).start()
        for _ in range(50):
            busy.acquire()
"""


def test_fork_while_other_threads_launch(gpu, tmp_path):
    program = """
        sys.setswitchinterval(1e-5)
        for _ in range(15):
            if not (child := os.fork()):
                arrays = [tp.asarray(VALUES + at, device="cpu") for at in range(5)] + [tp.pinned(SIZE, float)]
                add(on_cpu, arrays[0])
                tp.trim()
                assert all((tp.to_numpy(x) == VALUES + at).all() for at, x in enumerate(arrays[:5]))
                tp.finalize()
                os._exit(0)
            assert has_ended(child)
        print("done")
    """
    check_script(tmp_path, BUSY_THREADS + program, TOWPATH_DEVICE=str(gpu))


def test_exit_with_work_in_flight_and_threads_that_add_more(gpu, tmp_path):
    program = """
        x, host = tp.asarray(VALUES), tp.pinned(SIZE, float)
        with tp.record() as recording:
            tp.parallel_for(SIZE, mix, x, x.copy(), 1, SLOW_ROUNDS if x.device.kind == "cuda" else 0)
            host[...] = x
        with tp.Queue():
            recording.replay(100)
        pending = x + x
        print("done")
    """
    assert not check_script(tmp_path, BUSY_THREADS + program, TOWPATH_DEVICE=str(gpu))


class InACycle:
    def __init__(self, held, on_collection=None):
        self.held, self.on_collection, self.itself = held, on_collection, self

    def __del__(self):
        if self.on_collection:
            self.on_collection(self.held)


def test_the_collector_frees_arrays_queues_and_recordings_inside_submits(gpu):
    x, total, thresholds = tp.asarray(VALUES), tp.asarray(0 * VALUES), gc.get_threshold()
    in_use = tp.counters().bytes_in_use
    try:
        for turn in range(150):
            gc.set_threshold(1 + turn % 7, 1, 1 << 30)
            with tp.Queue() as queue:
                copy = x.copy()
                with tp.record() as recording:
                    add(total, copy)
                recording.replay()
            InACycle((copy, queue, recording))
            del copy, queue, recording
    finally:
        gc.set_threshold(*thresholds)
    assert (tp.to_numpy(total) == 150 * VALUES % PRIME).all()
    gc.collect()
    assert tp.counters().bytes_in_use == in_use


def test_a_finaliser_can_use_and_keep_what_is_collected_with_it(gpu):
    x, found = tp.asarray(VALUES), []
    with tp.record() as recording:
        add(x, x.copy())
    recording.replay()

    def use(held):
        array, recording = held
        tp.wait()
        others = [tp.asarray(-VALUES) for _ in range(3)]
        recording.replay()
        found.extend([array, others])

    InACycle((x, recording), use)
    del x, recording
    gc.collect()
    more = [tp.asarray(-VALUES) for _ in range(3)]
    assert (tp.to_numpy(found[0]) == 4 * VALUES).all() and (tp.to_numpy(more[0]) == -VALUES).all()


def test_an_import_that_is_collected_in_a_cycle_is_held_for_its_last_use(driver):
    """Numba's arrays, for one, give their memory back from a finaliser."""
    tp.init("sim:0")
    with contextlib.closing(Mock()) as library:
        theirs, total = library.full(7), tp.zeros(8, tp.int64)
        ours = tp.asarray(with_interface(theirs.address, theirs, stream=1), copy=False)
        total[...] = ours
        InACycle(ours)
        del theirs, ours
        gc.collect()
        assert not library.recycled
        tp.wait()
        assert library.recycled and total.tolist() == [7] * 8
