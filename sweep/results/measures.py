"""The figures that a run yields, any two of which can be a sweep's objectives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from clmodels.outcome import Outcome, accuracy_figures

Figures = dict[str, float | None]


@dataclass(frozen=True)
class Measure:
    title: str
    unit: str
    higher_is_better: bool = False


MEASURES = {
    "forgetting": Measure("Forgetting", "percentage points"),
    "intransigence": Measure("Intransigence", "percentage points"),
    "final_accuracy": Measure("Final accuracy", "%", higher_is_better=True),
    "single_head_accuracy": Measure("Single-head accuracy", "%", higher_is_better=True),
    "confusion": Measure("Confusion", "percentage points"),
    "peak_forgetting": Measure("Forgetting from the peak", "percentage points"),
    "backward_transfer": Measure("Backward transfer", "percentage points", higher_is_better=True),
    "kl_drift": Measure("KL drift, first to last task", "nats"),
    "stored_bytes": Measure("Stored", "bytes"),
    "seconds": Measure("Training time", "seconds"),
}


def run_figures(outcome: Outcome, reference: Outcome | None, split: str) -> Figures:
    """Every measure of one run on one split. Intransigence needs the reference."""
    return accuracy_figures(outcome, reference, split) | {
        "kl_drift": outcome.drift.first_to_last if outcome.drift else None,
        "stored_bytes": outcome.stored_bytes,
        "seconds": outcome.seconds,
    }


def losses(figures: Mapping[str, float | None], objectives: Sequence[str]) -> list[float]:
    """The objectives' values, signed so that lower is better."""
    values = []
    for name in objectives:
        value = figures[name]
        if value is None:
            raise ValueError(f"The objective {name} was not measured.")
        values.append(-value if MEASURES[name].higher_is_better else value)
    return values
