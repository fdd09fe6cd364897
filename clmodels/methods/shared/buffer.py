"""A store of examples, sized in images."""

from array import array
from collections.abc import Callable, Mapping
from random import Random
from typing import Any

import torch
from torch import Tensor

from clmodels.tensors.images import take

#: By the name of a field, such as "pixels" or "logits": one row for each example.
Examples = Mapping[str, Tensor]


class Buffer:
    """Holds up to `size` examples. No operation's cost grows with the number that it holds.

    Its random choices are made on the host, so that no step waits for the device.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._fields: dict[str, Tensor] = {}  # with room to grow
        self._count = self._offered = 0
        self._random = Random(0)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, field: str) -> Tensor:
        return self._fields[field][: self._count]

    def reseed(self) -> None:
        """From PyTorch's global generator, which a method's hooks find seeded."""
        self._random.seed(int(torch.randint(2**62, ())))

    def draw(self, count: int, draws: int = 1) -> dict[str, Tensor]:
        """Independent draws laid end to end, each of up to `count` different examples."""
        places, size = range(self._count), min(count, self._count)
        rows = [row for _ in range(draws) for row in self._random.sample(places, size)]
        index = self._index(rows)
        return {name: field.index_select(0, index) for name, field in self._fields.items()}

    def offer(self, count: int, examples: Callable[[], Examples]) -> None:
        """Reservoir sampling: every example ever offered is equally likely to be held."""
        row_of_place: dict[int, int] = {}
        for row, before in enumerate(range(self._offered, self._offered + count)):
            place = before if before < self.size else int(self._random.random() * (before + 1))
            if place < self.size:
                row_of_place[place] = row
        self._offered += count
        if row_of_place:  # once it is full, most batches add nothing
            offered = examples()
            self._grow(min(self._offered, self.size), offered)
            places, rows = self._index([*row_of_place]), self._index([*row_of_place.values()])
            for name, field in self._fields.items():
                field.index_copy_(0, places, offered[name].index_select(0, rows))

    def add(self, examples: Examples) -> None:
        start = self._count
        self._grow(start + len(examples["targets"]), examples)
        for name, field in self._fields.items():
            field[start : self._count] = examples[name]

    def keep(self, rows: Tensor) -> None:
        """Drop all other examples."""
        self._fields = {name: take(each, rows, each.device) for name, each in self._fields.items()}
        self._count = len(rows)

    def _grow(self, count: int, like: Examples) -> None:
        for name, example in like.items():
            field = self._fields.get(name, example[:0])
            if len(field) < count:
                room = max(count, min(2 * count, self.size)) - len(field)
                self._fields[name] = torch.cat([field, field.new_zeros(room, *field.shape[1:])])
        self._count = count

    def _index(self, rows: list[int]) -> Tensor:
        device = self._fields["targets"].device
        index = torch.frombuffer(array("q", rows), dtype=torch.long)  # faster than torch.tensor
        return index.to(device, non_blocking=device.type == "cuda")

    def state_dict(self) -> dict[str, Any]:
        fields = {name: self[name] for name in self._fields}
        return {"fields": fields, "offered": self._offered, "random": self._random.getstate()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._fields, self._offered = dict(state["fields"]), state["offered"]
        self._count = len(self._fields.get("targets", ()))
        self._random.setstate(state["random"])
