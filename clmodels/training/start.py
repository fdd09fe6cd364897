"""From prepared images to a run or a reference that is ready to train."""

from clmodels.data import Prepared
from clmodels.methods.shared.method import Method
from clmodels.probes import Probes
from clmodels.protocol import NormStats, Protocol
from clmodels.speed.acceleration import Acceleration
from clmodels.training.first_tasks import FirstTasks
from clmodels.training.reference import Reference
from clmodels.training.run import Run


def start_training(
    images: Prepared,
    method: Method | None,
    protocol: Protocol,
    *,
    seed: int,
    device: str,
    acceleration: Acceleration,
    norm_stats: NormStats = "shared",
    own_rate: float | None = None,
    probes: Probes = Probes(),  # noqa: B008
    first_tasks: FirstTasks | None = None,
) -> Run | Reference:
    """Without a method, it is the reference. `clmodels.train` and every command start here."""
    tasks = images.shared_tasks(seed)
    if method is None:
        return Reference(tasks, protocol, seed=seed, device=device, acceleration=acceleration)
    source = method.unlabelled_source
    return Run(
        tasks,
        method,
        protocol,
        seed=seed,
        norm_stats=norm_stats,
        own_rate=own_rate,
        device=device,
        acceleration=acceleration,
        probes=probes,
        unlabelled=images.unlabelled(source, seed) if source else None,
        first_tasks=first_tasks,
    )
