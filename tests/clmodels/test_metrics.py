from statistics import fmean

import numpy as np
import pytest

from clmodels import metrics
from clmodels.chance import chance_levels, reference_fault

MATRIX = [[90], [95, 80], [60, 70, 50]]


def test_worked_example():
    assert metrics.figures(MATRIX, [10, 20, 30], reference=[88, 90, 60]) == {
        "forgetting": 20,
        "peak_forgetting": 22.5,
        "backward_transfer": -20,
        "intransigence": 6,
        "final_accuracy": 60,
        "single_head_accuracy": 20,
        "confusion": 40,
        "task_aware_accuracy": 60,
        "learning_accuracy": pytest.approx(220 / 3),
        "average_incremental_accuracy": pytest.approx(sum(map(np.mean, MATRIX)) / 3),
    }


def test_one_task_has_no_forgetting():
    found = metrics.figures([[70]], [70])
    assert {name for name, value in found.items() if value is None} == {
        "forgetting", "peak_forgetting", "backward_transfer", "intransigence",
    }  # fmt: skip


@pytest.mark.parametrize("matrix", [[], [[90, 95, 60], [80, 70], [50]], [[1, 2], [3, 4]]])
def test_a_transposed_or_square_matrix_is_refused(matrix):
    with pytest.raises(ValueError, match="Row i"):
        metrics.forgetting(matrix)


def test_a_reference_of_other_tasks_is_refused():
    with pytest.raises(ValueError, match="shorter|longer"):  # noqa: RUF043
        metrics.intransigence(MATRIX, [90, 90])


@pytest.mark.parametrize("seed", range(25))
def test_properties(seed):
    random = np.random.default_rng(seed)
    tasks = int(random.integers(2, 50))
    matrix = [list(random.uniform(0, 100, row + 1)) for row in range(tasks)]
    reference = random.uniform(0, 100, tasks)
    forgetting, shortfall = metrics.forgetting(matrix), metrics.intransigence(matrix, reference)

    final = fmean(reference) - shortfall - forgetting * (tasks - 1) / tasks
    assert metrics.final_accuracy(matrix) == pytest.approx(final)
    assert -100 <= forgetting <= metrics.peak_forgetting(matrix) <= 100
    assert metrics.learning_accuracy(matrix) == pytest.approx(fmean(reference) - shortfall)
    assert metrics.backward_transfer(matrix) == -forgetting
    assert metrics.intransigence(matrix, reference + 3) == pytest.approx(shortfall + 3)

    learned = [row[-1] for row in matrix]
    held = [learned[: row + 1] for row in range(tasks)]
    assert metrics.forgetting(held) == metrics.peak_forgetting(held) == 0
    assert metrics.forgetting([*held[:-1], matrix[-1]]) == forgetting  # the middle is not read
    assert metrics.intransigence(held, reference) == shortfall


def test_chance_follows_the_scenario():
    assert chance_levels("task", [2, 4, 4]) == [50, 25, 25]
    assert chance_levels("domain", [4, 4]) == [25, 25]
    assert chance_levels("class", [2, 2, 6]) == [50, 25, 10]
    assert chance_levels("class", [2, 2, 6], labels_so_far=[2, 2, 8]) == [50, 50, 12.5]


@pytest.mark.parametrize(
    ("reference", "scenario", "images", "lost"),
    [
        ([95, 90, 0], "class", 40, "1 of 3 tasks (task 2: 0.0%, chance 16.7%)"),
        ([80] * 9 + [0], "class", 40, "1 of 10 tasks (task 9: 0.0%, chance 5.0%)"),
        ([52, 49, 53, 51, 56], "task", 200, "4 of 5 tasks"),
        ([50] * 10 + [55] * 40, "task", 200, "10 of 50 tasks"),
        ([82, 59, 67, 82, 82], "task", 200, None),  # an unlucky seed of c10-2
        ([87] * 9 + [50], "task", 200, None),
        ([87] * 46 + [53, 50, 48, 45], "task", 60, None),
        ([100, 67, 83], "task", 6, None),
        ([60, 40, 30], "class", 200, None),
    ],
)
def test_a_reference_is_unsound_if_tasks_at_chance_matter(reference, scenario, images, lost):
    chance = chance_levels(scenario, [2] * len(reference))
    fault = reference_fault(reference, chance, [images] * len(reference))
    assert lost in fault if lost else fault is None


def test_a_task_with_one_choice_does_not_count_as_guessed():
    chance = chance_levels("class", [1, 1, 1])
    assert reference_fault([100, 90, 80], chance, [50] * 3) is None
