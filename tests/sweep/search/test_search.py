import math
from collections import Counter
from itertools import pairwise

import pytest
from optuna.trial import TrialState

import sweep
from sweep.keys.spec import Range
from sweep.results import fronts
from sweep.results.progress import measure_progress
from sweep.search import sampler as sampler_module
from sweep.store.records import Budget, digest
from tests.sweep.formula import Formula, strength_of
from tests.sweep.in_process import launch

pytestmark = pytest.mark.usefixtures("here")

EWC = ("seq=digits-2", "methods=ewc", "confirm=0")


def origins(trials):
    return [trial.record.origin for trial in trials]


def strengths(trials):
    return [strength_of(trial.record.setting) for trial in trials]


@pytest.mark.parametrize(("at_once", "random"), [(1, 0), (2, 0), (64, 1)])
def test_the_default_sweep_has_a_ladder_then_trials_from_the_model(at_once, random):
    """However many slots are idle, half of the trials wait for the model."""
    done = launch("seq=digits-2", "confirm=0", at_once=at_once)
    assert len(done.trials("vanilla")) == 1
    for label in ("l2", "ewc", "lwf", "aux-us"):
        assert origins(done.trials(label)) == ["ladder"] * 5 + ["random"] * random + ["model"] * (
            7 - random
        )


def test_the_ladder_spans_the_range_evenly_with_all_else_at_its_default():
    done = launch(*EWC)
    rungs, budget = done.trials("ewc")[:5], done.results.budget(done.results.studies[0])
    bounds = budget.space["ewc.strength"]
    assert strengths(rungs)[::4] == [bounds.low, bounds.high]
    ratios = [high / low for low, high in pairwise(strengths(rungs))]
    assert ratios == pytest.approx([(bounds.high / bounds.low) ** 0.25] * 4, rel=0.01)
    assert {trial.record.setting["ewc.fisher"] for trial in rungs} == {"empirical"}


def test_the_reference_goes_first_and_once_a_seed_and_methods_advance_side_by_side():
    done = launch("seq=digits-2", "methods=l2,ewc,lwf", "seeds=2", "confirm=0")
    assert [spec.method for spec in done.trained[:2]] == [None, None]
    counts = Counter()
    for spec in done.trained[2:]:
        counts[spec.method] += 1
        assert max(counts.values()) - min(counts[name] for name in ("l2", "ewc", "lwf")) <= 4
    assert counts == {"l2": 24, "ewc": 24, "lwf": 24}


def test_a_trial_is_the_mean_of_its_seeds():
    (trial,) = launch(*EWC, "seeds=3", "trials=1").trials("ewc")
    values = [trial.samples["validation"][seed]["intransigence"] for seed in range(3)]
    assert values[1:] == pytest.approx([values[0] + 1, values[0] + 2])
    assert trial.means["validation"]["intransigence"] == pytest.approx(values[1])


@pytest.mark.slow
def test_the_gp_sampler_takes_conditions_and_runs_in_flight(here):
    (here / "lwf.yaml").write_text("temperature: {low: 3, high: 9, when: {softmax: joint}}")
    keys = ["seq=digits-2", "methods=lwf", "space=lwf.yaml", "confirm=0", "trials=10", "sampler=gp"]
    assert origins(launch(*keys, at_once=8).trials("lwf")) == ["ladder"] * 5 + ["model"] * 5


def test_a_default_that_is_no_number_stays_in_the_ladder_while_its_option_is_searched(here):
    (here / "open-set.yaml").write_text("unlabelled_share: {low: 0.2, high: 0.9}")
    (here / "four.yaml").write_text("{source: digits, classes_per_task: 2, task_count: 2}")
    keys = ["seq=four.yaml", "protocol=thesis", "methods=open-set", "open-set.source=digits"]
    keys += ["space=open-set.yaml", "seeds=1", "confirm=0", "trials=8", "ladder=3"]
    trials = launch(*keys).trials("open-set")
    shares = [trial.record.setting["open-set.unlabelled_share"] for trial in trials]
    assert shares[:3] == [None] * 3
    assert all(0.2 <= share <= 0.9 for share in shares[3:])
    assert len(shares) == 8


