"""Means over images of per-image gradients, squared or absolute: EWC's and MAS's importances."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clmodels.methods.shared.lesson import Lesson
from clmodels.networks.cnn import Conv
from clmodels.networks.layers import NORMS, watching
from clmodels.tensors.images import mixed_batches

#: From logits and targets to one row per image. Each column is a term with its own gradient.
Objective = Callable[[Tensor, Tensor], Tensor]
#: torch.square or torch.abs. The dense layers' shortcut needs size(a·b) = size(a)·size(b).
Size = Callable[[Tensor], Tensor]

_MOST_NUMBERS = 2**24  # in one array of per-image gradients


def sensitivity(lesson: Lesson, objective: Objective, size: Size) -> Tensor:
    """The mean over images of Σ over terms of size(∂term/∂θ), in evaluation mode.

    One backward pass serves many images for convolutions, dense layers and batch norm. Any other
    parameter takes one pass per image, and so does a network that mixes the images of a batch.
    """
    network, total = lesson.network, torch.zeros_like(lesson.weights)
    sums = network.weights.split(total)

    def add_by_image(images: Tensor, targets: Tensor, parameters: list[nn.Parameter]) -> None:
        for term in objective(lesson.head(network.features(images)), targets).flatten():
            found = torch.autograd.grad(term, parameters, retain_graph=True, materialize_grads=True)
            for parameter, gradient in zip(parameters, found, strict=True):
                sums[parameter] += size(gradient)

    with network.evaluating(gradients=True):
        if network.mixes_images:
            for index in mixed_batches(lesson.pixels, lesson.protocol.batch_size):
                add_by_image(lesson.images(index), lesson.targets[index], list(sums))
        else:
            for chunk in network.chunks(lesson.pixels):
                images, targets = lesson.images(chunk), lesson.targets[chunk]
                left = _add_by_layer(lesson, objective, size, images, targets, sums)
                for row in range(len(images) if left else 0):
                    add_by_image(images[row : row + 1], targets[row : row + 1], left)
    return total / len(lesson.pixels)


def _add_by_layer(
    lesson: Lesson,
    objective: Objective,
    size: Size,
    images: Tensor,
    targets: Tensor,
    sums: dict[nn.Parameter, Tensor],
) -> list[nn.Parameter]:
    """Add what the layers' inputs and output gradients give. Returns the parameters left."""
    seen: dict[Any, tuple[Tensor, Tensor]] = {}

    def note(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        flat = output.ndim == 2 or not isinstance(module, nn.Linear)
        if flat and inputs and len(output) == len(images) and output.requires_grad:
            seen[module] = inputs[0].detach(), output
        return output.clone()  # the next module may work in place

    with watching(filter(_has_shortcut, lesson.network.weights.owner.modules()), note):
        terms = objective(lesson.head(lesson.network.features(images)), targets)
    uses = _count_uses(terms)
    modules = [
        module for module in seen if all(uses[p] == 1 for p in module.parameters() if p in sums)
    ]
    for term in terms.sum(0) if modules else ():
        outputs = [seen[module][1] for module in modules]
        gradients = torch.autograd.grad(term, outputs, retain_graph=True, materialize_grads=True)
        for module, gradient in zip(modules, gradients, strict=True):
            found = _layer_sums(module, seen[module][0], gradient, size)
            for parameter, value in zip((module.weight, module.bias), found, strict=True):
                if parameter in sums:
                    sums[parameter] += value.reshape(parameter.shape)
    done = {parameter for module in modules for parameter in module.parameters()}
    return [parameter for parameter in sums if uses[parameter] and parameter not in done]


def _has_shortcut(module: nn.Module) -> bool:
    if {name for name, _ in module.named_parameters()} - {"bias"} != {"weight"}:
        return False
    if type(module) is nn.Conv2d or type(module) is Conv:
        plain_padding = module.padding_mode == "zeros" and not isinstance(module.padding, str)
        return plain_padding and module.groups == 1
    return type(module) is nn.Linear or (type(module) in NORMS and bool(module.track_running_stats))


def _count_uses(result: Tensor) -> Counter[Tensor]:
    """How often each parameter enters the graph. A shortcut holds only for a single use."""
    uses: Counter[Tensor] = Counter()
    pending: list[Any] = [result.grad_fn]
    visited = set(pending)
    while pending:
        for node, _ in pending.pop().next_functions:
            if hasattr(node, "variable"):
                uses[node.variable] += 1
            elif node is not None and node not in visited:
                visited.add(node)
                pending.append(node)
    return uses


def _layer_sums(module: Any, inputs: Tensor, gradient: Tensor, size: Size) -> tuple[Tensor, Tensor]:
    """Σ over images of size(gradient), for the module's weight and for its bias."""
    bias = size(_over_positions(gradient)).sum(0)
    if isinstance(module, nn.Linear):
        return size(gradient).T @ size(inputs), bias
    if isinstance(module, nn.Conv2d):
        step = max(1, _MOST_NUMBERS // module.weight.numel())
        pieces = zip(inputs.split(step), gradient.split(step), strict=True)
        sums = [size(_conv_gradients(module, *piece)).sum(0) for piece in pieces]
        return torch.stack(sums).sum(0), bias
    normalised = F.batch_norm(inputs, module.running_mean, module.running_var, eps=module.eps)
    return size(_over_positions(normalised.mul_(gradient))).sum(0), bias


def _conv_gradients(conv: Any, inputs: Tensor, gradient: Tensor) -> Tensor:
    """Each image's gradient for the weight: its output gradient times its patches."""
    rows, columns = conv.padding
    windows = F.pad(inputs.contiguous(), (columns, columns, rows, rows))
    for axis, size, gap, stride in zip(
        (2, 3), conv.kernel_size, conv.dilation, conv.stride, strict=True
    ):
        windows = windows.unfold(axis, (size - 1) * gap + 1, stride)[..., ::gap]
    patches = windows.permute(0, 1, 4, 5, 2, 3).flatten(4).flatten(1, 3)  # F.unfold, but faster
    return gradient.flatten(2) @ patches.mT


def _over_positions(maps: Tensor) -> Tensor:
    return maps.sum(tuple(range(2, maps.ndim))) if maps.ndim > 2 else maps
