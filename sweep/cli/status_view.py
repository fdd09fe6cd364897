"""A sweep's state at this moment."""

from dataclasses import replace

from rich.console import Console

from sweep.cli.live_progress import progress_table
from sweep.cluster import Cluster
from sweep.report.terminal import print_uncut
from sweep.results.commands import resume_command
from sweep.results.gaps import missing_records, require_readable
from sweep.results.progress import measure_progress
from sweep.results.trials import Results
from sweep.store.folder import Store
from sweep.store.lock import driver_pid


def print_status(store: Store, cluster: Cluster | None, console: Console, *, in_full: bool) -> None:
    results = Results.load(store)
    if in_full:
        require_readable(results)
    progress, whole = measure_progress(results), measure_progress(results, every_method=True)
    if driver_pid(store):
        state = "running"
    elif cluster and cluster.is_running(store.name):
        state = f"running on the cluster {cluster.name}"
    elif results.store.damaged or missing_records(results):
        state = "incomplete"
    else:
        state = "finished" if progress.done else "unfinished"
    console.print(f"{store.name}: {state}, {whole.tally}")
    if not in_full or not results.launches:
        return
    from sweep.report.summary import print_summary

    whole = replace(whole, seconds_left=progress.seconds_left)
    print_uncut(console, progress_table(results, whole, running=state.startswith("running")))
    asked = {method.label for method in progress.methods}
    if left := [m.label for m in whole.methods if m.steps_left and m.label not in asked]:
        console.print(f"Unfinished, and not in the latest launch: {', '.join(left)}.")
    print_summary(results, console)
    if state in ("unfinished", "incomplete"):
        console.print(f"To resume:\n  {resume_command(results)}", soft_wrap=True)
