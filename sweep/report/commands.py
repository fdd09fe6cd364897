"""The commands that the report offers: to train a setting, to repeat a sweep, to add seeds."""

from collections.abc import Iterator

from sweep.report.findings import Findings, MethodFindings
from sweep.report.ranking import answers, rankings, verdicts_of
from sweep.report.text import as_keys
from sweep.results.choice import basis_of
from sweep.results.commands import resume_command, run_command, train_command, whole_command
from sweep.results.references import unsound
from sweep.results.trials import Trial
from sweep.store.records import LaunchRecord


def train_commands(findings: Findings) -> list[tuple[str, str]]:
    """Each recommended setting's name and the command that trains it, best method first."""
    return [
        (
            f"{trial.name}{'' if standing.rank else f' ({standing.status})'}",
            train_command(findings.results, trial),
        )
        for standing in answers(findings)[0].standings
        if (trial := standing.trial)
    ]


def launch_command(findings: Findings) -> str:
    """The command that repeats or resumes the sweep: several, if methods were launched apart."""
    results = findings.results
    by_name = (resume_command(results, launch) for launch, _ in _by_launch(findings))
    return whole_command(results) or "\n".join(by_name)


def confirm_command(findings: Findings) -> str | None:
    """The commands that confirm the recommended settings that are not confirmed yet."""
    waiting = {
        standing.method.label: standing.trial.name
        for each in rankings(findings)
        for standing in each.standings
        if standing.trial and standing.status == "unconfirmed"
    }
    lines = []
    for launch, methods in _by_launch(findings):
        if names := [waiting[method.label] for method in methods if method.label in waiting]:
            size = basis_of(findings.results).confirm
            seeds = {} if launch.confirm else {"confirm": size}
            lines.append(
                resume_command(findings.results, launch, **seeds, confirm_trials=",".join(names))
            )
    return "\n".join(lines) or None


def more_seeds(findings: Findings) -> list[tuple[str, str]]:
    """What it is for, and the command that adds the fewest seeds that may decide a comparison."""
    undecided = [v for each in rankings(findings) for v in verdicts_of(each) if v.seeds_needed]
    if not undecided:
        return []
    nearest = min(undecided, key=lambda verdict: verdict.seeds_needed or 0)
    lines = [
        resume_command(findings.results, launch, confirm=str(nearest.seeds_needed))
        for launch, _ in _by_launch(findings)
    ]
    return [(f"To add the seeds for {nearest.method} against {nearest.against}", "\n".join(lines))]


def longer_reference(findings: Findings) -> list[tuple[str, str]]:
    """If a reference is at chance: what the command is for, and the command."""
    return [
        (
            "To see whether more steps give a sound reference",
            run_command(findings.results, run, {"protocol.reference_steps": steps}),
        )
        for run in [each.reference for each in unsound(findings.results)][:1]
        if run.outcome and (steps := max(1000, 5 * sum(run.outcome.steps)))
    ]


def recommended_settings(findings: Findings) -> list[dict[str, str]]:
    """Best method first. `setting` has keys that `sweep.train` takes."""
    return [
        {
            "method": standing.method.label,
            "origin": f"trial {trial.number}, "
            + (f"rank {standing.rank}" if standing.rank else standing.status),
            "setting": as_keys(trial.record.setting),
            "command": train_command(findings.results, trial),
            "seed": _which_seed(trial, standing.seeds),
        }
        for standing in answers(findings)[0].standings
        if (trial := standing.trial)
    ]


def _which_seed(trial: Trial, seeds: int | None = None) -> str:
    """What a trial's `sweep.train` command repeats, beside a mean of that many seeds."""
    count = seeds or len(trial.seeds)
    if count == 1:
        return f"The command repeats this run, on seed {trial.seeds[0]}."
    return (
        f"The command repeats one of the {count} seeds in the mean (seed {trial.seeds[0]}), so its "
        "result will differ from the mean."
    )


def _by_launch(findings: Findings) -> Iterator[tuple[LaunchRecord, list[MethodFindings]]]:
    """Each launch that was the last to ask for some methods, with those methods."""
    launches = findings.results.launches
    last = {study: launch.id for launch in launches for study in launch.budgets}
    for launch in launches:
        if methods := [each for each in findings.methods if last[each.study.id] == launch.id]:
            yield launch, methods
