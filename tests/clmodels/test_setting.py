from dataclasses import replace

import pytest

import clmodels
from clmodels import FirstTasks, InputError, Protocol, Setting
from clmodels.options import options_of
from clmodels.setting import OVERRIDES, RunOptions, key_under
from clmodels.testing import TOY
from tests.clmodels.helpers import method, timeless, trained

SMALL = TOY.replace(steps=3, channels=1, train_images=10, validation_images=10)


def test_a_setting_is_parsed_and_leaves_out_what_is_auto():
    given = {"ewc.strength": 5, "Weight-Decay": "0", "momentum": "auto", "keep_optimizer": "no"}
    setting = Setting.of(given)
    assert setting.options == {"ewc.strength": 5}
    assert setting.values == {
        "ewc.strength": 5, "norm_stats": "shared", "weight_decay": 0, "keep_optimizer": False,
    }  # fmt: skip
    assert Setting.of(setting.values) == setting
    assert setting.applied_to(TOY.replace(weight_decay=1, keep_optimizer=True)) == TOY


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"weight_decy": 1}, "Did you mean 'weight_decay'"),
        ({"strength": 1}, "as in ewc.strength"),
        ({"momentum": 2}, "^momentum=2 is not allowed.*at most 1, or auto"),
        ({"own_rate": 0}, "^own_rate=0 is not allowed.*above 0"),
        ({"own_rate": 2, "own-rate": 3}, "given twice"),
    ],
)
def test_a_bad_setting_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        Setting.of(values)


@pytest.mark.parametrize("name", OVERRIDES)
def test_an_override_allows_what_its_field_does(name):
    assert options_of(RunOptions)[name].allowed == f"{options_of(Protocol)[name].allowed}, or auto"


def test_a_bare_name_is_the_methods_own_where_it_has_one():
    names = ("strength", "momentum", "weight-decay", "learning_rate", "er.buffer")
    assert [key_under("mine", {"strength", "momentum", "learning_rate"}, n) for n in names] == [
        "mine.strength", "mine.momentum", "weight-decay", "learning_rate", "er.buffer",
    ]  # fmt: skip


@pytest.mark.filterwarnings("ignore:Intransigence is left out")
def test_a_setting_reaches_the_run_but_not_the_reference():
    fields = {"optimizer": "sgd", "momentum": 0.5, "weight_decay": 0.1, "learning_rate": 0.2}
    values = {"l2.strength": 1, **fields}
    result = clmodels.train("digits-2", "l2", values, protocol=SMALL)
    direct = clmodels.train("digits-2", method("l2", strength=1), protocol=SMALL.replace(**fields))
    plain = clmodels.train("digits-2", method("l2", strength=1), fields, protocol=SMALL)
    assert result.model.network.protocol == SMALL.replace(**fields)
    assert result.outcome.losses == direct.outcome.losses == plain.outcome.losses
    usual = clmodels.train("digits-2", protocol=SMALL).reference
    assert replace(result.reference, seconds=0) == replace(usual, seconds=0)
    assert result.reference.losses != direct.reference.losses


def test_an_argument_may_not_contradict_the_setting():
    with pytest.raises(InputError, match="norm_stats is frozen as an argument, but shared in"):
        clmodels.train("digits-2", "l2", {"norm_stats": "shared"}, norm_stats="frozen")


def test_runs_with_other_overrides_do_not_share_a_first_task():
    cache, decayed = FirstTasks(), Setting(weight_decay=0.5)
    usual = trained("l2", first_tasks=cache)
    shared = trained("l2", first_tasks=cache, setting=decayed)
    assert timeless(shared) == timeless(trained("l2", setting=decayed)) != timeless(usual)
