import numpy as np
import pytest

import towpath as tp


def chatty(i, j, x, z):
    if j != 1:
        print("row", i, x[i], (np.uint64(2**64 - 1), i > 0), None, sep='" %s {\\\n', end=";")
        print(f"{x[i, j]:>8.2f} {x[i, j]!r} {i / 3} é", z, x[i, j], flush=True)


@pytest.mark.parametrize("interpret", ["", "1"])
def test_print_gives_pythons_text_in_the_order_of_the_iterations(device, capsys, interpret, monkeypatch):
    monkeypatch.setenv("TOWPATH_INTERPRET", interpret)
    values = np.arange(900, dtype=np.float32).reshape(300, 3) / 7
    for i, j in np.ndindex(300, 3):
        chatty(i, j, values, 1 - 2j)
    expected = capsys.readouterr().out
    tp.parallel_for((300, 3), chatty, tp.asarray(values), 1 - 2j)
    print("after")
    assert capsys.readouterr().out == expected + "after\n"


def announce(team, x):
    print("team", team.index)
    return x[team.index]


def test_a_team_prints_once_in_each_replay_and_before_its_fault(device, capsys):
    x = tp.ones(2)
    with tp.record() as step:
        total = tp.parallel_reduce(tp.Teams(2), announce, x)
    assert capsys.readouterr().out == ""
    step.replay(2)
    assert (capsys.readouterr().out, float(total)) == ("team 0\nteam 1\n" * 2, 2)
    with pytest.raises(IndexError):
        tp.parallel_reduce(tp.Teams(3), announce, x)
    assert "team 2" in capsys.readouterr().out


def test_too_many_lines_are_cut_with_a_notice(cpu, capsys):
    tp.parallel_for(10**7, lambda i: print())
    captured = capsys.readouterr()
    assert len(captured.out) == 2**19 and "left out" in captured.err


@pytest.mark.parametrize(
    ("message", "kernel"),
    [
        ("cannot have the format", lambda i: print(f"{i / 2:d}")),
        ("only sep, end and flush", lambda i: print(i, file=None)),
        ("literal text", lambda i: print(np)),
    ],
)
def test_mistakes_are_named(cpu, message, kernel):
    with pytest.raises(tp.CompileError, match=message):
        tp.parallel_for(1, kernel)
