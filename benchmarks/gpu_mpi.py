"""Messages between two ranks, beside mpi4py. Run it with: mpiexec -n 2 python benchmarks/gpu_mpi.py [FILE.json]

With no GPU, it measures only the host's messages.
"""

import os
import sys

import numpy as np
from harness.measure import Row, medians, repeated
from harness.report import show, write
from mpi4py import MPI

import towpath as tp
from towpath import mpi
from towpath.mpi._core.library import is_cuda_aware

ELEMENTS = 8 << 20  # 64 MiB
TRIPS = 4  # in one timing
SUSTAINED = 10  # times as many trips. A short run by IPC ends before the caches have warmed up after the peer's run.

bare = MPI.COMM_WORLD


def on_path(path):
    """Returns a new communicator that uses this path. TOWPATH_MPI_PATH is read when a communicator is first wrapped."""
    os.environ["TOWPATH_MPI_PATH"] = path
    return mpi.Comm(bare.Dup())


def round_trip(send, receive, array):
    def first():
        send(array, 1)
        receive(array, 1)

    def second():
        receive(array, 0)
        send(array, 0)

    return second if bare.rank else first


def on_host():
    comm = on_path("auto")
    for size, trips in ((8, 2000), (1 << 20, 100)):
        array = np.ones(size, np.uint8)
        runs = {"ours": comm, "theirs": bare}
        seconds = medians({name: repeated(trips, round_trip(c.Send, c.Recv, array)) for name, c in runs.items()})
        ours, theirs = (seconds[name] / trips / 2 * 1e6 for name in runs)
        yield Row(f"Host message, {size:,} bytes", "µs", ours, "mpi4py", theirs, None if size == 8 else 1 / 1.05)
        if size == 8:
            yield Row("The same, over mpi4py's", "µs", ours - theirs, target=5)


def on_gpu():
    import cupy
    import cupyx

    ours, theirs = tp.asarray(np.full(ELEMENTS, bare.rank + 1.0)), cupy.full(ELEMENTS, bare.rank + 1.0)
    pinned, wait = cupyx.empty_pinned(ELEMENTS), cupy.cuda.get_current_stream().synchronize

    def send_by_hand(array, peer):
        bare.Send(array.get(out=pinned), peer)

    def receive_by_hand(array, peer):
        bare.Recv(pinned, peer)
        array.set(pinned)
        wait()

    comms = {path: on_path(path) for path in ("ipc", "staged", *["direct"] * is_cuda_aware())}
    runs = {path: repeated(TRIPS, round_trip(c.Send, c.Recv, ours), then=tp.wait) for path, c in comms.items()}
    runs["sustained"] = repeated(
        SUSTAINED * TRIPS, round_trip(comms["ipc"].Send, comms["ipc"].Recv, ours), then=tp.wait
    )
    runs["by hand"] = repeated(TRIPS, round_trip(send_by_hand, receive_by_hand, theirs))
    if is_cuda_aware():
        runs["aware"] = repeated(TRIPS, round_trip(bare.Send, bare.Recv, theirs), then=wait)
    speed = {name: 2 * TRIPS * ours.nbytes / seconds / 1e9 for name, seconds in medians(runs, rounds=9).items()}
    assert float(ours[-1]) == float(theirs[-1]) == 1
    for path in comms:
        target = {"ipc": 40, "staged": 1.2}.get(path)
        yield Row(f"64 MiB ping-pong, {path}", "GB/s", speed[path], "staged by hand", speed["by hand"], target)
    sustained = SUSTAINED * speed["sustained"]
    yield Row("64 MiB ping-pong, ipc, sustained", "GB/s", sustained, "staged by hand", speed["by hand"], 40)
    if is_cuda_aware():
        yield Row("64 MiB ping-pong, ipc", "GB/s", speed["ipc"], "CUDA-aware MPI", speed["aware"])

    our_sum, their_sum = tp.empty(ELEMENTS), cupy.empty(ELEMENTS)

    def sum_by_hand():
        bare.Allreduce(MPI.IN_PLACE, theirs.get(out=pinned))
        their_sum.set(pinned)

    runs = {
        "ours": repeated(TRIPS, comms["ipc"].Allreduce, ours, our_sum, then=tp.wait),
        "staged by hand": repeated(TRIPS, sum_by_hand, then=wait),
    }
    if is_cuda_aware():
        runs["CUDA-aware MPI"] = repeated(TRIPS, bare.Allreduce, theirs, their_sum, then=wait)
    times = {name: seconds / TRIPS * 1e3 for name, seconds in medians(runs, rounds=3).items()}
    assert float(our_sum[-1]) == float(their_sum[-1]) == 2
    for peer in list(runs)[1:]:
        yield Row("64 MiB Allreduce", "ms", times["ours"], peer, times[peer], 50 if "aware" in peer else None)


if __name__ == "__main__":
    if bare.size != 2:
        raise SystemExit("Run this on two ranks: mpiexec -n 2 python benchmarks/gpu_mpi.py")
    rows = [*on_host(), *(on_gpu() if tp.device().kind == "cuda" else ())]
    if bare.rank == 0:
        write(sys.argv[1], rows, {}) if sys.argv[1:] else show(rows)
