"""A trial's setting in words, and as a command that can be run."""

import dataclasses
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from clmodels.options import options_of
from clmodels.protocol import Protocol, get_protocol
from sweep.keys.spelling import command, spell
from sweep.results.trials import Results, Trial
from sweep.store.ranges import applies
from sweep.store.records import Budget, Range, RunRecord, RunSpec, Value


def changed_fields(
    protocol: Protocol, sequence: str, also: Container[str] = ()
) -> dict[str, object]:
    """The fields in which a protocol differs from the one it is named after, as users give them."""
    base = dataclasses.asdict(get_protocol(protocol.name, sequence))
    if protocol.epochs:  # which leaves the steps without effect, and forbids setting them
        base["steps"] = protocol.steps
    if protocol.epochs != base["epochs"] or "epochs" in also:  # setting them resets it
        base["min_steps"] = 0
    return {
        name: option.none_means if value is None else value
        for name, option in options_of(Protocol).items()
        if (value := getattr(protocol, name)) != base[name] or name in also
    }


def within_reach(budget: Budget, strength_key: str | None) -> dict[str, Range]:
    """The ranges that a budget's trials can try. A ladder that takes them all leaves the others."""
    bounds = budget.space.get(strength_key or "")
    if not bounds or budget.trials > budget.ladder or not applies(bounds, budget.defaults):
        return budget.space
    if bounds.choices or bounds.integer or bounds.low == bounds.high:  # few rungs may be left
        rungs = len(bounds.choices) or (bounds.high or 0) - (bounds.low or 0) + 1
        if rungs < budget.trials:
            return budget.space
    on_ladder = [strength_key, *["learning_rate"] * budget.rate_on_ladder]
    return {key: each for key, each in budget.space.items() if key in on_ladder}


def tried(trials: Iterable[Trial]) -> dict[str, list[Value]]:
    """Each option's different values among the trials."""
    values: dict[str, dict[Value, None]] = defaultdict(dict)
    for trial in trials:
        for key, value in trial.record.setting.items():
            values[key][value] = None
    return {key: list(found) for key, found in values.items()}


def searched(results: Results, trial: Trial) -> str:
    """The searched part of a trial's setting, in short: `strength=1e3 fisher=exact`."""
    alone, budget = "+" not in trial.study.method, results.budget(trial.study)
    is_rung = trial.record.origin == "ladder"
    keys = within_reach(budget, trial.study.strength_key) if is_rung else budget.space
    return " ".join(
        f"{key.rpartition('.')[2] if alone else key}={spell(trial.record.setting[key])}"
        for key in keys
        if key in trial.record.setting
    )


def train_command(results: Results, trial: Trial) -> str:
    """The fully pinned `sweep.train` command that repeats a trial's first run."""
    seed = trial.seeds[0]
    return _train(results, results.spec(trial.record, seed), trial.runs.get(seed))


def run_command(results: Results, run: RunRecord, changes: Mapping[str, object] = {}) -> str:
    """The same for one run, with some keys changed. The reference is trained after vanilla."""
    return _train(results, run.spec, run, changes)


def _train(
    results: Results, spec: RunSpec, run: RunRecord | None, changes: Mapping[str, object] = {}
) -> str:
    launch = next(item for item in reversed(results.launches) if spec.sequence in item.sequences)
    sequence = results.sequences[spec.sequence]
    protocol = sequence.protocol
    fields = changed_fields(protocol, spec.sequence, also=sequence.file_fields)
    threads = run.environment.get("threads", 1) if run else 1
    optional = {
        "data": launch.data,
        "tasks": spec.tasks,
        "threads": threads if threads != 1 else None,
        "precision": None if results.header.precision == "float32" else results.header.precision,
    }
    keys = {
        "seq": launch.sequences[spec.sequence],
        **{key: value for key, value in optional.items() if value is not None},
        "protocol": protocol.name,
        **{f"protocol.{name}": value for name, value in fields.items()},
        "method": results.all_studies[spec.study].method if spec.study else "vanilla",
        **spec.setting,
        "seed": spec.seed,
        "split": "test" if spec.phase == "confirm" else "validation",
        **changes,
    }
    return command("train", [f"{key}={spell(value)}" for key, value in keys.items()])


def resume_command(results: Results, study: str | None = None, **changes: object) -> str:
    """The command of the last launch, or of a study's last, for where the folder is now."""
    launch = next(x for x in reversed(results.launches) if not study or study in x.budgets)
    folder = results.store.folder
    changes |= {"out": folder.parent, "name": folder.name}
    kept = [word for word in launch.arguments if word.partition("=")[0] not in changes]
    return command("launch", [*kept, *(f"{key}={value}" for key, value in changes.items())])
