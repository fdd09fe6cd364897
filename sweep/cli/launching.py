"""One launch, from its keys to its report."""

import logging
from pathlib import Path

from rich.console import Console

from sweep import mirror
from sweep.cli import preview
from sweep.cli.console import make_console
from sweep.cli.following import saying_how_to_resume, train_and_follow, write_final_report
from sweep.cli.preflight import check_before_launch
from sweep.cluster import unfinished_elsewhere
from sweep.cluster.place import find_place
from sweep.errors import DONE
from sweep.keys.spelling import command
from sweep.plan.build import Plan, make_plan
from sweep.plan.cost import describe_cost
from sweep.plan.place import Place
from sweep.plan.request import Request
from sweep.results.progress import measure_progress
from sweep.results.trials import Results
from sweep.store.lock import already_running, driver_pid

log = logging.getLogger(__name__)


def launch(request: Request) -> int:
    """Plan the sweep, check the machine, train, and report. Returns the exit status."""
    settings, console = request.keys.settings(), make_console()
    place = find_place(settings)  # a cluster, an existing Ray, or this machine
    plan = make_plan(request, place)  # checks the keys, and reads the images and the store
    job = plan.job
    if place.is_local and settings.cluster == "auto":
        for name in unfinished_elsewhere(job.folder.parent, job.header.sequence):
            log.warning(
                "%s is unfinished on a cluster that is not running. "
                "This sweep runs on this machine instead.",
                name,
            )
    if not place.cluster and not settings.dry_run and driver_pid(job.store):
        raise already_running(job.store)
    _print_plan(plan, place, console)
    if settings.dry_run:
        preview.print_spaces(job, console)
        console.print(*describe_cost(plan, place), sep="\n", soft_wrap=True)
        return DONE

    check_before_launch(job, place)
    resume = command("launch", job.launch.arguments)
    with saying_how_to_resume(resume, place, console), mirror.following(job.store):
        status, results = train_and_follow(plan, place, console)  # see sweep/driver/drive.py
        if results:
            _print_ending(results, write_final_report(results), console, verbose=settings.verbose)
            if not measure_progress(results).done:
                console.print(f"The sweep is unfinished. To resume:\n  {resume}", soft_wrap=True)
    return status


def _print_plan(plan: Plan, place: Place, console: Console) -> None:
    preview.print_heading(plan.job, place.description, console)
    preview.print_images(plan.images[plan.job.header.sequence, "search"], console)
    preview.warn_of([*plan.notes, *plan.device_changes(place)])


def _print_ending(results: Results, paths: list[Path], console: Console, *, verbose: bool) -> None:
    from sweep.report.summary import print_answer, print_paths, print_summary

    if not paths:
        return
    if verbose:
        print_summary(results, console)
        print_paths(paths, console)
    else:
        print_answer(results, console)
    page = next(path for path in paths if path.name == "index.html")
    ui = command("ui", [f"out={results.store.folder.parent}"])
    console.print(f"\nReport: {page}\nMLflow: {ui}", soft_wrap=True)
