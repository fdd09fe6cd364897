"""Coming back to a sweep by its name, after edits, and on a colleague's machine."""

import json
import re
import shlex
import shutil

import pytest

import sweep
from clmodels import InputError
from clmodels.protocol import PROTOCOLS
from sweep import train
from sweep.report import write_report
from sweep.results.commands import resume_command, train_command, whole_command
from sweep.results.trials import Results
from sweep.store.folder import Store
from sweep.worker.training import Worker
from tests.commands import TINY
from tests.sweep.in_process import launch, plan
from tests.sweep.own_files import write_images, write_method

pytestmark = pytest.mark.usefixtures("here")

SMALL = ("name=main", "trials=3", "seeds=1", "confirm=0")
NETWORK = """\
from torch import nn


def build(protocol):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, {width}), nn.ReLU())
"""


def methods_of(launched):
    return sorted(spec.method for spec in launched.trained if spec.method)


def test_the_name_alone_finishes_what_the_whole_command_began(here):
    (here / "keys.yaml").write_text("protocol: {steps: 7}\newc: {fisher: exact}\n")
    whole = ("seq=digits-2", "config=keys.yaml", "methods=vanilla,ewc", *SMALL)
    unbroken = launch(*whole, "out=elsewhere").trained
    begun = launch(*whole, stop_after=2).trained
    (here / "keys.yaml").unlink()
    rest = launch("name=main").trained
    assert sorted(spec.key for spec in begun + rest) == sorted(spec.key for spec in unbroken)
    assert launch("name=main").trained == []


def test_an_added_method_gets_the_budget_and_the_shared_space_of_the_others(here):
    (here / "all.yaml").write_text("learning_rate: {low: 1e-4, high: 1e-2, scale: log}\n")
    launch("seq=digits-2", "methods=vanilla,ewc", "space=all.yaml", *SMALL)
    (here / "all.yaml").unlink()
    added = launch("name=main", "add=lwf")
    assert methods_of(added) == ["lwf"] * 3
    budgets = {study.label: added.results.budget(study) for study in added.results.studies}
    assert list(budgets) == ["vanilla", "ewc", "lwf"]
    assert budgets["lwf"].space["learning_rate"] == budgets["ewc"].space["learning_rate"]
    assert methods_of(launch("name=main", "trials=4")) == ["ewc", "lwf", "vanilla"]


def test_a_misspelt_name_is_not_a_new_sweep():
    launch("seq=digits-2", "methods=vanilla", *SMALL)
    with pytest.raises(InputError, match=r"main.*To start a new sweep, seq is required"):
        plan("name=mian")


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: f"# An idea from Monday.\n{text}",
        lambda text: text.replace("Penalty):\n", 'Penalty):\n    """Mine."""\n'),
        lambda text: text.replace("new_full((), 1)", "new_full(\n            (),\n  1,\n)"),
        lambda text: text.replace('"', "'").replace("\n", "\r\n"),
    ],
    ids=["comment", "docstring", "line breaks", "quotes and line ends"],
)
def test_what_changes_no_meaning_is_no_change(here, edit):
    whole = ("seq=digits-2", f"methods={write_method(here)}", *SMALL)
    launch(*whole)
    before = (here / "mine.py").read_text()
    assert edit(before) != before
    (here / "mine.py").write_text(edit(before))
    assert launch(*whole).trained == []
    assert len(launch("name=main", "trials=4").trials("mine")) == 4


def test_a_real_edit_names_its_file_and_an_override_is_recorded(here):
    launch("seq=digits-2", f"methods={write_method(here)}", *SMALL)
    write_method(here, importance=2)
    with pytest.raises(InputError, match=r"mine has changed in mine\.py.*accept_edits=true"):
        plan("name=main")
    accepted = launch("name=main", "trials=4", "accept_edits=true")
    assert len(accepted.trained) == 1
    assert accepted.results.launches[-1].accepted_edits == ("mine has changed in mine.py",)
    assert launch("name=main").trained == []
    write_method(here, importance=3)
    with pytest.raises(InputError, match="mine has changed"):
        plan("name=main")


def test_a_network_may_get_a_comment_but_no_other_width(here):
    (here / "net.py").write_text(NETWORK.format(width=16))
    whole = (*TINY, "protocol.network=net.py:build", "methods=vanilla", *SMALL)
    launch(*whole)
    (here / "net.py").write_text(NETWORK.format(width=16) + "# Wider next time.\n")
    assert launch(*whole).trained == []
    (here / "net.py").write_text(NETWORK.format(width=32))
    with pytest.raises(InputError, match=r"the network has changed in net\.py"):
        plan(*whole)


