"""The one training loop."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from clmodels.errors import Diverged
from clmodels.methods.shared.lesson import Batch, Lesson
from clmodels.methods.shared.method import Method
from clmodels.networks.layers import watching
from clmodels.networks.optimizer import Optimizer
from clmodels.protocol import Protocol, is_own
from clmodels.speed.acceleration import PLAIN, Acceleration
from clmodels.speed.cuda_graph import GraphedStep, Inputs, Step
from clmodels.speed.devices import in_bf16

_READ_THE_STEP_NUMBER = {"der"}


#: Under norm_stats=per-task-affine, how much faster all that a task owns is learned.
OWN_RATE = 30.0


def train_steps(
    lesson: Lesson,
    parts: Sequence[Method],
    batches: Tensor,
    warmup_steps: int = 0,
    optimizer_state: list[list[Tensor]] | None = None,
    acceleration: Acceleration = PLAIN,
    on_graph_fault: Callable[[str], None] = lambda _fault: None,
) -> Iterator[int]:
    """Take a step for each row of `batches`, and yield how many are done.

    Nothing here waits for the device until the last step is over, but for a graph's check.
    """
    others = [*lesson.head.parameters(), *(p for part in parts for p in part.parameters())]
    lesson.optimizer = Optimizer(lesson.protocol, [lesson.weights, *others])
    lesson.optimizer.load(optimizer_state or [])
    lesson._observers = [
        part.after_extra_update for part in parts if part.overrides("after_extra_update")
    ]
    total_loss = torch.zeros((), device=lesson.device)
    lesson.network.train()

    def plain_step(step: int, inputs: Inputs) -> None:
        frozen, bf16 = step < warmup_steps, acceleration.precision == "bf16"
        loss = _loss(lesson, parts, *_forward(lesson, step, inputs, frozen=frozen, bf16=bf16))
        total_loss.add_(loss.detach())
        if frozen:
            gradients = torch.autograd.grad(loss, others, materialize_grads=True)
            lesson.optimizer.step(gradients, start=1)
        else:
            _update(lesson, parts, lesson.gradients(loss, others))

    full_step: Step = plain_step
    if acceleration.cuda_graph and can_capture(parts, lesson.protocol):
        changing = [total_loss, lesson.network, lesson.optimizer.state, parts]
        full_step = GraphedStep(plain_step, changing, on_graph_fault)

    for step, index in enumerate(batches.to(lesson.device)):
        inputs = [index, *(part.extra_images(lesson, step) for part in parts)]
        if step < warmup_steps:
            plain_step(step, inputs)
        else:
            full_step(step, inputs)
            for part in parts:
                part.after_step(lesson, step)
        yield step + 1

    if not (total_loss.isfinite() and lesson.network.is_finite()):
        raise Diverged(
            f"Training diverged: the loss or a weight was NaN or infinite after task "
            f"{lesson.task}. Try a lower learning rate or a lower strength."
        )


def _loss(lesson: Lesson, parts: Sequence[Method], batch: Batch, own: list[Batch]) -> Tensor:
    task_losses = (part.task_loss(lesson, seen) for part, seen in zip(parts, own, strict=True))
    loss = next((found for found in task_losses if found is not None), None)
    if loss is None:
        loss = F.cross_entropy(batch.logits, batch.targets)
    for part, seen in zip(parts, own, strict=True):
        if (extra := part.extra_loss(lesson, seen)) is not None:
            loss = loss + extra
    return loss


def _forward(
    lesson: Lesson, step: int, inputs: Inputs, *, frozen: bool, bf16: bool
) -> tuple[Batch, list[Batch]]:
    """The batch, and each method's view of it. Extra images share its pass, and so its norm."""
    index, *offered = inputs
    assert index is not None
    images = lesson.images(index)
    together = [images, *(extra for extra in offered if extra is not None)]
    dense: list[Tensor] = []
    watched = [layer.last for layer in lesson.network.layers if layer.dense]
    with (
        torch.set_grad_enabled(not frozen),
        watching(watched, lambda _module, _inputs, output: dense.append(output[: len(images)])),
        in_bf16(lesson.device) if bf16 else nullcontext(),
    ):
        output = lesson.network.features(torch.cat(together) if len(together) > 1 else images)
    if bf16:  # heads and losses stay in single precision
        output, dense = output.float(), [layer.float() for layer in dense]
    pieces = iter(torch.split(output, [len(piece) for piece in together]))
    features = next(pieces)
    batch = Batch(
        step, index, images, lesson.targets[index], features, lesson.head(features), dense
    )
    return batch, [
        batch if extra is None else replace(batch, extra_features=next(pieces)) for extra in offered
    ]


def _update(lesson: Lesson, parts: Sequence[Method], gradients: list[Tensor]) -> None:
    of_loss = adjusted = gradients[0]
    for part in parts:
        adjusted = part.adjust_gradient(lesson, adjusted)
    observers = [part for part in parts if part.overrides("after_update")]
    before = lesson.weights.clone() if observers else None
    places = lesson.network.affine_places
    if places is None or lesson.task == 0:
        lesson.optimizer.step([adjusted, *gradients[1:]])
    else:  # no earlier task reads this one's scale and shift, so no anchor holds them back
        with _hastening(lesson, places):
            lesson.optimizer.step([adjusted.index_copy(0, places, of_loss[places]), *gradients[1:]])
    if before is not None:
        change = torch.sub(lesson.weights, before, out=before)
        for part in observers:
            part.after_update(lesson, of_loss, change)


@contextmanager
def _hastening(lesson: Lesson, places: Tensor) -> Iterator[None]:
    """Stretch an update of the head, and of the backbone's weights at `places`, by `OWN_RATE`."""
    head = [parameter.detach() for parameter in lesson.head.parameters()]
    affine_before, head_before = lesson.weights[places], [tensor.clone() for tensor in head]
    yield
    lesson.weights.index_copy_(0, places, affine_before.lerp(lesson.weights[places], OWN_RATE))
    for tensor, before in zip(head, head_before, strict=True):
        torch.lerp(before, tensor, OWN_RATE, out=tensor)


def can_capture(parts: Sequence[Method], protocol: Protocol) -> bool:
    """Not a user's code: it may depend on the step in ways that a few steps don't show."""
    return not is_own(protocol.network) and all(
        type(part).__module__.startswith("clmodels.methods.")
        and part.name not in _READ_THE_STEP_NUMBER
        for part in parts
    )
