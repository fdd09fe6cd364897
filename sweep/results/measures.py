"""The measures of a run. Any one or two of them can be a sweep's objectives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from clmodels.outcome import Outcome, accuracy_figures

Figures = dict[str, float | None]


@dataclass(frozen=True)
class Measure:
    title: str
    unit: str
    higher_is_better: bool = False

    @property
    def negligible(self) -> float | None:
        """Methods that differ by less than this count as equal. Costs have no such margin."""
        return 2.0 if self.unit in ("%", "percentage points") else None


MEASURES = {
    "forgetting": Measure("Forgetting", "percentage points"),
    "intransigence": Measure("Intransigence", "percentage points"),
    "final_accuracy": Measure("Final accuracy", "%", higher_is_better=True),
    "single_head_accuracy": Measure("Single-head accuracy", "%", higher_is_better=True),
    "confusion": Measure("Confusion", "percentage points"),
    "peak_forgetting": Measure("Forgetting from the peak", "percentage points"),
    "backward_transfer": Measure("Backward transfer", "percentage points", higher_is_better=True),
    "average_incremental_accuracy": Measure(
        "Average incremental accuracy", "%", higher_is_better=True
    ),
    "task_aware_accuracy": Measure("Accuracy given the task", "%", higher_is_better=True),
    "learning_accuracy": Measure("Learning accuracy", "%", higher_is_better=True),
    "kl_drift": Measure("KL drift, first to last task", "nats"),
    "stored_bytes": Measure("Stored", "bytes"),
    "seconds": Measure("Training time", "seconds"),
}


def plane(objectives: Sequence[str], scenario: str, *, one_task: bool = False) -> tuple[str, str]:
    """The axes of the figures and fronts. A single objective gets a partner."""
    # Outside the task scenario, the single-head accuracy is the final accuracy. But one task has
    # no forgetting.
    partner = "single_head_accuracy" if scenario == "task" or one_task else "forgetting"
    first, second, *_ = *objectives, partner if "final_accuracy" in objectives else "final_accuracy"
    return first, second


def usual_rank_by(objectives: Sequence[str]) -> str:
    """The accuracy that the objectives are about.

    Of two costs, neither will do alone: a network that learns nothing also forgets nothing.
    """
    # The learning accuracy is one side of the trade-off, as the intransigence is.
    accuracies = [n for n in objectives if n.endswith("_accuracy") and n != "learning_accuracy"]
    if accuracies or len(objectives) == 1:
        return (accuracies or objectives)[0]
    return "single_head_accuracy" if "confusion" in objectives else "final_accuracy"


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
