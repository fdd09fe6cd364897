"""The head's Ray jobs. A sweep's driver is one, and its labels say which launch it came from."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from sweep.cluster.unfinished import ClusterLaunch
from sweep.errors import SweepError
from sweep.plan.job import Job


@dataclass(frozen=True)
class RayJob:
    id: str
    labels: dict[str, str]
    running: bool = True
    #: Its process's exit status, once it has one. Below zero, the signal that killed it.
    status: int | None = None
    message: str | None = None

    @classmethod
    def of(cls, job: Job) -> "RayJob":
        cluster_launch = ClusterLaunch(sequence=job.header.sequence, launched=job.launch.created)
        labels = {
            "sweep": job.store.name,
            "arguments": json.dumps(job.arguments),
            "whereabouts": cluster_launch.model_dump_json(),
        }
        return cls(f"sweep-{job.launch.id}", labels)

    @property
    def sweep(self) -> str | None:
        """None for a job that something else started."""
        return self.labels.get("sweep") if "whereabouts" in self.labels else None

    @property
    def arguments(self) -> list[str]:
        return list(json.loads(self.labels["arguments"]))

    @property
    def cluster_launch(self) -> ClusterLaunch:
        return ClusterLaunch.model_validate_json(self.labels["whereabouts"])


def latest_by_sweep(jobs: Iterable[RayJob]) -> dict[str, RayJob]:
    """Of two launches at once the first runs, and the driver's lock refuses the second."""
    latest: dict[str, RayJob] = {}
    for job in jobs:
        if job.sweep and not (job.sweep in latest and latest[job.sweep].running):
            latest[job.sweep] = job
    return latest


def exit_status(job: RayJob | None) -> int:
    """That of a driver that has ended. None stands for a job that Ray no longer knows."""
    if job and job.status is not None and job.status >= 0:
        return job.status
    cause = (job.message or "").partition("\n")[0] if job else "Ray was stopped or restarted"
    raise SweepError(
        f"The driver on the cluster's head has died ({cause.rstrip('.')}). The finished trials "
        "have been copied, and the same command resumes the sweep."
    )
