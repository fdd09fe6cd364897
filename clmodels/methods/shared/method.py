"""The interface that all methods share."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, ClassVar, Self, TypeVar

from torch import Tensor, nn

from clmodels.errors import InputError
from clmodels.methods.shared.lesson import Batch, Lesson, Likelihood
from clmodels.networks.network import Network
from clmodels.options import options_of
from clmodels.protocol import Protocol

T = TypeVar("T")


def kept(factory: Callable[[], T] | None = None) -> T:
    """Declare a field that lasts from task to task: it is saved, and counted in stored bytes.

    It starts as `factory()`, or as None until a hook sets it. It may hold tensors, numbers and
    text in lists, tuples and dicts, or be one module that `start` builds.
    """
    start: Callable[[], Any] = factory or type(None)
    made: T = field(
        default_factory=start, init=False, repr=False, compare=False, metadata={"kept": True}
    )
    return made


@dataclass(eq=False)
class Method:
    """A way to counter forgetting: a dataclass of options, with the hooks that it needs.

    `start`, `before_task` and `after_task` may draw from PyTorch's global generator, which is
    then a stream of the method's own. The other hooks run at every step: they should draw
    nothing, and read no value back from the device.
    """

    #: The prefix of its keys. By default the class's name, in lower case with hyphens.
    name: ClassVar[str] = "method"
    #: Raised when a change to the code changes results.
    revision: ClassVar[int] = 1
    #: For a method of your own: what to search, in the shape of a search-space file.
    search_space: ClassVar[Mapping[str, Any]] = {}
    #: The options at which it is vanilla.
    neutral: ClassVar[Mapping[str, object]] = {"strength": 0}
    #: What only one method in a combination may do, such as "keep a memory of images".
    role: ClassVar[str | None] = None
    #: The options that first act on the second task. Setting it lets runs that differ only in
    #: these share the first task's training. A subclass does not inherit it.
    later_options: ClassVar[tuple[str, ...] | None] = None
    #: Whether, at any setting, it does nothing until the first task's steps are over. All such
    #: methods share those steps. A subclass does not inherit it.
    starts_as_vanilla: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.later_options = vars(cls).get("later_options")
        cls.starts_as_vanilla = vars(cls).get("starts_as_vanilla", False)
        if "name" not in vars(cls):
            words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_", "-", cls.__name__)
            cls.name = words.lower().strip("-")

    def __post_init__(self) -> None:
        for name, spec in options_of(type(self)).items():
            setattr(self, name, spec.parse(getattr(self, name), f"{self.name}.{name}"))

    # The hooks, in the order in which they run.

    def start(self, network: Network, protocol: Protocol) -> None:
        """Before any data: build what lasts, or raise `InputError` if the network won't do."""

    def before_task(self, lesson: Lesson) -> None:
        """The task's head exists, and no step has been taken."""

    def parameters(self) -> Iterable[Tensor]:
        """Its own parameters, which the loop trains beside the network's during this task."""
        return ()

    def extra_images(self, lesson: Lesson, step: int) -> Tensor | None:
        """Images to pass through the backbone with the batch. See `Batch.extra_features`."""
        return None

    def task_loss(self, lesson: Lesson, batch: Batch) -> Tensor | None:
        """A loss in place of the cross-entropy."""
        return None

    def extra_loss(self, lesson: Lesson, batch: Batch) -> Tensor | None:
        """A loss to add."""
        return None

    def adjust_gradient(self, lesson: Lesson, gradient: Tensor) -> Tensor:
        """The gradient to use for `lesson.weights`. Leave the given one unchanged."""
        return gradient

    def after_update(self, lesson: Lesson, gradient: Tensor, change: Tensor) -> None:
        """Sees the losses' gradient before any adjustment, and how the weights then changed."""

    def after_step(self, lesson: Lesson, step: int) -> None:
        """The place for updates of its own, by `lesson.update_core`."""

    def after_extra_update(self, lesson: Lesson, gradient: Tensor, change: Tensor) -> None:
        """Like `after_update`, for each `lesson.update_core` of any method, such as a rehearsal."""

    def after_task(self, lesson: Lesson) -> None:
        """The last sight of the task's images."""

    # What a method declares.

    @property
    def unlabelled_source(self) -> str | None:
        """The source of the images that it wants in `lesson.unlabelled`."""
        return None

    @property
    def likelihood(self) -> Likelihood:
        """The one that its `task_loss` trains. Every method finds it in `lesson.likelihood`."""
        return "softmax"

    def memory_budget(self, images: int) -> int:
        """How many of a task's `images` it may keep."""
        return 0

    # For the loop.

    @property
    def parts(self) -> tuple["Method", ...]:
        return (self,)

    def _places_taken(self, lesson: Lesson) -> int:
        """How many of the task's images its `extra_images` replace in a batch."""
        return 0

    def __add__(self, other: "Method") -> "Method":
        return Combination(*self.parts, *other.parts)

    def fresh(self) -> Self:
        """A copy with the same options that has learned nothing."""
        check_parts([type(self)])
        return dataclasses.replace(self)

    @classmethod
    def overrides(cls, hook: str) -> bool:
        return getattr(cls, hook) is not getattr(Method, hook)

    def kept_state(self) -> dict[str, Any]:
        fields = dataclasses.fields(self)
        return {item.name: getattr(self, item.name) for item in fields if "kept" in item.metadata}

    def load_kept_state(self, state: Mapping[str, Any]) -> None:
        for name, value in self.kept_state().items():
            if isinstance(value, nn.Module):
                value.load_state_dict(state[name])
            else:
                setattr(self, name, state[name])


