"""Training a sequence from Python in one call."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from clmodels import metrics
from clmodels.acceleration import PLAIN, Acceleration
from clmodels.data import Sequence, load_sequence
from clmodels.devices import pick_device
from clmodels.errors import InputError, match_name
from clmodels.methods import make_method
from clmodels.methods.base import Method
from clmodels.network import Network
from clmodels.outcome import Outcome
from clmodels.probes import Probes
from clmodels.protocol import NormStats, Protocol, get_protocol
from clmodels.reference import Reference
from clmodels.run import Run, check_run


@dataclass(frozen=True)
class Result:
    """A run's figures, in percentage points, and its trained network."""

    #: None with one task.
    forgetting: float | None
    #: None without a reference.
    intransigence: float | None
    final_accuracy: float
    single_head_accuracy: float
    confusion: float
    #: Row `i` lists tasks 0 to `i`, scored after learning task `i`.
    accuracy: list[list[float]] = field(repr=False)
    outcome: Outcome = field(repr=False)
    network: Network = field(repr=False)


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
    if isinstance(method, str):
        method = make_method(method, options or {}, protocol)
    elif not isinstance(method, Method):
        raise InputError(f"{method!r} is not a method. Give a name or a Method instance.")
    elif options:
        raise InputError(
            "options can only be used with a method's name. For a Method instance, pass them to "
            "its constructor."
        )
    check_run(method, protocol)

    source = method.unlabelled_source
    prepared = sequence.prepare(protocol, [seed], (split,), [source] if source else [])
    for note in prepared.notes:
        warnings.warn(note, stacklevel=2)
    tasks = prepared.tasks(seed)
    unlabelled = prepared.unlabelled(source, seed) if source else None
    run = Run(
        tasks, method, protocol,
        seed=seed, norm_stats=norm_stats, device=device, probes=probes, unlabelled=unlabelled,
        acceleration=acceleration,
    )  # fmt: skip
    outcome = run.finish()
    accuracy, single_head = outcome.scores[split].accuracy, outcome.scores[split].single_head[-1]
    intransigence = None
    if reference:
        joint = Reference(
            tasks, protocol, seed=seed, device=device, acceleration=acceleration
        ).finish()
        intransigence = metrics.intransigence(accuracy, joint.scores[split].accuracy[0])
    final, single = metrics.final_accuracy(accuracy), fmean(single_head)
    return Result(
        forgetting=metrics.forgetting(accuracy),
        intransigence=intransigence,
        final_accuracy=final,
        single_head_accuracy=single,
        confusion=final - single,
        accuracy=accuracy,
        outcome=outcome,
        network=run.network,
    )
