"""Ordinary PyTorch habits, in a network and in a method's hooks."""

import random
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

from clmodels import Method
from clmodels.methods.shared.method import EVERY_SCENARIO


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 2, 3, stride=2, bias=False)
        self.norm = nn.BatchNorm2d(2)
        self.first = nn.Linear(18, 6)
        self.dropout = nn.Dropout(0.2)
        self.second = nn.Linear(6, 6)

    def forward(self, images):
        return self.finish(self.dropout(self.first(self.norm(self.conv(images)).flatten(1)).tanh()))

    def finish(self, hidden):
        return self.second(hidden).tanh()


def with_change(change):
    def build():
        network = Net()
        change(network)
        return network

    return build


class Limited(Net):
    def finish(self, hidden):
        self.second.weight.data = self.second.weight.data.renorm(2, 0, 0.5)
        return super().finish(hidden)


class Twice(Net):
    def finish(self, hidden):
        return super().finish(super().finish(hidden))


class Attending(Net):
    """MultiheadAttention reads the weight of its `out_proj`, and never calls it."""

    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(2, 1, bias=False, batch_first=True)

    def finish(self, hidden):
        tokens = super().finish(hidden).unflatten(1, (3, 2))
        return self.attention(tokens, tokens, tokens)[0].flatten(1)


class Discarding(Net):
    """Its layer is called, but only the weight's other use counts."""

    def finish(self, hidden):
        self.second(hidden)
        return F.linear(hidden, self.second.weight, self.second.bias)


class Table(Net):
    """A layer's rows are as many as the first task's images, and are no images."""

    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.randn(20, 6))

    def finish(self, hidden):
        return hidden * self.second(self.table).mean(0)


class Skipping(Net):
    """Stochastic depth, by NumPy's and Python's generators."""

    def finish(self, hidden):
        if self.training and np.random.rand() + random.random() < 1:
            return hidden
        return hidden + super().finish(hidden)


class Recomputed(Net):
    reentrant = False

    def finish(self, hidden):
        return checkpoint(super().finish, hidden, use_reentrant=self.reentrant)


class Counting(Net):
    """Learns a shift from its first batch, and fades a layer in as it is trained."""

    def __init__(self):
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(6))
        self.ready, self.calls = False, 0

    def finish(self, hidden):
        if not self.ready:
            self.shift.data, self.ready = -hidden.detach().mean(0), True
        self.calls += self.training
        return hidden + self.shift + super().finish(hidden) * min(self.calls / 20, 1)


class Merging(Net):
    """Like a LoRA layer, it folds a weight into another for evaluation."""

    def __init__(self):
        super().__init__()
        self.extra, self.merged = nn.Parameter(torch.zeros(6)), False

    def train(self, mode=True):
        if self.merged == mode:
            self.second.bias.data += self.extra.data * (-1 if mode else 1)
            self.merged = not mode
        return super().train(mode)

    def finish(self, hidden):
        return (self.second(hidden) + (0 if self.merged else self.extra)).tanh()


class FixedNorm(Net):
    """Its `train`, and so its `eval`, returns nothing."""

    def __init__(self):
        super().__init__()
        self.train()

    def train(self, mode=True):
        super().train(mode)
        self.norm.eval()


class Columns(Net):
    def __init__(self):
        super().__init__()
        self.columns = nn.ModuleList()

    def finish(self, hidden):
        return sum((column(hidden) for column in self.columns), super().finish(hidden))


def tie(network):
    network.third = nn.Linear(6, 6)
    network.third.weight = network.second.weight
    network.second = nn.Sequential(network.second, nn.Tanh(), network.third)


def doubled(layer):
    layer.register_forward_hook(lambda _layer, _inputs, output: 2 * output)