def test_a_pin_holds_in_every_trial():
    trials = launch(*EWC, "ewc.fisher=exact", "norm_stats=frozen").trials("ewc")
    pinned = {(t.record.setting["ewc.fisher"], t.record.setting["norm_stats"]) for t in trials}
    assert pinned == {("exact", "frozen")}


def test_a_pinned_strength_leaves_no_ladder_and_no_setting_is_trained_twice():
    trials = launch(*EWC, "ewc.strength=5").trials("ewc")
    assert sorted(trial.record.setting["ewc.fisher"] for trial in trials) == ["empirical", "exact"]
    assert "ladder" not in origins(trials)


def test_a_finite_space_is_searched_to_its_last_setting(here):
    (here / "ewc.yaml").write_text(f"strength: {{choices: {list(range(1, 41))}}}")
    done = launch(*EWC, "space=ewc.yaml", "trials=500", "sampler=random")
    assert len({str(trial.record.setting) for trial in done.trials("ewc")}) == 80
    assert measure_progress(done.results).done


@pytest.mark.parametrize("name", ["tpe", "nsga-ii"])
def test_a_long_search_models_a_bounded_sample_that_keeps_the_best(name, monkeypatch):
    monkeypatch.setattr(sampler_module, "MOST_MODELLED", 24)
    space = {"x": Range(low=0, high=10)}
    budget = Budget(defaults={}, space=space, trials=80, ladder=0, confirm=0, confirm_points=1)
    sampler, tried, waiting = sampler_module.Sampler(name, budget, seed=0), {}, []
    for _ in range(80):
        waiting.append(sampler.ask(tried) or sampler.ask(tried, at_random=True))
        if len(waiting) > 2:
            setting = waiting.pop(0)
            tried[digest(setting)] = abs(setting["x"] - 7)
            sampler.tell(setting, [tried[digest(setting)]] * 2)
    modelled = sampler._study.get_trials(states=[TrialState.COMPLETE])
    assert 18 <= len(modelled) <= 24
    assert min(trial.values[0] for trial in modelled) == min(tried.values())
    assert all(abs(abs(t.params["x"] - 7) - t.values[0]) < 0.01 for t in modelled)


def test_a_combination_joins_spaces_and_its_ladder_varies_the_first_method():
    trials = launch("seq=digits-2", "methods=lwf+replay", "confirm=0").trials("lwf+replay")

    def varied(some):
        settings = [trial.record.setting for trial in some]
        return {key for key in settings[0] if len({setting[key] for setting in settings}) > 1}

    assert varied(trials[:5]) == {"lwf.strength"}
    assert {"lwf.temperature", "replay.strength"} <= varied(trials)


def test_an_option_is_searched_only_under_its_condition(here):
    (here / "lwf.yaml").write_text(
        "temperature: {low: 3, high: 9, when: {softmax: joint}}\n"
        "softmax: {choices: [per-head, joint]}\n"
    )
    done = launch("seq=digits-2", "methods=lwf", "space=lwf.yaml", "sampler=random", "trials=30")
    settings = [trial.record.setting for trial in done.trials("lwf")]
    assert {s["lwf.temperature"] for s in settings if s["lwf.softmax"] == "per-head"} == {2}
    joint = [s["lwf.temperature"] for s in settings if s["lwf.softmax"] == "joint"]
    assert len(set(joint)) > 3
    assert all(3 <= temperature <= 9 for temperature in joint)


@pytest.mark.parametrize("sampler", ["tpe", "gp", "nsga-ii", "random"])
def test_every_sampler_fills_the_budget_and_origins_tell_the_truth(sampler):
    trials = launch(*EWC, f"sampler={sampler}", "trials=12").trials("ewc")
    assert [trial.state for trial in trials] == ["complete"] * 12
    assert origins(trials)[-1] == ("random" if sampler == "random" else "model")


class Diverging(Formula):
    def verdict(self, spec):
        return "diverged" if (strength_of(spec.setting) or 0) > 1e4 else "complete"


