"""Adam and SGD on gradients that are handed over, by PyTorch's own functional kernels.

The classes of `torch.optim` would import the compiler, which takes seconds, and can't update the
backbone alone for one step, as replay does.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from clmodels.protocol import Protocol


class Optimizer:
    def __init__(self, protocol: Protocol, tensors: Sequence[Tensor]) -> None:
        self._protocol = protocol
        self._tensors = list(tensors)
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

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], start: int = 0) -> None:
        """Update as many tensors as there are gradients, from number `start` on."""
        chosen = slice(start, start + len(gradients))
        tensors = self._tensors[chosen]
        gradients = list(map(_laid_out_like, tensors, gradients))
        first, *rest = map(list, zip(*self.state[chosen], strict=True))
        rate = self._protocol.learning_rate
        if self._protocol.optimizer == "sgd":
            sgd(
                tensors, gradients, first, lr=rate, momentum=self._protocol.momentum,
                weight_decay=0, dampening=0, nesterov=False, maximize=False,
            )  # fmt: skip
        else:
            second, steps = rest
            adam(
                tensors, gradients, first, second, [], steps, fused=_fused(tensors[0]), lr=rate,
                beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0, amsgrad=False, maximize=False,
            )  # fmt: skip


def _fused(tensor: Tensor) -> bool:
    return tensor.device.type in ("cpu", "cuda")


def _laid_out_like(tensor: Tensor, gradient: Tensor) -> Tensor:
    """The fused kernel walks raw memory, so a gradient must have its tensor's strides."""
    if gradient.stride() == tensor.stride():
        return gradient
    return torch.empty_like(tensor).copy_(gradient)
