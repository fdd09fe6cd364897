"""Optuna's ask and tell, in terms of settings."""

from collections.abc import Collection, Sequence
from typing import Any

import moocore
import numpy as np
import optuna
from optuna import samplers
from optuna.trial import TrialState

from sweep.keys.spec import Range, Values
from sweep.search.ladder import tidy
from sweep.search.study import distribution, new_study, parameters
from sweep.store.records import Budget, digest

#: NSGA-II's default of 50 would leave a sweep of this size in its first, random generation.
POPULATION = 8
#: A suggestion's cost grows with the trials behind it, and holds up the whole driver.
MOST_MODELLED = 200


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

    def __init__(self, name: str, budget: Budget, seed: int, objectives: int = 2) -> None:
        self._name, self._budget, self._seed = name, budget, seed
        self._directions = ["minimize"] * objectives
        self._study = self._new_study()
        self._random = new_study("random", self._directions, samplers.RandomSampler(seed=seed))
        #: Suggestions that have not come back, with their numbers in the study, by digest.
        self._open: dict[str, tuple[Values, int]] = {}
        self._worst: list[float] = []
        self._unscored: list[Values] = []
        self._told: list[tuple[Values, Sequence[float]]] = []

    @property
    def has_model(self) -> bool:
        """Whether `ask` would use what it was told, and not draw at random."""
        if isinstance(self._study.sampler, samplers.NSGAIISampler):
            return len(self._told) >= POPULATION
        return bool(self._told) and not isinstance(self._study.sampler, samplers.RandomSampler)

    def ask(self, tried: Collection[str], *, at_random: bool = False) -> Values | None:
        """A setting whose digest is not in `tried`, or None if none turns up."""
        # Enough random draws to find the last setting of a finite space.
        for attempt in range(20 * (len(tried) + 2) if at_random else 5):
            study = self._random if at_random else self._study
            trial = study.ask()
            setting = dict(self._budget.defaults)
            for key, bounds in self._budget.space.items():
                if bounds.applies(setting):
                    # A repeat may mean that round values have run short there.
                    setting[key] = tidy(bounds, _suggest(trial, key, bounds), min(attempt, 9))
            if digest(setting) not in tried:
                if not at_random:
                    self._open[digest(setting)] = setting, trial.number
                return setting
            study.tell(trial, state=TrialState.FAIL)
        return None

    def tell(self, setting: Values, losses: Sequence[float] | None) -> None:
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

    def _record(self, setting: Values, losses: Sequence[float]) -> None:
        self._told.append((setting, losses))
        _, number = self._open.pop(digest(setting), (setting, None))
        self._study.tell(self._add(setting) if number is None else number, losses)
        if len(self._told) > MOST_MODELLED:
            self._thin_out()

    def _add(self, setting: Values) -> int:
        """Enter a setting that this study did not suggest as a running trial, and number it."""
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
        return added.number

    def _thin_out(self) -> None:
        """Start the model again from the best trials and an even sample of the others."""
        points = np.array([losses for _, losses in self._told])
        ranks = moocore.pareto_rank(points) if points.shape[1] > 1 else points[:, 0]
        ranked, half = np.argsort(ranks, kind="stable"), 3 * MOST_MODELLED // 8
        others = np.linspace(half, len(ranked) - 1, half, dtype=int)
        self._told = [self._told[index] for index in sorted([*ranked[:half], *ranked[others]])]
        self._study = self._new_study()
        for setting, losses in self._told:
            self._study.tell(self._add(setting), losses)
        self._open = {key: (each, self._add(each)) for key, (each, _) in self._open.items()}

    def _new_study(self) -> optuna.Study:
        self._seed = (self._seed + 1) % 2**32
        return new_study("search", self._directions, make_sampler(self._name, self._seed))


def _suggest(trial: optuna.Trial, key: str, bounds: Range) -> Any:
    if bounds.low is None or bounds.high is None:
        choices: Any = bounds.choices
        return trial.suggest_categorical(key, choices)
    if bounds.integer:
        return trial.suggest_int(key, int(bounds.low), int(bounds.high), log=bounds.log)
    return trial.suggest_float(key, bounds.low, bounds.high, log=bounds.log)
