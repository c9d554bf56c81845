"""Making block matrices, taking them apart, and everything but their product."""

import base64
import pickle

import numpy as np
import pytest
import scipy.sparse
from support import block_cases as cases
from support.common import counted

import towpath as tp
from towpath.blocks import BlockMatrix


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_forms(device, dtype):
    cases.check_every_form_gives_the_same_matrix(None, dtype)


def test_operations(device):
    cases.check_operations(None)


def test_dense_columns_in_strips_of_every_width(fast_device):
    rng = np.random.default_rng(0)
    a, x = cases.random_dense(rng, cases.SIZES, cases.SIZES), rng.random((sum(cases.SIZES), 73))
    A = BlockMatrix.from_dense(a, cases.SIZES)
    cases.assert_same(A @ x, a @ x)
    cases.assert_same(x.T.copy() @ A, x.T @ a)
    assert (A @ x[:, :0]).shape == (len(a), 0)


def test_complex_operations(fast_device):
    cases.check_operations(None, np.complex128, (None, "symmetric", "hermitian"))


def test_either_triangle_names_a_block(device):
    A = BlockMatrix([1, 2], dtype=complex, symmetry="hermitian")
    A[1, 0] = [[1j], [2]]
    assert (A[0, 1].tolist(), A[-1, 0].tolist(), A.block_count) == ([[-1j, 2]], [[1j], [2]], 1)
    assert [place for *place, _ in A] == [[0, 1]]


def test_setting_blocks_starts_no_work_until_the_matrix_is_used(device):
    A = BlockMatrix([2] * 50)
    with counted() as grown:
        for i in range(50):
            A[i, i] += np.eye(2)
    assert grown.launches == 0 and A.trace() == 100


def test_a_matrix_keeps_its_own_copy(cpu):
    a, block = tp.ones((2, 2), device="cpu"), np.ones((2, 2))
    made = BlockMatrix.from_dense(a, [2]), BlockMatrix.from_blocks([(0, 0, block)], [2]), BlockMatrix([2])
    made[2][0, 0] = block
    a[...] = block[...] = 5
    for A in made:
        for values in (A[0, 0], next(iter(A))[2]):
            values.setflags(write=True)
            values[...] = 7
            assert A.trace() == 2


def test_small_and_repeated_entries(cpu):
    entries = scipy.sparse.coo_array(([1, 2, 0], ([0, 0, 2], [1, 1, 2])), shape=(3, 3))
    A = BlockMatrix.from_scipy(entries, [2, 1])
    assert (A.dtype, A.block_count, A[0, 0].tolist()) == (np.float64, 1, [[0, 3], [0, 0]])
    assert [BlockMatrix.from_dense(np.diag([3, 4, 1]), [2, 1], eps=size).block_count for size in (1, 5, 6)] == [2, 1, 0]


def test_picture(cpu):
    A = BlockMatrix.from_dense(np.triu(np.ones((4, 4))), [1] * 4)
    assert A.picture().splitlines() == ["████████", "··██████", "····████", "······██"]
    assert A.picture(4).splitlines() == ["▓▓██", "··▓▓"]
    assert repr(A) == f"<BlockMatrix 4 x 4, float64, 10 of 4 x 4 blocks, on {A.device}>"


def test_moving_and_pickling(device):
    A = BlockMatrix.from_blocks({(0, 1): [[1.0, 2.0]]}, [1, 2], symmetry="symmetric")
    for other, where in (pickle.loads(pickle.dumps(A)), device), (A.to_device("sim:1"), "sim:1"):
        assert (str(other.device), other.symmetry, other[1, 0].tolist()) == (str(where), "symmetric", [[1], [2]])
    with pytest.raises(tp.DeviceError, match=r"A is on .* but B is on sim:1"):
        A + other


def test_a_pickle_of_format_1_opens(cpu):
    stored = (
        "gASV0QEAAAAAAACMDnRvd3BhdGguYmxvY2tzlIwLX3Jlc3RvcmVfdjGUk5QojBZudW1weS5fY29yZS5tdWx0aWFycmF5lIwMX3JlY29uc3Ry"
        "dWN0lJOUjAVudW1weZSMB25kYXJyYXmUk5RLAIWUQwFilIeUUpQoSwFLAoWUaAaMBWR0eXBllJOUjAJpOJSJiIeUUpQoSwOMATyUTk5OSv//"
        "//9K/////0sAdJRiiUMQAQAAAAAAAAACAAAAAAAAAJR0lGJoDIwJc3ltbWV0cmljlIwHdG93cGF0aJSMEV9yZXN0b3JlX2FycmF5X3YxlJOU"
        "aAVoCEsAhZRoCoeUUpQoSwFLA4WUaBKJQxgAAAAAAAAAAAEAAAAAAAAAAQAAAAAAAACUdJRijANjcHWUhpRSlGgaaAVoCEsAhZRoCoeUUpQo"
        "SwFLAYWUaA+MAmk0lImIh5RSlChLA2gTTk5OSv////9K/////0sAdJRiiUMEAQAAAJR0lGJoIYaUUpRoGmgFaAhLAIWUaAqHlFKUKEsBSwKF"
        "lGgPjAJmOJSJiIeUUpQoSwNoE05OTkr/////Sv////9LAHSUYolDEAAAAAAAAPA/AAAAAAAAAECUdJRiaCGGlFKUdJRSlC4="
    )
    A = pickle.loads(base64.b64decode(stored))
    assert (A.symmetry, A.to_dense().tolist()) == ("symmetric", [[0, 1, 2], [1, 0, 0], [2, 0, 0]])


