import io
from dataclasses import dataclass
from statistics import fmean

import pytest
import torch
import torch.nn.functional as F

from clmodels import FirstTasks, InputError, Method, Reference, kept, option
from clmodels.testing import TOY, check_method
from clmodels.testing.simulated_gpu import SimulatedGpu
from clmodels.testing.toy import toy_run, toy_tasks
from clmodels.training import fast_steps, loop
from tests.clmodels.helpers import method, spy, trained
from tests.clmodels.training.test_direct_sgd import PLAIN_SGD

ENDS = [5, 8, 13, 16, 21, 24]  # three tasks of eight steps


def means_between(values, ends):
    return [fmean(values[start:end]) for start, end in zip([0, *ends], ends, strict=False)]


def assert_curve(curve, ends, values):
    assert [step for step, _ in curve] == ends
    assert [value for _, value in curve] == pytest.approx(values, rel=1e-3)


def test_each_point_is_the_mean_of_the_steps_since_the_last():
    task, extra = [], []

    def extra_loss(lesson, batch):
        task.append(F.cross_entropy(batch.logits, batch.targets).item())
        term = batch.features.square().mean() if batch.step % 2 else None
        extra.append(0 if term is None else term.item())
        if batch.step % 2:
            lesson.log("odd step", torch.tensor([batch.step]))
        return term

    logging_at_the_end = spy(extra_loss=extra_loss, after_task=lambda at: at.log("end", at.task))
    losses = trained(logging_at_the_end).outcome().losses
    assert list(losses) == ["task", "spy", "odd step", "end"]
    assert_curve(losses["task"], ENDS, means_between(task, ENDS))
    assert_curve(losses["spy"], ENDS, means_between(extra, ENDS))
    assert_curve(losses["odd step"], ENDS, [2, 6] * 3)
    assert losses["end"] == [(8, 0), (16, 1), (24, 2)]


def test_a_penalty_that_acts_on_the_gradient_has_its_value_recorded():
    ends = []
    run = trained(method("l2", strength=3) + spy(after_task=lambda at: ends.append(at.weights + 0)))
    curve = run.outcome().losses["l2"]
    assert [step for step, _ in curve] == ENDS[2:]
    assert curve[-1][1] == pytest.approx(3 * float((ends[2] - ends[1]).square().sum()), rel=1e-3)


@pytest.mark.parametrize("name", ["er", "derpp"])
def test_the_direct_step_records_what_autograd_does(name, monkeypatch):
    protocol = PLAIN_SGD.replace(batch_size=12)
    monkeypatch.setattr(fast_steps, "DIRECT_STRIDE", 1)
    direct = trained(name, protocol).outcome().losses
    monkeypatch.setattr(fast_steps, "DIRECT_STRIDE", 5)
    sampled = trained(name, protocol).outcome().losses
    monkeypatch.setattr(loop, "direct_step", lambda *_: None)
    plain = trained(name, protocol).outcome().losses
    assert list(direct) == list(plain)
    for key, curve in plain.items():
        assert_curve(direct[key], ENDS, [value for _, value in curve])
    assert sampled["task"] != direct["task"]
    assert fmean(v for _, v in sampled["task"]) == pytest.approx(
        fmean(v for _, v in direct["task"]), rel=0.2
    )


def test_curves_survive_a_save_at_any_step_and_a_shared_first_task():
    chosen = method("lwf+ewc+replay")
    whole, run = trained(chosen).outcome().losses, toy_run(chosen)
    assert set(whole) == {"task", "lwf", "ewc", "rehearsal"}
    while run.done < 3:
        run.advance(seconds=0)
        torch.save(run.state_dict(), file := io.BytesIO())
        run = toy_run(chosen)
        run.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert run.outcome().losses == whole
    cache = FirstTasks()
    trained("vanilla", first_tasks=cache)
    for _ in range(2):
        assert trained(chosen, first_tasks=cache).outcome().losses == whole


def test_the_reference_has_a_curve():
    curve = Reference(toy_tasks(TOY), TOY, seed=0).finish().losses["task"]
    assert [step for step, _ in curve] == ENDS
    assert curve[-1][1] < curve[0][1]


def test_logging_never_waits_for_the_device():
    def reads(log):
        hook = spy(observe=lambda lesson, batch: log and lesson.log("x", batch.logits.max()))
        with SimulatedGpu() as gpu:
            next(iter(toy_run(hook, device="meta")))
        return gpu.reads

    assert reads(log=True) == reads(log=False)


def test_a_logged_nan_is_no_divergence_and_is_left_out():
    def observe(lesson, batch):
        lesson.log("ratio", float("nan") if lesson.task else 1)

    assert trained(spy(observe=observe)).outcome().losses["ratio"] == [(5, 1), (8, 1)]


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (lambda lesson, batch: lesson.log("x", batch.logits), r"shape \(12, 2\)\. Give one number"),
        (lambda lesson, _: lesson.log("task", 1), "'task' is recorded already"),
        (lambda lesson, _: lesson.log("spy", 1), "'spy' is recorded already"),
        (lambda lesson, _: lesson.log(1.5, 1), "needs a name"),
        (lambda lesson, _: [lesson.log(f"x{n}", 1) for n in range(51)], "at most 50 names"),
    ],
)
def test_a_bad_log_is_refused(log, message):
    with pytest.raises(InputError, match=message):
        trained(spy(observe=log))


@dataclass
class PlainL2(Method):
    strength: float = option(1.0, "", at_least=0)
    anchor: torch.Tensor = kept()

    def after_task(self, lesson):
        self.anchor = lesson.weights.clone()

    def extra_loss(self, lesson, batch):
        if self.anchor is None:
            return torch.zeros((), device=lesson.device)
        return self.strength * (self.vector(lesson) - self.anchor).square().sum()

    def vector(self, lesson):
        return lesson.weights_with_grad()


class WithoutGradient(PlainL2):
    def vector(self, lesson):
        return lesson.weights


def test_a_penalty_on_weights_with_grad_trains_as_the_built_in_one():
    plain = TOY.replace(optimizer="sgd")
    own, built_in = trained(PlainL2(3.0), plain), trained(method("l2", strength=3), plain)
    torch.testing.assert_close(own.network.weights.vector, built_in.network.weights.vector)
    check_method(PlainL2())


def test_a_loss_without_a_gradient_is_refused_with_the_fix():
    with pytest.raises(InputError, match=r"without-gradient has no gradient.*weights_with_grad"):
        trained(WithoutGradient())
    trained(WithoutGradient(0.0))
