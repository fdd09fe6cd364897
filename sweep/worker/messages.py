"""What a worker sends to the driver. The two need share no file system."""

from dataclasses import dataclass

from sweep.store.checkpoints import Checkpoint
from sweep.store.records import RunRecord


@dataclass(frozen=True)
class Finished:
    record: RunRecord
    #: The final weights, if the user asked to keep them.
    model: bytes | None = None
    #: What belongs in the record's `log`.
    output: str = ""


@dataclass(frozen=True)
class DeviceFault:
    """The device that the worker was given does not work."""

    message: str
    #: Its memory is full, which may pass. The run then waits its turn again.
    is_full: bool = False


@dataclass(frozen=True)
class Position:
    """How far a long run has come."""

    task: int
    tasks: int
    step: int
    steps: int

    def __str__(self) -> str:
        return f"step {self.step:,} of {self.steps:,}, with {self.task} of {self.tasks} tasks done"


#: After these, the run goes on.
Underway = Checkpoint | Position
Message = Underway | Finished | DeviceFault
