"""Kernels that are defined in the cells of a real IPython shell."""

import json
from importlib.util import find_spec

import pytest
from support.common import run_script

pytestmark = pytest.mark.skipif(not find_spec("IPython"), reason="IPython is not installed")

SUM = "result = int(tp.parallel_reduce(4, term, x))"
TERM = "@tp.kernel\ndef term(i, x):\n    return {}\n"

# One session, in this order. Each case is its cells, and then `result` or a part of the last cell's error.
CASES = {
    "decorated": ([TERM.format("x[i]"), SUM], 10),
    "redefined": ([TERM.format("x[i] + 1"), SUM], 14),
    "lambda": (["result = int(tp.parallel_reduce(4, lambda i, x: x[i] * x[i], x))"], 30),
    "earlier helper": (["def helper(v):\n    return -v", TERM.format("helper(x[i])"), SUM], -10),
    "redefined helper": (["def helper(v):\n    return v % 2", SUM], 2),
    "beside a magic": (["%precision 3\n" + TERM.format("3 * x[i]") + "%pwd", SUM], 30),
    "timed": (["%%time\n%precision 3\n" + TERM.format('4 * x[i]  # it\'s "timed"') + SUM], 40),
    "timed, and used after a twin": (
        [
            "%%time\n" + TERM.format("5 * x[i]") + "kept = term",
            "%%time\n" + TERM.format("6 * x[i]"),
            "term = kept",
            SUM,
        ],
        50,
    ),
    "timed lambda": (["%time result = int(tp.parallel_reduce(4, lambda i, x: x[i] - 1, x))"], 6),
    "fault": (["%pwd\n" + TERM.format("x[i + 1]"), SUM], "line 4, in term\n    return x[i + 1]"),
    "after a traceback": ([TERM.format("7 * x[i]"), SUM], 70),
    "unsupported": ([TERM.format("x.std()"), SUM], "line 3, in term\n    return x.std()"),
    "unsupported and timed": (["%%time\n" + TERM.format("{i}"), SUM], "in term\n    return {i}"),
    "no source": (["exec('def term(i, x): return 7')", SUM], "Python kept no source for this function"),
}

SESSION = """
    import json, os, pathlib
    from IPython.core.interactiveshell import InteractiveShell

    shell, outcomes = InteractiveShell.instance(), {}
    shell.run_cell("import towpath as tp; x = tp.asarray([1, 2, 3, 4])").raise_error()
    for name, (cells, _) in json.loads(os.environ["CASES"]).items():
        shell.user_ns["result"] = None
        errors = [shell.run_cell(cell, store_history=True).error_in_exec for cell in cells]
        outcomes[name] = next((str(error) for error in errors if error), shell.user_ns["result"])
    pathlib.Path(__file__).with_name("outcomes.json").write_text(json.dumps(outcomes))
"""


def test_kernels_in_cells(tmp_path):
    done = run_script(tmp_path, SESSION, CASES=json.dumps(CASES), TOWPATH_DEVICE="cpu", IPYTHONDIR=str(tmp_path))
    assert done.returncode == 0, done.stderr
    outcomes = json.loads((tmp_path / "outcomes.json").read_text())
    for name, (_, expected) in CASES.items():
        found = outcomes[name]
        assert expected in str(found) if isinstance(expected, str) else found == expected, f"{name}: {found}"
