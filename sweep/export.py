"""Write a sweep's report again and update MLflow. This also works while the sweep is running.

python -m sweep.export name=c10-k-2-quick
python -m sweep.export name=c10-k-2-quick max_forgetting=2
python -m sweep.export name=c10-2-quick,c10-k-2-quick    (compares sweeps in one table and figure)
python -m sweep.export name=a,b columns=sequence spread=sd methods=ewc,er    (a table for a paper)
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from clmodels.options import option, options_of, parse_options
from sweep.cli.command import run_command
from sweep.errors import DONE, SweepError
from sweep.keys.settings import Location
from sweep.report import PaperKeys

if TYPE_CHECKING:
    from sweep.store.folder import Store

log = logging.getLogger("sweep.export")


@dataclass(frozen=True)
class ExportSettings(PaperKeys, Location):
    name: str | None = option(
        None,
        "The sweep, several to compare, separated by commas, or the name of a launch that made "
        "several; auto works if there is only one",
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
    from sweep.cli.comparing import compare, tabulate
    from sweep.cli.console import make_console
    from sweep.cluster import copy_results
    from sweep.keys.arguments import read_arguments
    from sweep.results.gaps import load_readable
    from sweep.store.folder import find_stores

    given = parse_options(ExportSettings, read_arguments(argv))
    settings = ExportSettings(**given)
    out = Path(settings.out)
    copy_results(settings.cluster, out)
    stores, limit = find_stores(out, settings.name), settings.max_forgetting
    if given.keys() & options_of(PaperKeys).keys():
        tabulate([*map(load_readable, stores)], settings, make_console(), limit)
    elif len(stores) > 1:
        compare([*map(load_readable, stores)], make_console(), limit)
    else:
        _export(stores[0], limit)
    return DONE


def _export(store: "Store", max_forgetting: float | None) -> None:
    from sweep.cli.console import make_console
    from sweep.report import write_report
    from sweep.report.summary import print_summary
    from sweep.report.terminal import print_paths
    from sweep.results.trials import Results
    from sweep.tracking import sync

    results, console = Results.load(store), make_console()
    paths = write_report(results, max_forgetting)
    print_summary(results, console, max_forgetting)
    print_paths(paths, console)
    try:
        sync(store)
    except SweepError as error:
        log.warning("%s The report itself is complete.", error)


if __name__ == "__main__":
    run_command(main, __doc__, ExportSettings)
