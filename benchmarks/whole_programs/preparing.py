"""Makes programs' inputs, and NumPy's answers, in other processes. They come back in shared memory."""

import contextlib
import mmap
import os
import pickle
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

from whole_programs.checkout import Program, as_list

_ALIGNMENT = 4096


def _dump(value, file):
    """Writes the arrays' bytes, then a pickle that refers to them, then where that starts."""
    spans = []

    def write_array(buffer):
        start = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)
        spans.append((start, start + file.write(buffer.raw())))

    pickled = pickle.dumps(value, protocol=5, buffer_callback=write_array)
    start = file.tell()
    file.write(pickle.dumps((pickled, spans)) + start.to_bytes(8, "little"))


def _load(descriptor):
    """Reads what `_dump` wrote, without copying the arrays."""
    memory = memoryview(mmap.mmap(descriptor, 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ))
    pickled, spans = pickle.loads(memory[int.from_bytes(memory[-8:], "little") : -8])
    return pickle.loads(pickled, buffers=[memory[start:end] for start, end in spans])


def _prepare(program, wants_answer):
    arguments = program.make_arguments()
    if not wants_answer:
        return arguments, None
    arrays = {name: np.copy(arguments[name]) for name in program.array_names}
    returned = as_list(program.with_import_changed("numpy")(*(arguments | arrays).values()))
    changed = {name: array for name, array in arrays.items() if not np.array_equal(array, arguments[name])}
    return arguments, (returned, changed)


class Workers:
    """Keeps `count` programs in preparation or ready."""

    def __init__(self, count):
        self._count = count
        self._started = []

    def _start(self, program, wants_answer):
        descriptor = os.memfd_create(program.name)
        words = [program.checkout.resolve(), program.name, program.preset, int(wants_answer), descriptor]
        process = subprocess.Popen(
            [sys.executable, "-m", __name__, *map(str, words)],
            cwd=Path(__file__).parents[1],
            pass_fds=[descriptor],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
        self._started.append((program, process, descriptor))

    def prepared(self, programs, wants_answer):
        """Yields each program once it is ready, with its arguments and NumPy's answer, or with None if that failed."""
        waiting = list(programs)
        try:
            while waiting or self._started:
                while waiting and len(self._started) < self._count:
                    self._start(waiting[0], wants_answer(waiting.pop(0)))
                ready = next((job for job in self._started if job[1].poll() is not None), None)
                if ready is None:
                    time.sleep(0.01)
                    continue
                self._started.remove(ready)
                program, process, descriptor = ready
                with open(descriptor, "rb"):
                    yield program, None if process.returncode else _load(descriptor)
        finally:
            for _, process, descriptor in self._started:
                process.kill()
                process.wait()
                os.close(descriptor)
            self._started.clear()

    @contextlib.contextmanager
    def paused(self):
        """Stops the workers, so that they take neither cores nor memory bandwidth from a timed run."""
        try:
            for _, process, _ in self._started:
                process.send_signal(signal.SIGSTOP)
            yield
        finally:
            for _, process, _ in self._started:
                process.send_signal(signal.SIGCONT)


def _work(checkout, name, preset, wants_answer, descriptor):
    os.nice(19)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    warnings.simplefilter("ignore")
    with open(int(descriptor), "wb") as file:
        _dump(_prepare(Program(checkout, name, preset), int(wants_answer)), file)


if __name__ == "__main__":
    _work(*sys.argv[1:])
