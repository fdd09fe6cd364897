"""Show a sweep's progress and its best results so far.

If there are several sweeps and you give no name, or the name of a command that made several, this
lists them.

python -m sweep.status name=c10-k-2-quick
"""

from collections.abc import Sequence
from pathlib import Path

from sweep.cli.command import run_command
from sweep.errors import DONE
from sweep.keys.settings import Location


def main(argv: Sequence[str]) -> int:
    from sweep.cli.console import make_console
    from sweep.cli.status_view import print_status
    from sweep.cluster import copy_results
    from sweep.keys.arguments import read_settings
    from sweep.store.folder import Store, find_stores, sweep_names

    where = read_settings(Location, argv)
    out, console = Path(where.out), make_console()
    cluster = copy_results(where.cluster, out)
    every = [] if where.name else [Store(out / name) for name in sweep_names(out)]
    stores = every or find_stores(out, where.name)  # with no sweep at all, it says so
    for store in stores:
        print_status(store, cluster, console, in_full=len(stores) == 1)
    return DONE


if __name__ == "__main__":
    run_command(main, __doc__, Location, windows=True)
