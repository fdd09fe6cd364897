"""Means over images of per-image gradients, squared or absolute: EWC's and MAS's importances."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clmodels.autograd import weights_behind
from clmodels.methods.shared.lesson import Lesson
from clmodels.networks.cnn import Conv
from clmodels.networks.layers import NORMS, uncompiled, watching
from clmodels.tensors.images import mixed_batches

#: From logits and targets to one row per image. Each column is a term with its own gradient.
Objective = Callable[[Tensor, Tensor], Tensor]
#: torch.square or torch.abs. The dense layers' shortcut needs size(a·b) = size(a)·size(b).
Size = Callable[[Tensor], Tensor]

_MOST_NUMBERS = 2**24  # in one array of per-image gradients
_TRIAL_IMAGES = 3
_TOLERANCE = 0.005  # above the rounding of TF32


def sensitivity(lesson: Lesson, objective: Objective, size: Size) -> Tensor:
    """The mean over images of Σ over terms of size(∂term/∂θ), in evaluation mode.

    One backward pass serves many images for convolutions, dense layers and batch norm. Any other
    parameter takes one pass per image, and so does a network that mixes the images of a batch.
    """
    network, total = lesson.network, torch.zeros_like(lesson.weights)
    adder = _Adder(lesson, objective, size, total)
    with network.evaluating(gradients=True), uncompiled(), network.weights.same_length():
        if network.mixes_images:
            for index in mixed_batches(lesson.pixels, lesson.protocol.batch_size):
                adder.together(lesson.images(index), lesson.targets[index])
        else:
            modules = list(filter(_has_shortcut, network.weights.owner.modules()))
            if network.followed:
                modules = _borne_out(lesson, modules)
            for chunk in network.chunks(lesson.pixels):
                images, targets = lesson.images(chunk), lesson.targets[chunk]
                if left := adder.by_layer(images, targets, modules):
                    adder.one_by_one(images, targets, left)
    return total / len(lesson.pixels)


@dataclass
class _Adder:
    """Three ways to add some images' gradients to `total`, which is like `lesson.weights`."""

    lesson: Lesson
    objective: Objective
    size: Size
    total: Tensor

    def together(self, images: Tensor, targets: Tensor, places: Collection[int] = ()) -> None:
        """One forward pass, and a backward pass for each term. For the weights at `places`."""
        terms, sums = self._terms(images, targets)
        held = self.lesson.network.weights.parameters
        parameters = [held[at] for at in places if held[at] in sums] if places else list(sums)
        for term in terms.flatten() if parameters else ():
            found = torch.autograd.grad(term, parameters, retain_graph=True, materialize_grads=True)
            for parameter, gradient in zip(parameters, found, strict=True):
                sums[parameter] += self.size(gradient.to_dense())

    def one_by_one(self, images: Tensor, targets: Tensor, places: Collection[int] = ()) -> None:
        for row in range(len(images)):
            self.together(images[row : row + 1], targets[row : row + 1], places)

    def by_layer(self, images: Tensor, targets: Tensor, modules: Iterable[nn.Module]) -> list[int]:
        """From the modules' inputs and output gradients. Returns the places of the weights left."""
        seen: dict[Any, tuple[Tensor, Tensor]] = {}

        def note(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
            flat = output.ndim == 2 or not isinstance(module, nn.Linear)
            if flat and inputs and len(output) == len(images) and output.requires_grad:
                seen[module] = inputs[0].detach(), output
            return output.clone()  # the next module may work in place

        with watching(modules, note):
            terms, sums = self._terms(images, targets)
        # A shortcut holds only for a single use.
        uses = Counter(weights_behind(terms))
        simple = [
            module
            for module, (inputs, output) in seen.items()
            if inputs.dtype == output.dtype == self.total.dtype
            if all(uses[each] == 1 for each in module.parameters() if each in sums)
        ]
        for term in terms.sum(0) if simple else ():
            outputs = [seen[module][1] for module in simple]
            found = torch.autograd.grad(term, outputs, retain_graph=True, materialize_grads=True)
            for module, gradient in zip(simple, found, strict=True):
                values = _layer_sums(module, seen[module][0], gradient, self.size)
                for parameter, value in zip((module.weight, module.bias), values, strict=True):
                    if parameter in sums:
                        sums[parameter] += value.reshape(parameter.shape)
        done = {parameter for module in simple for parameter in module.parameters()}
        held = enumerate(self.lesson.network.weights.parameters)
        return [at for at, each in held if each in sums and uses[each] and each not in done]

    def _terms(self, images: Tensor, targets: Tensor) -> tuple[Tensor, dict[nn.Parameter, Tensor]]:
        """With the part of `total` for each weight that can have a gradient."""
        network = self.lesson.network
        terms = self.objective(self.lesson.head(network.features(images)), targets)
        sums = network.follow().split(self.total).items() if terms.requires_grad else ()
        return terms, {parameter: part for parameter, part in sums if parameter.requires_grad}


def _borne_out(lesson: Lesson, modules: list[nn.Module]) -> list[nn.Module]:
    """Those whose shortcut gives what plain passes give, on a few images.

    A user's code can break it in many ways: a hook, another `forward`, rows that are no images.
    """
    rows = torch.linspace(0, len(lesson.pixels) - 1, _TRIAL_IMAGES).long()
    images, targets = lesson.images(rows), lesson.targets[rows]
    fast, slow = (
        _Adder(lesson, _any_gradient, torch.abs, torch.zeros_like(lesson.weights)) for _ in range(2)
    )
    fast.by_layer(images, targets, modules)
    slow.one_by_one(images, targets)
    found, right = (lesson.network.weights.split(each.total) for each in (fast, slow))

    def agrees(weight: nn.Parameter) -> bool:
        return bool(torch.dist(found[weight], right[weight]) < _TOLERANCE * right[weight].norm())

    return [
        module
        for module in modules
        if all(agrees(each) for each in module.parameters() if each.requires_grad and each in found)
    ]


def _any_gradient(logits: Tensor, _targets: Tensor) -> Tensor:
    """Unlike a likelihood's, its gradient does not vanish once the task is learned."""
    return logits @ torch.linspace(1, 2, logits.shape[1], device=logits.device)[:, None]


def _has_shortcut(module: nn.Module) -> bool:
    if {name for name, _ in module.named_parameters()} - {"bias"} != {"weight"}:
        return False
    if type(module) is nn.Conv2d or type(module) is Conv:
        plain_padding = module.padding_mode == "zeros" and not isinstance(module.padding, str)
        return plain_padding and module.groups == 1
    return type(module) is nn.Linear or (type(module) in NORMS and bool(module.track_running_stats))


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
