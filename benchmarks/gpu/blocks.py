"""Block-sparse products on a GPU. DBCSR's figures are for its tuned kernels on an H100, and are not rerun."""

from functools import partial
from unittest import mock

import cupy
import cupyx.scipy.sparse
from cupy_backends.cuda.libs.cusparse import CuSparseError
from harness.measure import Row, medians, repeated
from problems.lattice import check_square, contractions, decaying, lattice, square, water_chain

import towpath as tp
from towpath.blocks._product import multiply

SIDE = 12
DBCSR = {5: 1.85, 13: 5.85, 23: 11.4, 32: 12.8}  # TFLOP/s
HAND_WRITTEN = {5: 3.6, 13: 11, 23: 13, 32: 17}  # TFLOP/s of a kernel written for this lattice alone
WHOLE = {5: 1.2, 13: 1.7, 23: 1, 32: 1}  # the targets for a whole product, over DBCSR's kernels


def block_products():
    for size, theirs in DBCSR.items():
        A, flops = lattice(SIDE, [size])
        check_square(A)
        with mock.patch.object(multiply, "add_products", wraps=multiply.add_products) as spy:
            square(A)
        (call,) = spy.call_args_list
        arithmetic = repeated(1, lambda call=call: multiply.add_products(*call.args, **call.kwargs), then=tp.wait)
        contenders = {"arithmetic": arithmetic, "whole": partial(square, A)}
        seconds = medians(contenders | {"seen": partial(square, A, from_nothing=False)}, rounds=5)
        alone, whole, seen = (flops / seconds[name] / 1e12 for name in ("arithmetic", "whole", "seen"))
        target = max(1.5, HAND_WRITTEN[size] / theirs)
        yield Row(f"Block arithmetic, blocks of {size}", "TFLOP/s", alone, "DBCSR's kernels", theirs, target)
        yield Row(f"Block multiply, blocks of {size}", "TFLOP/s", whole, "DBCSR's kernels", theirs, WHOLE[size])
        yield Row(f"Block multiply of a known pattern, blocks of {size}", "TFLOP/s", seen, "Arithmetic", alone, 0.9)
        del A, spy, call, arithmetic, contenders


def filtered_block_products():
    for size in 5, 13, 23:
        A, eps = decaying(lattice(SIDE, [size])[0], SIDE)
        assert (square(A, eps) - square(A)).norm("max") <= 2 * eps
        seconds = medians({"ours": partial(square, A, eps), "theirs": partial(square, A)}, rounds=5)
        work = f"Block multiply that skips 9 products in 10, blocks of {size}"
        yield Row(work, "ms", seconds["ours"] * 1e3, "Unfiltered", seconds["theirs"] * 1e3, 4)


def mixed_block_product():
    """Times mixed block sizes, on the largest lattice that CuPy can multiply."""

    def their_square(matrix):
        matrix @ matrix
        cupy.cuda.Device().synchronize()

    for side in range(4, SIDE + 1):
        ours, _ = lattice(side, [13, 5, 5])
        theirs = cupyx.scipy.sparse.csr_matrix(ours.to_scipy())
        cupy.get_default_memory_pool().free_all_blocks()
        try:
            their_square(theirs)
        except (MemoryError, CuSparseError):
            break
        work, A, B = f"Block multiply, sizes 13, 5, 5, {side}³ sites", ours, theirs
    check_square(A)
    seconds = medians({"ours": lambda: square(A), "theirs": lambda: their_square(B)}, rounds=3)
    yield Row(work, "ms", seconds["ours"] * 1e3, "CuPy CSR", seconds["theirs"] * 1e3, 5)


def block_contractions():
    yield from contractions(SIDE, rounds=3)


BENCHMARKS = [block_products, filtered_block_products, block_contractions, mixed_block_product, water_chain]
