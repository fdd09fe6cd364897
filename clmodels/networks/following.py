"""Following what a user's code does to a network, beyond the tensors of its `state_dict`.

It may replace, freeze, thaw or add weights, keep modules in evaluation mode, and set attributes.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from clmodels.errors import InputError
from clmodels.networks.heads import Heads
from clmodels.networks.weights import Weights
from clmodels.protocol import Protocol, is_own
from clmodels.tensors.state import snapshot

_PLAIN = (type(None), bool, int, float, str)


class FollowedNetwork(nn.Module, ABC):
    """The part of `Network` that looks for such changes, and saves and restores them."""

    heads: Heads
    weights: Weights

    def __init__(self, protocol: Protocol, core: nn.Module) -> None:
        super().__init__()
        self.protocol, self.core = protocol, core
        #: Whether a user's code can reach it. Only then does `follow` look for changes.
        self.followed = is_own(protocol.network)
        #: The modules that a user's code keeps in evaluation mode, and those that `train` does.
        self._in_eval = self._names_of(_built_in_eval(core) if self.followed else ())
        self._always_in_eval: set[str] = set()

    def _note_as_built(self) -> None:
        """Changes count from here on."""
        self._first_outline, self._first_settings = self.outline(), self._settings()

    @abstractmethod
    def _derive_again(self) -> None:
        """Weights or layers have changed, so what was derived from them may be out of date."""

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
            self._derive_again()
        return weights

    def resume_training(self) -> None:
        """Training mode, but for the modules that `note_modes` found in evaluation mode."""
        self.train()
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
        if self.core.training or not (after_steps and trains(self.core)):
            self._in_eval = self._names_in_eval() - self._always_in_eval

    def _names_in_eval(self) -> set[str]:
        return self._names_of(module for module in self.modules() if not module.training)

    def _names_of(self, modules: Iterable[nn.Module]) -> set[str]:
        chosen = set(modules)
        return {name for name, module in self.named_modules() if module in chosen}

    def structure(self) -> dict[str, str]:
        """Two networks with the same one can take each other's `checkpoint`."""
        parts = dict(zip(("core", "head"), (self.core, *self.heads.shared), strict=False))
        return _structure_of(nn.ModuleDict(parts))

    def outline(self) -> tuple[dict[str, str], int]:
        """What no checkpoint brings back: the structure, and the number of hooks."""
        return self.structure(), _count_hooks(self)

    def _is_altered(self) -> bool:
        patched = any("forward" in vars(module) for module in self.core.modules())
        return patched or self.outline() != self._first_outline

    def needs_more_than_weights(self) -> bool:
        """Whether a new network with this one's `state_dict` could predict something else."""
        if not self.followed:
            return False
        first = self._first_settings
        differs = any(first.get(key, ...) != value for key, value in self.attributes().items())
        return differs or self._is_altered() or bool(self.weights.earlier_lengths)

    def attributes(self) -> dict[str, Any]:
        """The plain attributes of the backbone's modules, for `set_attributes`."""
        found = self._settings().items() if self.followed else ()
        return {key: value for key, value in found if key.startswith("core") and ":" in key}

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        _apply_settings(self, attributes)

    def _settings(self) -> dict[str, Any]:
        return {key: value for key, value in _settings_of(self).items() if key[0] != ":"}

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

    def _apply_changes(self, changed: dict[str, Any]) -> None:
        self.follow(always=True).restore(changed["late"])
        if changed["structure"]:
            self._require_structure(changed["structure"], self.structure(), "be loaded")
        _apply_settings(self, self._first_settings | changed["settings"])
        self._in_eval = set(changed["in_eval"])
        self.followed |= bool(self._in_eval)

    def _require_structure(self, changed: dict[str, str], built: dict[str, str], to: str) -> None:
        for name in (name for name in changed | built if changed.get(name) != built.get(name)):
            raise InputError(
                f"The network cannot {to}: {name} was added, removed or changed after it was "
                f"built, so its weights do not fit {self.protocol.network}. Use a network that "
                "is built with all of its layers."
            )


