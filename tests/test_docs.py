"""The manual's code samples run."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SAMPLES = [
    pytest.param(code, id=f"{page.name}-{at}")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for at, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
]


@pytest.mark.parametrize("code", SAMPLES)
def test_sample(device, code, tmp_path):
    script = tmp_path / "sample.py"
    script.write_text(code, encoding="utf-8")
    assert runpy.run_path(str(script)), "the sample defines nothing"
