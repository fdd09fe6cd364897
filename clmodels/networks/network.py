"""The network: one shared backbone, and the heads of its scenario."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from clmodels.autograd import inputs_in_graph
from clmodels.data.features import batch_size_on
from clmodels.errors import InputError
from clmodels.networks import changes
from clmodels.networks.backbones import build_core, is_fast_mlp
from clmodels.networks.batch_effects import has_batch_statistics, mixes_images, needs_two_images
from clmodels.networks.cnn import Cnn
from clmodels.networks.heads import Labels, TaskHeads, make_heads
from clmodels.networks.layers import Layer, find_layers, uncompiled
from clmodels.networks.pretrained import Standardiser
from clmodels.networks.weights import Weights
from clmodels.own_code import describe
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
        #: Whether a user's code can reach it. Only then does `follow` look for changes.
        self.followed = own
        shape = protocol.channels, protocol.image_size, protocol.image_size
        with seeded(self.device if own else torch.device("cpu"), seed, "core"):
            self.core = core = build_core(protocol)
            #: The modules that a user's code keeps in evaluation mode, and those that `train` does.
            self._in_eval = self._names_of(changes.built_in_eval(core) if own else ())
            self._always_in_eval: set[str] = set()
            if own:
                _materialise(core, protocol)
            if not protocol.pretrained:
                _initialised(core, protocol)
            with uncompiled(), changes.unaffected(core) if own else nullcontext():
                self.width, layers = _inspect(core, protocol)
                #: Whether an image's features depend on its batch even in evaluation mode.
                self.mixes_images = own and mixes_images(core, shape)
                self._needs_two_images = own and needs_two_images(core, shape, self.width)
        self._layers: list[Layer] | None = layers
        layout = torch.preserve_format if protocol.pretrained else self._format
        self.core.to(self.device, memory_format=layout)  # type: ignore[call-overload]
        standardises = protocol.pretrained and protocol.standardise
        self.standardiser = Standardiser(self.width).to(self.device) if standardises else None
        if self.standardiser:
            core.register_forward_hook(self.standardiser.hook)
        self.heads = make_heads(
            protocol, labels, partial(_make_head, protocol, seed, self.width, self.device)
        )
        self.weights = Weights(self.core, *self.heads.shared)
        #: A method's own way from features to a score for each class, as `Method.predict`.
        self.rule: Callable[[Tensor], Tensor | None] | None = None
        moments = NORMALISATIONS.get(protocol.normalise)
        self._moments = moments and torch.tensor(moments, device=self.device)[..., None, None]
        self.norms: list[nn.Module] = []
        self._slots: list[tuple[nn.Module, str]] = []
        self._own_affine = False
        #: Under norm_stats=per-task-affine, the places of the norms' pairs in `weights.vector`.
        self.affine_places: Tensor | None = None
        #: Under either per-task norm_stats, `statistics()` at the end of each task.
        self.task_statistics: list[list[Tensor]] = []
        #: Under norm_stats=frozen, true after the first task.
        self.statistics_frozen = False
        self._find_norms()
        self._core_modules = list(core.modules())
        self._first_outline, self._first_settings = self.outline(), self._settings()
        self._graph_checked = False

    @property
    def layers(self) -> list[Layer]:
        """The convolutions and dense layers, in the order in which an image passes them."""
        self.follow()
        if self._layers is None:
            with self.evaluating(), seeded(self.device, "layers"):
                self._layers = find_layers(self.core, _blank(self.protocol).to(self.device))
        return self._layers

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
        if self._needs_two_images and len(images) == 1:
            return self.features(torch.cat([images, images]))[:1]
        if not self.protocol.pretrained:  # which prepares its images itself
            images = self._normalised(images).contiguous(memory_format=self._format)
        output: Tensor = self.core(images)
        if self.followed:
            self._check_output(output, len(images))
        return output.flatten(1)

    def _check_output(self, output: object, images: int) -> None:
        name = f"protocol.network={self.protocol.network}"
        mode = "training" if self.core.training else "evaluation"
        if not isinstance(output, Tensor):
            raise InputError(
                f"{name} returns a {type(output).__name__} in {mode} mode. It must return one "
                "tensor of features in both modes. For an auxiliary loss, keep the other outputs "
                "in an attribute, and use that in the extra_loss of a method."
            )
        if output.shape[:1] != (images,) or output.numel() != images * self.width:
            raise InputError(
                f"{name} returns the shape {tuple(output.shape)} for {images} images in {mode} "
                f"mode, but the heads were built for {self.width} features an image. Return that "
                "many in both modes and in all tasks."
            )
        if output.requires_grad and not self._graph_checked:
            self._graph_checked = True
            functions = (getattr(node, "_forward_cls", None) for node in inputs_in_graph(output))
            if any(each and each.__module__ == "torch.utils.checkpoint" for each in functions):
                raise InputError(
                    f"{name} checkpoints its activations with use_reentrant=True, which hides "
                    "their weights from torch.autograd.grad. Pass use_reentrant=False."
                )

    def fast_features(self) -> Callable[[Tensor], Tensor]:
        """`features` for evaluation, good until the weights or the statistics next change."""
        if type(self.core) is not Cnn or (self.followed and self._is_altered()):
            return self.features
        folded = self.core.folded()
        return lambda images: folded(self._normalised(images))

    def _is_altered(self) -> bool:
        patched = any("forward" in vars(module) for module in self.core.modules())
        return patched or self.outline() != self._first_outline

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
        self._require_structure(self.structure(), first.structure(), "start again")
        self.follow().owner.load_state_dict(first.weights.owner.state_dict())
        self.statistics_frozen = False

    def train(self, mode: bool = True) -> "Network":
        super().train(mode)
        if self.statistics_frozen:
            for norm in self.norms:
                norm.eval()
        return self

    def resume_training(self) -> None:
        """Training mode, but for the modules that `note_modes` found in evaluation mode."""
        self.train()
        self._graph_checked = False
        if self.followed:
            self._always_in_eval = self._names_in_eval() - self._in_eval
            for name, module in self.named_modules():
                if name in self._in_eval:
                    module.training = False

    def note_modes(self, *, after_steps: bool = False) -> None:
        """Remember which modules a user's code has put in evaluation mode.

        Not where it has only evaluated: all of the network or, after the steps, of the backbone.
        """
        if not (self.followed and self.training):
            return
        if self.core.training or not (after_steps and changes.trains(self.core)):
            self._in_eval = self._names_in_eval() - self._always_in_eval

    def _names_in_eval(self) -> set[str]:
        return self._names_of(module for module in self.modules() if not module.training)

    def _names_of(self, modules: Iterable[nn.Module]) -> set[str]:
        chosen = set(modules)
        return {name for name, module in self.named_modules() if module in chosen}

    @contextmanager
    def evaluating(self, *, gradients: bool = False) -> Iterator[None]:
        """Evaluation mode for a while. Every module then returns to the mode that it had."""
        modes = [(module, module.training) for module in self.modules()]
        self.eval()
        try:
            with torch.set_grad_enabled(gradients):
                yield
        finally:
            if self.followed and modes[0][1]:  # a layer's own train() may undo what eval() did
                self.train()
            for module, mode in modes:
                module.training = mode

    def follow(self, *, always: bool = False) -> Weights:
        """The weights, once all that we derive from the network fits what it is now.

        Call it wherever a user's code may have run. A change that `always` finds sets `followed`.
        """
        weights = self.weights
        if not (self.followed or always):
            return weights
        if weights.owner._modules["0"] is not self._modules["core"]:  # it runs in every step
            weights.owner[0] = self.core
        if self.followed:  # or else a CUDA graph may be reading what the heads have derived
            self.heads.refresh()
        if weights.follow():
            self.followed = True
            self._find_norms()
            if (modules := list(self.core.modules())) != self._core_modules:
                self._core_modules, self._layers = modules, None
                self.mixes_images |= has_batch_statistics(self.core)
        return weights

    def give_tasks_their_own_affine(self) -> None:
        """From now on each norm's scale and shift count among its statistics."""
        self._own_affine = True
        self._find_norms()

    def _find_norms(self) -> None:
        modules = self.core.modules()
        self.norms = [each for each in modules if getattr(each, _STATISTICS[0], None) is not None]
        self._slots = [(norm, name) for norm in self.norms for name in _STATISTICS]
        if self._own_affine:
            places = self.weights.split(torch.arange(len(self.weights.vector), device=self.device))
            pairs = [(norm, name) for norm in self.norms for name in _AFFINE]
            if pairs := [pair for pair in pairs if getattr(*pair, None) in places]:
                self._slots += pairs
                self.affine_places = torch.cat([places[getattr(*pair)] for pair in pairs])
        for kept in self.task_statistics[:1]:
            if [each.shape for each in kept] != [each.shape for each in self.statistics()]:
                raise InputError(
                    "A norm was added, removed, resized or thawed after the first task, so the "
                    "statistics that norm_stats keeps for each task no longer fit the network. "
                    "Build every norm before the first task, unfrozen, or use norm_stats=shared."
                )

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
        tensors = [self.follow().vector, *self.heads.parameters(), *self.statistics()]
        return bool(torch.stack([tensor.isfinite().all() for tensor in tensors]).all())

    def checkpoint(self) -> dict[str, Any]:
        return {
            "tensors": snapshot(dict(self.state_dict())),
            "classes": self.heads.sizes(),
            "task_statistics": snapshot(self.task_statistics),
            "statistics_frozen": self.statistics_frozen,
        } | ({"changes": self._changes()} if self.followed else {})

    def restore(self, checkpoint: dict[str, Any]) -> None:
        self.heads.restore(checkpoint["classes"])
        self.task_statistics = []
        self.load(checkpoint["tensors"], checkpoint.get("changes"))
        self.task_statistics = snapshot(checkpoint["task_statistics"], self.device)
        self.statistics_frozen = checkpoint["statistics_frozen"]

    def load(self, tensors: dict[str, Tensor], changed: dict[str, Any] | None) -> None:
        """Take these two parts of a `checkpoint`, and keep the heads that it has."""
        if changed:
            self.follow(always=True).restore(changed["late"])
            if changed["structure"]:
                self._require_structure(changed["structure"], self.structure(), "be loaded")
            changes.apply_settings(self, self._first_settings | changed["settings"])
            self._in_eval = set(changed["in_eval"])
            self.followed |= bool(self._in_eval)
        self.load_state_dict(tensors)
        self.follow(always=True)
        self._find_norms()
        if changed and self.training:
            self.resume_training()

    def structure(self) -> dict[str, str]:
        """Two networks with the same one can take each other's `checkpoint`."""
        parts = dict(zip(("core", "head"), (self.core, *self.heads.shared), strict=False))
        return changes.structure(nn.ModuleDict(parts))

    def outline(self) -> tuple[dict[str, str], int]:
        """What no checkpoint brings back: the structure, and the number of hooks."""
        return self.structure(), changes.count_hooks(self)

    def needs_more_than_weights(self) -> bool:
        """Whether a new network with this one's `state_dict` could predict something else."""
        if not self.followed:
            return False
        first = self._first_settings
        differs = any(first.get(key, ...) != value for key, value in self.attributes().items())
        return differs or self._is_altered() or bool(self.weights.earlier_lengths)

    def attributes(self) -> dict[str, Any]:
        """The plain attributes of the backbone's modules, for `changes.apply_settings`."""
        found = self._settings().items() if self.followed else ()
        return {key: value for key, value in found if key.startswith("core") and ":" in key}

    def _settings(self) -> dict[str, Any]:
        return {key: value for key, value in changes.settings(self).items() if key[0] != ":"}

    def _changes(self) -> dict[str, Any]:
        """What a user's code has done since the network was built."""
        structure, first = self.structure(), self._first_settings
        now = self._settings().items()
        return {
            "structure": None if structure == self._first_outline[0] else structure,
            "settings": {key: value for key, value in now if first.get(key, ...) != value},
            "in_eval": sorted(self._in_eval),
            "late": snapshot(self.follow().late_weights()),
        }

    def _require_structure(self, changed: dict[str, str], built: dict[str, str], to: str) -> None:
        for name in (name for name in changed | built if changed.get(name) != built.get(name)):
            raise InputError(
                f"The network cannot {to}: {name} was added, removed or changed after it was "
                f"built, so its weights do not fit {self.protocol.network}. Use a network that "
                "is built with all of its layers."
            )

    def _use(self, statistics: list[Tensor]) -> None:
        for (norm, name), tensor in zip(self._slots, statistics, strict=True):
            # setattr would refuse a plain tensor in a parameter's place.
            held: dict[str, Any] = norm._parameters if name in _AFFINE else norm._buffers
            held[name] = tensor