def test_a_colleague_extends_it_from_its_folder_alone(here, monkeypatch):
    (mine := here / "mine").mkdir()
    monkeypatch.chdir(mine)
    (mine / "three.yaml").write_text("source: digits\nclasses_per_task: 2\ntask_count: 3\n")
    keys = (*TINY[1:], "seq=three.yaml", f"methods={write_method(mine)}", "name=main")
    launch(*keys, *SMALL[1:], trainer=Worker)
    shutil.copytree("runs", "../unmoved")
    unmoved = launch("name=main", "out=../unmoved", "trials=4", trainer=Worker)
    shutil.copytree(mine / "runs/main", here / "theirs/runs/main")
    monkeypatch.chdir(here / "theirs")
    shutil.rmtree(mine)

    extended = launch("name=main", "trials=4", trainer=Worker)
    assert (len(extended.trained), extended.failed_runs) == (1, 0)
    here_and_there = (each.trials("mine")[3].runs[0].outcome.scores for each in (extended, unmoved))
    assert next(here_and_there) == next(here_and_there)


def test_a_sequence_of_own_images_resumes_from_another_folder(here, monkeypatch):
    write_images(here)
    launch("seq=own.yaml", "methods=vanilla,ewc", *SMALL)
    monkeypatch.chdir(here / "runs")
    assert methods_of(launch("name=main", "out=.", "trials=4")) == ["ewc"]


def test_opening_a_folder_runs_none_of_its_code(here):
    launch("seq=digits-2", f"methods={write_method(here)}", *SMALL)
    (copy,) = (here / "runs/main/inputs").rglob("mine.py")
    assert copy.read_bytes() == (here / "mine.py").read_bytes()
    for file in (copy, here / "mine.py"):
        file.write_text(f"open({str(here / 'ran')!r}, 'w')\n")
    stored = sweep.load("runs/main")
    assert len(stored.trials) == 3
    assert stored.best("mine")["mine.strength"] in (0.01, 1, 100)
    write_report(Results.load(Store(here / "runs/main")))
    assert not (here / "ran").exists()


def test_other_code_under_a_stored_name_is_refused_and_with_redo_trained(here):
    launch("seq=digits-2", f"methods={write_method(here)}", *SMALL)
    (here / "v2").mkdir()
    second = f"v2/{write_method(here / 'v2', importance=2)}"
    with pytest.raises(InputError, match=r"mine has changed.*redo=mine"):
        plan("name=main", f"methods={second}")
    assert methods_of(launch("name=main", f"methods={second}", "redo=mine")) == [second] * 3
    assert methods_of(launch("name=main", "trials=4")) == [second]


def test_an_own_class_never_stands_for_the_built_in_method_of_its_name(here):
    launch("seq=digits-2", "methods=er", *SMALL)
    (here / "my.py").write_text("import clmodels\n\n\nclass ER(clmodels.Method):\n    pass\n")
    with pytest.raises(InputError, match=r"its method was er and is now my\.py:ER"):
        plan("name=main", "add=my.py:ER")
    again = launch("name=main", "add=my.py:ER", "redo=er")
    assert methods_of(again) == ["my.py:ER"]
    with pytest.raises(InputError, match="names er twice"):
        plan("seq=digits-2", "methods=er,my.py:ER")


def test_an_edited_search_space_is_searched_after_redo(here):
    launch("seq=digits-2", f"methods={write_method(here)}", *SMALL)
    text = (here / "mine.py").read_text()
    (here / "mine.py").write_text(re.sub(r'"high": [\de.]+', '"high": 1e6', text))
    assert (
        max(
            t.record.setting["mine.strength"]
            for t in launch("name=main", "redo=mine").trials("mine")
        )
        == 1e6
    )


