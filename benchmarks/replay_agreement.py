"""An outside check: Avalanche's class-incremental methods beside ours, on Split MNIST.

python -m benchmarks.replay_agreement [SEEDS]

Ours trains first. Avalanche then gets the same first weights, the same batches and the same draws
from the buffer, and makes its own losses, gradients and updates of them. `apart` is the distance
between the final weights, as a share of the distance between ours and vanilla's.
"""

import sys
from dataclasses import dataclass

import torch
from avalanche.core import SupervisedPlugin
from avalanche.training import DER, ER_ACE, Naive
from avalanche.training.losses import ICaRLLossPlugin
from avalanche.training.plugins import AGEMPlugin, GDumbPlugin
from torch.nn.utils import parameters_to_vector
from torch.optim.lr_scheduler import CosineAnnealingLR

import clmodels
from benchmarks.agreement import EachImagesFisher
from benchmarks.with_avalanche import SharedHeadModel, class_streams, usual_arguments
from clmodels.data import load_sequence
from clmodels.methods import make_method
from clmodels.tensors.images import to_images

PROTOCOL = clmodels.get_protocol("der-mnist").replace(train_images=200, loss_over="seen")
SETTINGS = {
    "er": {},
    "derpp": {},
    "er-ace": {},
    "a-gem": {},
    "gdumb": {"gdumb.strength": 2},
    "icarl": {},
    "online-ewc": {"online-ewc.weighted": False, "online-ewc.strength": 10},
}


def record(method, tasks, protocol, seed):
    """Our finished run, and for each task its steps: the batch, and the draw if there was one."""
    steps, draws = [[] for _ in tasks], []

    @dataclass
    class Recorder(clmodels.Method):
        scenarios = ("class",)

        def observe(self, lesson, batch):
            steps[lesson.task].append((batch.images, batch.targets, draws.pop() if draws else None))

    run = clmodels.Run(tasks, method + Recorder(), protocol, seed=seed)
    if (memory := getattr(run.method.parts[0], "memory", None)) is not None:
        draw = memory.draw

        def one_draw_for_all_terms(count, terms):  # as in Avalanche's DER++
            draws.append(draw(count))
            return {name: torch.cat([rows] * terms) for name, rows in draws[-1].items()}

        memory.draw = one_draw_for_all_terms
    run.finish()
    return run, steps


def as_batch(images, targets):
    return [images, targets, torch.zeros_like(targets)]


class GivenSteps(SupervisedPlugin):
    """Puts our batches and draws where Avalanche's loaders would put theirs."""

    def __init__(self, name, steps, rate):
        super().__init__()
        self.name, self.steps, self.rate = name, steps, rate

    def before_training_epoch(self, strategy, **_):
        task = strategy.clock.train_exp_counter
        batches, draws = [], []
        for images, targets, drawn in self.steps[task]:
            stored = drawn and as_batch(to_images(drawn["pixels"]), drawn["targets"])
            batch = as_batch(images, targets)
            if self.name == "er" and stored:  # as its ReplayDataLoader does
                batch = [torch.cat(pair) for pair in zip(batch, stored, strict=True)]
            if self.name == "derpp" and stored:
                stored.append(drawn["logits"])
            batches.append(batch)
            draws.append(stored)
        strategy.dataloader, self.draws = batches, iter(draws)
        # Avalanche's iCaRL takes the mean over the outputs, and its ER-ACE that of two losses.
        factor = {"icarl": int(strategy.model.seen), "er-ace": 2 if task else 1}.get(self.name, 1)
        strategy.optimizer.param_groups[0]["lr"] = self.rate * factor
        if self.name == "gdumb":
            self.schedule = CosineAnnealingLR(strategy.optimizer, len(batches))

    def before_training_iteration(self, strategy, **_):
        self.drawn = next(self.draws)
        strategy.replay_loader = self.drawn and iter([self.drawn])

    def after_training_iteration(self, strategy, **_):
        if self.name == "gdumb":
            self.schedule.step()


class SeenClasses(SupervisedPlugin):
    def __init__(self, every_output):
        super().__init__()
        self.every_output = every_output

    def before_training_exp(self, strategy, **_):
        if not self.every_output:
            strategy.model.seen.fill_(len(strategy.experience.classes_seen_so_far))


def strategy_for(method, model, protocol, steps):
    given = GivenSteps(method.name, steps, protocol.learning_rate)
    plugins = [SeenClasses(protocol.loss_over == "all"), given]
    arguments = usual_arguments(model, protocol, plugins)
    match method.name:
        case "derpp":
            return DER(**arguments, alpha=method.strength, beta=method.beta)
        case "er-ace":
            return ER_ACE(**arguments)
        case "a-gem":
            plugins.append(AGEMPlugin(protocol.batch_size, protocol.batch_size))
            plugins[-1].sample_from_memory = lambda: given.drawn
        case "gdumb":
            plugins.append(GDumbPlugin(method.buffer))
        case "icarl":
            arguments["criterion"] = ICaRLLossPlugin()
            plugins.append(arguments["criterion"])
        case "online-ewc":
            plugins.append(EachImagesFisher(method.strength, "online", method.decay))
    return Naive(**arguments)


def weights_of(*modules):
    tensors = (each.detach().contiguous() for module in modules for each in module.parameters())
    return parameters_to_vector(tensors)


def apart(name, tasks, protocol, seed):
    if name == "derpp":  # Avalanche's needs a head of one width
        protocol = protocol.replace(loss_over="all")
    method = make_method(name, SETTINGS[name], protocol)
    run, steps = record(method, tasks, protocol, seed)
    vanilla = clmodels.Run(tasks, make_method("vanilla", {}, protocol), protocol, seed=seed)
    vanilla.finish()
    strategy = strategy_for(method, SharedHeadModel(protocol, tasks, seed), protocol, steps)
    for experience in class_streams(tasks)["train"]:
        strategy.train(experience, reset_optimizer_state=True)
    ours, plain = (weights_of(each.network.core, each.network.heads) for each in (run, vanilla))
    return float(torch.dist(weights_of(strategy.model), ours) / torch.dist(plain, ours))


def main(seeds="5"):
    torch.set_num_threads(1)
    seeds = range(int(seeds))
    images = load_sequence("mnist-2").prepare(PROTOCOL, seeds, ("test",))
    print(f"{'apart':12}" + "".join(f"{f'seed {seed}':>10}" for seed in seeds))
    for name in SETTINGS:
        found = (apart(name, images.tasks(seed), PROTOCOL, seed) for seed in seeds)
        print(f"{name:12}" + "".join(f"{share:10.1e}" for share in found), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
