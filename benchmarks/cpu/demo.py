"""The first solve that a new user runs."""

from harness.measure import Row, seconds_in_new_process

_DEMO = """
import json, subprocess, sys
command = [sys.executable, "-m", "towpath", "solve", "poisson:100", "--json", "--device", "cpu"]
print(json.loads(subprocess.check_output(command))["seconds"])
"""


def demo():
    yield Row("`make demo`'s solve, with an empty cache", "s", seconds_in_new_process(_DEMO, rounds=3), target=5)


BENCHMARKS = [demo]
