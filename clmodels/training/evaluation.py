"""Scoring a network on the tasks so far, with and without the task's identity."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from clmodels.data import Task
from clmodels.errors import InputError
from clmodels.networks.network import Network
from clmodels.tensors.images import to_pixels


class Scorer:
    """One split of every task, on the device.

    `columns[j]` lists task `j`'s classes among the outputs of all heads side by side, and
    `labels` gives each of those outputs its sequence-wide label.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        split: str,
        columns: Sequence[Sequence[int]],
        labels: Sequence[int],
        device: torch.device,
    ) -> None:
        self.images = [len(task.splits[split].targets) for task in tasks]
        if 0 in self.images:
            empty = tasks[self.images.index(0)].name
            raise InputError(f"Task {empty} has no {split} image. Give it at least one.")
        self._pixels = [to_pixels(task.splits[split].pixels, device) for task in tasks]
        self._targets = [torch.tensor(task.splits[split].targets).to(device) for task in tasks]
        self._columns = [torch.tensor(own, device=device) for own in columns]
        self._labels = torch.tensor(labels, device=device)

    def score(
        self, network: Network, tasks: int, *, single_head: bool = True
    ) -> tuple[list[float], list[float]]:
        """Multi-head and single-head accuracy, in percent, on each of the first `tasks` tasks.

        Where single-head accuracy takes a second pass, `single_head=False` leaves it empty.
        """
        own_statistics = range(len(network.task_statistics))
        single_head = single_head or not own_statistics
        multi, single = [], []
        with network.evaluating():
            heads = [network.head(task) for task in range(len(network.heads))]
            weight = torch.cat([head.weight for head in heads])
            bias = torch.cat([head.bias for head in heads])
            latest = network.fast_features()
            for task in range(tasks):
                pixels, targets = self._pixels[task], self._targets[task]
                columns = self._columns[task]
                if single_head or task not in own_statistics:
                    logits = F.linear(network.map_images(latest, pixels), weight, bias)
                if single_head:  # may not know the task, and so not its statistics either
                    single.append(self._labels[logits.argmax(1)] == self._labels[columns[targets]])
                if task in own_statistics:
                    with network.statistics_of(task):
                        features = network.map_images(network.fast_features(), pixels)
                    logits = F.linear(features, weight, bias)
                multi.append(logits[:, columns].argmax(1) == targets)
        return _percent(multi), _percent(single)


def _percent(hits: list[Tensor]) -> list[float]:
    counts = torch.stack([hit.sum() for hit in hits]).cpu().tolist() if hits else []
    return [100 * count / len(hit) for count, hit in zip(counts, hits, strict=True)]
