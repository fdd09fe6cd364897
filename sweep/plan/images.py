"""The images of a sweep, and all else that its workers are given."""

from collections.abc import Iterable, Mapping

from clmodels.data import Prepared, Sequence, load_sequence
from clmodels.errors import InputError
from clmodels.protocol import Protocol
from sweep.keys.durations import seconds
from sweep.plan.job import Job
from sweep.store.records import SPLITS, Header, Phase
from sweep.worker.inputs import WorkerInputs

#: By sequence and phase.
SweepImages = dict[tuple[str, Phase], Prepared]
#: Scoring halfway through each task serves two figures and no verdict, so a few seeds are enough.
_FEW_SEEDS = 5


def prepare_images(
    loaded: Mapping[str, Sequence],
    protocols: Mapping[str, Protocol],
    header: Header,
    confirm_on: Iterable[str],
    confirm: int,
    unlabelled: tuple[str, ...],
) -> SweepImages:
    """The images of every run that a sweep can ask for."""
    needs: list[tuple[str, Phase, int]] = [(header.sequence, "search", header.seeds or 1)]
    needs += [(name, "confirm", confirm) for name in confirm_on if confirm]
    return {
        (name, phase): loaded[name].prepare(
            protocols[name], header.seeds_of(phase, count), SPLITS[phase], unlabelled
        )
        for name, phase, count in needs
    }


def worker_inputs(job: Job, images: SweepImages | None = None) -> WorkerInputs:
    """Without the plan's `images`, as on a cluster's head, they are read from the job's sources."""
    return WorkerInputs(
        sequences={record.name: record for record in job.sequences},
        images=images or _read_images(job),
        identities={study.id: study.code for study in job.studies},
        code=job.code,
        backbone=job.backbone.read() if job.backbone else {},
        network_code=job.header.network_code,
        device=job.device,
        acceleration=job.acceleration,
        checkpoint_seconds=seconds(job.scheduling.checkpoint_every, "checkpoint_every"),
        keep_models=job.scheduling.keep_models,
        threads=job.scheduling.cpus_per_trial,
        search_drift="kl_drift" in job.header.objectives,
        halfway_seeds=_halfway_seeds(job),
    )


def _halfway_seeds(job: Job) -> range:
    count = _FEW_SEEDS if job.header.spread else job.launch.confirm
    return job.header.seeds_of("confirm", count if job.score_halfway else 0)


def _read_images(job: Job) -> SweepImages:
    loaded = {name: load_sequence(source.seq, source.data) for name, source in job.sources.items()}
    for record in job.sequences:
        if loaded[record.name].fingerprint(record.protocol) != record.fingerprint:
            raise InputError(
                f"The data of {record.name} changed while the sweep was starting. Run the command "
                "again when the files are no longer being changed."
            )
    protocols, launch = {record.name: record.protocol for record in job.sequences}, job.launch
    return prepare_images(
        loaded, protocols, job.header, launch.confirm_on, launch.confirm, job.unlabelled
    )
