"""How many seeds a sweep uses, and for what, where the user left that to us."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from sweep.keys.settings import LaunchSettings
from sweep.results.trials import Results
from sweep.store.records import Budget


class _Spread(NamedTuple):
    """The defaults of `seeds=auto`."""

    seeds: int
    repeats_per_trial: float
    most_confirm: int


class _Fixed(NamedTuple):
    """The defaults where every trial has the same seeds."""

    confirm: int
    confirm_points: int


_QUICK = _Spread(6, 2 / 3, 12), _Fixed(5, 2)
#: A frozen backbone leaves little to chance.
_PRETRAINED = _Spread(3, 1 / 3, 5), _Fixed(5, 2)
_OTHERS = _Spread(10, 2, 30), _Fixed(10, 5)


@dataclass(frozen=True)
class Sizes:
    seeds: int
    spread: bool
    repeats: int
    confirm: int
    confirm_fitted: bool
    confirm_points: int
    rate_on_ladder: bool

    def applied_to(self, budget: Budget) -> Budget:
        changes = {
            "repeats": min(self.repeats, budget.trials * (self.seeds - 1)),
            "confirm": self.confirm,
            "confirm_fitted": self.confirm_fitted,
            "confirm_points": self.confirm_points,
            "rate_on_ladder": self.rate_on_ladder and "learning_rate" in budget.space,
        }
        return budget.model_copy(update=changes)


def choose_sizes(
    settings: LaunchSettings, protocol: str, stored: Results | None, *, ladder_given: bool
) -> Sizes:
    """A stored sweep keeps the design that it was started with, and its confirmation's size."""
    spread, fixed = {"quick": _QUICK, "pretrained": _PRETRAINED}.get(protocol, _OTHERS)
    seeds, confirm = settings.seeds, settings.confirm
    if seeds is None and stored and stored.header.seeds and not stored.header.spread:
        seeds = stored.header.seeds
    if seeds is not None:
        return Sizes(
            seeds=seeds,
            spread=False,
            repeats=0,
            confirm=fixed.confirm if confirm is None else confirm,
            confirm_fitted=False,
            confirm_points=settings.confirm_points or fixed.confirm_points,
            rate_on_ladder=False,
        )
    if confirm is None and stored:
        confirmations = stored.trials(phase="confirm")
        confirm = max((len(stored.specs(trial.record)) for trial in confirmations), default=None)
    repeats = math.ceil(spread.repeats_per_trial * settings.trials)
    return Sizes(
        seeds=stored.header.seeds if stored and stored.header.spread else spread.seeds,
        spread=True,
        repeats=repeats if settings.repeats is None else settings.repeats,
        confirm=spread.most_confirm if confirm is None else confirm,
        confirm_fitted=confirm is None,
        confirm_points=settings.confirm_points or 1,
        rate_on_ladder=not ladder_given,
    )
