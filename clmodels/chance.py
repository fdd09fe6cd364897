"""Whether a reference is better than a guess, so that intransigence can be measured from it."""

import math
from collections.abc import Sequence
from itertools import accumulate
from operator import or_
from statistics import fmean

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


def count_so_far(labels: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """How many different labels the tasks up to each one have."""
    return tuple(len(seen) for seen in accumulate(map(set, labels), or_))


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
    so_far = count_so_far(labels)
    fault = reference_fault(reference, chance_levels(scenario, [*map(len, labels)], so_far), images)
    return fault and f"Intransigence is left out: the reference {fault}. {BETTER_REFERENCE}"
