"""What `seconds` counts, on a clock that moves only when told to."""

from types import SimpleNamespace

import pytest
import torch

from clmodels import FirstTasks, Probes, Reference
from clmodels.methods.ewc import EWC
from clmodels.networks.optimizer import Optimizer
from clmodels.probes.drift import DriftProbe
from clmodels.probes.units import UnitProbe
from clmodels.testing import TOY
from clmodels.testing.toy import toy_tasks
from clmodels.training.scoring import Scorer
from clmodels.training.task_by_task import Stopwatch
from tests.clmodels.helpers import trained

STEPS = 3 * TOY.steps


@pytest.fixture
def clock(monkeypatch):
    """A step takes 1 s, a Fisher pass 100 s, and each scoring or probe 10,000 s."""
    clock = SimpleNamespace(now=0)

    def takes(owner, name, seconds):
        real = getattr(owner, name)

        def slow(*arguments, **keywords):
            clock.now += seconds
            return real(*arguments, **keywords)

        monkeypatch.setattr(owner, name, slow)

    takes(Optimizer, "step", 1)
    takes(EWC, "estimate_importance", 100)
    for owner, name in (Scorer, "hits"), (DriftProbe, "after_task"), (UnitProbe, "after_task"):
        takes(owner, name, 10_000)
    monkeypatch.setattr("clmodels.training.task_by_task.perf_counter", lambda: clock.now)
    return clock


def test_a_run_counts_steps_and_the_methods_work_whether_or_not_they_are_shared(clock):
    shared = {"probes": Probes(every=3, drift=True, units=True), "first_tasks": FirstTasks()}
    runs = [trained(name, **shared) for name in ("vanilla", "ewc", "ewc")]
    assert [run.outcome().seconds for run in runs] == [STEPS, STEPS + 300, STEPS + 300]
    assert clock.now > 100_000


def test_the_reference_counts_its_steps_alone(clock):
    assert Reference(toy_tasks(TOY), TOY, seed=0).finish().seconds == STEPS
    assert clock.now == STEPS + 10_000


def test_steps_still_queued_on_a_gpu_count_as_training(clock, monkeypatch):
    queued = []

    def synchronize(_device):
        clock.now += sum(queued)
        queued.clear()

    monkeypatch.setattr(torch.accelerator, "synchronize", synchronize)
    stopwatch = Stopwatch(torch.device("cuda"))
    with stopwatch.running():
        queued.append(5)
        with stopwatch.paused():
            queued.append(70)
    assert stopwatch.seconds == 5
