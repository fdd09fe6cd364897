"""Where a method's repeats go once its trials are done: to its curve, and to close contenders."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from sweep.results.estimates import Estimates, estimates_of
from sweep.results.measures import losses
from sweep.results.progress import repeats_of
from sweep.results.trials import Results, Trial
from sweep.store.records import RunSpec, StudyRecord

#: The repeats are spent in this many rounds, and each round sees the results of those before it.
ROUNDS = 4
#: Only this many of the trials with the best estimates can enter the race.
_MOST_CONTENDERS = 50


def next_repeats(results: Results, study: StudyRecord) -> list[RunSpec]:
    """The runs of the next round, or none if the repeats are spent."""
    budget = results.budget(study)
    done, planned = repeats_of(results, study)
    if done >= planned:
        return []
    per_round = max(2, math.ceil(budget.repeats / ROUNDS))
    count = min(planned - done, per_round - done % per_round)
    estimates = estimates_of(results, study)
    seeds = _FreeSeeds(results.trials(study, "search"), results.header.search_seeds)
    # Every rung gets a second seed first, or the ends of the curve would rest on one run each.
    rungs = [t for t in estimates.trials if t.record.origin == "ladder" and len(t.seeds) == 1]
    for_the_curve = rungs[: max(0, budget.repeats // 2 - done)]
    entrants = chain(for_the_curve, _contenders(estimates, results.rank_by, seeds))
    return [results.run_spec(trial.record, seeds.take(trial)) for trial in islice(entrants, count)]


class _FreeSeeds:
    def __init__(self, trials: Sequence[Trial], pool: Sequence[int]) -> None:
        self._uses = Counter(seed for trial in trials for seed in trial.seeds)
        self._free = {t.record.id: [seed for seed in pool if seed not in t.seeds] for t in trials}

    def has_one_for(self, trial: Trial) -> bool:
        return bool(self._free[trial.record.id])

    def take(self, trial: Trial) -> int:
        """The seed that the method has used least, so that no seed tilts its curve."""
        free = self._free[trial.record.id]
        seed = min(free, key=self._uses.__getitem__)
        free.remove(seed)
        self._uses[seed] += 1
        return seed


def _contenders(estimates: Estimates, measure: str, seeds: _FreeSeeds) -> Iterator[Trial]:
    """Trials in proportion to their chance of being the best, for as long as they have seeds."""

    def loss(trial: Trial) -> float:
        value = estimates.value(trial, measure)
        return math.inf if value is None else losses({measure: value}, [measure])[0]

    ranked = sorted(estimates.trials, key=loss)
    leading = ranked[:_MOST_CONTENDERS]
    chances = dict(enumerate(estimates.chances(leading, measure)))
    entries: Counter[int] = Counter()
    while able := [place for place, trial in enumerate(ranked) if seeds.has_one_for(trial)]:
        place = max(able, key=lambda place: chances.get(place, 0) / (1 + entries[place]))
        entries[place] += 1
        yield ranked[place]
