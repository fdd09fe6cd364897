"""The one training loop."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clmodels.errors import Diverged, NoGradient
from clmodels.methods.shared.buffer import Buffered, Reservoir
from clmodels.methods.shared.lesson import Batch, Lesson
from clmodels.methods.shared.method import Method
from clmodels.networks import changes, direct_sgd
from clmodels.networks.layers import watching
from clmodels.networks.optimizer import Optimizer
from clmodels.protocol import Protocol, is_own
from clmodels.speed.acceleration import PLAIN, Acceleration
from clmodels.speed.cuda_graph import GraphedStep, Inputs, Step
from clmodels.speed.devices import in_bf16
from clmodels.tensors.loss_curves import TASK
from clmodels.tensors.streams import Batches

#: The direct step needs no loss, so it computes one for the curves only at one step in this many.
DIRECT_STRIDE = 30


def train_steps(
    lesson: Lesson,
    parts: Sequence[Method],
    batches: Batches,
    optimizer_state: list[list[Tensor]] | None = None,
    acceleration: Acceleration = PLAIN,
    on_graph_fault: Callable[[str], None] = lambda _fault: None,
    start: int = 0,
) -> Iterator[int]:
    """Take a step for each of `batches` from number `start` on, and yield how many are done.

    Nothing here waits for the device until the last step is over, but for a graph's check.
    """
    network, protocol = lesson.network, lesson.protocol
    of_methods = [parameter for part in parts for parameter in part.parameters()]
    others = _others(lesson, of_methods)
    lesson.optimizer = Optimizer(protocol, others, network.weights)
    lesson.optimizer.load(optimizer_state or [])
    lesson._observers = [
        part.after_extra_update for part in parts if part.overrides("after_extra_update")
    ]
    total_loss = torch.zeros((), device=lesson.device)
    losses = lesson._losses
    losses.begin(len(batches), [part.name for part in parts], lesson.device)
    bf16 = acceleration.precision == "bf16"
    network.resume_training()

    def plain_step(step: int, inputs: Inputs) -> None:
        frozen = step < protocol.warmup_steps
        batch, views = _forward(lesson, parts, step, inputs, frozen=frozen, bf16=bf16)
        loss = _loss(lesson, parts, batch, views)
        total_loss.add_(loss.detach())
        if network.followed:
            others[:] = _others(lesson, of_methods)
            lesson.optimizer.replace_others(others)
        with network.weights.same_length():
            if frozen:
                _update_heads(lesson, loss, others)
            else:
                _update(lesson, parts, *lesson._gradients(loss, others))
        for part, seen in zip(parts, views, strict=True):
            part.observe(lesson, seen)

    full_step: Step = plain_step
    if network.followed:
        pass  # the fast paths would not notice what a user's code does
    elif acceleration.cuda_graph and can_capture(parts, protocol):
        changing = [total_loss, [*losses.sums.values()], network, lesson.optimizer.state, parts]
        full_step = GraphedStep(plain_step, changing, on_graph_fault)
    elif len(parts) == 1 and lesson._own_rate == 1 and direct_sgd.suits(network, lesson.head):
        full_step = _direct_step(lesson, parts[0]) or plain_step

    before, length = lesson._place_in_schedule or (0, len(batches))
    rows = _on_device(batches, lesson.pixels.device)
    for step in range(start, len(rows)):
        lesson.optimizer.schedule(before + step, length)
        lesson._augmenting = step, 0
        index = rows[step]
        images = lesson.augmented(lesson.take(index))
        extras = (part.extra_images(lesson, step) for part in parts)
        inputs = [index.to(lesson.device), images, *extras]
        if step < protocol.warmup_steps:
            plain_step(step, inputs)
        else:
            # A graph has fixed shapes, and an epoch may end in a short batch.
            usual = index.shape == rows[0].shape and not network.followed
            (full_step if usual else plain_step)(step, inputs)
            for part in parts:
                part.after_step(lesson, step)
        if losses.ends_point(step):
            penalties = ((part.name, part._penalty(lesson)) for part in parts)
            losses.end_point(step, {name: found for name, found in penalties if found is not None})
        yield step + 1

    network.note_modes()
    if not (total_loss.isfinite() and network.is_finite()):
        raise Diverged(
            f"Training diverged: the loss or a weight was NaN or infinite after task "
            f"{lesson.task}. Try a lower learning rate or a lower strength."
        )


def _others(lesson: Lesson, of_methods: list[Tensor]) -> list[Tensor]:
    """What trains beside the vector: the task's own head, the methods' tensors, thawed heads."""
    heads, weights = lesson.network.heads, lesson.network.follow()
    if heads.shared:
        return weights.outside(of_methods)
    thawed = [each for each in heads.parameters() if each.requires_grad]
    return weights.outside([*lesson.head.parameters(), *of_methods, *thawed])


def _direct_step(lesson: Lesson, method: Method) -> Step | None:
    """The step without autograd, for a method that knows its loss's gradient."""
    if not (isinstance(method, Reservoir) and method.is_built_in() and method.knows_gradient):
        return None
    layers = direct_sgd.DirectSgd(lesson.network)
    lesson._losses.stride = DIRECT_STRIDE

    def direct_step(step: int, inputs: Inputs) -> None:
        index, images, extra = inputs
        assert index is not None
        assert images is not None
        features, logits = layers.forward(images if extra is None else torch.cat([images, extra]))
        targets, size = lesson.targets.index_select(0, index), index.shape[0]
        batch = Batch(step, index, images, targets, features[:size], logits[:size], [])
        if lesson._losses.measures(step):
            seen = batch if extra is None else replace(batch, extra_features=features[size:])
            with torch.no_grad():
                _loss(lesson, [method], batch, [seen])
        layers.descend(method.logit_gradient(logits, targets), lesson.optimizer.rate)
        method.observe(lesson, batch)

    return direct_step


