"""The one training loop."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from clmodels.errors import Diverged
from clmodels.layers import watching
from clmodels.lesson import Batch, Lesson
from clmodels.methods.base import Method
from clmodels.optimizer import Optimizer


def train_steps(
    lesson: Lesson,
    parts: Sequence[Method],
    batches: Tensor,
    warmup_steps: int = 0,
    optimizer_state: list[list[Tensor]] | None = None,
) -> Iterator[int]:
    """Take a step for each row of `batches`, and yield how many are done.

    Nothing here waits for the device until the last step is over.
    """
    others = [*lesson.head.parameters(), *(p for part in parts for p in part.parameters())]
    lesson.optimizer = Optimizer(lesson.protocol, [lesson.weights, *others])
    lesson.optimizer.load(optimizer_state or [])
    total_loss = torch.zeros((), device=lesson.device)
    lesson.network.train()

    for step, index in enumerate(batches.to(lesson.device)):
        frozen = step < warmup_steps
        loss = _loss(lesson, parts, *_forward(lesson, parts, step, index, frozen))
        total_loss += loss.detach()
        if frozen:
            gradients = torch.autograd.grad(loss, others, materialize_grads=True)
            lesson.optimizer.step(gradients, start=1)
        else:
            _update(lesson, parts, lesson.gradients(loss, others))
            for part in parts:
                part.after_step(lesson, step)
        yield step + 1

    if not (total_loss.isfinite() and lesson.network.is_finite()):
        raise Diverged(f"The loss or a weight was no longer finite after task {lesson.task}.")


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
    lesson: Lesson, parts: Sequence[Method], step: int, index: Tensor, frozen: bool
) -> tuple[Batch, list[Batch]]:
    """The batch, and each method's view of it. Extra images share its pass, and so its norm."""
    images = lesson.images(index)
    offered = [part.extra_images(lesson, step) for part in parts]
    inputs = [images, *(extra for extra in offered if extra is not None)]
    dense: list[Tensor] = []
    watched = [layer.last for layer in lesson.network.layers if layer.dense]
    with (
        torch.set_grad_enabled(not frozen),
        watching(watched, lambda _module, _inputs, output: dense.append(output[: len(images)])),
    ):
        output = lesson.network.features(torch.cat(inputs) if len(inputs) > 1 else images)
    pieces = iter(output.split([len(piece) for piece in inputs]))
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
    lesson.optimizer.step([adjusted, *gradients[1:]])
    if before is not None:
        change = torch.sub(lesson.weights, before, out=before)
        for part in observers:
            part.after_update(lesson, of_loss, change)
