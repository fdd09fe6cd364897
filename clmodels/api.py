"""Training a sequence from Python in one call."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from clmodels.chance import why_no_intransigence
from clmodels.data import Sequence, load_sequence
from clmodels.errors import InputError, match_name
from clmodels.methods import make_method
from clmodels.methods.shared.method import Method
from clmodels.model import Model
from clmodels.networks.network import Network
from clmodels.outcome import Outcome, accuracy_figures
from clmodels.own_code import reference_to
from clmodels.probes import Probes
from clmodels.protocol import NormStats, Protocol, get_protocol
from clmodels.speed.acceleration import PLAIN, Acceleration
from clmodels.speed.devices import pick_device
from clmodels.training.checks import check_run
from clmodels.training.run import Run
from clmodels.training.start import start_training


@dataclass(frozen=True)
class Result:
    """A run's figures, in percentage points, and its trained network."""

    #: None with one task.
    forgetting: float | None
    #: None without a reference, or with one that is no better than a guess.
    intransigence: float | None
    final_accuracy: float
    single_head_accuracy: float
    confusion: float
    #: Row `i` lists tasks 0 to `i`, scored after learning task `i`.
    accuracy: list[list[float]] = field(repr=False)
    outcome: Outcome = field(repr=False)
    network: Network = field(repr=False)
    average_incremental_accuracy: float = field(repr=False)
    #: The network with its classes' names, to predict with and to save.
    model: Model = field(repr=False)
    learning_accuracy: float = field(repr=False)


def train(
    seq: str | Path | Sequence,
    method: str | Method = "vanilla",
    options: Mapping[str, object] | None = None,
    *,
    protocol: str | Protocol = "quick",
    seed: int = 0,
    split: str = "validation",
    reference: bool = True,
    norm_stats: NormStats = "shared",
    probes: Probes = Probes(),  # noqa: B008
    device: str = "auto",
    acceleration: Acceleration = PLAIN,
    data: str | Path | None = None,
    network: str | Callable[..., nn.Module] | None = None,
    own_rate: float | None = None,
) -> Result:
    """Train `method` through a sequence, and score it on the validation or the test split.

    `options` has keys such as "ewc.strength"; those left out take the protocol's defaults.
    `reference=False` saves about half the time, and leaves out the intransigence.
    """
    split = match_name(split, ("validation", "test"), "split")
    device = pick_device(device)
    sequence = load_sequence(seq, data) if isinstance(seq, str | Path) else seq
    if isinstance(protocol, str):
        protocol = get_protocol(protocol, sequence.name).replace(**sequence.protocol_fields)
    if network is not None:
        protocol = protocol.replace(network=reference_to(network) if callable(network) else network)
    if isinstance(method, str):
        method = make_method(method, options or {}, protocol)
    elif not isinstance(method, Method):
        raise InputError(f"{method!r} is not a method. Give a name or a Method instance.")
    elif options:
        raise InputError(
            "options can only be used with a method's name. For a Method instance, pass them to "
            "its constructor."
        )
    check_run(method, protocol, sequence.labels(protocol.scenario), norm_stats)

    source = method.unlabelled_source
    prepared = sequence.prepare(protocol, [seed], (split,), [source] if source else [])
    for note in prepared.notes:
        warnings.warn(note, stacklevel=2)
    start = partial(start_training, prepared, seed=seed, device=device, acceleration=acceleration)
    run = start(method, protocol, norm_stats=norm_stats, own_rate=own_rate, probes=probes)
    assert isinstance(run, Run)
    outcome = run.finish()
    joint = start(None, protocol).finish() if reference else None
    if joint:
        best, labels = joint.scores[split], prepared.labels()
        if why := why_no_intransigence(best.accuracy[-1], best.images, labels, protocol.scenario):
            warnings.warn(why, stacklevel=2)
            joint = None
    figures: dict[str, Any] = accuracy_figures(outcome, joint, split)
    return Result(
        forgetting=figures["forgetting"],
        intransigence=figures["intransigence"],
        final_accuracy=figures["final_accuracy"],
        single_head_accuracy=figures["single_head_accuracy"],
        confusion=figures["confusion"],
        accuracy=outcome.scores[split].accuracy,
        outcome=outcome,
        model=run.model(),
        network=run.network,
        average_incremental_accuracy=figures["average_incremental_accuracy"],
        learning_accuracy=figures["learning_accuracy"],
    )
