"""What a user's code can change in a network, beyond the tensors of its `state_dict`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

_PLAIN = (type(None), bool, int, float, str)


def structure(root: nn.Module) -> dict[str, str]:
    """Each module's class, and each tensor's shape or the name of the one that it is tied to."""
    found = {name: type(module).__name__ for name, module in root.named_modules()}
    first_names: dict[Tensor, str] = {}
    for name, tensor in root.state_dict(keep_vars=True).items():
        if isinstance(tensor, Tensor) and not is_lazy(tensor):
            first = first_names.setdefault(tensor, name)
            found[name] = str(tuple(tensor.shape)) if first == name else first
    return found


def count_hooks(root: nn.Module) -> int:
    """Of modules and of weights. No checkpoint holds them."""
    held = [each._backward_hooks or () for each in root.parameters()]
    for module in root.modules():
        held += [module._forward_pre_hooks, module._forward_hooks, module._backward_hooks]
    return sum(map(len, held))


def settings(root: nn.Module) -> dict[str, Any]:
    """Which weights are frozen, and the modules' plain attributes, such as a dropout's `p`."""
    found: dict[str, Any] = {name: each.requires_grad for name, each in root.named_parameters()}
    for name, module in _settable(root):
        found |= {f"{name}:{key}": value for key, value in _attributes(module).items()}
    return found


def apply_settings(root: nn.Module, wanted: Mapping[str, Any]) -> None:
    for name, parameter in root.named_parameters():
        parameter.requires_grad = wanted.get(name, parameter.requires_grad)
    modules = dict(_settable(root))
    for place, value in wanted.items():
        name, colon, key = place.rpartition(":")
        if colon and name in modules and type(getattr(modules[name], key, None)) in _PLAIN:
            vars(modules[name])[key] = value


def unsaved(root: nn.Module) -> dict[str, Any]:
    """What neither `state_dict` nor `settings` holds, in a form to compare."""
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
    built, tensors, attributes = structure(core), deepcopy(core.state_dict()), settings(core)
    yield
    if structure(core) == built:  # or else it has built layers in its first pass, and needs them
        core.load_state_dict(tensors)
        apply_settings(core, attributes)


def built_in_eval(module: nn.Module) -> Iterator[nn.Module]:
    """The layers and frozen blocks that a constructor has put in evaluation mode.

    Not a block that trains: loaders such as transformers' return every model in that mode.
    """
    for child in module.children():
        if child.training:
            yield from built_in_eval(child)
        elif module.training and not (list(child.children()) and trains(child)):
            yield from child.modules()


def trains(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())
