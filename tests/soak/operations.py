"""The operations of the stress program, over every layer.

Each method carries one out in NumPy, which is the sequential run, and returns a function that does it in Towpath.
Values are whole numbers below a prime, so every sum is exact. Updates keep the old value in, so an error lasts.
"""

import numpy as np

import towpath as tp
from towpath import blas, blocks
from towpath.backends.contract import Copy
from towpath.backends.registry import driver_for

PRIME = 1021
EDGE = 8
SIZE = EDGE * EDGE
QUEUES = 4
SLOW_ROUNDS = 50_000  # about half a millisecond on a GPU, whose queues would otherwise never fall behind the host

ON_DEVICE = [f"x{at}" for at in range(20)]
RECORDED = ON_DEVICE[:6]  # These keep their memory, which recordings name.
PINNED = ["pinned0", "pinned1"]
ARRAYS = [*ON_DEVICE, *PINNED, "tally"]


@tp.kernel
def mix(i, out, x, factor, rounds):
    state = i
    for _ in range(rounds):
        state = state * 6364136223846793005 + 1442695040888963407 ^ (state >> 17)
    out[i] = (out[i] * factor + x[i] + (state == 12345)) % PRIME


@tp.kernel
def term(i, x):
    return x[i]


class WrongValue(AssertionError):
    pass


def compare(name, found, expected):
    if not np.array_equal(found, expected):
        raise WrongValue(f"{name} is {found}, and in the sequential run it is {expected}.")


def _add(out, x):
    tp.parallel_for(SIZE, mix, out, x, 1, 0)


def _square(x):
    return x.reshape(EDGE, EDGE)


