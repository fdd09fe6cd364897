"""Random streams, each named by the seed and its purpose, so that none disturbs another."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from clmodels.errors import InputError

#: The order of all of a task's batches is held in memory, at 8 bytes per image.
MOST_DRAWS = 10**9


def stream(*name: object) -> torch.Generator:
    """A CPU generator that depends on `name` alone."""
    digest = hashlib.sha256("/".join(map(str, name)).encode()).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest[:7]))


@contextmanager
def seeded(device: torch.device, *name: object) -> Iterator[None]:
    """Point PyTorch's global generators at the named stream, and put them back afterwards."""
    seed = stream(*name).initial_seed()
    on_gpu = device.type in ("cuda", "mps")
    kind = device.type if on_gpu else "cpu"
    with torch.random.fork_rng([device] if on_gpu else [], device_type=kind):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)
        yield


def draw_batches(
    images: int, size: int, steps: int, generator: torch.Generator | None = None
) -> Tensor:
    """Image numbers, one row per step: shuffled epochs laid end to end."""
    size = min(size, max(images, 2))  # batch norm needs two
    if size * steps > MOST_DRAWS:
        raise InputError(
            f"{steps:,} batches of {size:,} images are too many: the limit is {MOST_DRAWS:,} "
            "images in total. Lower protocol.steps or protocol.batch_size, or else "
            "protocol.reference_steps or replay.steps if you raised those."
        )
    order = torch.empty(size * steps // images + 1, images, dtype=torch.long)
    for epoch in range(len(order)):
        torch.randperm(images, generator=generator, out=order[epoch])
    return order.flatten()[: size * steps].view(steps, size)
