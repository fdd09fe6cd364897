"""The network: one shared backbone, and one head per task."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
from torch import Tensor, nn

from clmodels.errors import InputError
from clmodels.networks.backbones import build_core
from clmodels.networks.batch_effects import mixes_images, needs_two_images
from clmodels.networks.cnn import Cnn
from clmodels.networks.layers import Layer, find_layers
from clmodels.networks.weights import Weights
from clmodels.own_code.imports import describe
from clmodels.protocol import Protocol, is_own
from clmodels.tensors.images import chunks, mixed_batches, to_images
from clmodels.tensors.state import snapshot
from clmodels.tensors.streams import seeded

_STATISTICS = ("running_mean", "running_var")
_AFFINE = ("weight", "bias")


class Network(nn.Module):
    """`network(images, task)` gives that task's logits; without a task, all heads' side by side.

    Images are floats in [0, 1], shaped images × channels × height × width.
    """

    def __init__(self, protocol: Protocol, seed: int, device: str | torch.device = "cpu") -> None:
        super().__init__()
        self.seed = seed
        self.device = torch.device(device)
        # A user's code may call view(), which fails on channels-last tensors.
        own = is_own(protocol.network)
        self._format = torch.contiguous_format if own else torch.channels_last
        with seeded(torch.device("cpu"), seed, "core"):
            self.core = build_core(protocol)
            self.width, self.layers = _inspect(self.core, protocol)
        shape = protocol.channels, protocol.image_size, protocol.image_size
        #: Whether an image's features depend on its batch even in evaluation mode.
        self.mixes_images = own and mixes_images(self.core, shape)
        self._needs_two_images = own and needs_two_images(self.core, shape, self.width)
        self._batch_size = protocol.batch_size
        self.core.to(self.device, memory_format=self._format)  # type: ignore[call-overload]
        self.weights = Weights(self.core)
        self.heads = nn.ModuleList()
        self.norms = [
            module
            for module in self.core.modules()
            if getattr(module, _STATISTICS[0], None) is not None
        ]
        self._slots = [(norm, name) for norm in self.norms for name in _STATISTICS]
        #: Under norm_stats=per-task-affine, the places of the norms' pairs in `weights.vector`.
        self.affine_places: Tensor | None = None
        #: Under either per-task norm_stats, `statistics()` at the end of each task.
        self.task_statistics: list[list[Tensor]] = []
        #: Under norm_stats=frozen, true after the first task.
        self.statistics_frozen = False

    def forward(self, images: Tensor, task: int | None = None) -> Tensor:
        with self.statistics_of(task):
            features = self.features(images)
        heads = self.heads if task is None else [self.heads[task]]
        return torch.cat([head(features) for head in heads], dim=1)

    def features(self, images: Tensor) -> Tensor:
        """The backbone's output: images × `width`."""
        if self._needs_two_images and len(images) == 1:
            return self.features(torch.cat([images, images]))[:1]
        output: Tensor = self.core(images.contiguous(memory_format=self._format))
        return output.flatten(1)

    def fast_features(self) -> Callable[[Tensor], Tensor]:
        """`features` for evaluation, good until the weights or the statistics next change."""
        return self.core.folded() if type(self.core) is Cnn else self.features

    def map_images(self, function: Callable[[Tensor], Tensor], pixels: Tensor) -> Tensor:
        """`function` of all the images, a batch at a time. It must give one row per image.

        Images often come sorted by class. Where that would matter, they are mixed as in training.
        """
        if not self.mixes_images:
            return torch.cat([function(to_images(pixels[chunk])) for chunk in chunks(pixels)])
        batches = mixed_batches(pixels, self._batch_size)
        rows = torch.cat([function(to_images(pixels[index])) for index in batches])
        return rows[torch.cat(batches).argsort()]

    def head(self, task: int) -> nn.Linear:
        return cast(nn.Linear, self.heads[task])

    def add_head(self, classes: int) -> nn.Linear:
        """Freeze the heads so far and add one."""
        self.heads.requires_grad_(False)
        with seeded(torch.device("cpu"), self.seed, "head", len(self.heads)):
            head = nn.Linear(self.width, classes).to(self.device)
        self.heads.append(head)
        return head

    def train(self, mode: bool = True) -> "Network":
        super().train(mode)
        if self.statistics_frozen:
            for norm in self.norms:
                norm.eval()
        return self

    @contextmanager
    def evaluating(self, *, gradients: bool = False) -> Iterator[None]:
        """Evaluation mode for a while. Every module then returns to the mode that it had."""
        modes = [(module, module.training) for module in self.modules()]
        self.eval()
        try:
            with torch.set_grad_enabled(gradients):
                yield
        finally:
            for module, mode in modes:
                module.training = mode

    def give_tasks_their_own_affine(self) -> None:
        """From now on each norm's scale and shift count among its statistics."""
        vector = self.weights.vector
        places = self.weights.split(torch.arange(len(vector), device=self.device))
        pairs = [(norm, name) for norm in self.norms for name in _AFFINE]
        if pairs := [pair for pair in pairs if getattr(*pair, None) in places]:
            self._slots += pairs
            self.affine_places = torch.cat([places[getattr(*pair)] for pair in pairs])

    def statistics(self) -> list[Tensor]:
        """The running statistics now in use."""
        return [getattr(norm, name) for norm, name in self._slots]

    @contextmanager
    def statistics_of(self, task: int | None) -> Iterator[None]:
        """Use the statistics that were kept for `task`, if any were."""
        latest = self.statistics()
        if task is not None and range(len(self.heads))[task] < len(self.task_statistics):
            self._use(self.task_statistics[task])
        try:
            yield
        finally:
            self._use(latest)

    def is_finite(self) -> bool:
        tensors = [self.weights.vector, *self.heads.parameters(), *self.statistics()]
        return bool(torch.stack([tensor.isfinite().all() for tensor in tensors]).all())

    def checkpoint(self) -> dict[str, Any]:
        return {
            "tensors": snapshot(dict(self.state_dict())),
            "classes": [head.out_features for head in self.heads],
            "task_statistics": snapshot(self.task_statistics),
            "statistics_frozen": self.statistics_frozen,
        }

    def restore(self, checkpoint: dict[str, Any]) -> None:
        self.heads = nn.ModuleList()
        for classes in checkpoint["classes"]:
            self.add_head(classes)
        self.load_state_dict(checkpoint["tensors"])
        self.task_statistics = snapshot(checkpoint["task_statistics"], self.device)
        self.statistics_frozen = checkpoint["statistics_frozen"]

    def _use(self, statistics: list[Tensor]) -> None:
        for (norm, name), tensor in zip(self._slots, statistics, strict=True):
            # setattr would refuse a plain tensor in a parameter's place.
            held: dict[str, Any] = norm._parameters if name in _AFFINE else norm._buffers
            held[name] = tensor


def _inspect(core: nn.Module, protocol: Protocol) -> tuple[int, list[Layer]]:
    """Try the backbone on two blank images, for the width of its output and its layers."""
    images = torch.zeros(2, protocol.channels, protocol.image_size, protocol.image_size)
    problem = f"protocol.network={protocol.network}"
    try:
        with torch.no_grad():
            output = core.eval()(images)
            layers = find_layers(core, images)
    except Exception as error:
        raise InputError(
            f"{problem} fails on images of shape {tuple(images.shape[1:])}: {describe(error)}. "
            "Fix the network, or set protocol.image_size and protocol.channels to what it expects."
        ) from error
    if not isinstance(output, Tensor) or output.ndim < 2 or len(output) != len(images):
        raise InputError(f"{problem} must return one tensor, with one row of features per image.")
    if not any(parameter.requires_grad for parameter in core.parameters()):
        raise InputError(f"{problem} has no parameter to train. Unfreeze at least one.")
    return output[0].numel(), layers
