"""Measures of a run, as pure functions of its accuracies. All are in percentage points.

In an accuracy matrix, row `i` lists tasks 0 to `i`, scored after learning task `i`.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from operator import or_
from statistics import fmean

Matrix = Sequence[Sequence[float]]

#: What to do about a `reference_fault`.
BETTER_REFERENCE = (
    "To measure intransigence, train the reference for longer with protocol.reference_steps, or "
    "try another protocol.learning_rate."
)
#: A score is at chance up to one standard error above it, but on few images only up to this.
_MOST_LUCK = 5.0
#: A reference is unsound if one task in so many is at chance, or if such tasks cost its mean more
#: than so many points. One hard task of a long sequence does neither.
_ONE_IN, _MOST_COST = 5, 5.0
_MOST_NAMED = 5


def average(row: Sequence[float], weights: Sequence[int] = ()) -> float:
    """Mean accuracy over the first tasks. With `weights`, each task counts that many times."""
    return fmean(row, weights[: len(row)] or None)


def final_accuracy(accuracy: Matrix, weights: Sequence[int] = ()) -> float:
    """Mean accuracy over all tasks at the end of the sequence."""
    return average(_checked(accuracy)[-1], weights)


def average_incremental_accuracy(accuracy: Matrix, weights: Sequence[int] = ()) -> float:
    """Mean accuracy over the tasks so far, taken after each task and averaged."""
    return fmean(average(row, weights) for row in _checked(accuracy))


def forgetting(accuracy: Matrix) -> float | None:
    """Mean drop from just after learning a task to the end, over all tasks but the last."""
    *earlier, last = _checked(accuracy)
    return fmean(row[task] - last[task] for task, row in enumerate(earlier)) if earlier else None


def peak_forgetting(accuracy: Matrix) -> float | None:
    """Chaudhry's forgetting: the drop from a task's best earlier accuracy to the end."""
    *earlier, last = _checked(accuracy)
    drops = [max(row[task] for row in earlier[task:]) - last[task] for task in range(len(earlier))]
    return fmean(drops) if drops else None


def backward_transfer(accuracy: Matrix) -> float | None:
    """What later tasks added to earlier ones: forgetting with the other sign."""
    drop = forgetting(accuracy)
    return None if drop is None else 0.0 - drop


def learning_accuracy(accuracy: Matrix) -> float:
    """Mean accuracy on each task just after learning it: intransigence without a reference."""
    return fmean(row[-1] for row in _checked(accuracy))


def intransigence(accuracy: Matrix, reference: Sequence[float]) -> float:
    """Mean shortfall from the reference's accuracy on each task, just after learning it."""
    return fmean(best - row[-1] for best, row in zip(reference, _checked(accuracy), strict=True))


def chance_levels(
    scenario: str, classes: Sequence[int], labels_so_far: Sequence[int] = ()
) -> list[float]:
    """What a guess scores on each task just after it came, given its number of classes.

    `labels_so_far` counts the different labels up to each task, where tasks may share some.
    """
    choices = (labels_so_far or accumulate(classes)) if scenario == "class" else classes
    return [100 / count for count in choices]


def reference_fault(
    reference: Sequence[float], chance: Sequence[float], images: Sequence[int]
) -> str | None:
    """Why no intransigence may be measured from a reference, or None if it is sound.

    The text follows "The reference". Each argument has one value per task.
    """
    lost = [
        task
        for task, (score, level, count) in enumerate(zip(reference, chance, images, strict=False))
        if level < 100  # with one class there is nothing to learn
        and score <= level + min(math.sqrt(level * (100 - level) / count), _MOST_LUCK)
    ]
    if len(lost) * _ONE_IN < len(reference):
        learned = [score for task, score in enumerate(reference) if task not in lost]
        if fmean(learned) - fmean(reference) <= _MOST_COST:
            return None
    worst = sorted(sorted(lost, key=lambda task: reference[task] - chance[task])[:_MOST_NAMED])
    named = "; ".join(f"task {t}: {reference[t]:.1f}%, chance {chance[t]:.1f}%" for t in worst)
    more = "; ..." * (len(lost) > len(worst))
    return f"is no better than a guess on {len(lost)} of {len(reference)} tasks ({named}{more})"


def why_no_intransigence(
    reference: Sequence[float],
    images: Sequence[int],
    labels: Sequence[Sequence[int]],
    scenario: str,
) -> str | None:
    """The `reference_fault` for tasks with these labels, in full and with the way on."""
    so_far = [len(seen) for seen in accumulate(map(set, labels), or_)]
    fault = reference_fault(reference, chance_levels(scenario, [*map(len, labels)], so_far), images)
    return fault and f"Intransigence is left out: the reference {fault}. {BETTER_REFERENCE}"


def figures(
    accuracy: Matrix,
    single_head: Sequence[float],
    reference: Sequence[float] | None = None,
    task_aware: Sequence[float] | None = None,
    weights: Sequence[int] = (),
) -> dict[str, float | None]:
    """Every measure by name.

    `single_head` and `task_aware` hold each task's accuracy at the end, without its identity and
    with it. The latter is needed only where `accuracy` is scored without.
    """
    without = average(single_head, weights)
    given = average(task_aware or _checked(accuracy)[-1], weights)
    return {
        "forgetting": forgetting(accuracy),
        "intransigence": None if reference is None else intransigence(accuracy, reference),
        "final_accuracy": final_accuracy(accuracy, weights),
        "single_head_accuracy": without,
        "confusion": given - without,
        "peak_forgetting": peak_forgetting(accuracy),
        "backward_transfer": backward_transfer(accuracy),
        "average_incremental_accuracy": average_incremental_accuracy(accuracy, weights),
        "task_aware_accuracy": given,
        "learning_accuracy": learning_accuracy(accuracy),
    }


def _checked(accuracy: Matrix) -> Matrix:
    if len(accuracy) == 0 or any(len(row) != index + 1 for index, row in enumerate(accuracy)):
        raise ValueError("Row i of an accuracy matrix must list tasks 0 to i.")
    return accuracy
