"""All that a report's files depend on, as one hash."""

from importlib.metadata import version
from itertools import groupby
from pathlib import Path

import psutil

from sweep.report.commands import launch_command
from sweep.report.failures import failures_of
from sweep.report.findings import Findings
from sweep.results.commands import train_command
from sweep.store.records import LaunchRecord, digest

_PACKAGES = [Path(__file__).parents[2] / name for name in ("clmodels", "sweep")]
_LIBRARIES = (
    "jinja2", "matplotlib", "moocore", "numpy", "optuna", "pandas", "pillow", "plotly", "pyarrow",
    "scipy",
)  # fmt: skip


def sources_of(findings: Findings) -> str | None:
    """None if they can't be known."""
    if (code := _code()) is None:
        return None
    results, trials = findings.results, findings.results.trials()
    # The same command adds a launch that says nothing new. Only the first one's time counts.
    launches = [next(alike) for _, alike in groupby(results.launches, _asked)]
    records = [results.header, *launches, *results.records(), *(trial.record for trial in trials)]
    # Commands name the user's files as they are found from here, and logs are not records.
    commands = [launch_command(findings), *(train_command(results, trial) for trial in trials)]
    failures = [(each.log_text, each.ways_on) for each in failures_of(results)]
    return digest(
        code,
        sorted(digest(record.model_dump_json()) for record in records),
        findings.max_forgetting,
        [str(place) for place in (results.store.folder.resolve(), Path.cwd(), Path.home())],
        commands,
        failures,
    )


def _asked(launch: LaunchRecord) -> LaunchRecord:
    """Under confirm=auto, a later launch only spells out the size that the first one found."""
    size = {"confirm": 0, "confirm_fitted": False} if launch.spec.confirm is None else {}
    budgets = {study: budget.replace(**size) for study, budget in launch.budgets.items()}
    return launch.replace(token="", created=0, budgets=budgets)


def _code() -> str | None:
    """None after an edit while this process ran: it may then hold the code of before or after."""
    files = {
        str(path): path.stat()
        for package in _PACKAGES
        for path in package.rglob("*.*")
        if path.suffix in (".py", ".js", ".css", ".html") and path.is_file()
    }
    if max(file.st_mtime for file in files.values()) > psutil.Process().create_time():
        return None
    marks = {name: (file.st_size, file.st_mtime_ns) for name, file in files.items()}
    return digest(marks, [*map(version, _LIBRARIES)])
