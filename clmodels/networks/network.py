"""The network: one shared backbone, and the heads of its scenario."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from clmodels.data.extraction import batch_size_on
from clmodels.errors import InputError
from clmodels.networks.backbones import build_core, is_fast_mlp
from clmodels.networks.batch_effects import mixes_images, needs_two_images
from clmodels.networks.cnn import Cnn
from clmodels.networks.heads import Labels, TaskHeads, make_heads
from clmodels.networks.layers import Layer, find_layers
from clmodels.networks.weights import Weights
from clmodels.own_code.imports import describe
from clmodels.pretrained.loading import pinned
from clmodels.protocol import Protocol, is_own
from clmodels.tensors.images import NORMALISATIONS, chunks, mixed_batches, take, to_images
from clmodels.tensors.state import snapshot
from clmodels.tensors.streams import seeded

M = TypeVar("M", bound=nn.Module)

_STATISTICS = ("running_mean", "running_var")
_AFFINE = ("weight", "bias")
_FEATURES_AT_ONCE = 4096


class Network(nn.Module):
    """`network(images, task)` gives the logits of that task's classes, and without one of all.

    Images are floats in [0, 1], shaped images × channels × height × width.
    """

    def __init__(
        self,
        protocol: Protocol,
        seed: int,
        device: str | torch.device = "cpu",
        labels: Labels = ((0, 1),),
    ) -> None:
        super().__init__()
        protocol = pinned(protocol)
        self.protocol, self.seed, self.labels = protocol, seed, labels
        self.device = torch.device(device)
        self._is_own = own = is_own(protocol.network)
        with seeded(torch.device("cpu"), seed, "core"):
            core = build_core(protocol)
            self.core = core if protocol.pretrained else _initialised(core, protocol)
            self.width, self.layers = _inspect(self.core, protocol)
        shape = protocol.channels, protocol.image_size, protocol.image_size
        #: Whether an image's features depend on its batch even in evaluation mode.
        self.mixes_images = own and mixes_images(self.core, shape)
        self._needs_two_images = own and needs_two_images(self.core, shape, self.width)
        layout = torch.preserve_format if protocol.pretrained else self._format
        self.core.to(self.device, memory_format=layout)  # type: ignore[call-overload]
        self.heads = make_heads(
            protocol, labels, partial(_make_head, protocol, seed, self.width, self.device)
        )
        self.weights = Weights(self.core, *self.heads.shared)
        #: A method's own way from features to a score for each class, as `Method.predict`.
        self.rule: Callable[[Tensor], Tensor | None] | None = None
        moments = NORMALISATIONS.get(protocol.normalise)
        self._moments = moments and torch.tensor(moments, device=self.device)[..., None, None]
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

    @property
    def _format(self) -> torch.memory_format:
        """A user's code may call view(), which fails on channels-last tensors.

        It is not an attribute, because `torch.save` can't write a format.
        """
        return torch.contiguous_format if self._is_own else torch.channels_last

    def forward(self, images: Tensor, task: int | None = None) -> Tensor:
        with self.statistics_of(task):
            features = self.features(images)
        if task is None:
            return self.scores(features)
        task = range(len(self.heads.sizes()))[task]
        if self.rule or self.heads.shared:
            return self.scores(features)[:, self.heads.columns[task]]
        logits: Tensor = self.head(task)(features)
        return logits

    def scores(self, features: Tensor) -> Tensor:
        """One for each output of the tasks so far. The highest is the prediction."""
        found = self.rule(features) if self.rule else None
        return self.heads.seen_logits(features) if found is None else found

    def features(self, images: Tensor) -> Tensor:
        """The backbone's output: images × `width`."""
        if self.protocol.pretrained:  # it prepares its images itself
            return self.core(images)  # type: ignore[no-any-return]
        if self._needs_two_images and len(images) == 1:
            return self.features(torch.cat([images, images]))[:1]
        output: Tensor = self.core(self._normalised(images).contiguous(memory_format=self._format))
        return output.flatten(1)

    def fast_features(self) -> Callable[[Tensor], Tensor]:
        """`features` for evaluation, good until the weights or the statistics next change."""
        if type(self.core) is not Cnn:
            return self.features
        folded = self.core.folded()
        return lambda images: folded(self._normalised(images))

    def _normalised(self, images: Tensor) -> Tensor:
        return images if self._moments is None else (images - self._moments[0]) / self._moments[1]

    def chunks(self, pixels: Tensor) -> Iterator[slice]:
        """Slices for a pass over `pixels`."""
        if self.protocol.pretrained:  # whatever their size, the model gets them at its own
            size = _FEATURES_AT_ONCE if pixels.ndim == 2 else batch_size_on(self.device.type)
            return (slice(start, start + size) for start in range(0, len(pixels), size))
        return chunks(pixels, large=is_fast_mlp(self.protocol) or self.device.type != "cpu")

    def map_images(self, function: Callable[[Tensor], Tensor], pixels: Tensor) -> Tensor:
        """`function` of all the images, a batch at a time. It must give one row per image.

        Images often come sorted by class. Where that would matter, they are mixed as in training.
        """
        if not self.mixes_images:
            pieces = (pixels[chunk].to(self.device) for chunk in self.chunks(pixels))
            return torch.cat([function(to_images(piece)) for piece in pieces])
        batches = mixed_batches(pixels, self.protocol.batch_size)
        pieces = (take(pixels, index, self.device) for index in batches)
        rows = torch.cat([function(to_images(piece)) for piece in pieces])
        return rows[torch.cat(batches).argsort()]

    def head(self, task: int) -> nn.Module:
        """From features to the logits that the task's loss sees."""
        return self.heads.of_task(task)

    def add_head(self, classes: int) -> nn.Linear:
        """In the task scenario, freeze the heads so far and add one."""
        assert isinstance(self.heads, TaskHeads)
        return self.heads.add(classes)

    def reset(self) -> None:
        """Go back to the first weights and statistics. A task's own head is not reset."""
        first = Network(self.protocol, self.seed, self.device, self.labels)
        self.weights.owner.load_state_dict(first.weights.owner.state_dict())
        self.statistics_frozen = False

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
        if task is not None and range(len(self.heads.sizes()))[task] < len(self.task_statistics):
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
            "classes": self.heads.sizes(),
            "task_statistics": snapshot(self.task_statistics),
            "statistics_frozen": self.statistics_frozen,
        }

    def restore(self, checkpoint: dict[str, Any]) -> None:
        self.heads.restore(checkpoint["classes"])
        self.load_state_dict(checkpoint["tensors"])
        self.task_statistics = snapshot(checkpoint["task_statistics"], self.device)
        self.statistics_frozen = checkpoint["statistics_frozen"]

    def _use(self, statistics: list[Tensor]) -> None:
        for (norm, name), tensor in zip(self._slots, statistics, strict=True):
            # setattr would refuse a plain tensor in a parameter's place.
            held: dict[str, Any] = norm._parameters if name in _AFFINE else norm._buffers
            held[name] = tensor


def _make_head(
    protocol: Protocol, seed: int, width: int, device: torch.device, number: int, classes: int
) -> nn.Linear:
    with seeded(torch.device("cpu"), seed, "head", number):
        return _initialised(nn.Linear(width, classes), protocol).to(device)


def _initialised(module: M, protocol: Protocol) -> M:
    for layer in module.modules() if protocol.init == "xavier" else ():
        if isinstance(layer, nn.Linear | nn.Conv2d) and layer.weight.requires_grad:
            layer.weight.detach().copy_(nn.init.xavier_uniform_(torch.empty(layer.weight.shape)))
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return module


def _inspect(core: nn.Module, protocol: Protocol) -> tuple[int, list[Layer]]:
    """Try the backbone on two blank images, for the width of its output and its layers."""
    if protocol.pretrained and protocol.tune == "head":
        return protocol.pretrained.width, []
    images = torch.zeros(2, protocol.channels, protocol.largest_size, protocol.largest_size)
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
