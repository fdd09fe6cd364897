"""The config files behind docs/results.md, planned on digits."""

import json

import pytest

from sweep.keys.arguments import read_arguments
from sweep.keys.settings import TrainSettings
from sweep.keys.sorting import sort_keys
from sweep.keys.spec import Effort
from sweep.plan.methods import Entry, new_variant
from tests.commands import ROOT, TINY, run
from tests.sweep.in_process import plan

pytestmark = pytest.mark.usefixtures("here")

RECOMMENDED = ["recommended", "recommended-shared"]


def config_of(name):
    return f"config={ROOT}/search_spaces/{name}.yaml"


def variant_of(name):
    keys = sort_keys(TrainSettings, read_arguments([config_of(name)]))
    return new_variant(Entry(keys.settings().method), keys.pins, Effort(trials=1))


def plan_on_digits(config):
    job = plan(f"config={ROOT / config}", "seq=digits-2", "confirm_on=digits-2", "confirm=2")
    return {study.label: (study, job.launch.budgets[study.id]) for study in job.studies}


def test_the_search_gives_every_method_the_same_budget_and_learning_rates():
    studies = plan_on_digits("search_spaces/beyond-thesis.yaml")
    del studies["vanilla"]
    budgets = [budget for _, budget in studies.values()]
    assert len({(b.trials, b.ladder, b.confirm) for b in budgets}) == 1
    assert len({b.space["learning_rate"].model_dump_json() for b in budgets}) == 1


@pytest.mark.parametrize("name", RECOMMENDED)
@pytest.mark.parametrize("config", ["benchmarks/carried.yaml", "benchmarks/headline.yaml"])
def test_a_recommended_setting_is_carried_untouched(config, name):
    (study, _), variant = plan_on_digits(config)[name], variant_of(name)
    assert (study.method, study.pins) == (variant.method, variant.pins)


def test_the_shared_setting_lies_in_the_space_that_was_searched():
    study, budget = plan_on_digits("benchmarks/shared-norms.yaml")["ewc+lwf"]
    pins = variant_of("recommended-shared").pins
    assert {key: pins[key] for key in pins.keys() - budget.space.keys()} == study.pins
    assert all(bounds.low <= pins[key] <= bounds.high for key, bounds in budget.space.items())


@pytest.mark.slow
@pytest.mark.parametrize("name", RECOMMENDED)
def test_a_recommended_setting_trains_on_another_sequence(name):
    tiny = [key for key in TINY if "learning_rate" not in key]  # the setting has its own
    printed = run("train", config_of(name), *tiny, "reference=false", "format=json").stdout
    assert json.loads(printed)["setting"].items() >= variant_of(name).pins.items()
