from pathlib import Path

import pytest
import ranks

CHECKS = Path(__file__).with_name("checks.py")


@pytest.mark.parametrize(("device", "count"), [("cpu", 3), ("sim", 2)])
def test_checks(device, count):
    assert ranks.passed(count, CHECKS, TOWPATH_DEVICE=device)
