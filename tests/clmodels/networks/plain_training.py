"""A run as a slow script with `torch.optim`, which knows nothing of a flat vector."""

import torch
import torch.nn.functional as F

from clmodels import Network
from clmodels.tensors.images import to_images
from clmodels.tensors.streams import draw_batches, seeded, stream
from clmodels.testing.toy import toy_tasks

CPU = torch.device("cpu")


def train_plainly(build, moments, protocol, penalty=None, strength=0):
    """The backbone and the heads after the toy tasks. `penalty` is "l2", "ewc", "mas" or "si"."""
    tasks = toy_tasks(protocol)
    heads = Network(protocol, 0, labels=[task.labels for task in tasks]).heads
    with seeded(CPU, 0, "core"):
        core = build()
    shared = torch.nn.ModuleList([core, *heads.shared])
    state, importance, anchor = {}, {}, {}

    def act(*moment):
        if change := moments.get(moment):
            change(core, heads[-1] if len(heads) else None)

    def named():
        return {name.removesuffix("_orig"): each for name, each in shared.named_parameters()}

    act("start")
    for number, task in enumerate(tasks):
        heads.begin(number)
        head, images = heads.of_task(number), to_images(torch.tensor(task.train.pixels))
        targets = heads.targets(number, torch.tensor(task.train.targets))
        act("before_task", number)
        state = {name: own for name, own in state.items() if protocol.keep_optimizer}
        batches = draw_batches(
            len(images), protocol.batch_size, protocol.steps, stream(0, "batches", number)
        )
        credit, moved = {}, {}
        with seeded(CPU, 0, "steps", number):
            for step, rows in enumerate(batches):
                shared.zero_grad(), head.zero_grad()
                F.cross_entropy(head(core(images[rows].contiguous())), targets[rows]).backward()
                of_loss = {n: p.grad.clone() for n, p in named().items() if p.grad is not None}
                for name, each in named().items():
                    if name in anchor and each.requires_grad:
                        pull = 2 * strength * importance[name] * (each.detach() - anchor[name])
                        each.grad = of_loss.get(name, 0) + pull if pull.any() else each.grad
                before = {name: each.detach().clone() for name, each in named().items()}
                own = () if heads.shared else head.named_parameters(prefix=f"head {number}")
                _step(named() | dict(own), state, protocol)
                for name, each in named().items():
                    change = each.detach() - before[name]
                    credit[name] = credit.get(name, 0) - of_loss.get(name, 0) * change
                    moved[name] = moved.get(name, 0) + change
                act("after_step", number, step)
        if penalty in ("ewc", "mas"):
            new = _per_image(core, head, named(), images, targets, penalty)
        else:
            new = {name: credit[name].relu() / (moved[name] ** 2 + 1e-3) for name in credit}
        for name, each in named().items() if penalty else ():
            importance[name] = 1 if penalty == "l2" else importance.get(name, 0) + new.get(name, 0)
            anchor[name] = each.detach().clone()
        act("after_task", number)
    core.eval()
    return core, heads


def _step(parameters, state, protocol):
    """The state goes by name, so that a weight which takes another's place inherits it."""
    common = {"lr": protocol.learning_rate, "weight_decay": protocol.weight_decay}
    if protocol.optimizer == "adam":
        optimizer = torch.optim.Adam(parameters.values(), **common)
    else:
        optimizer = torch.optim.SGD(parameters.values(), momentum=protocol.momentum, **common)
    for name, parameter in parameters.items():
        optimizer.state[parameter] = state.setdefault(name, {})
    optimizer.step()


def _per_image(core, head, parameters, images, targets, penalty):
    modes, sums = {module: module.training for module in core.modules()}, {}
    core.eval()
    for image, target in zip(images, targets, strict=True):
        core.zero_grad(), head.zero_grad()
        logits = head(core(image[None].contiguous()))[0]
        (logits.log_softmax(0)[target] if penalty == "ewc" else logits @ logits).backward()
        for name, each in parameters.items():
            if each.grad is not None:
                size = each.grad**2 if penalty == "ewc" else each.grad.abs()
                sums[name] = sums.get(name, 0) + size / len(images)
    core.train()
    for module, mode in modes.items():
        module.training = mode
    return sums
