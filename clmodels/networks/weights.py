"""The parameters that all tasks share as one vector, so that a penalty is one kernel."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate, groupby

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from clmodels.errors import InputError


class Weights:
    """Moves the modules' trainable parameters into `vector`; each becomes a view of it.

    A user's code can undo that, and `follow` mends it. A weight never loses its place, and one
    that starts to train later gets a place at the end. So an older vector fits the front of this.
    """

    def __init__(self, core: nn.Module, *shared_heads: nn.Module) -> None:
        self.owner = nn.ModuleList([core, *shared_heads])
        #: In the order of their places. A frozen stand-in holds that of one that was removed.
        self.parameters: list[nn.Parameter] = []
        self.sizes: list[int] = []
        #: The vector's length before each time that it grew.
        self.earlier_lengths: list[int] = []
        #: For each weight that gave way to others, by name: the vector's length until then.
        self.replaced: dict[str, int] = {}
        self._names: list[str] = []
        self._shapes: list[torch.Size] = []
        self._strides: list[tuple[int, ...]] = []
        self._axes: list[list[int]] = []
        #: By the number of its place: what a weight was when it joined late, and whether it is new.
        self._late: dict[int, tuple[Tensor, bool]] = {}
        self._growing = True
        present = self._present()
        self._known = set(present)
        for name, parameter in present.items():
            if parameter.requires_grad:
                self._append(name, parameter)
        self.vector = torch.empty(0, device=self.parameters[0].device)
        self._gather()
        self._noted = self._marks()

    def join(self, tensors: Iterable[Tensor]) -> Tensor:
        """One tensor a parameter, such as its gradient, laid out like `vector`."""
        pairs = zip(tensors, self._axes, strict=True)
        return torch.cat([(each.permute(axes) if axes else each).ravel() for each, axes in pairs])

    def split(self, vector: Tensor) -> dict[nn.Parameter, Tensor]:
        """Views of a vector like `vector`, each in the shape of its parameter."""
        return dict(zip(self.parameters, self._views(vector), strict=True))

    def backbone_in(self, vector: Tensor) -> list[Tensor]:
        """Views of a vector like `vector`, which together hold all but the shared head."""
        return [vector[span] for span in self._backbone]

    @property
    def of_backbone(self) -> Tensor:
        return torch.cat(self.backbone_in(self.vector))

    def outside(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        """Those that have no place in `vector`, each once, so that none takes two steps."""
        placed = set(map(id, self.parameters))  # a tensor's own hash is slow
        return [tensor for tensor in dict.fromkeys(tensors) if id(tensor) not in placed]

    def padded(self, earlier: Tensor) -> Tensor:
        """A vector from before this one grew, with zeros for the weights that have joined."""
        missing = self.vector.shape[0] - earlier.shape[0]
        return F.pad(earlier, (0, missing)) if missing else earlier

    def as_joined(self) -> tuple[Tensor, Tensor]:
        """Two vectors: the late weights as they were when they joined, and which were new."""
        values, new = torch.zeros_like(self.vector), torch.zeros_like(self.vector, dtype=torch.bool)
        value_views, new_views = self._views(values), self._views(new)
        for place, (value, is_new) in self._late.items():
            value_views[place].copy_(value)
            new_views[place].fill_(is_new)
        return values, new

    def follow(self) -> bool:
        """Make `vector` hold all that trains again. Returns whether anything had changed."""
        if self._marks()[1] == self._noted[1]:
            return False
        present, length = self._present(), len(self.vector)
        left, removed = self._find_again(present)
        joining = {name: each for name, each in left.items() if each.requires_grad}
        for name, parameter in joining.items() if self._growing else ():
            self._join_late(name, parameter, parameter)
            self.replaced |= dict.fromkeys(removed, length)
        self._gather()
        if self._growing or not joining:  # or else look again next time
            self._known, self._noted = set(present), self._marks()
        return True

    @contextmanager
    def same_length(self) -> Iterator[None]:
        """While vectors are handed from hook to hook, new weights wait for their place."""
        before, self._growing = self._growing, False
        try:
            yield
        finally:
            self._growing = before

    def late_weights(self) -> dict[str, Tensor]:
        """What `restore` needs to give a new copy of the network the same places."""
        return {self._names[place]: value for place, (value, _) in self._late.items()}

    def restore(self, late: Mapping[str, Tensor]) -> None:
        present, placed = self._present(), set(self.parameters)
        for name, value in late.items():
            if name in present and present[name] not in placed:
                self._join_late(name, present[name], value)
        if len(self.vector) < sum(self.sizes):
            self._gather()

    def _present(self) -> dict[str, nn.Parameter]:
        return {name: each for name, each in self.owner.named_parameters() if not is_lazy(each)}

    def _marks(self) -> tuple[list[object], list[object]]:
        """Cheap signs of any change, with the objects whose ids must not be used again."""
        modules: list[nn.Module] = [self.owner]
        for module in modules:  # several times as fast as `modules()`
            if module._modules:
                modules += [child for child in module._modules.values() if child is not None]
        held = [each for module in modules for each in module._parameters.values()]
        signs = [
            (id(each), each.requires_grad, each.data_ptr(), each.shape, each.stride())
            for each in held
            if type(each) is nn.Parameter or not (each is None or is_lazy(each))
        ]
        return [modules, held], [*map(id, modules), *signs]

    def _find_again(
        self, present: Mapping[str, nn.Parameter]
    ) -> tuple[dict[str, nn.Parameter], list[str]]:
        """A place goes to the same object, or else to its successor of the same name and shape.

        Returns the parameters without a place, and the names of those that are gone.
        """
        names = {parameter: name for name, parameter in present.items()}
        left, lost, removed = dict(present), [], []
        for place, parameter in enumerate(self.parameters):
            if parameter in names and parameter.shape == self._shapes[place]:
                self._names[place] = names[parameter]
                del left[names[parameter]]
            else:
                lost.append(place)
        views = self._views(self.vector)
        for place in lost:
            name = self._names[place]
            if name in left and left[name].shape == self._shapes[place]:
                self.parameters[place] = left.pop(name)
            elif name[-1] != _GONE:
                self.parameters[place] = nn.Parameter(views[place], requires_grad=False)
                self._names[place] += _GONE
                removed.append(_shown(name))
        return left, removed

    def _append(self, name: str, parameter: nn.Parameter) -> None:
        strides = torch.empty_like(parameter).stride()
        self.parameters.append(parameter)
        self.sizes.append(parameter.numel())
        self._names.append(name)
        self._shapes.append(parameter.shape)
        self._strides.append(strides)
        self._axes.append(_order_in_memory(strides))

    def _join_late(self, name: str, parameter: nn.Parameter, value: Tensor) -> None:
        self.earlier_lengths.append(sum(self.sizes))
        is_new = name not in self._known or name + _GONE in self._names
        self._late[len(self.parameters)] = value.detach().clone(), is_new
        self._append(name, parameter)

    def _gather(self) -> None:
        """Into new memory: a user may hold a weight's old `.data`, to put it back later."""
        ends = list(accumulate(self.sizes, initial=0))
        in_core = groupby(range(len(self.sizes)), lambda place: self._names[place].startswith("0."))
        runs = [list(places) for inside, places in in_core if inside]
        self._backbone = [slice(ends[run[0]], ends[run[-1] + 1]) for run in runs] or [slice(0)]
        if len(self.vector) == ends[-1] and all(
            (parameter.data_ptr(), parameter.stride()) == (view.data_ptr(), view.stride())
            for parameter, view in self.split(self.vector).items()
        ):
            return
        self._check()
        device = self.vector.device
        self.vector.data = self.join(each.detach().to(device) for each in self.parameters)
        for parameter, view in self.split(self.vector).items():
            parameter.data = view

    def _check(self) -> None:
        """Refuse what one vector can't stand for."""
        owners: dict[int, str] = {}
        for name, parameter in zip(map(_shown, self._names), self.parameters, strict=True):
            if parameter.dtype != self.parameters[0].dtype:
                raise InputError(
                    f"The weight {name} is {parameter.dtype}, but {_shown(self._names[0])} is "
                    f"{self.parameters[0].dtype}. Keep all weights that train in torch.float32. "
                    "For lower precision, use torch.autocast in your forward."
                )
            has_memory = parameter.numel() and not parameter.is_meta and name[-1] != _GONE
            if has_memory and (other := owners.setdefault(parameter.data_ptr(), name)) != name:
                raise InputError(
                    f"The weights {other} and {name} are two parameters in the same memory. To "
                    "tie them, share the parameter itself, as in b.weight = a.weight. To copy "
                    "one, use clone()."
                )

    def _views(self, vector: Tensor) -> list[Tensor]:
        pieces = zip(vector.split_with_sizes(self.sizes), self._shapes, self._strides, strict=True)
        return [piece.as_strided(shape, strides) for piece, shape, strides in pieces]


#: Ends the name of a place whose weight has left the network.
_GONE = "\0"


def _shown(name: str) -> str:
    """Within `owner`, the backbone is module 0."""
    module, _, rest = name.partition(".")
    return f"{'core' if module == '0' else 'head'}.{rest}"


def _order_in_memory(strides: tuple[int, ...]) -> list[int]:
    """The axes from the outermost, or nothing if they are in that order already."""
    axes = sorted(range(len(strides)), key=strides.__getitem__, reverse=True)
    return [] if axes == sorted(axes) else axes
