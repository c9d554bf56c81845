"""Block tensors, and their contractions."""

import base64
import pickle

import numpy as np
import pytest
from support import tensor_cases as cases

import towpath as tp
from towpath.blocks import BlockMatrix, BlockTensor, contract


def test_contractions(device):
    cases.check_contractions(None)


def test_complex_contractions(fast_device):
    cases.check_contractions(None, np.complex64, cases.CONTRACTIONS[1:3])


def test_filtered_contractions(device):
    cases.check_filtered_contractions(None)


def test_operations(device):
    cases.check_tensor_operations(None)


def test_a_strided_array_is_cut_and_copied(device):
    t = np.arange(48.0).reshape(2, 4, 6)
    on_device = tp.asarray(t)
    T = BlockTensor.from_dense(on_device[:, ::-1, ::2].T, [[1, 2], [2, 2], [1, 1]], eps=10)
    on_device[...] = 0
    assert T.block_count == 7 and np.array_equal(T[1, 0, 1], t[:, ::-1, ::2].T[1:, :2, 1:])


def test_the_cost_follows_the_blocks_that_exist(cpu):
    T = BlockTensor.from_blocks({(9999, 5, 7000, 3): [[[[3.0]]]]}, [[1] * 10_000] * 4)
    assert [(*place, values.item()) for *place, values in contract("abcd,abce->de", T, T)] == [(3, 3, 9)]


def test_tensors_without_blocks(cpu):
    for sizes in [[1, 2]] * 3, [[], [2], [2]]:
        T = BlockTensor.from_blocks([], sizes)
        found = contract("abP,abQ->PQ", T, T + T)
        assert found.block_count == 0 and np.array_equal(found.to_dense(), np.zeros(T.shape[1:]))
        assert BlockTensor.from_dense(np.zeros(T.shape), sizes).to_dense().shape == T.shape


def test_a_tensor_keeps_the_matrix_that_it_was_given(cpu):
    A = BlockMatrix.from_dense(np.ones((2, 2)), [1, 1], symmetry="symmetric")
    T = BlockTensor.from_matrix(A)
    A[0, 1] = T.to_matrix()[0, 1] = [[5]]
    assert T.to_dense().tolist() == [[1, 1], [1, 1]]


def test_pickling(cpu):
    T = BlockTensor.from_blocks([(0, 1, 0, [[[1], [2]]])], [[1], [1, 2], [1]]).transpose(1, 0, 2)
    stored = (
        "gASVxQEAAAAAAACMDnRvd3BhdGguYmxvY2tzlIwSX3Jlc3RvcmVfdGVuc29yX3YxlJOUjBZudW1weS5fY29yZS5tdWx0aWFycmF5lIwMX3Jl"
        "Y29uc3RydWN0lJOUjAVudW1weZSMB25kYXJyYXmUk5RLAIWUQwFilIeUUpQoSwFLAoWUaAaMBWR0eXBllJOUjAJpOJSJiIeUUpQoSwOMATyU"
        "Tk5OSv////9K/////0sAdJRiiUMQAQAAAAAAAAACAAAAAAAAAJR0lGJoBWgISwCFlGgKh5RSlChLAUsBhZRoEolDCAEAAAAAAAAAlHSUYmgF"
        "aAhLAIWUaAqHlFKUKEsBSwGFlGgSiUMIAQAAAAAAAACUdJRih5RoBWgISwCFlGgKh5RSlChLAUsBSwOGlGgSiUMYAQAAAAAAAAAAAAAAAAAA"
        "AAAAAAAAAAAAlHSUYowHdG93cGF0aJSMEV9yZXN0b3JlX2FycmF5X3YxlJOUaAVoCEsAhZRoCoeUUpQoSwFLAoWUaA+MAmY4lImIh5RSlChL"
        "A2gTTk5OSv////9K/////0sAdJRiiUMQAAAAAAAA8D8AAAAAAAAAQJR0lGKMA2NwdZSGlFKUh5RSlC4="
    )
    for data in pickle.dumps(T), base64.b64decode(stored):
        found = pickle.loads(data)
        assert repr(found) == "<BlockTensor 3 x 1 x 1, float64, 1 of 2 x 1 x 1 blocks, on cpu>"
        assert found.to_dense().ravel().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("error", "message", "make"),
    [
        (ValueError, "letters for two operands", lambda T: contract("abc,abd", T, T)),
        (ValueError, "B has 3 axes, but 'cd' names 2", lambda T: contract("abc,cd->abd", T, T)),
        (ValueError, "'a' must come once in each of exactly two", lambda T: contract("abc,adc->abd", T, T)),
        (ValueError, "'a' must come once", lambda T: contract("aac,dec->de", T, T)),
        (ValueError, r"use A.dot\(B\)", lambda T: contract("abc,abc->", T, T)),
        (ValueError, "A's blocks along c and B's must have the same", lambda T: contract("abc,cde->abde", T, T)),
        (TypeError, "B is a ndarray", lambda T: contract("abc,cd->abd", T, np.eye(2))),
        (ValueError, "filter_eps is -1", lambda T: contract("abc,abd->cd", T, T, filter_eps=-1)),
        (tp.DeviceError, "B is on sim:0", lambda T: contract("abc,abd->cd", T, T.to_device("sim:0"))),
        (ValueError, "along axis 0", lambda T: T + T.transpose()),
        (ValueError, "all 3 axes", lambda T: T.transpose(1, 0)),
        (ValueError, "different axes", lambda T: T.redistributed((0, -3))),
        (ValueError, "2 axes, not 3", lambda T: T.to_matrix()),
        (IndexError, r"no block \(0, 0, 1\) among 2 x 2 x 1", lambda T: T[0, 0, 1]),
        (TypeError, "named by 3 integers", lambda T: T[0, 0]),
        (ValueError, "2 to 4 axes, not 5", lambda T: BlockTensor.from_blocks([], [[1]] * 5)),
        (TypeError, r"sizes\[0\] is a list", lambda T: BlockTensor.from_dense(np.eye(2), [1, 1])),
        (ValueError, r"add up to \(2, 2, 2\)", lambda T: BlockTensor.from_dense(np.eye(2), T.sizes)),
        (
            ValueError,
            r"\(1, 0, 0\) is given twice",
            lambda T: BlockTensor.from_blocks([*T, (1, 0, 0, T[0, 0, 0])], T.sizes),
        ),
        (ValueError, r"has shape \(1,\)", lambda T: BlockTensor.from_blocks([(0, 0, 0, [1])], T.sizes)),
    ],
)
def test_mistakes(cpu, error, message, make):
    with pytest.raises(error, match=message):
        make(BlockTensor.from_dense(np.ones((2, 2, 2)), [[1, 1], [1, 1], [2]]))