@pytest.mark.parametrize(
    ("error", "message", "make"),
    [
        (TypeError, "row_sizes is a list of integers", lambda: BlockMatrix(4)),
        (ValueError, r"column_sizes\[1\] is 0", lambda: BlockMatrix([1], [1, 0])),
        (TypeError, "not int64", lambda: BlockMatrix([1], dtype=int)),
        (ValueError, r"add up to \(3, 3\)", lambda: BlockMatrix.from_dense(np.eye(4), [1, 2])),
        (TypeError, "Use BlockMatrix.from_scipy", lambda: BlockMatrix.from_dense(scipy.sparse.eye_array(1), [1])),
        (ValueError, "is not symmetric", lambda: BlockMatrix.from_dense(np.tri(2), [1, 1], symmetry="symmetric")),
        (ValueError, "symmetry is None", lambda: BlockMatrix([1], symmetry="upper")),
        (ValueError, "must have the same sizes", lambda: BlockMatrix([1, 2], [2, 1], symmetry="symmetric")),
        (ValueError, r"\(0, 0\) is given twice", lambda: BlockMatrix.from_blocks([(0, 0, [[1]])] * 2, [1])),
        (ValueError, r"has shape \(1, 1\), but", lambda: BlockMatrix.from_blocks([(0, 0, [[1]])], [2])),
        (IndexError, r"no block \(1, 0\)", lambda: BlockMatrix([2])[1, 0]),
        (TypeError, "named by two integers", lambda: BlockMatrix([2])[:, 0]),
        (TypeError, "imaginary part", lambda: BlockMatrix([1]).__setitem__((0, 0), [[1j]])),
        (ValueError, "is not hermitian", lambda: BlockMatrix([2], symmetry="hermitian").__setitem__((0, 0), np.tri(2))),
        (ValueError, "holds NaN", lambda: BlockMatrix.from_dense([[np.nan, 5], [0, 1]], [1, 1], symmetry="symmetric")),
        (TypeError, "not object", lambda: BlockMatrix([1]).__setitem__((0, 0), [[None]])),
        (TypeError, r"Use to_dense\(\)", lambda: np.asarray(BlockMatrix([1]))),
        (TypeError, "use plus_diagonal", lambda: BlockMatrix([1]) + 1),
        (TypeError, "BlockMatrix.from_dense", lambda: BlockMatrix([1]) * np.ones((1, 1))),
        (TypeError, "BlockMatrix.from_scipy", lambda: BlockMatrix([1]) @ scipy.sparse.eye_array(1)),
        (ValueError, r"A.dot\(B\): A's block rows", lambda: BlockMatrix([1]).dot(BlockMatrix([2]))),
        (ValueError, "2 or more", lambda: BlockMatrix([1]).picture(1)),
        (ValueError, "needs 2 rows", lambda: BlockMatrix([2]) @ np.ones(3)),
        (ValueError, "trace: the block rows", lambda: BlockMatrix([2], [3]).trace()),
    ],
)
def test_mistakes(cpu, error, message, make):
    with pytest.raises(error, match=message):
        make()


def test_blocks_that_are_handed_out_are_read_only(device):
    matrix = BlockMatrix.from_dense(np.eye(4), [2, 2], symmetry="symmetric")
    for _ in range(100):  # Python changes a statement's instructions once it has run often.
        matrix[0, 1] += 1
        matrix[1, 0] *= 1
    for values in (matrix[0, 0], matrix[1, 0], BlockMatrix([2])[0, 0], *(block[2] for block in matrix)):
        with pytest.raises(ValueError, match="read-only"):
            values *= 2
    with pytest.raises(ValueError, match="read-only"):
        matrix[0, 0][0, 0] += 1
    assert matrix[1, 0].tolist() == [[100, 100]] * 2 and matrix.trace() == 4
