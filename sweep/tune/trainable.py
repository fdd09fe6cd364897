"""A run as a Tune trial."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

import ray
from ray import tune

from sweep.messages import Checkpoint, Finished
from sweep.store.records import RunSpec
from sweep.tune.environment import restore_home
from sweep.workload import Workload


class Trainer(Protocol):
    def train(
        self, spec: RunSpec, checkpoint: Checkpoint | None
    ) -> Iterator[Checkpoint | Finished]: ...


MakeTrainer = Callable[[Workload, Path], Trainer]


def make_worker(workload: Workload, folder: Path) -> Trainer:
    from sweep.worker import Worker  # PyTorch would delay the driver's start

    return Worker(workload, folder)


class RunTrainable(tune.Trainable):
    """Each step trains up to the next checkpoint, which goes to the driver with the step's result.

    Tune's own checkpoints would need storage that all nodes share.
    """

    def setup(self, config: dict[str, Any], **given: Any) -> None:
        restore_home()
        folder = Path(tempfile.mkdtemp(prefix="code-", dir=self.logdir))
        self._trainer: Trainer = given["make_trainer"](given["workload"], folder)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        spec = RunSpec.model_validate_json(new_config["spec"])
        checkpoint = new_config["checkpoint"]
        self._messages = self._trainer.train(spec, ray.get(checkpoint) if checkpoint else None)
        return True

    def step(self) -> dict[str, Any]:
        message = next(self._messages)
        # In a list, so that the searcher can take it out before Tune keeps the result for ever.
        return {"messages": [message], "done": isinstance(message, Finished)}

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([{"CPU": 1, "GPU": config["gpu_share"]}])
