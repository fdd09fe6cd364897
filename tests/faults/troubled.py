"""Users' own methods that misbehave, or that let a test see and hold their progress."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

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
