"""What a run and a reference share: going task by task, timing, and saving between tasks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from clmodels.data import Task
from clmodels.errors import InputError
from clmodels.networks.network import Network
from clmodels.outcome import Outcome
from clmodels.protocol import Protocol
from clmodels.speed.acceleration import PLAIN, Acceleration
from clmodels.speed.devices import computing, flushing_denormals, keep_freed_memory
from clmodels.tensors.state import snapshot
from clmodels.tensors.streams import seeded
from clmodels.training.stopwatch import Stopwatch


class Training(ABC):
    """Iterate to train: it yields the number of tasks done after each, and goes on from there."""

    def __init__(
        self,
        tasks: Sequence[Task],
        protocol: Protocol,
        seed: int,
        device: str,
        acceleration: Acceleration = PLAIN,
    ) -> None:
        _check(tasks, protocol)
        keep_freed_memory()
        self.tasks = list(tasks)
        self.protocol = protocol
        self.seed = seed
        self.network = Network(protocol, seed, device)
        self.device = self.network.device
        self.acceleration = acceleration if self.device.type == "cuda" else PLAIN
        #: Why the CUDA graph was given up, if it was.
        self.graph_fault: str | None = None
        self.done = 0
        self._stopwatch = Stopwatch(self.device)
        self._optimizer_state: list[list[Tensor]] = []

    def __iter__(self) -> Iterator[int]:
        while self.done < len(self.tasks):
            self._advance()
            yield self.done

    def _advance(self) -> None:
        with (
            flushing_denormals(),
            computing(self.device, self.acceleration),
            seeded(self.device, self.seed, "steps", self.done),
            self._stopwatch.running(),
        ):
            self._learn(self.done)
        self.network.eval()
        self.done += 1

    def _give_up_graph(self, fault: str) -> None:
        self.graph_fault = fault
        self.acceleration = replace(self.acceleration, cuda_graph=False)

    def finish(self) -> Outcome:
        """Train whatever is left, and return the outcome."""
        for _ in self:
            pass
        return self.outcome()

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that the next task needs, which `weights_only=True` can load."""
        return {
            "done": self.done,
            "seconds": self._stopwatch.seconds,
            "network": self.network.checkpoint(),
            "optimizer": snapshot(self._optimizer_state),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.done, self._stopwatch.seconds = state["done"], state["seconds"]
        self.network.restore(state["network"])
        self.network.eval()
        self._optimizer_state = snapshot(state["optimizer"])

    @abstractmethod
    def outcome(self) -> Outcome:
        """What has been measured so far."""

    @abstractmethod
    def _learn(self, task: int) -> None: ...


def _check(tasks: Sequence[Task], protocol: Protocol) -> None:
    if not tasks:
        raise InputError("There is no task to learn. Give at least one.")
    shape = (protocol.image_size, protocol.image_size, protocol.channels)
    for task in tasks:
        if not len(task.train.pixels):
            raise InputError(f"Task {task.name} has no training image. Give it at least one.")
        if task.train.pixels.shape[1:] != shape:
            raise InputError(
                f"Task {task.name} has images of shape {task.train.pixels.shape[1:]}, but the "
                f"protocol asks for {shape}. Prepare the sequence with the same protocol."
            )
