"""An outside check: Avalanche's EWC, LwF and SI beside ours, on Split MNIST with the MLP.

python -m benchmarks.agreement [SEEDS]

On each seed both get the same images, first weights, batches and strength. Avalanche runs as it
ships, and again with the conventions in which it differs changed to ours. `apart` is the distance
between the two final cores, as a share of the way that ours has come since the first task.
"""

import math
import sys

import torch
from avalanche.core import SupervisedPlugin
from avalanche.training.plugins import EWCPlugin, LwFPlugin, SynapticIntelligencePlugin
from torch.nn.utils import parameters_to_vector

import clmodels
from benchmarks.with_avalanche import Avalanche, ewc
from clmodels import metrics
from clmodels.data import load_sequence
from clmodels.methods import make_method
from sweep.report.text import show
from sweep.results.stats import estimate

PROTOCOL = clmodels.get_protocol("quick").replace(
    network="mlp", activation="relu", image_size=28, channels=1
)
#: The defaults under `quick`, but for EWC, whose default hardly acts on this network.
SETTINGS = {"vanilla": {}, "ewc": {"ewc.strength": 1e5}, "lwf": {}, "si": {}}


class EachImagesFisher(EWCPlugin):
    """Avalanche squares a batch's mean gradient, so here a batch is one image."""

    def compute_importances(self, model, criterion, optimizer, dataset, device, _size, **more):
        return super().compute_importances(model, criterion, optimizer, dataset, device, 1, **more)


class FrozenHeads(SupervisedPlugin):
    """Avalanche's LwF goes on training the finished heads."""

    def after_training_exp(self, strategy, **_):
        heads = strategy.model.classifier.classifiers
        heads[str(strategy.experience.task_label)].requires_grad_(False)


class CopyingSI(SynapticIntelligencePlugin):
    """On a CPU, Avalanche's "earlier" weights are views of the live ones, so its Ω stays zero."""

    def before_training_exp(self, strategy, **more):
        super().before_training_exp(strategy, **more)
        for anchor in self.ewc_data[0].values():
            anchor.data = anchor.data.clone()

    def before_training_iteration(self, strategy, **more):
        super().before_training_iteration(strategy, **more)
        for earlier in self.syn_data["old_theta"].values():
            earlier.data = earlier.data.clone()


class UnclippedSI(CopyingSI):
    """Avalanche's SI counts the penalty's gradient, keeps negative sums, and clips Ω at 0.001."""

    def after_training_iteration(self, strategy, **more):
        anchors, importances = self.ewc_data
        for name, weight in self.allowed_parameters(strategy.model, self.excluded_parameters):
            moved = self.syn_data["old_theta"][name].data - anchors[name].data
            weight.grad -= (self.si_lambda[0] * importances[name].data * moved).view_as(weight)
        super().after_training_iteration(strategy, **more)

    def after_training_exp(self, strategy, **_):
        for path in self.syn_data["trajectory"].values():
            path.data.clamp_(max=0)
        state = self.ewc_data, self.syn_data
        self.update_ewc_data(
            strategy.model, *state, math.inf, self.excluded_parameters, 1, self.eps
        )


def plugins_of(method):
    """New plugins at the method's setting: as Avalanche ships, and with our conventions."""
    if method.name == "ewc":
        strength = method.strength
        return {"as shipped": [ewc(strength)], "our conventions": [ewc(strength, EachImagesFisher)]}
    if method.name == "lwf":
        setting = method.strength, method.temperature
        frozen = [LwFPlugin(*setting), FrozenHeads()]
        return {"as shipped": [LwFPlugin(*setting)], "our conventions": frozen}
    if method.name == "si":  # its penalty has a factor ½
        setting = 2 * method.strength, method.damping, ["classifier"]
        return {
            "as shipped": [SynapticIntelligencePlugin(*setting)],
            "copying weights": [CopyingSI(*setting)],
            "our conventions": [UnclippedSI(*setting)],
        }
    return {"as shipped": []}


def compare(method, tasks, protocol, seed):
    """Forgetting, final accuracy and `apart`, by contender."""
    run = clmodels.Run(tasks, method, protocol, seed=seed)
    first, *_, last = (run.network.weights.vector.clone() for _ in run)
    (scores,) = run.outcome().scores.values()
    found = {"ours": (scores.accuracy, last)}
    for name, plugins in plugins_of(method).items():
        theirs = Avalanche(tasks, protocol, plugins, seed=seed)
        accuracy = [theirs.learn(number, protocol.steps) for number in range(len(tasks))]
        found[f"Avalanche, {name}"] = accuracy, parameters_to_vector(theirs.core.parameters())
    return {
        name: (
            metrics.forgetting(accuracy),
            metrics.final_accuracy(accuracy),
            float(torch.dist(weights.detach(), last) / torch.dist(first, last)),
        )
        for name, (accuracy, weights) in found.items()
    }


def main(seeds="5"):
    torch.set_num_threads(1)
    seeds = range(int(seeds))
    images = load_sequence("mnist-2").prepare(PROTOCOL, seeds, ("test",))
    print(f"{'':34}{'forgetting':>13}{'final accuracy':>16}{'minus ours':>13}{'apart':>8}")
    for method in (make_method(name, options, PROTOCOL) for name, options in SETTINGS.items()):
        runs = [compare(method, images.tasks(seed), PROTOCOL, seed) for seed in seeds]
        for name in runs[0]:
            forgetting, final, apart = map(estimate, zip(*(run[name] for run in runs), strict=True))
            gap = estimate([run[name][1] - run["ours"][1] for run in runs])
            figures = f"{show(forgetting):>13}{show(final):>16}{show(gap):>13}{apart.mean:8.3f}"
            print(f"{method.name:8}{name:26}{figures}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
