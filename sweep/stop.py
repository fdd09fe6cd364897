"""Stop a running sweep. Finished trials are kept, and the same launch command resumes it.

python -m sweep.stop name=c10-k-2-thesis
python -m sweep.stop down=true
"""

from collections.abc import Sequence
from pathlib import Path

from clmodels.errors import InputError
from sweep.cli.command import run_command
from sweep.errors import DONE
from sweep.keys.settings import StopSettings


def main(argv: Sequence[str]) -> int:
    from sweep.cluster import copy_results
    from sweep.keys.arguments import read_settings
    from sweep.store.folder import Store, find_stores, sweep_names
    from sweep.store.lock import driver_pid, stop_driver

    settings = read_settings(StopSettings, argv)
    out = Path(settings.out)
    cluster = copy_results(settings.cluster, out)
    if settings.down and not cluster:
        raise InputError(
            "down=true needs a running cluster, and none was found. "
            "Give its YAML file with cluster=."
        )
    names = [s.name for s in find_stores(out, settings.name)] if settings.name else sweep_names(out)
    # One driver may run several sweeps, and they stop together.
    drivers = {driver_pid(Store(out / name)): name for name in reversed(names)}
    here = sorted(name for pid, name in drivers.items() if pid)
    there = [name for name in names if cluster and cluster.is_running(name)]
    if len({*here, *there}) > 1:
        raise InputError(
            f"Several sweeps are running. Choose one with name=: {', '.join(here + there)}."
        )
    for name in here:
        stop_driver(Store(out / name))
    if cluster and there:
        cluster.stop(there[0])
        cluster.pull(out, there[0])
    stopped = [*here, *there]
    print(
        f"Stopped {stopped[0]}. To resume it, run the same launch command again."
        if stopped
        else "Nothing is running."
    )
    if cluster and settings.down:
        cluster.down(out)
    return DONE


if __name__ == "__main__":
    run_command(main, __doc__, StopSettings)