def _make_head(
    protocol: Protocol, seed: int, width: int, device: torch.device, number: int, classes: int
) -> nn.Linear:
    with seeded(torch.device("cpu"), seed, "head", number):
        head = _initialised(nn.Linear(width, classes), protocol)
    if protocol.pretrained and protocol.standardise:  # few images would leave the noise in it
        nn.init.zeros_(head.weight)
        nn.init.zeros_(head.bias)
    return head.to(device)


def _initialised(module: M, protocol: Protocol) -> M:
    for layer in module.modules() if protocol.init == "xavier" else ():
        if isinstance(layer, nn.Linear | nn.Conv2d) and layer.weight.requires_grad:
            layer.weight.detach().copy_(nn.init.xavier_uniform_(torch.empty(layer.weight.shape)))
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return module


def _blank(protocol: Protocol) -> Tensor:
    return torch.zeros(2, protocol.channels, protocol.largest_size, protocol.largest_size)


def _materialise(core: nn.Module, protocol: Protocol) -> None:
    """A lazy module gets its weights in its first pass."""
    if any(map(is_lazy, [*core.parameters(), *core.buffers()])):
        _inspect(core, protocol)
    for name, tensor in [*core.named_parameters(), *core.named_buffers()]:
        if is_lazy(tensor):
            raise InputError(
                f"{name} of protocol.network={protocol.network} belongs to a lazy module that a "
                "pass in evaluation mode does not reach. Give that module its sizes."
            )


def _inspect(core: nn.Module, protocol: Protocol) -> tuple[int, list[Layer]]:
    """Try the backbone on two blank images, for the width of its output and its layers."""
    if protocol.pretrained and protocol.tune == "head":
        return protocol.pretrained.width, []
    images = _blank(protocol)
    problem = f"protocol.network={protocol.network}"
    try:
        with torch.no_grad():
            core.eval()  # a user's train() may return nothing
            output = core(images)
            layers = find_layers(core, images)
    except Exception as error:
        raise InputError(
            f"{problem} fails on images of shape {tuple(images.shape[1:])}: {describe(error)}. "
            "Fix the network, or set protocol.image_size and protocol.channels to what it expects."
        ) from error
    if not isinstance(output, Tensor) or output.ndim < 2 or len(output) != len(images):
        found = f" of shape {tuple(output.shape)}" if isinstance(output, Tensor) else ""
        raise InputError(
            f"{problem} must return one tensor, with one row of features per image. For two "
            f"images it returns a {type(output).__name__}{found}."
        )
    if not changes.trains(core):
        raise InputError(f"{problem} has no parameter to train. Unfreeze at least one.")
    return output[0].numel(), layers
