"""What a worker sends to the driver. The two need share no file system."""

from dataclasses import dataclass

from sweep.store.checkpoints import Checkpoint
from sweep.store.records import RunRecord


@dataclass(frozen=True)
class Finished:
    record: RunRecord
    #: The final weights, if the user asked to keep them.
    model: bytes | None = None


@dataclass(frozen=True)
class DeviceFault:
    """The device that the worker was given does not work. That ends the sweep."""

    message: str


Message = Checkpoint | Finished | DeviceFault