def _on_device(batches: Batches, device: torch.device) -> Sequence[Tensor]:
    """In one transfer."""
    if isinstance(batches, Tensor):
        return batches.to(device).unbind()
    return torch.cat(batches).to(device).split_with_sizes([batch.shape[0] for batch in batches])


def _forward(
    lesson: Lesson, parts: Sequence[Method], step: int, inputs: Inputs, *, frozen: bool, bf16: bool
) -> tuple[Batch, list[Batch]]:
    """The batch, and each method's view of it. Extra images share its pass, and so its norm."""
    index, images, *offered = inputs
    assert index is not None
    assert images is not None
    for part in parts:
        images = part._mixed(images, step)
    together = [images, *(extra for extra in offered if extra is not None)]
    watched: dict[nn.Module, Tensor | None] = {}

    def note(module: nn.Module, _inputs: object, output: Tensor) -> Tensor | None:
        watched[module] = output[: len(index)]
        return output.clone() if lesson.network.followed else None  # the next may work in place

    with ExitStack() as modes:
        if frozen:
            modes.enter_context(torch.no_grad())
        if bf16:
            modes.enter_context(in_bf16(lesson.device))
        if any(part._reads_dense for part in parts):
            watched |= dict.fromkeys(layer.last for layer in lesson.network.layers if layer.dense)
            modes.enter_context(watching(watched, note))
        output = lesson.network.features(torch.cat(together) if len(together) > 1 else images)
    dense = [each for each in watched.values() if each is not None]
    if bf16:  # heads and losses stay in single precision
        output, dense = output.float(), [layer.float() for layer in dense]
    sizes = [piece.shape[0] for piece in together]
    pieces = iter(output.split_with_sizes(sizes) if len(sizes) > 1 else [output])
    features = next(pieces)
    shared = step, index, images, lesson.targets.index_select(0, index), features
    logits = lesson.head(features)
    batch = Batch(*shared, logits, dense)
    return batch, [
        batch if extra is None else Batch(*shared, logits, dense, next(pieces)) for extra in offered
    ]


def _loss(lesson: Lesson, parts: Sequence[Method], batch: Batch, own: list[Batch]) -> Tensor:
    task_losses = (part.task_loss(lesson, seen) for part, seen in zip(parts, own, strict=True))
    loss = next((found for found in task_losses if found is not None), None)
    if loss is None:
        loss = F.cross_entropy(batch.logits, batch.targets)
    terms = {TASK: loss}
    for part, seen in zip(parts, own, strict=True):
        if (extra := part.extra_loss(lesson, seen)) is not None:
            if lesson._losses.ends_point(batch.step) and batch.features.requires_grad:
                _require_gradient(part, extra)
            loss, terms[part.name] = loss + extra, extra
    if lesson._losses.measures(batch.step):
        for name, term in terms.items():
            lesson._losses.add_term(name, term)
    return loss


