"""What a method's hooks are given: the task being learned, and the batch of one step."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clmodels.networks.network import Network
from clmodels.networks.optimizer import Optimizer
from clmodels.protocol import Protocol
from clmodels.tensors.images import to_images
from clmodels.tensors.streams import draw_batches

#: The logit of a class that a head does not have. Finite, so that 0 × it is 0.
ABSENT = -1e9

#: How logits become probabilities: one softmax over the classes, or a sigmoid for each.
Likelihood = Literal["softmax", "binary"]


@dataclass(frozen=True)
class Batch:
    """One step's images from the current task, and what the network made of them."""

    step: int
    #: Which of the lesson's images these are.
    index: Tensor
    images: Tensor
    targets: Tensor
    features: Tensor
    logits: Tensor
    #: Each dense layer's output before its activation, in the order of `network.layers`.
    dense: list[Tensor]
    #: The features of the images that this method's `extra_images` gave, if any.
    extra_features: Tensor | None = None


@dataclass
class Lesson:
    """One task while it is being learned. Nothing in it leads to another task's images."""

    #: The task's place in the sequence, from 0.
    task: int
    #: The training images as bytes: images × height × width × channels.
    pixels: Tensor
    #: Each image's class within the task, from 0.
    targets: Tensor
    network: Network
    head: nn.Linear
    protocol: Protocol
    #: Bytes like `pixels`, for a method with an `unlabelled_source`.
    unlabelled: Tensor | None = None
    #: The one that the task is trained with.
    likelihood: Likelihood = "softmax"
    #: The loop's optimiser. It exists from the first step on.
    optimizer: Optimizer = field(init=False, repr=False)
    #: The methods' `after_extra_update` hooks, which the loop sets.
    _observers: list[Callable[["Lesson", Tensor, Tensor], None]] = field(
        default_factory=list, init=False, repr=False
    )

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def classes(self) -> int:
        return self.head.out_features

    @property
    def weights(self) -> Tensor:
        """θ: the backbone's parameters as one live vector, outside autograd. Clone to keep it."""
        return self.network.weights.vector

    def images(self, index: Tensor | slice = slice(None)) -> Tensor:
        """Some or all of the task's images, as the network takes them."""
        if isinstance(index, slice):
            return to_images(self.pixels[index])
        return to_images(self.pixels.index_select(0, index))  # much faster than pixels[index]

    def features(self, pixels: Tensor | None = None) -> Tensor:
        """The backbone's output in evaluation mode, for `pixels` or else all the task's images."""
        with self.network.evaluating():
            chosen = self.pixels if pixels is None else pixels
            return self.network.map_images(self.network.fast_features(), chosen)

    def old_logits(self, features: Tensor) -> Tensor:
        """The earlier tasks' heads in one product: images × tasks × classes.

        Heads with fewer classes than the widest are padded with `ABSENT`.
        """
        weight, bias = self._old_heads
        return torch.unflatten(F.linear(features, weight, bias), 1, (self.task, -1))

    @cached_property
    def _old_heads(self) -> tuple[Tensor, Tensor]:
        heads = [self.network.head(task) for task in range(self.task)]
        widest = max(head.out_features for head in heads)
        weights = [F.pad(head.weight, (0, 0, 0, widest - head.out_features)) for head in heads]
        biases = [F.pad(head.bias, (0, widest - head.out_features), value=ABSENT) for head in heads]
        return torch.cat(weights).detach(), torch.cat(biases).detach()

    def gradients(self, loss: Tensor, others: Iterable[Tensor] = ()) -> list[Tensor]:
        """The gradient of `loss` for the backbone, as one vector, and then for each of `others`."""
        core = self.network.weights.parameters
        found = torch.autograd.grad(loss, [*core, *others], materialize_grads=True)
        return [self.network.weights.join(found[: len(core)]), *found[len(core) :]]

    def update_core(self, loss: Tensor) -> None:
        """One more step of the loop's optimiser, on the backbone and on `loss` alone.

        No penalty joins it, as in the thesis's Algorithm 2. `after_extra_update` sees it.
        """
        (gradient,) = self.gradients(loss)
        before = self.weights.clone() if self._observers else None
        self.optimizer.step([gradient])
        if before is not None:
            change = torch.sub(self.weights, before, out=before)
            for observe in self._observers:
                observe(self, gradient, change)

    def pretrain(
        self, loss: Callable[[int, Tensor], Tensor], parameters: Iterable[Tensor], epochs: int
    ) -> None:
        """Train the backbone and `parameters` on `loss(epoch, index)`, with a new optimiser."""
        others = list(parameters)
        optimizer = Optimizer(self.protocol, [self.weights, *others])
        count, size = len(self.pixels), self.protocol.batch_size
        for epoch in range(epochs):
            batches = draw_batches(count, size, -(-count // size))
            for index in batches.to(self.device, non_blocking=self.device.type == "cuda"):
                optimizer.step(self.gradients(loss(epoch, index), others))