def _structure_of(root: nn.Module) -> dict[str, str]:
    """Each module's class, and each tensor's shape or the name of the one that it is tied to."""
    found = {name: type(module).__name__ for name, module in root.named_modules()}
    first_names: dict[Tensor, str] = {}
    for name, tensor in root.state_dict(keep_vars=True).items():
        if isinstance(tensor, Tensor) and not is_lazy(tensor):
            first = first_names.setdefault(tensor, name)
            found[name] = str(tuple(tensor.shape)) if first == name else first
    return found


def _count_hooks(root: nn.Module) -> int:
    """Of modules and of weights. No checkpoint holds them."""
    held = [each._backward_hooks or () for each in root.parameters()]
    for module in root.modules():
        held += [module._forward_pre_hooks, module._forward_hooks, module._backward_hooks]
    return sum(map(len, held))


def _settings_of(root: nn.Module) -> dict[str, Any]:
    """Which weights are frozen, and the modules' plain attributes, such as a dropout's `p`."""
    found: dict[str, Any] = {name: each.requires_grad for name, each in root.named_parameters()}
    for name, module in _settable(root):
        found |= {f"{name}:{key}": value for key, value in _attributes(module).items()}
    return found


def _apply_settings(root: nn.Module, wanted: Mapping[str, Any]) -> None:
    for name, parameter in root.named_parameters():
        parameter.requires_grad = wanted.get(name, parameter.requires_grad)
    modules = dict(_settable(root))
    for place, value in wanted.items():
        name, colon, key = place.rpartition(":")
        if colon and name in modules and type(getattr(modules[name], key, None)) in _PLAIN:
            vars(modules[name])[key] = value


def unsaved(root: nn.Module) -> dict[str, Any]:
    """What neither `state_dict` nor `_settings_of` holds, in a form to compare."""
    found: dict[str, Any] = {}
    for name, module in root.named_modules():
        if _may_cache(module):
            tensors = _unsaved_tensors(module)
            found[name] = _attributes(module) | {key: _hashed(one) for key, one in tensors.items()}
    return found


def _hashed(tensor: Tensor) -> int:
    values = tensor.detach().to_dense().flatten().cpu().clone(memory_format=torch.contiguous_format)
    return hash(values.view(torch.uint8).numpy().tobytes())


def _unsaved_tensors(module: nn.Module) -> dict[str, Tensor]:
    buffers = {key: module._buffers.get(key) for key in module._non_persistent_buffers_set}
    return {key: one for key, one in (vars(module) | buffers).items() if isinstance(one, Tensor)}


def _attributes(module: nn.Module) -> dict[str, Any]:
    held = vars(module).items()
    return {key: value for key, value in held if type(value) in _PLAIN and key != "training"}


def _settable(root: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """An attribute beside an unsaved tensor may describe it, as a cache's length does."""
    return (pair for pair in root.named_modules() if not _may_cache(pair[1]))


def _may_cache(module: nn.Module) -> bool:
    return bool(module._non_persistent_buffers_set or _unsaved_tensors(module))


@contextmanager
def unaffected(core: nn.Module) -> Iterator[None]:
    """Undo what trial passes do to a layer that counts its calls, or learns from its first."""
    built, tensors, attributes = (
        _structure_of(core),
        deepcopy(core.state_dict()),
        _settings_of(core),
    )
    yield
    if (
        _structure_of(core) == built
    ):  # or else it has built layers in its first pass, and needs them
        core.load_state_dict(tensors)
        _apply_settings(core, attributes)


def _built_in_eval(module: nn.Module) -> Iterator[nn.Module]:
    """The layers and frozen blocks that a constructor has put in evaluation mode.

    Not a block that trains: loaders such as transformers' return every model in that mode.
    """
    for child in module.children():
        if child.training:
            yield from _built_in_eval(child)
        elif module.training and not (list(child.children()) and trains(child)):
            yield from child.modules()


def trains(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())
