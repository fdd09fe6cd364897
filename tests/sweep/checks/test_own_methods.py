"""A user's method is checked before its sweep trains, and its runs' output is kept."""

import pytest

from clmodels import InputError
from sweep.worker.output import KEPT_AT_EACH_END, Output
from tests.commands import TINY, run
from tests.sweep.in_process import plan

METHODS = """\
from dataclasses import dataclass

import clmodels

SPACE = {"strength": {"low": 0.01, "high": 100, "scale": "log"}}


@dataclass
class Detached(clmodels.Method):
    strength: float = clmodels.option(1.0, "")
    search_space = SPACE

    def extra_loss(self, lesson, batch):
        return self.strength * lesson.weights.square().sum()


@dataclass
class Undeclared(clmodels.Method):
    strength: float = 1.0
    search_space = SPACE


@dataclass
class Deaf(Detached):
    def extra_loss(self, lesson, batch):
        return lesson.weights_with_grad().square().sum()


@dataclass
class Talking(Detached):
    def before_task(self, lesson):
        print("beginning", lesson.task, "at", self.strength)
        if self.strength > 50 and lesson.task == 3:
            raise ValueError("too strong")

    def extra_loss(self, lesson, batch):
        size = lesson.weights_with_grad().square().mean()
        lesson.log("size", size)
        return self.strength * size
"""


def launch(folder, method, *keys, status=0):
    (folder / "mine.py").write_text(METHODS)
    keys = (*TINY, "name=s", f"methods=mine.py:{method}", "cluster=local", *keys)
    return run("launch", *keys, cwd=folder, status=status)


@pytest.mark.slow
def test_a_loss_without_a_gradient_is_refused_with_the_fix(tmp_path):
    said = launch(tmp_path, "Detached", status=2).stderr
    assert "no gradient" in said
    assert "lesson.weights_with_grad()" in said
    assert not list(tmp_path.glob("runs/s/runs/*"))


def test_a_plain_field_in_the_search_space_is_told_how_to_become_an_option(here):
    (here / "mine.py").write_text(METHODS)
    with pytest.raises(InputError, match=r"strength: float = clmodels\.option\(1\.0, "):
        plan("seq=digits-2", "methods=mine.py:Undeclared")


@pytest.mark.slow
def test_a_strength_without_effect_gets_a_warning(tmp_path):
    said = launch(tmp_path, "Deaf", "dry_run=true").stderr
    assert "Warning" in said
    assert "strength" in said


@pytest.mark.slow
def test_prints_and_tracebacks_are_kept_and_a_failure_names_its_file(tmp_path):
    ended = launch(tmp_path, "Talking", "trials=5", "seeds=1", "confirm=0", status=1)
    logs = {path: path.read_text() for path in tmp_path.glob("runs/s/logs/*")}
    assert len(logs) == 5
    assert all("beginning 0 at" in text and "beginning 3 at" in text for text in logs.values())
    (failed,) = [path for path, text in logs.items() if "Traceback" in text]
    assert 'raise ValueError("too strong")' in logs[failed]
    assert failed.name in ended.stdout + ended.stderr
    assert "beginning" not in ended.stdout


@pytest.mark.parametrize("piece", [1, 999, 10**6])
def test_long_output_keeps_its_start_and_its_end(piece):
    text, output = "".join(f"{number}\n" for number in range(12_000)), Output()
    for start in range(0, len(text), piece):
        output.write(text[start : start + piece])
    note = f"\n[{len(text) - 2 * KEPT_AT_EACH_END:,} characters are left out]\n"
    assert output.take() == text[:KEPT_AT_EACH_END] + note + text[-KEPT_AT_EACH_END:]
    assert output.take() == ""