def _require_gradient(part: Method, loss: Tensor | float) -> None:
    """A plain zero is a usual way to say that there is no loss yet."""
    loss = torch.as_tensor(loss)
    if not (loss.requires_grad or loss.is_meta) and loss.abs() > 0:
        raise NoGradient(
            f"extra_loss of {part.name} has no gradient, so it would change nothing. For a "
            "penalty on the weights, use lesson.weights_with_grad() instead of lesson.weights. "
            "Otherwise look for detach(), item() or no_grad(). To record a value without "
            "training on it, use lesson.log."
        )


def _update_heads(lesson: Lesson, loss: Tensor, others: list[Tensor]) -> None:
    """A step of the warm-up."""
    network = lesson.network
    if not (loss.requires_grad or changes.trains(lesson.head)):
        return
    if not (network.heads.shared or network.followed):
        lesson.optimizer.step(torch.autograd.grad(loss, others, materialize_grads=True), start=1)
        return
    gradients, idle = lesson._gradients(loss, others)
    if not network.heads.shared:
        lesson.optimizer.step(gradients[1:], start=1, idle=idle)
        return
    # The backbone is in one vector with the head. It takes a step without a gradient, which is
    # undone, so that the vector keeps one count of steps.
    weights = network.follow()
    backbone = weights.backbone_in(weights.vector)
    held = [piece.clone() for piece in backbone]
    for piece in weights.backbone_in(gradients[0]):
        piece.zero_()
    lesson.optimizer.step(gradients, idle=idle and idle.difference(network.core.parameters()))
    for piece, before in zip(backbone, held, strict=True):
        piece.copy_(before)


def _update(
    lesson: Lesson, parts: Sequence[Method], gradients: list[Tensor], idle: set[Tensor] | None
) -> None:
    of_loss = adjusted = gradients[0]
    for part in parts:
        adjusted = part.adjust_gradient(lesson, adjusted)
    weights = lesson.weights
    if idle and adjusted is not of_loss:  # a penalty gives a gradient to a weight that is unused
        pieces = lesson.network.weights.split(adjusted).items()
        idle -= {one for one, piece in pieces if one.requires_grad and one in idle and piece.any()}
    observers = [part for part in parts if part.overrides("after_update")]
    before = weights.clone() if observers else None
    places = lesson.network.affine_places
    if places is not None and lesson.task:
        # No earlier task reads this one's scale and shift, so no anchor holds them back.
        adjusted = adjusted.index_copy(0, places, of_loss[places])
    if lesson._own_rate == 1:
        lesson.optimizer.step([adjusted, *gradients[1:]], idle=idle)
    else:
        with _hastening(lesson, places):
            lesson.optimizer.step([adjusted, *gradients[1:]], idle=idle)
    if before is not None:
        change = torch.sub(weights, before, out=before)
        for part in observers:
            part.after_update(lesson, of_loss, change)


@contextmanager
def _hastening(lesson: Lesson, places: Tensor | None) -> Iterator[None]:
    """Stretch an update of the head, and of the backbone's weights at `places`."""
    weights, rate = lesson.weights, lesson._own_rate
    head = [parameter.detach() for parameter in lesson.head.parameters()]
    head_before = [tensor.clone() for tensor in head]
    affine_before = None if places is None else weights[places]
    yield
    if places is not None and affine_before is not None:
        weights.index_copy_(0, places, affine_before.lerp(weights[places], rate))
    for tensor, before in zip(head, head_before, strict=True):
        torch.lerp(before, tensor, rate, out=tensor)


def can_capture(parts: Sequence[Method], protocol: Protocol) -> bool:
    """Whether every step runs the same kernels on the same memory.

    Not a user's code: it may depend on the step in ways that a few steps don't show.
    """
    steady = protocol.schedule == "constant" and not is_own(protocol.network)
    steady = steady and not protocol.pretrained  # nor a library's
    return steady and all(
        part.is_built_in() and part.name != "der" and not isinstance(part, Buffered)
        for part in parts
    )
