"""The manual's code samples run, its commands exist, and its links lead somewhere."""

import gzip
import re
import runpy
import shlex
from pathlib import Path

import pytest
import typer
from support import ranks

from towpath.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
SAMPLES = {
    f"{page.name}-{at}": code
    for page, text in PAGES.items()
    for at, (language, code) in enumerate(FENCED.findall(text))
    if language == "python"
}
ON_RANKS = [name for name, code in SAMPLES.items() if "mpi.Comm(" in code]
MATRIX = b"%%MatrixMarket matrix coordinate real symmetric\n2 2 3\n1 1 4\n2 1 1\n2 2 3\n"


def prose(page):
    return FENCED.sub("", PAGES[page])


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("name", [each for each in SAMPLES if each not in ON_RANKS])
def test_sample(device, name, tmp_path):
    script = tmp_path / "sample.py"
    script.write_text(SAMPLES[name], encoding="utf-8")
    for defined, value in runpy.run_path(str(script)).items():
        if defined.startswith("test_"):
            value(towpath_device=device)


def test_samples_on_ranks(tmp_path):
    (tmp_path / "beam.mtx.gz").write_bytes(gzip.compress(MATRIX))
    result = ranks.run_script(tmp_path, 2, "\n".join(SAMPLES[each] for each in ON_RANKS), cwd=tmp_path)
    assert ON_RANKS and result.returncode == 0, result.stderr


def test_no_sample_hides_under_another_fence():
    for page, text in PAGES.items():
        assert {language for language, _ in FENCED.findall(text)} <= {"python", "sh", "text"}, page.name
        assert "```" not in prose(page), page.name


def test_links_resolve():
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
            file, _, anchor = link.partition("#")
            target = (page.parent / file).resolve() if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {link}"


def test_commands_exist_and_take_their_options():
    commands, makefile = typer.main.get_command(app).commands, (ROOT / "Makefile").read_text(encoding="utf-8")
    for page, text in PAGES.items():
        lines = [line for language, code in FENCED.findall(text) if language == "sh" for line in code.splitlines()]
        code = "\n".join([*lines, *re.findall(r"`([^`\n]+)`", prose(page))])
        for name, arguments in re.findall(r"\btowpath (\w+) (.+)", code):
            commands[name].make_context(name, shlex.split(arguments, comments=True))
        for target in re.findall(r"^make (\w+)", code, re.MULTILINE):
            assert f"\n{target}:" in makefile, f"{page.name}: make {target}"
        for script in re.findall(r"\b(?:benchmarks|examples|tests)/[\w/]+\.py", code):
            assert (ROOT / script).exists(), f"{page.name}: {script}"
