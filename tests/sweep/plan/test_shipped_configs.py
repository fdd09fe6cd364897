"""The config files behind docs/results.md, planned on digits."""

import json

import pytest

from sweep.keys.arguments import read_arguments
from sweep.keys.settings import TrainSettings
from sweep.plan.keys import sort_keys
from sweep.plan.methods import read_variants
from tests.commands import ROOT, TINY, run
from tests.sweep.in_process import plan

pytestmark = pytest.mark.usefixtures("here")

RECOMMENDED = f"config={ROOT}/search_spaces/recommended.yaml"


def recommended_pins():
    keys = sort_keys(TrainSettings, read_arguments([RECOMMENDED]))
    (variant,) = read_variants(keys.settings().method, keys.pins)
    return variant.pins


def plan_on_digits(config):
    job = plan(f"config={ROOT / config}", "seq=digits-2", "confirm_on=digits-2")
    return {study.label: (study, job.launch.budgets[study.id]) for study in job.studies}


def test_the_search_gives_every_method_the_same_budget_and_learning_rates():
    studies = plan_on_digits("search_spaces/beyond-thesis.yaml")
    del studies["vanilla"]
    budgets = [budget for _, budget in studies.values()]
    assert len({(b.trials, b.ladder, b.confirm) for b in budgets}) == 1
    assert len({b.space["learning_rate"].model_dump_json() for b in budgets}) == 1


@pytest.mark.parametrize("config", ["benchmarks/carried.yaml", "benchmarks/identity.yaml"])
def test_the_recommended_setting_is_carried_untouched(config):
    study, _ = plan_on_digits(config)["recommended"]
    assert (study.method, study.pins) == ("ewc", recommended_pins())


@pytest.mark.slow
def test_the_recommended_setting_trains_on_another_sequence():
    printed = run("train", RECOMMENDED, *TINY, "reference=false", "format=json").stdout
    assert json.loads(printed)["setting"] == recommended_pins()