half_frozen = with_change(lambda net: net.first.requires_grad_(False))
NETWORKS = {
    "assigns .data": Limited,
    "calls a layer twice": Twice,
    "attention": Attending,
    "discards a call": Discarding,
    "rows that are no images": Table,
    "skips a layer": Skipping,
    "checkpoints": Recomputed,
    "counts": Counting,
    "merges": Merging,
    "overrides train": FixedNorm,
    "ties": with_change(tie),
    "hook": with_change(lambda net: doubled(net.second)),
    "weight norm": with_change(lambda net: parametrizations.weight_norm(net.second)),
    "spectral norm": with_change(lambda net: parametrizations.spectral_norm(net.second)),
    "pruned": with_change(lambda net: prune.l1_unstructured(net.first, "weight", 0.5)),
    "unused": with_change(lambda net: net.add_module("spare", nn.Linear(2, 2))),
    "norm built in eval": with_change(lambda net: net.norm.eval()),
}


def replace_layer(core, _head):
    core.second = nn.Linear(6, 6)
    for parameter in core.second.parameters():
        nn.init.constant_(parameter, 0.1)


def add_column(core, _head):
    core.columns.append(deepcopy(core.second))


def assign_state(core, _head):
    halved = {name: each / 2 for name, each in core.named_parameters()}
    core.load_state_dict(halved, strict=False, assign=True)


def normalise_head(_core, head):
    head.weight.data = F.normalize(head.weight.data)


def freeze(core, _head):
    core.first.requires_grad_(False)


def thaw(core, _head):
    core.first.requires_grad_(True)


def fix_norm(core, _head):
    core.norm.eval()


#: The network, and what is done to it when: at a hook, with the task and the step.
METHODS = {
    "thaws": (half_frozen, {("before_task", 1): thaw}),
    "thaws within a task": (half_frozen, {("after_step", 1, 1): thaw}),
    "freezes, then thaws": (Net, {("after_task", 0): freeze, ("after_step", 1, 1): thaw}),
    "freezes at the start": (Net, {("start",): freeze}),
    "freezes the backbone": (Net, {("before_task", 1): lambda core, _: core.requires_grad_(False)}),
    "freezes a bias": (Net, {("before_task", 1): lambda _, head: head.bias.requires_grad_(False)}),
    "norm in eval": (Net, {("before_task", 1): fix_norm}),
    "norm in eval at the start": (Net, {("start",): fix_norm}),
    "norm in eval within a task": (Net, {("after_step", 0, 1): fix_norm}),
    "dropout in eval": (Net, {("after_task", 0): lambda core, _: core.dropout.eval()}),
    "backbone in eval": (Net, {("before_task", 1): lambda core, _: core.eval()}),
    "sets dropout": (Net, {("after_task", 0): lambda core, _: setattr(core.dropout, "p", 0.6)}),
    "replaces a layer": (Net, {("before_task", 1): replace_layer}),
    "assigns a state": (Net, {("before_task", 1): assign_state}),
    "assigns the head's .data": (Net, {("after_step", 1, 0): normalise_head}),
    "prunes": (Net, {("before_task", 1): lambda c, _: prune.l1_unstructured(c.first, "weight", 9)}),
    "adds layers": (Columns, {("before_task", 1): add_column, ("after_step", 2, 0): add_column}),
}


@dataclass
class Acting(Method):
    """Does what one of `METHODS` says."""

    scenarios = EVERY_SCENARIO
    saves_within_task = True
    neutral = {}  # noqa: RUF012
    moments = {}  # noqa: RUF012

    def act(self, network, *moment):
        if change := self.moments.get(moment):
            change(network.core, network.heads[-1] if len(network.heads) else None)

    def start(self, network, protocol):
        self.act(network, "start")

    def before_task(self, lesson):
        self.act(lesson.network, "before_task", lesson.task)

    def after_step(self, lesson, step):
        self.act(lesson.network, "after_step", lesson.task, step)

    def after_task(self, lesson):
        self.act(lesson.network, "after_task", lesson.task)


def acting(moments):
    return type("Acting", (Acting,), {"moments": moments, "saves_within_task": True})()
