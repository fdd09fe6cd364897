"""A sweep's state at this moment."""

from rich.console import Console

from sweep.cli.values import command
from sweep.cluster import Cluster
from sweep.progress import measure_progress
from sweep.results import Results
from sweep.store.folder import Store
from sweep.store.lock import driver_pid
from sweep.terminal.live import progress_table


def print_status(store: Store, cluster: Cluster | None, console: Console, *, in_full: bool) -> None:
    results = Results.load(store)
    progress = measure_progress(results)
    if driver_pid(store):
        state = "running"
    elif cluster and cluster.is_running(store.name):
        state = f"running on the cluster {cluster.name}"
    else:
        state = "finished" if progress.done else "unfinished"
    console.print(f"{store.name}: {state}, {progress.tally}")
    if not in_full:
        return
    from sweep.report.summary import print_summary

    console.print(progress_table(results, progress, running=state.startswith("running")))
    print_summary(results, console)
    if state == "unfinished":
        resume = command("launch", results.launches[-1].arguments)
        console.print(f"To resume:\n  {resume}", soft_wrap=True)