class Operations:
    def __init__(self, random, kernel_weight):
        self.random, self.device = random, tp.device()
        self.queues = [tp.Queue() for _ in range(QUEUES)]
        self.model = {name: np.array(random.choices(range(PRIME), k=SIZE)) for name in ARRAYS}
        self.ours = {name: (tp.pinned if name in PINNED else tp.empty)(SIZE, np.float64) for name in ARRAYS}
        for name in ARRAYS:
            self.ours[name][...] = self.model[name]
        self.weights = {
            self.kernel: kernel_weight,
            self.kernel_on_slices: 100,
            self.tally: 100,
            self.fused_in_place: 80,
        }
        self.weights |= {self.replace_and_free: 60, self.leave_pending: 30, self.use_pending: 30, self.replay: 40}
        self.weights |= {self.sum: 25, self.read: 10, self.download: 15, self.upload: 15, self.host_kernel: 10}
        self.weights |= {self.foreign: 15, self.blas: 10, self.slow_kernel: 10, self.poll: 5, self.record: 2}
        self.weights |= {self.tiled_blas: 0.3, self.make_blocks: 0.2, self.multiply_blocks: 0.2, self.trim: 0.1}
        self.begin_turn()
        for queue in range(QUEUES):
            self.queue = queue
            with self.queues[queue]:
                self.leave_pending()()
        self.record()()
        self.make_blocks()()

    def begin_turn(self):
        """A turn works on a few arrays, so that turns of other threads can run beside it."""
        self.hand = self.random.sample(ON_DEVICE, 3)
        self.reads, self.writes = set(), set()
        self.queue = self.random.randrange(QUEUES)

    def check(self):
        for name in ARRAYS:
            compare(name, tp.to_numpy(self.ours[name]), self.model[name])

    def _read(self, name=None):
        self.reads.add(name := name or self.hand[1 + (self.random.random() < 0.5)])
        return name

    def _write(self, name=None):
        self.writes.add(name := name or self.hand[0])
        return name

    def _mix(self, out, x, factor=1):
        self.model[out] = (self.model[out] * factor + x) % PRIME

    def _factor(self):
        return 1 + int(self.random.random() * (PRIME - 1))

    def kernel(self, rounds=0, out=None, x=None):
        out, x, factor, ours = self._write(out), self._read(x), self._factor(), self.ours
        self._mix(out, self.model[x], factor)
        return lambda: tp.parallel_for(SIZE, mix, ours[out], ours[x], factor, rounds)

    def slow_kernel(self):
        return self.kernel(SLOW_ROUNDS if self.device.kind == "cuda" else 0)

    def host_kernel(self):
        return self.kernel(0, *self.random.sample(PINNED, 2))

    def kernel_on_slices(self):
        out, x, factor, ours = self._write(), self._read(), self._factor(), self.ours
        length = self.random.randrange(2, SIZE // 2)
        into, out_of = (slice(start := self.random.randrange(SIZE - length), start + length) for _ in range(2))
        values = self.model[out] = self.model[out].copy()
        values[into] = (values[into] * factor + self.model[x][out_of]) % PRIME
        return lambda: tp.parallel_for(length, mix, ours[out][into], ours[x][out_of], factor, 0)

    def tally(self):
        """Sums commute, so threads write this array at once, with nothing but Towpath between them."""
        x = self._read()
        self._mix("tally", self.model[x])
        return lambda: _add(self.ours["tally"], self.ours[x])

    def fused_in_place(self):
        out, x, ours = self._write(), self._read(), self.ours
        self._mix(out, self.model[x])
        return lambda: ours[out].__setitem__(..., (ours[out] + ours[x]) % PRIME)

    def replace_and_free(self):
        if self.hand[0] in RECORDED:
            return self.fused_in_place()
        out, x, ours = self._write(), self._read(), self.ours
        self._mix(out, self.model[x])

        def run():
            ours[out] = (ours[out] + ours[x]) % PRIME
            tp.evaluate(ours[out])

        return run

    def leave_pending(self):
        """Whichever thread next uses it, or writes an operand, submits it. One for each queue keeps the kernels few."""
        out, x, y = self._write(f"pending{self.queue}"), self._read(self.hand[1]), self._read(self.hand[2])
        self.model[out] = self.model[x] + self.model[y]
        return lambda: self.ours.__setitem__(out, self.ours[x] + self.ours[y])

    def use_pending(self):
        return self.kernel(x=f"pending{self.random.randrange(QUEUES)}")

    def record(self):
        (a, b), factor, ours = self.random.sample(RECORDED, 2), self._factor(), self.ours
        self.model[self._write("recording")] = a, b, factor

        def run():
            with tp.record() as recording:
                tp.parallel_for(SIZE, mix, ours[a], ours[b], factor, 0)
                _add(ours[b], ours[a].copy())
            ours["recording"] = recording

        return run

    def replay(self):
        (a, b, factor), times = self.model[self._read("recording")], self.random.randint(1, 3)
        for _ in range(times):
            self._mix(self._write(a), self.model[b], factor)
            self._mix(self._write(b), self.model[a])
        return lambda: self.ours["recording"].replay(times)

    def sum(self):
        x = self._read(self.random.choice(self.hand))
        expected = self.model[x].sum()
        return lambda: compare(f"The sum of {x}", float(tp.parallel_reduce(SIZE, term, self.ours[x])), expected)

    def read(self):
        x = self._read(self.random.choice([*self.hand, *PINNED]))
        expected = self.model[x]
        return lambda: compare(x, tp.to_numpy(self.ours[x]), expected)

    def download(self):
        out, x = self._write(self.random.choice(PINNED)), self._read(self.hand[0])
        self.model[out] = self.model[x]
        return lambda: self.ours[out].__setitem__(..., self.ours[x])

    def upload(self):
        out, x = self._write(), self._read(self.random.choice(PINNED))
        self._mix(out, self.model[x])
        return lambda: _add(self.ours[out], self.ours[x].to_device(self.device))

    def foreign(self):
        """The driver stands for another library, which rotates one array and copies another."""
        out, x, shift = self._write(), self._read(), self.random.randrange(1, SIZE)
        (contract,) = self.random.choices(["stream", "blocking", "unknown"], [8, 1, 1])
        self.model[out] = (np.roll(self.model[out], -shift) + self.model[x]) % PRIME
        driver, whole, part = driver_for(self.device.kind), 8 * SIZE, 8 * shift

        def run():
            target, source, spare = self.ours[out], self.ours[x], tp.empty(SIZE)
            with tp.foreign(reads=[source], writes=[target, spare], contract=contract) as queue:
                a, b, c = target.data_ptr(), source.data_ptr(), spare.data_ptr()
                stream = queue.handle if contract == "stream" else self.queues[0].handle
                for copy in ((c, a, whole), (a, c + part, whole - part), (a + whole - part, c, part), (c, b, whole)):
                    driver.copy(Copy("device", *copy), stream)
                if contract == "blocking":
                    driver.wait_for_stream(stream)
            _add(target, spare)

        return run

    def blas(self, right=None):
        out, a, b, ours = self._write(), self._read(), self._read(right), self.ours
        self._mix(out, (_square(self.model[a]) @ _square(self.model[b])).ravel())
        return lambda: _add(ours[out], blas.gemm(_square(ours[a]), _square(ours[b])).reshape(SIZE))

    def tiled_blas(self):
        """An operand on the host travels on the routine's own queues."""
        return self.blas(self.random.choice(PINNED))

    def make_blocks(self):
        x, ours = self._read(), self.ours
        self.model[self._write("blocks")] = _square(self.model[x])
        return lambda: ours.__setitem__("blocks", blocks.BlockMatrix.from_dense(_square(ours[x]), [4, 4]))

    def multiply_blocks(self):
        out, a, ours = self._write(), self._read("blocks"), self.ours
        self._mix(out, (self.model[a] @ self.model[a]).ravel())
        return lambda: _add(ours[out], (ours[a] @ ours[a]).to_dense().reshape(SIZE))

    def poll(self):
        return self.random.choice(self.queues).done

    def trim(self):
        return tp.trim
