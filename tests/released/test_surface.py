"""Whatever a release made public is still there. Lines are only ever added to surface.txt:

python -m tests.released.test_surface >> tests/released/surface.txt
"""

import inspect
import re
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path

from clmodels import Batch, Method, Model, get_protocol, metrics
from clmodels.data import sequence_names
from clmodels.methods import default_options, method_names
from clmodels.options import options_of
from clmodels.protocol import PROTOCOLS
from sweep.api.stored import Sweep
from sweep.export import ExportSettings
from sweep.keys.settings import (
    LaunchSettings,
    Location,
    PreviewSettings,
    ReproduceSettings,
    StopSettings,
    TrainSettings,
)
from sweep.results.measures import MEASURES
from sweep.ui import UiSettings
from tests.clmodels.helpers import lesson_of

RELEASED = set((Path(__file__).parent / "surface.txt").read_text().splitlines())
PACKAGES = ("clmodels", "clmodels.data", "clmodels.methods", "clmodels.testing", "sweep")
COMMANDS = {
    "launch": LaunchSettings,
    "train": TrainSettings,
    "preview": PreviewSettings,
    "reproduce": ReproduceSettings,
    "export": ExportSettings,
    "status": Location,
    "stop": StopSettings,
    "ui": UiSettings,
}
HOOKS = (
    "start", "before_task", "parameters", "extra_images", "task_loss", "extra_loss",
    "adjust_gradient", "after_update", "after_step", "after_extra_update", "after_task",
    "memory_budget", "training_set", "observe", "fit", "predict",
)  # fmt: skip
#: Users build or read these. The other classes they only get, and their arguments may change.
WHOLE_CLASSES = ("Acceleration", "Batch", "Outcome", "Probes", "Protocol", "Reference", "Run")
#: What docs/library.md says that a method may use of the objects that its hooks are given.
GIVEN_TO_HOOKS = {
    "lesson": (
        "task", "classes", "pixels", "images", "targets", "unlabelled", "likelihood", "network",
        "head", "protocol", "device", "weights", "gradients", "features", "old_logits",
        "pretrain", "update_core", "take", "augmented", "stored_logits", "log",
        "weights_with_grad",
    ),
    "batch": (
        "step", "index", "images", "targets", "features", "logits", "dense", "extra_features",
    ),
    "network": ("core", "head", "width", "features", "evaluating"),
}  # fmt: skip


def members(name, thing):
    if inspect.isfunction(thing) or name in WHOLE_CLASSES:
        is_record = is_dataclass(thing)
        return [f.name for f in fields(thing)] if is_record else inspect.signature(thing).parameters
    return ()


def members_given_to_hooks():
    lesson = lesson_of()
    batch = Batch(*(None for _ in fields(Batch)))
    for name, given in {"lesson": lesson, "batch": batch, "network": lesson.network}.items():
        for member in [each for each in GIVEN_TO_HOOKS[name] if hasattr(given, each)]:
            line, found = f"clmodels.{type(given).__name__}.{member}", getattr(given, member)
            yield line
            if inspect.ismethod(found):
                yield from (f"{line}({each})" for each in inspect.signature(found).parameters)


def surface():
    yield from members_given_to_hooks()
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            yield f"{package.__name__}.{name}"
            for member in members(name, getattr(package, name)):
                yield f"{package.__name__}.{name}({member})"
    for prefix, given in (("clmodels.Model", Model), ("sweep.load()", Sweep)):
        for name, member in vars(given).items():
            if not name.startswith("_") and name != "rule_owner":
                yield f"{prefix}.{name}"
                yield from (f"{prefix}.{name}({e})" for e in members(name, member) if e != "self")
    for name, function in inspect.getmembers(metrics, inspect.isfunction):
        if function.__module__ == metrics.__name__ and not name.startswith("_"):
            yield f"clmodels.metrics.{name}"
    for hook in HOOKS:
        _, *arguments = inspect.signature(getattr(Method, hook)).parameters
        yield f"clmodels.Method.{hook}({', '.join(arguments)})"
    for command, keys in COMMANDS.items():
        yield from (f"sweep.{command} {key}=" for key in options_of(keys))
    for method in method_names(pretrained=True):
        yield f"method={method}"
        yield from (f"{key}=" for key in default_options(method, get_protocol("quick")))
    yield from (f"protocol={name}" for name in PROTOCOLS)
    yield from (f"seq={name}" for name in sequence_names())
    yield from (f"objectives={name}" for name in MEASURES)


def test_nothing_that_was_released_is_gone():
    assert RELEASED - set(surface()) == set()


def test_all_that_is_public_is_listed():
    assert set(surface()) - RELEASED == set()


def test_every_member_that_the_manual_lists_is_pinned():
    manual = (Path(__file__).parents[2] / "docs" / "library.md").read_text()
    listed = set(re.findall(r"`(?:with )?(lesson|batch|network)\.(\w+)", manual))
    assert listed == {(name, each) for name, pinned in GIVEN_TO_HOOKS.items() for each in pinned}


if __name__ == "__main__":
    for line in surface():
        if line not in RELEASED:
            print(line)
