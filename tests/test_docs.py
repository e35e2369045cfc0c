"""The docs' examples run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("captures/**/README.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    texts = (page.read_text() for page in PAGES)
    return [block for text in texts for block in re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)]


COMMANDS = [block for block in blocks("sh") if block.startswith("pcapflow ")]


@pytest.fixture
def scratch(tmp_path):
    """A folder that looks like the project's root, and may be written to."""
    (tmp_path / "captures").symlink_to(ROOT / "captures")
    return tmp_path


@pytest.mark.parametrize("block", COMMANDS, ids=lambda block: block[9:70].split("\n")[0])
def test_each_command_works(block, scratch):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    argv = ["bash", "-e", "-o", "pipefail", "-c", block]
    done = subprocess.run(argv, cwd=scratch, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "crashed" not in done.stdout


@pytest.mark.parametrize("block", blocks("python"), ids=range(len(blocks("python"))))
def test_each_python_example_works(block, scratch):
    done = subprocess.run([sys.executable, "-c", block], cwd=scratch, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_no_command_is_shown_where_it_would_not_be_run():
    shown = [line for language in ("sh", "text") for block in blocks(language) for line in block.splitlines()]
    run = [line for block in COMMANDS for line in block.splitlines()]
    assert [line for line in shown if line.startswith("pcapflow ") and line not in run] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
