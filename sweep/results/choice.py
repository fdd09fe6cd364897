"""Each method's recommended trial, and the methods that the others are compared with."""

from collections.abc import Iterable

from sweep.results import fronts
from sweep.results.estimates import estimates_of
from sweep.results.measures import losses
from sweep.results.trials import Results, Trial
from sweep.store.records import StudyRecord


def judge_of(results: Results, study: StudyRecord) -> fronts.Judge:
    """Trials on different seeds are compared by estimates, and trials on the same ones by means."""
    return estimates_of(results, study).value if results.header.spread else fronts.on_validation


def recommended_of(results: Results, study: StudyRecord) -> Trial | None:
    trials = results.trials(study, "search")
    return fronts.recommended(trials, results.rank_by, judge_of(results, study))


def baseline_of(studies: Iterable[StudyRecord]) -> StudyRecord | None:
    """The first plain vanilla."""
    return next((study for study in studies if study.method == "vanilla"), None)


def leader_of(results: Results, picks: Iterable[Trial]) -> StudyRecord | None:
    """The method, other than the baseline, whose recommended trial did best in the search."""
    picks, measure = list(picks), results.rank_by
    baseline = baseline_of(pick.study for pick in picks)
    scored = [
        (losses({measure: value}, [measure]), place)
        for place, pick in enumerate(picks)
        if pick.study != baseline
        and (value := judge_of(results, pick.study)(pick, measure)) is not None
    ]
    return picks[min(scored)[1]].study if scored else None
