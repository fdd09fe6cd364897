"""Adam and SGD on gradients that are handed over, by PyTorch's own functional kernels.

The classes of `torch.optim` would import the compiler, which takes seconds, and can't update the
backbone alone for one step, as replay does.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from clmodels.protocol import Protocol

#: From the share of a task's steps that are done, to the share of the learning rate.
_SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda _done: 1.0,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "step": lambda done: 1.0 if done < 0.7 else 0.1 if done < 0.9 else 0.01,
}


class Optimizer:
    def __init__(
        self, protocol: Protocol, tensors: Sequence[Tensor], backbone: Tensor | None = None
    ) -> None:
        """`backbone` is the part of the first tensor that `protocol.backbone_rate` slows down."""
        self._protocol = protocol
        slowed = protocol.tune == "all" and protocol.backbone_rate != 1
        self._slowed = backbone if slowed else None
        self._tensors = [tensor.detach() for tensor in tensors]
        self.rate = protocol.learning_rate
        self._plain = protocol.optimizer == "sgd" and not (
            protocol.momentum or protocol.weight_decay
        )
        #: For each tensor: SGD's momentum, or Adam's two moments and its count of steps.
        self.state = [self._new_state(tensor) for tensor in tensors]

    def _new_state(self, tensor: Tensor) -> list[Tensor]:
        if self._protocol.optimizer == "sgd":
            return [torch.zeros_like(tensor)]
        steps = torch.zeros((), device=tensor.device if _fused(tensor) else "cpu")
        return [torch.zeros_like(tensor), torch.zeros_like(tensor), steps]

    def load(self, state: list[list[Tensor]]) -> None:
        """Take over the state of the first tensors."""
        for own, saved in zip(self.state, state, strict=False):
            for target, source in zip(own, saved, strict=True):
                target.copy_(source)

    def schedule(self, step: int, steps: int) -> None:
        """Set the rate for this step of a task."""
        self.rate = self._protocol.learning_rate * _SCHEDULES[self._protocol.schedule](step / steps)

    def step(self, gradients: Sequence[Tensor], start: int = 0) -> None:
        """Update as many tensors as there are gradients, from number `start` on."""
        if self._slowed is None or start:
            self._step(gradients, start)
            return
        before = self._slowed.clone()  # an update is in proportion to its rate
        self._step(gradients, start)
        torch.lerp(before, self._slowed, self._protocol.backbone_rate, out=self._slowed)

    def _step(self, gradients: Sequence[Tensor], start: int) -> None:
        chosen = slice(start, start + len(gradients))
        tensors = self._tensors[chosen]
        if self._plain:  # on a small network, PyTorch's dispatch would cost more than the update
            for tensor, gradient in zip(tensors, gradients, strict=True):
                tensor.add_(gradient.detach(), alpha=-self.rate)
            return
        gradients = list(map(_laid_out_like, tensors, gradients))
        first, *rest = map(list, zip(*self.state[chosen], strict=True))
        rate, decay = self.rate, self._protocol.weight_decay
        if self._protocol.optimizer == "sgd":
            sgd(
                tensors, gradients, first, lr=rate, momentum=self._protocol.momentum,
                weight_decay=decay, dampening=0, nesterov=False, maximize=False,
            )  # fmt: skip
        else:
            second, steps = rest
            adam(
                tensors, gradients, first, second, [], steps, fused=_fused(tensors[0]), lr=rate,
                beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=decay, amsgrad=False,
                maximize=False,
            )  # fmt: skip


def _fused(tensor: Tensor) -> bool:
    return tensor.device.type in ("cpu", "cuda")


def _laid_out_like(tensor: Tensor, gradient: Tensor) -> Tensor:
    """The fused kernel walks raw memory, so a gradient must have its tensor's strides."""
    if gradient.stride() == tensor.stride():
        return gradient.detach()
    return torch.empty_like(tensor).copy_(gradient.detach())
