"""Sweeps of format 2 that several launches made. Their results come from `Formula`.

grid:         methods=vanilla,er grid.buffer=20,40 norm_stats=frozen, with a space for all;
              then grid.buffer=60
mixed:        methods=er buffer=30; then methods=derpp grid.buffer=20
mislabelled:  methods=er grid.buffer=20,40; then buffer=30 redo=er, which kept the labels
group-*:      name=group grid.protocol.steps=5,9
"""

import shutil
from pathlib import Path

import pytest

from sweep.results.trials import Results
from sweep.store.folder import Store
from sweep.store.merge import merge
from tests.sweep.in_process import launch, plans


@pytest.fixture(autouse=True)
def runs(here):
    return shutil.copytree(Path(__file__).with_name("format-2-launches"), here / "runs")


@pytest.mark.parametrize(
    ("name", "buffers"),
    [
        ("grid", {"vanilla": None, "er buffer=20": 20, "er buffer=40": 40, "er buffer=60": 60}),
        ("mixed", {"er": 30, "derpp buffer=20": 20}),
        (
            "mislabelled",
            {"er buffer=20": 20, "er buffer=40": 40, "er buffer=30": 30, "er (2) buffer=30": 30},
        ),
    ],
)
def test_every_result_is_there_under_a_true_label(runs, name, buffers):
    merge(Store(runs / name), copy := Store(runs / "merged"))
    resumed = launch(f"name={name}")
    assert resumed.trained == []
    for results in (Results.load(copy), resumed.results):
        trials = [trial for trial in results.trials() if trial.state == "complete"]
        found = {t.study.label: t.record.setting.get(f"{t.study.method}.buffer") for t in trials}
        assert found == buffers


def test_an_added_method_gets_the_whole_grid_the_pins_and_the_space():
    added = launch("name=grid", "add=derpp")
    settings = [spec.setting for spec in added.trained]
    assert [(s["derpp.buffer"], s["norm_stats"]) for s in settings] == [
        (buffer, "frozen") for buffer in (20, 40, 60)
    ]
    assert "learning_rate" in added.results.budget(added.results.studies[-1]).space


def test_a_group_is_found_without_its_copies(runs):
    shutil.copytree(runs / "group-steps-5", runs / "group-steps-5-backup")
    assert [job.store.name for job in plans("name=group")] == ["group-steps-5", "group-steps-9"]
