from statistics import fmean

import numpy as np
import pytest

from clmodels import metrics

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
    assert metrics.backward_transfer(matrix) == -forgetting
    assert metrics.intransigence(matrix, reference + 3) == pytest.approx(shortfall + 3)

    learned = [row[-1] for row in matrix]
    held = [learned[: row + 1] for row in range(tasks)]
    assert metrics.forgetting(held) == metrics.peak_forgetting(held) == 0
    assert metrics.forgetting([*held[:-1], matrix[-1]]) == forgetting  # the middle is not read
    assert metrics.intransigence(held, reference) == shortfall
