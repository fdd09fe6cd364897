"""What only a real GPU can show."""

import pytest
import torch

from benchmarks import gpu
from clmodels import Acceleration
from clmodels.methods import method_names
from clmodels.testing.toy import toy_run
from tests.clmodels.helpers import method, spy

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA device.")


@pytest.mark.parametrize("name", method_names())
def test_a_method_matches_the_cpu_repeats_and_is_captured(name):
    line, well = gpu.check(name, "cuda")
    assert well, line


@pytest.mark.parametrize("name", [name for name in method_names() if name != "vanilla"])
def test_no_step_waits(name):
    def after_step(lesson, step):
        torch.cuda.set_sync_debug_mode("error" if step < lesson.protocol.steps - 1 else "default")

    try:
        outcome = toy_run(method(name) + spy(after_step=after_step), device="cuda").finish()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(outcome.scores["validation"].accuracy) == 3


def test_a_capture_that_fails_leaves_the_device_usable(monkeypatch):
    monkeypatch.setattr("clmodels.training.loop.can_capture", lambda *_: True)
    reading = spy(extra_loss=lambda _, batch: batch.features.mean() * batch.logits.mean().item())
    plain, graphed = (
        toy_run(reading, device="cuda", acceleration=Acceleration("float32", graph, True))
        for graph in (False, True)
    )
    plain.finish()
    with pytest.warns(RuntimeWarning, match="The CUDA graph is not used"):
        graphed.finish()
    assert torch.equal(plain.network.weights.vector, graphed.network.weights.vector)
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
