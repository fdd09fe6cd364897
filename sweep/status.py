"""Show a sweep's progress and its best results so far.

If there are several sweeps and you give no name, this lists them.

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
    from sweep.store.folder import find_store, sweep_names

    where = read_settings(Location, argv)
    out, console = Path(where.out), make_console()
    cluster = copy_results(where.cluster, out)
    names = [where.name] if where.name else sweep_names(out)
    for name in names or [""]:  # with no sweep at all, find_store says so
        print_status(find_store(out, name), cluster, console, in_full=len(names) == 1)
    return DONE


if __name__ == "__main__":
    run_command(main, __doc__, Location, windows=True)
