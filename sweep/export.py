"""Write a sweep's report again and update MLflow. This also works while the sweep is running.

python -m sweep.export name=c10-k-2-quick
python -m sweep.export name=c10-k-2-quick max_forgetting=2
python -m sweep.export name=c10-2-quick,c10-k-2-quick    (compares sweeps in one table and figure)
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from clmodels.errors import InputError
from clmodels.options import option
from sweep.cli.command import run_command
from sweep.errors import DONE, SweepError
from sweep.keys.settings import Location

if TYPE_CHECKING:
    from sweep.store.folder import Store

log = logging.getLogger("sweep.export")


@dataclass(frozen=True)
class ExportSettings(Location):
    name: str | None = option(
        None,
        "The sweep, or several to compare, separated by commas; auto works if there is only one",
        none_means="auto",
    )
    max_forgetting: float | None = option(
        None,
        "Recommend only trials whose forgetting on the validation split is at most this many "
        "percentage points",
        at_least=-100,
        at_most=100,
    )


def main(argv: Sequence[str]) -> int:
    from sweep.cluster import find_cluster
    from sweep.keys.arguments import read_settings

    settings = read_settings(ExportSettings, argv)
    out = Path(settings.out)
    if cluster := find_cluster(settings.cluster):
        cluster.pull(out)
    stores = _find_stores(out, settings.name)
    if len(stores) == 1:
        _export(stores[0], settings.max_forgetting)
    else:
        _compare(stores, settings.max_forgetting)
    return DONE


def _find_stores(out: Path, name: str | None) -> list["Store"]:
    from sweep.store.folder import find_store, sweep_names

    if name is None or name in sweep_names(out):
        return [find_store(out, name)]
    stores = [find_store(out, each.strip()) for each in name.split(",") if each.strip()]
    if not stores:
        raise InputError(
            f"name={name} is not the name of a sweep. Choose from: {', '.join(sweep_names(out))}."
        )
    return list({store.name: store for store in stores}.values())


def _export(store: "Store", max_forgetting: float | None) -> None:
    from sweep.cli.console import make_console
    from sweep.mirror import sync
    from sweep.report import write_report
    from sweep.report.summary import print_paths, print_summary
    from sweep.results.trials import Results

    results, console = Results.load(store), make_console()
    paths = write_report(results, max_forgetting)
    print_summary(results, console, max_forgetting)
    print_paths(paths, console)
    try:
        sync(store)
    except SweepError as error:
        log.warning("%s The report itself is complete.", error)


def _compare(stores: Sequence["Store"], max_forgetting: float | None) -> None:
    from sweep.cli.console import make_console
    from sweep.report.comparison import Comparison
    from sweep.report.summary import print_paths, print_table
    from sweep.report.write import write_comparison
    from sweep.results.gaps import load_readable

    comparison = Comparison([load_readable(store) for store in stores], max_forgetting)
    paths, console = write_comparison(comparison), make_console()
    print_table(console, comparison.table().hiding("trial", "stored_bytes", "needs_task_identity"))
    print_paths(paths, console)


if __name__ == "__main__":
    run_command(main, __doc__, ExportSettings)
