"""Random streams, each named by the seed and its purpose, so that none disturbs another."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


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
    """Image numbers, a row a step: shuffled epochs laid end to end."""
    size = min(size, max(images, 2))  # batch norm needs two
    epochs = size * steps // images + 1
    order = torch.cat([torch.randperm(images, generator=generator) for _ in range(epochs)])
    return order[: size * steps].view(steps, size)
