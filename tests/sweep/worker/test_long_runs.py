"""A worker reports and saves within a task."""

from dataclasses import replace

import pytest
import torch

from sweep.driver.drive import open_results
from sweep.plan.job import worker_inputs
from sweep.search.run_queue import RunQueue
from sweep.store.checkpoints import Checkpoint
from sweep.worker import training
from sweep.worker.messages import Position
from tests.sweep.in_process import plan

KEYS = "seq=digits-2", "protocol=der-mnist", "protocol.train_images=15", "protocol.refit=false"


@pytest.fixture
def start(here, monkeypatch):
    """The worker pauses after every step. Gives the worker, and the reference's and ER's specs."""
    monkeypatch.setattr(training, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(training, "REPORT_SECONDS", 0)

    def make(*keys):
        job = plan(*KEYS, "methods=er", "buffer=20", "seeds=0", "confirm=1", *keys)
        queue = RunQueue(open_results(job), job.launch)
        return training.Worker(worker_inputs(job), here), [queue.next_run(), queue.next_run()]

    yield make
    torch.set_num_threads(1)


def test_it_says_which_step_it_has_reached(start):
    worker, specs = start()
    (spec,) = [spec for spec in specs if spec.method]
    positions = [each for each in worker.train(spec, None) if isinstance(each, Position)]
    assert positions[:4] == [Position(0, 5, step, 3) for step in (1, 2, 3)] + [Position(1, 5, 1, 3)]


def test_a_run_goes_on_from_any_checkpoint_to_the_same_result(start):
    worker, specs = start("checkpoint_every=0s")
    for spec in specs:
        *messages, whole = worker.train(spec, None)
        checkpoints = [each for each in messages if isinstance(each, Checkpoint)]
        assert len(checkpoints) >= 15
        for checkpoint in checkpoints[1::5]:
            *_, resumed = worker.train(spec, checkpoint)
            found, expected = (replace(end.record.outcome, seconds=0) for end in (resumed, whole))
            assert found == expected


def test_cpus_per_trial_is_the_number_of_threads(start):
    worker, (spec, _) = start("cpus_per_trial=2")
    *_, finished = worker.train(spec, None)
    assert finished.record.environment["threads"] == 2
