import shutil

import pytest
import yaml

from clmodels import InputError
from sweep.results.trials import Results
from sweep.store.folder import Store
from sweep.store.merge import merge
from tests.sweep.formula import strength_of
from tests.sweep.in_process import launch, plan
from tests.sweep.own_files import write_images, write_method

pytestmark = pytest.mark.usefixtures("here")

BASE = {"seq": "digits-2", "name": "s", "methods": "vanilla,ewc", "trials": 7, "confirm": 2}
BASE["seeds"] = 1


def keys(**changes):
    return [f"{key.replace('__', '.')}={value}" for key, value in (BASE | changes).items()]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.json")}


@pytest.mark.parametrize("stop_after", [1, 4, 8, 11, 15])
def test_the_same_command_goes_on_and_repeats_nothing(stop_after):
    first = launch(*keys(), stop_after=stop_after)
    second = launch(*keys())
    assert not {spec.key for spec in first.trained} & {spec.key for spec in second.trained}
    assert len(first.trained) + len(second.trained) == 1 + 8 + 2 * (1 + 1 + 2)
    assert [trial.number for trial in second.trials("ewc")] == list(range(7))
    assert {trial.state for trial in second.results.trials()} == {"complete"}
    assert launch(*keys()).trained == []


def test_methods_as_a_program_dumps_them_are_read(here):
    (here / "a.yaml").write_text(yaml.safe_dump({"methods": {"vanilla": None, "ewc": None}}))
    studies = plan("seq=digits-2", "config=a.yaml").studies
    assert [study.label for study in studies] == ["ewc", "vanilla"]


def test_more_trials_and_another_method_extend_and_change_no_record(here):
    launch(*keys(confirm=0))
    before = files(here / "runs/s")
    more = launch(*keys(confirm=0, trials=9, methods="vanilla,ewc,l2"))
    assert sorted(spec.method for spec in more.trained) == ["ewc"] * 2 + ["l2"] * 9
    assert before.items() <= files(here / "runs/s").items()
    assert len({str(trial.record.setting) for trial in more.trials("ewc")}) == 9


def test_a_wider_range_gets_rungs_in_its_new_part(here):
    (here / "ewc.yaml").write_text("strength: {low: 1e1, high: 1e9, scale: log}\n")
    launch(*keys(confirm=0, space="ewc.yaml"))
    (here / "ewc.yaml").write_text("strength: {low: 1e1, high: 1e21, scale: log}\n")
    wider = launch(*keys(confirm=0, space="ewc.yaml"))
    assert [strength_of(spec.setting) for spec in wider.trained] == [1e11, 1e16, 1e21]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"protocol__steps": 7}, "protocol.steps was 100 and is now 7"),
        ({"protocol": "thesis"}, "protocol was quick and is now thesis"),
        ({"seeds": 2}, "seeds was 1 and is now 2"),
        ({"objectives": "forgetting,confusion"}, "objectives was forgetting,intransigence"),
        ({"precision": "bf16"}, "precision was float32 and is now bf16"),
        ({"tune_tasks": 2}, "tune_tasks was"),
        ({"ewc__fisher": "exact"}, "ewc.fisher was not set and is now exact.*redo=ewc"),
        ({"norm_stats": "frozen"}, "norm_stats was not set.*redo=vanilla,ewc"),
    ],
)
def test_unlike_results_are_refused_by_name_and_nothing_is_written(here, change, named):
    launch(*keys(confirm=0, trials=1))
    before = files(here / "runs")
    with pytest.raises(InputError, match=named) as refusal:
        plan(*keys(**change))
    assert "another name=" in str(refusal.value)
    assert files(here / "runs") == before


def test_other_data_and_another_sequence_are_refused(here):
    seq = write_images(here)
    launch(*keys(seq=seq, confirm=0, trials=1))
    with pytest.raises(InputError, match="seq was own and is now digits-2"):
        plan(*keys())
    write_images(here, spoil="train")
    with pytest.raises(InputError, match="the data of own differ"):
        plan(*keys(seq=seq))


def test_an_edited_method_is_refused_until_redo_which_keeps_the_old_records(here):
    method = write_method(here)
    arguments = keys(methods=f"ewc,{method}", trials=2, confirm=0)
    launch(*arguments)
    before = files(here / "runs/s")
    write_method(here, importance=2)
    with pytest.raises(InputError, match=r"mine has changed.*redo=mine"):
        plan(*arguments)
    again = launch(*arguments, "redo=mine")
    assert [spec.method for spec in again.trained] == [method] * 2
    assert len(again.trials("mine")) == 2
    assert before.items() <= files(here / "runs/s").items()
    assert launch(*arguments).trained == []


def test_changed_protocol_fields_get_a_name_of_their_own():
    assert plan("seq=digits-2").store.name == "digits-2-quick"
    assert plan("seq=digits-2", "protocol.steps=100").store.name == "digits-2-quick"
    names = {plan("seq=digits-2", f"protocol.steps={steps}").store.name for steps in (5, 6)}
    assert len(names) == 2
    assert all(name.startswith("digits-2-quick-") for name in names)


def test_two_copies_that_went_their_own_ways_merge_as_a_union(here):
    launch(*keys(confirm=0), stop_after=5)
    shutil.copytree("runs", "copy")
    ours = launch(*keys(confirm=0, trials=8))
    theirs = launch(*keys(confirm=0, trials=9, out="copy", sampler="random"))
    assert merge(theirs.results.store, ours.results.store) > 0
    merge(ours.results.store, theirs.results.store)
    assert merge(theirs.results.store, ours.results.store) == 0

    def listed(folder):
        trials = Results.load(Store(here / folder / "s")).trials()
        return {trial.name: (trial.record.setting, trial.means) for trial in trials}

    assert listed("runs") == listed("copy")
    assert list(listed("runs")) == ["vanilla/0", *(f"ewc/{number}" for number in range(12))]


def test_unlike_copies_do_not_merge():
    ours, theirs = launch(*keys(trials=1)), launch(*keys(trials=1, out="other", seeds=2))
    with pytest.raises(InputError, match="seeds was 1 and is now 2"):
        merge(theirs.results.store, ours.results.store)


def test_a_change_to_a_combination_does_not_block_sweeps_of_its_methods_alone():
    studies = plan(*keys(methods="si,rwalk,replay+si,ewc+replay")).studies
    assert [study.code for study in studies] == [
        {"si": "1"},
        {"rwalk": "1"},
        {"replay": "1", "si": "1", "si+replay": "2"},
        {"ewc": "1", "replay": "1"},
    ]
