"""Run or resume a sweep, confirm its fronts on fresh seeds, and write the report.

python -m sweep.launch seq=c10-k-2
python -m sweep.launch seq=digits-2 methods=ewc,lwf+replay trials=20 lwf.temperature=2
"""

import logging
from collections.abc import Sequence

from sweep.cli.command import DONE, run_command
from sweep.settings import LaunchSettings

log = logging.getLogger("sweep.launch")


def main(argv: Sequence[str]) -> int:
    # Each stage imports what it needs, so that help and mistakes are answered without the wait.
    from sweep.plan.request import read_request

    request = read_request(argv)
    settings = request.keys.settings()

    from sweep.cluster import unfinished_elsewhere
    from sweep.plan.build import make_plan
    from sweep.plan.cost import describe_cost
    from sweep.plan.place import find_place
    from sweep.session import run_sweep
    from sweep.store.lock import already_running, driver_pid
    from sweep.terminal import make_console, preview

    place = find_place(settings)
    plan = make_plan(request, place)
    job, console = plan.job, make_console()
    if place.is_local and settings.cluster == "auto":
        for name in unfinished_elsewhere(job.folder.parent, job.header.sequence):
            log.warning("%s is unfinished on a cluster that is not up. This sweep is local.", name)
    if not place.cluster and not settings.dry_run and driver_pid(job.store):
        raise already_running(job.store)
    preview.print_heading(job, place.description, console)
    preview.print_images(plan.images[job.header.sequence, "search"], console)
    preview.warn_of([*plan.notes, *plan.device_changes(place)])
    if not settings.dry_run:
        return run_sweep(job, place, console)
    preview.print_spaces(job, console)
    console.print(*describe_cost(plan, place), sep="\n", soft_wrap=True)
    return DONE


if __name__ == "__main__":
    run_command(main, __doc__, LaunchSettings)