@pytest.mark.parametrize(("sampler", "count"), [("tpe", 50), ("gp", 12)])
@pytest.mark.slow
def test_diverged_trials_are_flagged_kept_off_the_front_and_steer_the_search_away(
    sampler, count, here
):
    (here / "ewc.yaml").write_text("strength: {low: 1, high: 1e12, scale: log}\nfisher: fixed\n")
    done = launch(
        *EWC, "space=ewc.yaml", f"trials={5 + count}", f"sampler={sampler}", trainer=Diverging
    )
    trials = done.trials("ewc")
    diverged = [trial for trial in trials if trial.state == "diverged"]
    assert strengths(diverged) == [value for value in strengths(trials) if value > 1e4]
    assert not any(trial.means for trial in diverged)
    assert {trial.state for trial in fronts.front(trials, ["forgetting", "confusion"])} == {
        "complete"
    }
    assert done.failed_runs == 0
    assert origins(diverged).count("model") <= count / 3  # random search would put two thirds there


def test_one_diverged_seed_flags_the_trial_and_the_others_are_not_averaged():
    class Unlucky(Formula):
        def verdict(self, spec):
            return "diverged" if spec.method and spec.seed == 1 else "complete"

    (trial,) = launch(*EWC, "seeds=3", "trials=1", trainer=Unlucky).trials("ewc")
    assert (trial.state, trial.diverged, trial.means) == ("diverged", 1, {})


def test_a_failing_method_stops_early_and_is_tried_again_at_the_next_launch():
    class Failing(Formula):
        def verdict(self, spec):
            return "failed" if spec.method == "l2" else "complete"

    arguments = ("seq=digits-2", "methods=l2,ewc", "confirm=0")
    done = launch(*arguments, trainer=Failing)
    assert 3 <= done.failed_runs <= 4
    assert [trial.state for trial in done.trials("ewc")] == ["complete"] * 12
    assert [trial.state for trial in launch(*arguments).trials("l2")] == ["complete"] * 12


def test_a_method_that_fails_at_some_settings_only_is_searched_to_the_end():
    class FailingWhenStrong(Formula):
        def verdict(self, spec):
            return "failed" if (strength_of(spec.setting) or 0) > 1e4 else "complete"

    done = launch("seq=digits-2", "methods=ewc", "seeds=3", trainer=FailingWhenStrong)
    assert len(done.trials("ewc")) == 12
    assert done.failed_runs >= 9
    assert {trial.state for trial in done.trials("ewc", "confirm")} == {"complete"}
    assert measure_progress(done.results).done


def test_the_search_follows_its_objectives_directions(here):
    (here / "ewc.yaml").write_text("strength: {low: 1, high: 1e12, scale: log}\nfisher: fixed\n")
    done = launch(*EWC, "space=ewc.yaml", "objectives=final_accuracy,stored_bytes", "trials=40")
    trials = done.trials("ewc")
    best = fronts.recommended(trials)
    assert fronts.front(trials, done.results.header.objectives)[0] == best
    peak = math.log10(strength_of(best.record.setting))
    assert sum(abs(math.log10(value) - peak) < 2 for value in strengths(trials[5:])) > 20
    (study,) = sweep.load_studies(done.results.store.folder).values()
    assert [direction.name for direction in study.directions] == ["MAXIMIZE", "MINIMIZE"]
    assert study.best_trials[0].user_attrs["name"] == best.name


def test_the_protocols_own_rate_is_one_setting_however_it_is_reached(here):
    space = (
        "ewc: {strength: {choices: [1, 10]}, fisher: fixed, learning_rate: {choices: [3e-4, 1]}}"
    )
    (here / "space.yaml").write_text(space)
    done = launch("seq=digits-2", "methods=ewc", "space=space.yaml", "confirm=0")
    settings = [trial.record.setting for trial in done.trials("ewc")]
    found = sorted((each["ewc.strength"], each["learning_rate"]) for each in settings)
    assert found == [(1, 3e-4), (1, 1), (10, 3e-4), (10, 1)]
