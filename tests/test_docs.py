"""The manual's code samples run, its commands and paths exist, and its links lead somewhere."""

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
PACKAGE = ROOT / "src" / "towpath"
PAGES = {page: page.read_text(encoding="utf-8") for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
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
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", [name for name in SAMPLES if name not in ON_RANKS])
def test_sample(device, name, tmp_path):
    script = tmp_path / "sample.py"
    script.write_text(SAMPLES[name], encoding="utf-8")
    for defined, value in runpy.run_path(str(script)).items():
        if defined.startswith("test_"):
            value(towpath_device=device)


def test_samples_on_ranks(tmp_path):
    (tmp_path / "beam.mtx.gz").write_bytes(gzip.compress(MATRIX))
    result = ranks.run_script(tmp_path, 2, "\n".join(SAMPLES[name] for name in ON_RANKS), cwd=tmp_path)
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


def code_outside_samples(page):
    """Its shell commands and its inline code, one to a line."""
    lines = [line for language, code in FENCED.findall(PAGES[page]) if language == "sh" for line in code.splitlines()]
    return "\n".join([*lines, *re.findall(r"`([^`\n]+)`", prose(page))])


def test_source_paths_exist():
    """A path has a slash, and ends in one or in a source file's suffix. It starts at the root or in the package."""
    path = re.compile(r"(?<![\w/.-])(?:\w+/)+(?:\w+\.(?:py|c|cu|h|md))?(?![\w/.-])")
    named = {(page.name, found) for page in PAGES for found in path.findall(code_outside_samples(page))}
    missing = {(page, found) for page, found in named if not any((base / found).exists() for base in (ROOT, PACKAGE))}
    assert ("architecture.md", "runtime/submission/submit.py") in named
    assert not missing


def test_commands_exist_and_take_their_options():
    commands, makefile = typer.main.get_command(app).commands, (ROOT / "Makefile").read_text(encoding="utf-8")
    for page in PAGES:
        code = code_outside_samples(page)
        for name, arguments in re.findall(r"\btowpath (\w+) (.+)", code):
            commands[name].make_context(name, shlex.split(arguments, comments=True))
        for target in re.findall(r"^make (\w+)", code, re.MULTILINE):
            assert f"\n{target}:" in makefile, f"{page.name}: make {target}"
