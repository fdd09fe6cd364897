"""A tiny protocol and synthetic tasks, hard enough that a method shows in the accuracies."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clmodels.data import Images, Task
from clmodels.methods.shared.method import EVERY_SCENARIO, Method
from clmodels.protocol import Protocol, get_protocol
from clmodels.training.run import Run

TOY = get_protocol("quick").replace(
    filters=4, dense=(16, 8), steps=8, batch_size=12, learning_rate=1e-2, image_size=8
)


def toy_tasks(protocol: Protocol, classes: Sequence[int] | None = None) -> list[Task]:
    """Each class is a random pattern under heavy noise."""
    classes = classes or ((3, 3, 3) if protocol.scenario == "domain" else (2, 3, 2))
    random, labels = np.random.default_rng(0), count()

    def images(patterns: NDArray[np.uint8], each: int) -> Images:
        targets = np.arange(len(patterns), dtype=np.int64).repeat(each)
        return Images(patterns[targets] // 2 + _noise(protocol, len(targets), random) // 2, targets)

    tasks = []
    for number, size in enumerate(classes):
        patterns, own = _noise(protocol, size, random), tuple(next(labels) for _ in range(size))
        splits = {"validation": images(patterns, 32)}
        tasks.append(Task(f"toy/{number}", tuple(map(str, own)), own, images(patterns, 10), splits))
    return tasks


def suited(protocol: Protocol, method: Method) -> Protocol:
    """`protocol`, but in a scenario that the method works in, if the task scenario won't do."""
    known = [s for s in EVERY_SCENARIO if all(s in part.scenarios for part in method.parts)]
    return (
        protocol.replace(scenario=known[0]) if known and protocol.scenario == "task" else protocol
    )


def toy_run(method: Method, protocol: Protocol = TOY, seed: int = 0, **arguments: Any) -> Run:
    protocol = suited(protocol, method)
    unlabelled = _noise(protocol, 50, np.random.default_rng(1))
    return Run(toy_tasks(protocol), method, protocol, seed=seed, unlabelled=unlabelled, **arguments)


def _noise(protocol: Protocol, images: int, random: np.random.Generator) -> NDArray[np.uint8]:
    shape = (images, protocol.image_size, protocol.image_size, protocol.channels)
    return random.integers(256, size=shape, dtype=np.uint8)