@pytest.mark.parametrize(
    ("edited", "fisher"), [("{fisher: empirical}", "empirical"), ("", "not set")]
)
def test_an_edited_config_file_is_read_again(here, edited, fisher):
    (here / "c.yaml").write_text("methods:\n  ewc: {fisher: exact}\n")
    launch("seq=digits-2", "config=c.yaml", *SMALL)
    (here / "c.yaml").write_text(f"methods:\n  ewc: {edited}\n")
    with pytest.raises(InputError, match=f"ewc.fisher was exact and is now {fisher}"):
        plan("name=main", "config=c.yaml")
    again = launch("name=main", "config=c.yaml", "redo=ewc")
    assert {spec.setting["ewc.fisher"] for spec in again.trained} == {"empirical"}


def test_a_new_label_renames_the_study_unless_its_space_is_another(here):
    launch("seq=digits-2", "methods=ewc", *SMALL)
    (here / "c.yaml").write_text("methods:\n  EWC (ours): ewc\n")
    renamed = launch("name=main", "config=c.yaml")
    assert (renamed.trained, len(renamed.trials("EWC (ours)"))) == ([], 3)
    assert sweep.load("runs/main").trials.method.unique().tolist() == ["EWC (ours)"]
    (here / "c.yaml").write_text(
        "methods:\n  low: {method: ewc, space: {strength: {low: 1, high: 9}}}"
    )
    assert methods_of(launch("name=main", "config=c.yaml")) == ["ewc"] * 3
    again = launch("name=main", "add=ewc")
    assert [study.label for study in again.results.studies] == ["EWC (ours)", "low", "ewc"]
    assert len({study.id for study in again.results.studies}) == 3


def test_where_it_ran_is_not_stored():
    launch("seq=digits-2", "methods=vanilla", "time_budget=1s", "keep_models=true", *SMALL)
    job = plan("name=main")
    assert (job.where.scheduling.time_budget, job.launch.spec.keep_models) == (None, True)


def test_a_sweep_keeps_its_protocol_when_a_default_changes(monkeypatch):
    whole = "seq=digits-2", "methods=vanilla", *SMALL
    launch(*whole)
    monkeypatch.setitem(PROTOCOLS, "quick", PROTOCOLS["quick"].replace(batch_size=8))
    assert [plan(*keys).header.protocol.batch_size for keys in (whole, ["name=main"])] == [32, 32]
    with pytest.raises(InputError, match="batch_size was 32 and is now 8"):
        plan("name=main", "protocol.batch_size=8")


@pytest.mark.slow
def test_a_copy_has_nothing_of_its_owner_and_its_commands_name_it(here, monkeypatch, capsys):
    (home := here / "home/alice").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home)
    (home / "net.py").write_text(NETWORK.format(width=16))
    (home / "three.yaml").write_text("source: digits\nclasses_per_task: 2\ntask_count: 3\n")
    keys = f"seq={home}/three.yaml", f"methods={write_method(home)}", f"data={home}/data"
    keys += f"protocol.network={home}/net.py:build", f"out={home}/runs", *SMALL
    write_report(
        launch(
            *keys,
            "protocol.image_size=8",
            "protocol.channels=1",
            "protocol.steps=2",
            trainer=Worker,
        ).results
    )
    stored = [path for path in (home / "runs/main").rglob("*") if path.is_file()]
    assert [path for path in stored if b"/alice" in path.read_bytes()] == []

    (theirs := here / "home/bob").mkdir()
    shutil.copytree(home / "runs/main", theirs / "sweeps/from alice")
    shutil.rmtree(home)
    monkeypatch.setenv("HOME", str(theirs))
    monkeypatch.chdir(theirs)
    results = Results.load(Store(theirs / "sweeps/from alice"))
    for printed in (resume_command(results), whole_command(results)):
        again = launch(*shlex.split(printed)[3:])
        assert (again.trained, again.results.store.folder.resolve()) == ([], results.store.folder)
    trial = results.trials()[0]
    train.main([*shlex.split(train_command(results, trial))[3:], "format=json", "reference=false"])
    printed = json.loads(capsys.readouterr().out)
    assert printed["accuracy"] == trial.runs[0].outcome.scores["validation"].accuracy


def test_a_file_is_looked_for_where_the_sweep_belongs(here, monkeypatch):
    (first := here / "first").mkdir()
    monkeypatch.chdir(first)
    launch("seq=digits-2", f"methods={write_method(first)}", *SMALL)
    write_method(copy := shutil.copytree(first, here / "copy"), importance=2)
    monkeypatch.chdir(copy)
    assert len(launch("name=main", "out=../first/runs", "trials=4").trained) == 1
    with pytest.raises(InputError, match="mine has changed"):
        plan("name=main")
