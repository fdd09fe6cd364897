"""One run's results, for a person to read."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from sweep.keys.spelling import spell
from sweep.report.terminal import print_uncut
from sweep.results.measures import MEASURES

#: A longer sequence's matrix would not fit, so only its diagonal and last row are shown.
WIDEST_MATRIX = 10


def print_run(run: Mapping[str, Any], console: Console) -> None:
    setting = " ".join(f"{key}={spell(value)}" for key, value in run["setting"].items())
    console.print(f"{setting} seed={run['seed']} split={run['split']}", soft_wrap=True)
    print_uncut(console, _matrix(run["accuracy"]))
    for name, measure in MEASURES.items():
        if (value := run[name]) is not None:
            number = format(value, {"stored_bytes": ",.0f", "kl_drift": ".3g"}.get(name, "z.2f"))
            console.print(f"{name:<28}{number:>11} {measure.unit}")
    if fault := run["reference_fault"]:
        console.print(fault, markup=False, soft_wrap=True)


def _matrix(accuracy: list[list[float]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1))
    if len(accuracy) <= WIDEST_MATRIX:
        titles = ["after task", *(f"on {task}" for task in range(len(accuracy)))]
        rows = accuracy
    else:
        titles = ["task", "when learned", "at the end"]
        rows = [[row[-1], final] for row, final in zip(accuracy, accuracy[-1], strict=True)]
    for title in titles:
        table.add_column(title, justify="right")
    for task, row in enumerate(rows):
        table.add_row(str(task), *(f"{value:.1f}" for value in row))
    return table
