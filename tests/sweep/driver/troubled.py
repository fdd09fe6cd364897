"""Users' own methods that misbehave, or that let a test see and hold their progress."""

import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import torch

import clmodels


@dataclass
class Watched(clmodels.AnchoredPenalty):
    """Writes "PID STRENGTH TASK" to $JOURNAL at each task, and waits while a hold file is there."""

    search_space = {"strength": {"low": 0.01, "high": 100, "scale": "log"}}  # noqa: RUF012

    def before_task(self, lesson):
        if "JOURNAL" not in os.environ:
            return
        journal = Path(os.environ["JOURNAL"])
        with journal.open("a") as file:
            print(os.getpid(), self.strength, lesson.task, file=file)
        time.sleep(0.1)
        while journal.with_name(f"hold-{self.strength:g}-{lesson.task}").exists():
            time.sleep(0.1)

    def estimate_importance(self, lesson):
        return lesson.weights.new_ones(())


@dataclass
class Broken(Watched):
    def estimate_importance(self, lesson):
        raise ZeroDivisionError(f"a slip at strength {self.strength}")


@dataclass
class Unstable(Watched):
    def extra_loss(self, lesson, batch):
        return batch.logits.sum() * float("nan") if self.strength > 50 else None


@dataclass
class Exiting(Watched):
    def estimate_importance(self, lesson):
        sys.exit("no config file")


@dataclass
class Unloadable(Watched):
    def load_kept_state(self, state):
        raise KeyError("a key of another version")


def failing_network(*shape):
    return FailsInTraining(torch.nn.Flatten(), torch.nn.Linear(64, 8))


class FailsInTraining(torch.nn.Sequential):
    def forward(self, images):
        if "SWEEP_USER_HOME" in os.environ:  # only on a worker
            raise ValueError("a slip in the network")
        return super().forward(images)
