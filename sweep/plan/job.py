"""All that a driver needs to run a sweep, checked and as plain data that can travel."""

from pathlib import Path

from clmodels.speed.acceleration import Acceleration
from sweep.keys.settings import Device, Scheduling
from sweep.plan.backbone import Backbone
from sweep.store.folder import Store
from sweep.store.records import Header, LaunchRecord, Model, SequenceRecord, StudyRecord
from sweep.worker.own_code import CodeBundle


class SequenceLocation(Model):
    """Where the driver finds one sequence: the `seq` and `data` to load it with."""

    seq: str
    data: str | None


class Job(Model):
    #: `<out>/<name>`.
    folder: Path
    header: Header
    sequences: tuple[SequenceRecord, ...]
    studies: tuple[StudyRecord, ...]
    launch: LaunchRecord
    #: Names of search trials to confirm besides the fronts' points.
    confirm_trials: tuple[str, ...]
    score_halfway: bool = True
    #: By sequence name.
    sources: dict[str, SequenceLocation]
    #: The sources of unlabelled images that the methods need.
    unlabelled: tuple[str, ...]
    #: The user's own methods and network, so that workers need no shared file system.
    code: CodeBundle
    backbone: Backbone | None = None
    #: The text of the sequences' files, by the path of their copies in the folder.
    sequence_texts: dict[str, str] = {}  # noqa: RUF012
    device: Device
    acceleration: Acceleration
    scheduling: Scheduling
    #: The Ray to join. Without one, the driver starts its own on loopback.
    address: str | None
    #: What the cluster can grow to: each node type's resources, and "count", its most nodes.
    #: Empty where the nodes that are up are all there will be.
    node_types: tuple[dict[str, float], ...] = ()

    @property
    def store(self) -> Store:
        return Store(self.folder)