class Combination(Method):
    """Several methods at once. The loop calls each one's hooks in turn."""

    def __init__(self, *parts: Method) -> None:
        check_parts([type(part) for part in parts])
        self._parts = parts
        self.name = "+".join(part.name for part in parts)  # type: ignore[misc]
        if len({part.unlabelled_source for part in parts} - {None}) > 1:
            raise InputError(f"{self.name} asks for two sources of unlabelled images. Choose one.")

    def __repr__(self) -> str:
        return " + ".join(map(repr, self._parts))

    @property
    def parts(self) -> tuple[Method, ...]:
        return self._parts

    @property
    def unlabelled_source(self) -> str | None:
        return next(filter(None, (part.unlabelled_source for part in self._parts)), None)

    @property
    def likelihood(self) -> Likelihood:
        declared = (part.likelihood for part in self._parts if part.overrides("task_loss"))
        return next(declared, "softmax")

    def memory_budget(self, images: int) -> int:
        return sum(part.memory_budget(images) for part in self._parts)

    def fresh(self) -> Self:
        return type(self)(*(part.fresh() for part in self._parts))


def check_parts(parts: Sequence[type[Method]]) -> None:
    """Raise `InputError` for a class that is badly declared, or a senseless combination."""
    for part in parts:
        for cls in part.__mro__:
            if any(isinstance(value, dataclasses.Field) for value in vars(cls).values()):
                raise InputError(f"{cls.__name__} declares fields. Put @dataclass above it.")
        if not re.fullmatch(r"\w[\w-]*", part.name):
            raise InputError(f"The name {part.name!r} may have only letters, digits and hyphens.")
    whole = "+".join(part.name for part in parts)
    for one, other in combinations(parts, 2):
        both = f"{one.name} and {other.name} both"
        if one.name == other.name:
            reason = f"it has {one.name} twice. Keep one, and raise its strength"
        elif "vanilla" in (one.name, other.name):
            reason = "vanilla means training without any method. Leave it out"
        elif one.role and one.role == other.role:
            reason = f"{both} {one.role}. Choose one"
        elif one.overrides("task_loss") and other.overrides("task_loss"):
            reason = f"{both} replace the classification loss. Choose one"
        else:
            continue
        raise InputError(f"The combination {whole} makes no sense: {reason}.")
