"""What every worker of a sweep needs. It travels once, through Ray's object store."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from clmodels.acceleration import PLAIN, Acceleration
from clmodels.data import Prepared, Sequence, load_sequence
from clmodels.errors import InputError
from clmodels.outcome import Outcome
from sweep.job import Job
from sweep.own_code import CodeBundle
from sweep.results import SPLITS, seeds_of
from sweep.settings import Device, seconds
from sweep.store.records import Header, Phase, RunRecord, RunSpec, SequenceRecord, Verdict, digest
from sweep.store.revisions import current_revisions


@dataclass(frozen=True)
class Workload:
    sequences: dict[str, SequenceRecord]
    #: By sequence and phase. The search's hold no test image.
    images: dict[tuple[str, Phase], Prepared]
    #: By study id.
    identities: dict[str, dict[str, str]] = field(default_factory=dict)
    code: CodeBundle = field(default_factory=CodeBundle)
    network_code: str | None = None
    device: Device = "cpu"
    acceleration: Acceleration = PLAIN
    checkpoint_seconds: float = float("inf")
    keep_models: bool = False
    #: Whether the search needs the drift probe for an objective.
    search_drift: bool = False
    score_halfway: bool = True

    def record(
        self, spec: RunSpec, verdict: Verdict, outcome: Outcome | None = None, **details: Any
    ) -> RunRecord:
        sequence = self.sequences[spec.sequence]
        rate = spec.setting.get("learning_rate")
        return RunRecord(
            spec=spec,
            verdict=verdict,
            outcome=outcome,
            protocol=sequence.protocol.replace(learning_rate=rate) if rate else sequence.protocol,
            fingerprint=sequence.fingerprint,
            code=self._code(spec),
            **details,
        )

    def owner(self, spec: RunSpec) -> str:
        """A name for all that a run's result depends on, which its checkpoint must share."""
        sequence = self.sequences[spec.sequence]
        how = asdict(sequence.protocol), self.network_code, self.device, self.acceleration.precision
        return digest(spec.key, sequence.fingerprint, self._code(spec), how)

    def _code(self, spec: RunSpec) -> dict[str, str]:
        shared = current_revisions(self.sequences[spec.sequence].protocol)
        return self.identities.get(spec.study or "", {}) | shared


def prepare_images(
    loaded: Mapping[str, Sequence],
    records: Iterable[SequenceRecord],
    header: Header,
    confirm_on: Iterable[str],
    confirm: int,
    unlabelled: tuple[str, ...],
) -> dict[tuple[str, Phase], Prepared]:
    """The images of every run that a sweep can ask for."""
    protocols = {record.name: record.protocol for record in records}
    needs: list[tuple[str, Phase, int]] = [(header.sequence, "search", header.seeds or 1)]
    needs += [(name, "confirm", confirm) for name in confirm_on if confirm]
    return {
        (name, phase): loaded[name].prepare(
            protocols[name], seeds_of(phase, count), SPLITS[phase], unlabelled
        )
        for name, phase, count in needs
    }


def load_workload(job: Job) -> Workload:
    loaded = {name: load_sequence(source.seq, source.data) for name, source in job.sources.items()}
    for record in job.sequences:
        if loaded[record.name].fingerprint() != record.fingerprint:
            raise InputError(f"The data of {record.name} changed while the sweep was starting.")
    launch = job.launch
    images = prepare_images(
        loaded, job.sequences, job.header, launch.confirm_on, launch.confirm, job.unlabelled
    )
    return Workload(
        sequences={record.name: record for record in job.sequences},
        images=images,
        identities={study.id: study.code for study in job.studies},
        code=job.code,
        network_code=job.header.network_code,
        device=job.device,
        acceleration=job.acceleration,
        checkpoint_seconds=seconds(job.scheduling.checkpoint_every, "checkpoint_every"),
        keep_models=job.scheduling.keep_models,
        search_drift="kl_drift" in job.header.objectives,
        score_halfway=job.score_halfway,
    )
