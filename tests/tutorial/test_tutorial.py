"""docs/tutorial.md, followed as a reader does: in an empty folder, from top to bottom."""

import os
import re
import subprocess
import sys
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

from tests.commands import ROOT

pytestmark = pytest.mark.tutorial

PAGE = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
#: A step is a file to save, or a command with the output that the page shows for it.
STEP = re.compile(
    r"Save this as `(?P<file>[^`]+)`:\n\n```\w+\n(?P<content>[^`]+)```"
    r"|```sh\n(?P<command>[^`]+)```\n[^`]*```text\n(?P<shown>[^`]+)```"
)
STEPS = list(STEP.finditer(PAGE))
COMMANDS = [step for step in STEPS if step["command"]]


def wording(text):
    """The words without the numbers, which also decide a table's widths and a front's length."""
    text = re.sub("─+", "─", re.sub(r"(?<![\w-])-?\d+(\.\d+)?", "#", text))
    lines = (line.split() for line in text.splitlines())
    return " ".join(word for words, _ in groupby(lines) for word in words)


def warnings_in(text):
    return [line for line in text.splitlines() if line.startswith("Warning")]


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    folder, printed = tmp_path_factory.mktemp("tutorial"), {}
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "PYTHONUNBUFFERED": "1",  # keeps stdout and stderr in the order that a terminal shows
        "CUDA_VISIBLE_DEVICES": "",
    }
    for step in STEPS:
        if step["file"]:
            (folder / step["file"]).write_text(step["content"], encoding="utf-8")
            continue
        ended = subprocess.run(
            ["bash", "-ec", step["command"]],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=600,
        )
        assert ended.returncode == 0, f"{step['command']}\n{ended.stdout}"
        printed[step["command"]] = ended.stdout
    return SimpleNamespace(folder=folder, printed=printed)


def test_every_code_block_is_part_of_a_step():
    assert COMMANDS
    assert "```" not in STEP.sub("", PAGE)


@pytest.mark.parametrize(
    "step", COMMANDS, ids=lambda step: re.match(r"python (?:-m )?(\S+)", step["command"])[1]
)
def test_a_command_prints_what_the_page_shows(followed, step):
    printed = followed.printed[step["command"]]
    parts = [wording(part) for part in re.split(r"(?m)^\.\.\.$", step["shown"])]
    real = wording(printed)
    for part in parts:
        assert part in real, printed
    assert re.fullmatch(".*".join(map(re.escape, parts)), real), printed
    assert set(warnings_in(printed)) <= set(warnings_in(PAGE))


def test_the_figure_and_the_report_are_where_the_page_says(followed):
    figure, report = (followed.folder / path for path in re.findall(r"[Oo]pen `(.+?)`", PAGE))
    with Image.open(figure) as real, Image.open(ROOT / "docs" / "tutorial.png") as shown:
        assert real.size == pytest.approx(shown.size, rel=0.05)
    assert "keep-features" in report.read_text(encoding="utf-8")
