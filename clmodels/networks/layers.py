"""Finding the layers of units in any backbone, and watching their outputs."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

NORMS = (nn.BatchNorm1d, nn.BatchNorm2d)
Watcher = Callable[[nn.Module, tuple[Tensor, ...], Tensor], Tensor | None]


@dataclass(frozen=True)
class Layer:
    """A convolution or a dense layer, with the batch norm that takes its output, if any."""

    name: str
    module: nn.Conv2d | nn.Linear
    norm: nn.Module | None = None

    @property
    def dense(self) -> bool:
        return isinstance(self.module, nn.Linear)

    @property
    def units(self) -> int:
        return len(self.module.weight)

    @property
    def last(self) -> nn.Module:
        """The module whose output goes to the activation."""
        return self.module if self.norm is None else self.norm

    def parameters(self) -> list[nn.Parameter]:
        """Incoming weights, bias and batch-norm pair. The first axis of each is the unit."""
        norm = [] if self.norm is None else self.norm.parameters()
        return [*self.module.parameters(), *norm]


@contextmanager
def uncompiled() -> Iterator[None]:
    """Compiled code skips new hooks, and hides its layers from autograd."""
    if "torch._dynamo" not in sys.modules:  # nothing is compiled, and the import takes seconds
        yield
        return
    with torch.compiler.set_stance("force_eager"):
        yield


@contextmanager
def watching(modules: Iterable[nn.Module], watcher: Watcher) -> Iterator[None]:
    """Call `watcher(module, inputs, output)` after each of the modules runs."""
    with uncompiled(), ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(watcher))
        yield


def find_layers(core: nn.Module, images: Tensor) -> list[Layer]:
    """The backbone's layers, in the order in which `images` pass through them."""
    names = {
        module: name.replace("_orig_mod.", "").removesuffix(".conv")  # torch.compile's wrapper
        for name, module in core.named_modules()
        if isinstance(module, (nn.Conv2d, nn.Linear, *NORMS))
    }
    layers: dict[nn.Module, Layer] = {}
    outputs: dict[nn.Module, Tensor] = {}

    def note(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(module, nn.Conv2d) or (isinstance(module, nn.Linear) and output.ndim == 2):
            layers[module], outputs[module] = Layer(names[module], module), output
        elif isinstance(module, NORMS):
            for source, layer in layers.items():
                if inputs and outputs[source] is inputs[0]:
                    layers[source] = Layer(layer.name, layer.module, module)

    with watching(names, note):
        core(images)
    return list(layers.values())
