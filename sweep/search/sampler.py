"""Optuna's ask and tell, in terms of settings."""

from collections.abc import Collection, Sequence
from typing import Any

import optuna
from optuna import samplers
from optuna.trial import TrialState

from sweep.search.ranges import applies, tidy
from sweep.search.study import distribution, new_study, parameters
from sweep.store.records import Budget, Range, Setting, digest

#: NSGA-II's default of 50 would leave a sweep of this size in its first, random generation.
POPULATION = 8
#: After so many repeats, a range has run short of round values.
ROUNDED_ATTEMPTS = 20


def make_sampler(name: str, seed: int) -> samplers.BaseSampler:
    """The opening trials are the start-up, so no sampler draws its own at random."""
    match name:
        case "tpe":
            return samplers.TPESampler(seed=seed, n_startup_trials=0)
        case "gp":
            return samplers.GPSampler(seed=seed, n_startup_trials=0)
        case "nsga-ii":
            return samplers.NSGAIISampler(seed=seed, population_size=POPULATION)
    return samplers.RandomSampler(seed=seed)


class Sampler:
    """Suggests settings for one study, given the losses of those that it was told of."""

    def __init__(self, name: str, budget: Budget, seed: int) -> None:
        self._budget = budget
        self._study = new_study("search", ["minimize"] * 2, make_sampler(name, seed))
        self._random = new_study("random", ["minimize"] * 2, samplers.RandomSampler(seed=seed))
        self._open: dict[str, optuna.Trial] = {}
        self._worst: list[float] = []
        self._unscored: list[Setting] = []
        self._told = 0

    @property
    def has_model(self) -> bool:
        """Whether `ask` would use what it was told, and not draw at random."""
        if isinstance(self._study.sampler, samplers.NSGAIISampler):
            return self._told >= POPULATION
        return self._told > 0 and not isinstance(self._study.sampler, samplers.RandomSampler)

    def ask(self, tried: Collection[str], *, at_random: bool = False) -> Setting | None:
        """A setting whose digest is not in `tried`, or None if none turns up."""
        # Enough random draws to find the last setting of a finite space.
        for attempt in range(20 * (len(tried) + 2) if at_random else 5):
            study = self._random if at_random else self._study
            trial = study.ask()
            setting = dict(self._budget.defaults)
            for key, bounds in self._budget.space.items():
                if applies(bounds, setting):
                    value = _suggest(trial, key, bounds)
                    setting[key] = tidy(bounds, value) if attempt < ROUNDED_ATTEMPTS else value
            if digest(setting) not in tried:
                if not at_random:
                    self._open[digest(setting)] = trial
                return setting
            study.tell(trial, state=TrialState.FAIL)
        return None

    def tell(self, setting: Setting, losses: Sequence[float] | None) -> None:
        """Report a trial's losses, or None if it diverged or failed.

        Such a trial counts as worse than any seen. Optuna's own FAIL state would leave its region
        looking unexplored, and so draw the search toward it.
        """
        if losses is None:
            self._unscored.append(setting)
        else:
            self._worst = [max(pair) for pair in zip(self._worst or losses, losses, strict=True)]
            self._record(setting, losses)
        while self._unscored and self._worst:
            self._record(self._unscored.pop(), [value + 1 for value in self._worst])

    def _record(self, setting: Setting, losses: Sequence[float]) -> None:
        self._told += 1
        if trial := self._open.pop(digest(setting), None):
            self._study.tell(trial, losses)
            return
        params = parameters(setting, self._budget.space)
        distributions = {key: distribution(self._budget.space[key]) for key in params}
        self._study.add_trial(
            optuna.trial.create_trial(
                state=TrialState.RUNNING, params=params, distributions=distributions
            )
        )
        added = self._study.get_trials(deepcopy=False)[-1]
        if isinstance(sampler := self._study.sampler, samplers.NSGAIISampler):
            # It breeds only from trials that it has placed in a generation while they ran.
            sampler.get_trial_generation(self._study, added)
        self._study.tell(added.number, losses)


def _suggest(trial: optuna.Trial, key: str, bounds: Range) -> Any:
    if bounds.low is None or bounds.high is None:
        choices: Any = bounds.choices
        return trial.suggest_categorical(key, choices)
    if bounds.integer:
        return trial.suggest_int(key, int(bounds.low), int(bounds.high), log=bounds.log)
    return trial.suggest_float(key, bounds.low, bounds.high, log=bounds.log)
