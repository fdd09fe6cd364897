"""Whatever is launched after what: labels are true, nothing is trained twice, commands work."""

import random
import re
import shlex
from pathlib import Path

import pytest

from clmodels import InputError, get_protocol
from sweep.keys.arguments import read_arguments
from sweep.keys.settings import TrainSettings
from sweep.keys.sorting import sort_keys
from sweep.keys.spec import Effort
from sweep.plan.methods import Entry, defaults_of, new_variant
from sweep.report import commands
from sweep.report.findings import Findings
from sweep.results.commands import resume_command, train_command
from sweep.results.progress import measure_progress
from tests.sweep.in_process import launch

pytestmark = pytest.mark.usefixtures("here")

START = "seq=digits-2", "protocol.image_size=8", "trials=2", "seeds=1", "confirm=1"
METHODS = "vanilla", "ewc", "er", "derpp"
VALUES = {
    "buffer": ("20", "40", "60"),
    "er.buffer": ("20", "50"),
    "weight_decay": ("0.001", "0.01"),
    "ewc.fisher": ("exact", "empirical"),
    "momentum": ("0.5", "0.8"),  # which Adam ignores
}


class Researcher:
    """Gives random commands, and checks the sweep after each."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.name, self.results, self.accepted = "x", None, 0

    def some(self, items, most=2):
        return self.random.sample(items, self.random.randint(1, most))

    def option_keys(self):
        for key in self.some([*VALUES]):
            if self.random.random() < 0.7:
                yield f"grid.{key}={','.join(self.some(VALUES[key]))}"
            else:
                yield f"{key}={self.random.choice(VALUES[key])}"

    def whole(self):
        options = self.option_keys() if self.random.random() < 0.7 else ()
        return [*START, f"methods={','.join(self.some(METHODS, 3))}", *options]

    def changed(self):
        return [*self.option_keys()]

    def resized(self):
        return [self.random.choice(["trials=3", "confirm=2", "sampler=random"])]

    def add(self):
        return [f"add={self.random.choice([*METHODS, 'ewc+er'])}"]

    def redo(self):
        return [f"redo={self.random.choice(self.results.studies).label}"]

    def rename(self):
        variant = self.random.choice(self.results.spec.variants)
        label = self.random.choice(["Tom's best", "B & C"])
        Path("renamed.yaml").write_text(f'methods:\n  "{label}": {variant.method}\n')
        return ["config=renamed.yaml"]

    def step(self):
        if self.results and self.random.random() < 0.2:
            Path("runs", self.name).rename(Path("runs", f"{self.name} moved"))
            self.name += " moved"
        kinds = (
            self.whole,
            self.changed,
            self.changed,
            self.resized,
            self.add,
            self.redo,
            self.rename,
        )
        keys = [f"name={self.name}", *(self.random.choice(kinds) if self.results else self.whole)()]
        print(shlex.join(keys))
        before = files()
        try:
            launched = launch(*keys)
        except InputError as refusal:
            assert files() == before
            if not (advice := re.search(r"or (redo=.*) to start again", str(refusal))):
                return
            keys += shlex.split(advice[1])
            launched = launch(*keys)
        self.check(keys, launched)
        self.results, self.accepted = launched.results, self.accepted + 1

    def check(self, keys, launched):
        results = launched.results
        assert_labels_are_true(results)
        assert_each_key_had_an_effect(keys, results)
        if not any(key.startswith("redo=") for key in keys):
            assert_nothing_is_lost_or_trained_twice(self.results, launched)
        again = [key for key in keys if not key.startswith("redo=")]
        printed = [resume_command(results), *commands.launch_command(Findings(results)).split("\n")]
        for arguments in (again, *(shlex.split(line)[3:] for line in printed)):
            repeated = launch(*arguments)
            assert repeated.trained == [], arguments
            assert labels(repeated.results) == labels(results), arguments
        assert measure_progress(results).done
        assert_its_command_trains_it(results, self.random.choice(results.trials()))
        launched.results = repeated.results


def files():
    return {path: path.read_bytes() for path in Path("runs").rglob("*.json")}


def labels(results):
    return {study.id: study.label for study in results.studies}


def values_of(key, setting):
    return {value for name, value in setting.items() if key in (name, name.rpartition(".")[2])}


def parsed(text):
    return text if text.isalpha() else float(text)


def assert_labels_are_true(results):
    assert len(set(labels(results).values())) == len(results.studies)
    for trial in results.trials():
        for key, value in re.findall(r"(\S+)=(\S+)", trial.study.label):
            for run in trial.runs.values():
                assert values_of(key, run.spec.setting) == {parsed(value)}, trial.name


def assert_each_key_had_an_effect(keys, results):
    trials = [t for t in results.trials() if t.study.id in results.launches[-1].budgets]
    for key, _, values in (word.removeprefix("grid.").partition("=") for word in keys):
        if key in VALUES:
            trained = {value for trial in trials for value in values_of(key, trial.record.setting)}
            assert trained >= set(map(parsed, values.split(","))), key
            assert key != "momentum"


def assert_nothing_is_lost_or_trained_twice(before, launched):
    old = {study.id: study for study in before.studies} if before else {}
    assert old.keys() <= labels(launched.results).keys()
    for study in (each for each in launched.results.studies if each.id not in old):
        # Two labels may share their pins only if one launch asks for both.
        asked = launched.results.launches[-1].budgets
        same = [s for s in old.values() if (s.method, s.pins) == (study.method, study.pins)]
        assert all(each.id in asked for each in same), study.label


def assert_its_command_trains_it(results, trial):
    keys = sort_keys(TrainSettings, read_arguments(shlex.split(train_command(results, trial))[3:]))
    settings = keys.settings()
    protocol = get_protocol(settings.protocol).replace(**keys.protocol_fields)
    variant = new_variant(Entry(settings.method), keys.pins, Effort(trials=1))
    assert (protocol, settings.seed) == (results.header.protocol, trial.seeds[0])
    assert defaults_of(variant, protocol) == trial.record.setting


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))]
)
def test_any_sequence_of_launches(seed):
    researcher = Researcher(seed)
    for _ in range(100):
        if researcher.accepted < 6:
            researcher.step()
    assert researcher.accepted == 6
