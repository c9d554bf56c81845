"""The NAS examples, against the values that NASA publishes with the NAS Parallel Benchmarks 3.4."""

import importlib
from pathlib import Path

import pytest
from support.common import needs_gpu

import towpath as tp

ROUNDS = range(1, 11)


@pytest.fixture
def example(monkeypatch):
    """Imports an example by name, with its folder on the path as it is for a script."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return importlib.import_module


def test_a_jump_lands_where_single_steps_do(device, example):
    jump, states = example("nas_random").jump, tp.empty(5, tp.int64)

    def land(i, steps, states):
        states[i] = jump(314159265, steps[i])

    tp.parallel_for(5, land, tp.asarray([0, 1, 2, 3, 2**33 - 1]), states)
    far = 314159265 * pow(5**13, 2**33 - 1, 2**46) % 2**46
    assert states.tolist() == [314159265, 55909509111989, 61155031930969, 45573031421645, far]


def test_ep_class_s(device, example):
    result = example("nas_ep").run("S")
    assert result.sums == pytest.approx([-3.247834652034740e3, -6.958407078382297e3], rel=1e-8)
    assert result.counts == [6140517, 5865300, 1100361, 68546, 1648, 17, 0, 0, 0, 0]
    assert result.verified


def test_mg_class_s(device, example):
    result = example("nas_mg").run("S")
    assert result.norm == pytest.approx(5.307707005734e-5, rel=1e-8, abs=0)
    assert result.verified


def test_is_class_s(device, example):
    result = example("nas_is").run("S")
    assert result.ranks == [[t, 18 + t, 346 + t, 64917 - t, 65463 - t] for t in ROUNDS]
    assert result.in_order and result.verified


@needs_gpu
def test_ep_class_b_on_cuda(example):
    tp.init("cuda:0")
    result = example("nas_ep").run("B")
    assert result.sums == pytest.approx([4.033815542441498e4, -2.660669192809235e4], rel=1e-8)
    assert sum(result.counts) == 843345606
    assert result.verified


@needs_gpu
def test_mg_class_b_on_cuda(example):
    tp.init("cuda:0")
    result = example("nas_mg").run("B")
    assert result.norm == pytest.approx(1.800564401355e-6, rel=1e-8, abs=0)
    assert result.verified


@needs_gpu
def test_is_class_b_on_cuda(example):
    tp.init("cuda:0")
    result = example("nas_is").run("B")
    assert result.ranks == [[33422937 - t, 10244 + t, 59149 + t, 33135281 - t, 99 + t] for t in ROUNDS]
    assert result.in_order and result.verified
