"""A launch keeps a report only if drawing it again would give the same files."""

import shutil

import psutil
import pytest

from sweep.cli.following import write_final_report
from sweep.report import sources, write, write_report
from sweep.results.trials import Results
from sweep.store.folder import Store
from tests.commands import TINY
from tests.sweep.in_process import launch
from tests.sweep.report.factory import Factory, launch_of

FILES = {"index.html": b"page", "figures/a.png": b"figure"}


@pytest.fixture
def is_drawn(monkeypatch):
    """Ends a launch on a folder, and says whether that drew its report."""
    drawn = []
    monkeypatch.setattr(write, "_files", lambda findings: drawn.append(findings) or FILES.items())
    # So that editing the code while the tests run does not fail them.
    monkeypatch.setattr(psutil.Process, "create_time", lambda _: float("inf"))

    def end_launch(folder):
        drawn.clear()
        paths = write_final_report(Results.load(Store(folder)))
        assert [path.read_bytes() for path in paths] == [*FILES.values()]
        return bool(drawn)

    return end_launch


def test_the_same_command_draws_nothing_and_another_ranking_does(here, is_drawn):
    keys = *TINY, "name=s", "methods=vanilla", "seeds=1", "confirm=1"
    for arguments, wanted in [
        (keys, True),
        (keys, False),
        (["name=s"], False),
        (["name=s", "rank_by=learning_accuracy"], True),
    ]:
        assert is_drawn(launch(*arguments).results.store.folder) == wanted, arguments


def test_nor_does_it_where_the_search_chose_the_number_of_seeds(here, is_drawn):
    keys = *TINY, "name=s", "methods=vanilla"
    assert [is_drawn(launch(*keys).results.store.folder) for _ in range(2)] == [True, False]


def test_whatever_a_report_depends_on_draws_it_again(here, is_drawn, monkeypatch):
    factory = Factory(here / "runs/s", labels=("ewc",), tasks=2)
    factory.launch(trials=3, confirm=0)
    factory.search(up_to=1)
    results, report = factory.results, factory.folder / "report"
    (here / "elsewhere").mkdir()
    (study,) = results.studies
    fewer = {study.id: results.budget(study).replace(trials=2)}
    changes = {
        "the first report": lambda: None,
        "a run": lambda: factory.search(up_to=2),
        "a launch with other keys": lambda: results.save(launch_of(results, fewer)),
        "a deleted file": (report / "figures/a.png").unlink,
        "an edited file": lambda: (report / "index.html").write_text("mine"),
        "an export with a limit": lambda: write_report(Results.load(factory.store), 2),
        "the working folder": lambda: monkeypatch.chdir(here / "elsewhere"),
        "a library": lambda: monkeypatch.setattr(sources, "version", lambda _: "0"),
    }
    for name, change in changes.items():
        change()
        assert (is_drawn(factory.folder), is_drawn(factory.folder)) == (True, False), name
    assert is_drawn(shutil.copytree(factory.folder, here / "runs/copy"))


def test_edited_code_draws_it_again(tmp_path, is_drawn, monkeypatch):
    folder = Factory(tmp_path / "s", labels=("ewc",)).sweep(1, confirm=0).store.folder
    (script := tmp_path / "code/plot.js").parent.mkdir()
    monkeypatch.setattr(sources, "_PACKAGES", [script.parent])
    for text in ("old", "newer"):
        script.write_text(text)
        assert (is_drawn(folder), is_drawn(folder)) == (True, False)
    monkeypatch.setattr(psutil.Process, "create_time", lambda _: script.stat().st_mtime - 1)
    assert (is_drawn(folder), is_drawn(folder)) == (True, True)


def test_a_users_file_that_is_gone_draws_it_again(here, is_drawn):
    """The commands then name the sweep's copy of it."""
    (here / "mine.yaml").write_text(
        "source: digits\ntasks:\n- classes: [0, 1]\n- classes: [2, 3]\n"
    )
    keys = "seq=mine.yaml", *TINY[1:], "methods=vanilla", "seeds=1", "confirm=0"
    folder = launch(*keys).results.store.folder
    assert (is_drawn(folder), is_drawn(folder)) == (True, False)
    (here / "mine.yaml").unlink()
    assert is_drawn(folder)
