"""One run in this process, for `sweep.train`. It trains exactly as a sweep's worker does."""

import dataclasses
import time
from typing import Any

import torch
from rich.console import Console
from rich.markup import escape
from rich.progress import Progress, TextColumn

import clmodels
from clmodels.chance import why_no_intransigence
from clmodels.data import load_sequence
from clmodels.data.sequencefile import sequence_name
from clmodels.errors import Diverged, InputError
from clmodels.outcome import Outcome
from clmodels.pretrained.loading import pinned
from clmodels.speed.devices import pick_device
from sweep.cli.overview import print_images, warn_of
from sweep.errors import SweepError
from sweep.keys.settings import TrainSettings
from sweep.plan.keys import Keys
from sweep.plan.methods import read_variants
from sweep.plan.studies import checked_method
from sweep.results.measures import run_figures
from sweep.worker.messages import Position
from sweep.worker.training import Choice, all_probes, start_run


def train_once(keys: Keys[TrainSettings], console: Console) -> dict[str, Any]:
    """The run's figures, its accuracy matrix and its whole setting."""
    settings = keys.settings()
    device = pick_device(settings.device)
    protocol_name = keys.protocol_name(has_gpu=device == "cuda")
    variant, *others = read_variants(settings.method, keys.pins)
    if others:
        raise InputError(
            f"method={settings.method} names several methods, but sweep.train trains only one. "
            "Give one, or combine them with +."
        )
    protocol = keys.protocol(protocol_name, sequence_name(keys.seq), {})
    setting = variant.defaults(protocol)
    source = checked_method(variant, setting, protocol).unlabelled_source

    sequence = load_sequence(keys.seq, settings.data)
    protocol = pinned(keys.protocol(protocol_name, sequence.name, sequence.protocol_fields))
    checked_method(variant, setting, protocol, sequence.labels(protocol.scenario)[: settings.tasks])
    count = settings.tasks or len(sequence)
    if count > len(sequence):
        raise InputError(
            f"tasks={count} is not allowed: {sequence.name} has {len(sequence)} tasks."
        )
    images = sequence.prepare(
        protocol, [settings.seed], [settings.split], [source] if source else []
    )
    images = images.first(min(count, len(images.summary())))
    console.print(
        f"{variant.label} on seq={sequence.name} protocol={protocol.name} device={device}"
    )
    print_images(images, console)
    warn_of(images.notes)

    def train(choice: Choice | None, title: str) -> Outcome:
        probes = all_probes(protocol) if settings.probes else clmodels.Probes()
        run = start_run(
            choice,
            images,
            protocol,
            seed=settings.seed,
            device=device,
            acceleration=settings.acceleration,
            probes=probes,
        )
        try:
            follow(run, title, console, each_task=choice is not None)
        except Diverged as error:
            raise SweepError(
                f"The run of {title} diverged: {error} Its last losses: {_latest_losses(run)}."
            ) from error
        return run.outcome()

    torch.set_num_threads(settings.threads)
    outcome = train(Choice(variant.method, setting), variant.label)
    reference = train(None, "the reference") if settings.reference else None
    scores = outcome.scores[settings.split]
    best = reference.scores[settings.split] if reference else None
    unsound = best and why_no_intransigence(
        best.accuracy[-1], best.images, images.labels(), protocol.scenario
    )
    measured = dataclasses.asdict(outcome)
    probed = {name: measured[name] for name in ("drift", "free_capacity", "units")}
    probed["during"] = measured["scores"][settings.split]["during"]
    return {
        **run_figures(outcome, None if unsound else reference, settings.split),
        "accuracy": scores.accuracy,
        "losses": outcome.losses,
        "reference_accuracy": best.accuracy[-1] if best else None,
        "reference_fault": unsound,
        **(probed if settings.probes else {}),
        "seq": sequence.name,
        "method": variant.label,
        "setting": setting,
        "protocol": dataclasses.asdict(protocol),
        "seed": settings.seed,
        "split": settings.split,
        "device": device,
    }


def follow(
    run: clmodels.Run | clmodels.Reference, title: str, console: Console, *, each_task: bool
) -> None:
    """A bar on a terminal, and a line each minute in a piped log. Both show the latest losses."""
    tasks, printed = len(run.tasks), time.monotonic()
    columns = *Progress.get_default_columns(), TextColumn("{task.fields[losses]}", markup=False)
    silent = console.is_jupyter or not console.is_terminal
    with Progress(*columns, console=console, transient=True, disable=silent) as progress:
        bar = progress.add_task(escape(title), total=tasks, losses="")
        while run.done < tasks:
            run.advance(seconds=0.25)
            losses = _latest_losses(run)
            progress.update(bar, completed=run.done + run.step / max(run.steps, 1), losses=losses)
            if silent and run.step and time.monotonic() - printed >= 60:
                position = Position(run.done, tasks, run.step, run.steps)
                console.print(f"{title}: {position}. {losses}".strip(), soft_wrap=True)
                printed = time.monotonic()
            if each_task and losses and not run.step:
                console.print(f"Losses at the end of task {run.done - 1}: {losses}", soft_wrap=True)


def _latest_losses(run: clmodels.Run | clmodels.Reference) -> str:
    points = {name: curve[-1] for name, curve in run.losses.items()}
    now = max((step for step, _ in points.values()), default=0)
    return ", ".join(f"{name} {value:.3g}" for name, (step, value) in points.items() if step == now)
