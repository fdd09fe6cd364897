"""EWC as one would write it in plain PyTorch: a baseline, and the network that Avalanche gets.

It starts from the weights that `clmodels` starts from, and sees the same batches.
"""

from copy import deepcopy
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

from clmodels import Network
from clmodels.networks.cnn import activation_of
from clmodels.tensors.streams import draw_batches, stream

SEED = 0
SCORED_AT_ONCE = 100


def usual_network(protocol, tasks, seed=SEED):
    """The core, and a head a task."""
    ours = Network(protocol, seed)
    heads = [ours.add_head(len(task.classes)) for task in tasks]
    core = _usual_cnn(ours, protocol) if protocol.network == "cnn" else deepcopy(ours.core)
    return core, [head.requires_grad_() for head in heads]  # adding one froze the others


def _usual_cnn(ours, protocol):
    """The thesis's core in the usual order of layers and layout of memory."""
    filters, side = protocol.filters, protocol.image_size // 4
    layers = []
    for inputs, pooled in ((protocol.channels, True), (filters, True), (filters, False)):
        layers += [nn.Conv2d(inputs, filters, 3, padding=1, bias=False), nn.BatchNorm2d(filters)]
        layers += [activation_of(protocol), *([nn.MaxPool2d(2)] if pooled else [])]
    layers.append(nn.Flatten())
    for shape in pairwise([filters * side**2, *protocol.dense]):
        layers += [nn.Linear(*shape), activation_of(protocol)]
    core = nn.Sequential(*layers)
    with torch.no_grad():
        for parameter, start in zip(core.parameters(), ours.core.parameters(), strict=True):
            parameter.copy_(start)
        first = next(layer for layer in core if isinstance(layer, nn.Linear)).weight
        first.copy_(first.view(-1, side, side, filters).permute(0, 3, 1, 2).flatten(1))
    return core


def as_tensors(images):
    pixels = torch.tensor(images.pixels).permute(0, 3, 1, 2).contiguous()
    return pixels / 255, torch.tensor(images.targets)


def batches_of(tasks, number, protocol, steps, seed=SEED):
    order = stream(seed, "batches", number)
    return draw_batches(len(tasks[number].train), protocol.batch_size, steps, order)


class Plain:
    def __init__(self, tasks, protocol, strength, device):
        self.tasks, self.protocol, self.strength = tasks, protocol, strength
        core, heads = usual_network(protocol, tasks)
        self.core, self.heads = core.to(device), [head.to(device) for head in heads]
        self.train = [[part.to(device) for part in as_tensors(task.train)] for task in tasks]
        self.scored = [
            [part.to(device) for part in as_tensors(images)]
            for task in tasks
            for images in task.splits.values()
        ]
        self.anchor = None
        self.fisher = [torch.zeros_like(parameter) for parameter in self.core.parameters()]

    def learn(self, number, steps):
        """Train one task, estimate its Fisher, and return the accuracies on the tasks so far."""
        core, head, (images, targets) = self.core.train(), self.heads[number], self.train[number]
        weights = list(core.parameters())
        optimizer = torch.optim.Adam([*weights, *head.parameters()], self.protocol.learning_rate)
        for index in batches_of(self.tasks, number, self.protocol, steps).to(images.device):
            loss = F.cross_entropy(head(core(images[index])), targets[index])
            if self.anchor:
                terms = zip(self.fisher, weights, self.anchor, strict=True)
                penalty = sum((fisher * (now - then) ** 2).sum() for fisher, now, then in terms)
                loss = loss + self.strength * penalty
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

        core.eval()
        for image, target in zip(images.split(1), targets.split(1), strict=True):
            gradients = torch.autograd.grad(F.cross_entropy(head(core(image)), target), weights)
            for fisher, gradient in zip(self.fisher, gradients, strict=True):
                fisher.addcmul_(gradient, gradient, value=1 / len(images))
        self.anchor = [weight.detach().clone() for weight in weights]
        return [self.accuracy(seen) for seen in range(len(self.scored[: number + 1]))]

    @torch.no_grad()
    def accuracy(self, number):
        images, targets = self.scored[number]
        logits = [self.heads[number](self.core(some)) for some in images.split(SCORED_AT_ONCE)]
        return 100 * (torch.cat(logits).argmax(1) == targets).double().mean().item()
