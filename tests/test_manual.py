"""Runs the examples in the manual, a page at a time."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("[ef]*/**/README.md"))]
BLOCK = re.compile(r"^```(\w+)([^\n]*)\n(.*?)^```", re.M | re.S)


def name(page):
    return str(page.relative_to(ROOT))


def blocks(page, language):
    found = BLOCK.findall(page.read_text())
    return [text for kind, marks, text in found if kind == language and "no-run" not in marks]


@pytest.mark.realtime
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh") or blocks(p, "python")], ids=name)
def test_the_examples_run(page, tmp_path):
    """A block marked `file=NAME` is saved under that name first. Then come the shell's blocks, then Python's."""
    for folder in ("examples", "firmware_bridge"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for _, marks, text in BLOCK.findall(page.read_text()):
        if saved := re.search(r"file=(\S+)", marks):
            (tmp_path / saved[1]).write_text(text)
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    script = "\n".join([*blocks(page, "sh"), "python page.py"])
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with (tmp_path / "page.log").open("w+") as log:  # not a pipe, which a job in the background would hold open
        options = {
            "cwd": tmp_path,
            "env": os.environ | {"PATH": path, "TMPDIR": str(tmp_path)},
            "stdout": log,
            "stderr": log,
        }
        status = subprocess.run(["bash", "-ec", f"trap 'kill $(jobs -p) || true' EXIT\n{script}"], **options).returncode
        log.seek(0)
        assert status == 0, log.read()


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", page.read_text()), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_commands_of_its_figures_exist(page):
    named = re.findall(r"\b(?:benchmarks|tests|examples)/[\w/]+\.py\b", page.read_text())
    assert [path for path in named if not (ROOT / path).exists()] == []
