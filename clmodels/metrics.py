"""Measures of a run, as pure functions of its accuracies. All are in percentage points.

In an accuracy matrix, row `i` lists tasks 0 to `i`, scored after learning task `i`.
"""

from collections.abc import Sequence
from statistics import fmean

Matrix = Sequence[Sequence[float]]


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
