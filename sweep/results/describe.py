"""A trial's setting in words, and as a command that can be run."""

import dataclasses
from collections.abc import Container

from clmodels.options import options_of
from clmodels.protocol import Protocol, get_protocol
from sweep.keys.spelling import command, spell
from sweep.results.trials import Results, Trial


def changed_fields(
    protocol: Protocol, sequence: str, also: Container[str] = ()
) -> dict[str, object]:
    """The fields in which a protocol differs from the one it is named after, as users give them."""
    base = dataclasses.asdict(get_protocol(protocol.name, sequence))
    if protocol.epochs:  # which leaves the steps without effect, and forbids setting them
        base["steps"] = protocol.steps
    return {
        name: option.none_means if value is None else value
        for name, option in options_of(Protocol).items()
        if (value := getattr(protocol, name)) != base[name] or name in also
    }


def searched(results: Results, trial: Trial) -> str:
    """The searched part of a trial's setting, in short: `strength=1e3 fisher=exact`."""
    alone = "+" not in trial.study.method
    return " ".join(
        f"{key.rpartition('.')[2] if alone else key}={spell(trial.record.setting[key])}"
        for key in results.budget(trial.study).space
        if key in trial.record.setting
    )


def train_command(results: Results, trial: Trial) -> str:
    """The fully pinned `sweep.train` command that repeats a trial's first run."""
    record = trial.record
    launch = next(item for item in reversed(results.launches) if record.sequence in item.sequences)
    sequence = results.sequences[record.sequence]
    protocol = sequence.protocol
    fields = changed_fields(protocol, record.sequence, also=sequence.file_fields)
    first = trial.runs.get(trial.seeds[0])
    threads = first.environment.get("threads", 1) if first else 1
    optional = {
        "data": launch.data,
        "tasks": results.header.tune_tasks if record.phase == "search" else None,
        "threads": threads if threads != 1 else None,
        "precision": None if results.header.precision == "float32" else results.header.precision,
    }
    keys = {
        "seq": launch.sequences[record.sequence],
        **{key: value for key, value in optional.items() if value is not None},
        "protocol": protocol.name,
        **{f"protocol.{name}": value for name, value in fields.items()},
        "method": trial.study.method,
        **record.setting,
        "seed": trial.seeds[0],
        "split": "test" if record.phase == "confirm" else "validation",
    }
    return command("train", [f"{key}={spell(value)}" for key, value in keys.items()])


def resume_command(results: Results) -> str:
    """The last launch's command, for the place where the folder is now."""
    folder, arguments = results.store.folder, results.launches[-1].arguments
    kept = [word for word in arguments if not word.startswith(("out=", "name="))]
    return command("launch", [*kept, f"out={folder.parent}", f"name={folder.name}"])
