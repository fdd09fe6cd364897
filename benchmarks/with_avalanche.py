"""Avalanche on the plain loop's network, weights and batches, set up to run at its fastest.

It has no logger, no metric but the accuracy, and images that are already floats in memory.
"""

import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.scenarios.supervised import with_classes_timeline
from avalanche.benchmarks.scenarios.task_aware import with_task_labels
from avalanche.benchmarks.utils import DataAttribute, TaskAwareClassificationDataset, TaskLabels
from avalanche.core import SupervisedPlugin
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.models import MultiHeadClassifier, MultiTaskModule
from avalanche.training import Naive
from avalanche.training.plugins import EvaluationPlugin, EWCPlugin
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.plain import SCORED_AT_ONCE, SEED, as_tensors, batches_of, usual_network


def ewc(strength, plugin=EWCPlugin):
    """`online` without decay: one anchor and summed Fishers, as ours. It is the cheaper mode."""
    return plugin(strength, mode="online", decay_factor=1.0)


class Model(MultiTaskModule):
    """Built like Avalanche's own `MTSimpleCNN`."""

    def __init__(self, core, width):
        super().__init__()
        self.core = core
        self.classifier = MultiHeadClassifier(width, masking=False)

    def forward(self, x, task_labels):
        return self.classifier(self.core(x), task_labels)


class OnGivenBatches(Naive):
    """Overriding `make_train_dataloader` is Avalanche's way to choose the batches."""

    def make_train_dataloader(self, batches, **_):
        dataset, pinned = self.adapted_dataset, self.device.type == "cuda"
        self.dataloader = DataLoader(dataset, batch_sampler=batches, pin_memory=pinned)


class GivenHeads(SupervisedPlugin):
    def __init__(self, heads):
        super().__init__()
        self.heads = heads

    def before_training_exp(self, strategy, **_):
        number = strategy.experience.task_label
        head = strategy.model.classifier.classifiers[str(number)].classifier
        head.load_state_dict(self.heads[number].state_dict())


class Avalanche:
    def __init__(self, tasks, protocol, plugins, device="cpu", seed=SEED):
        self.tasks, self.protocol, self.seed = tasks, protocol, seed
        streams = {"train": [_dataset(task.train, n) for n, task in enumerate(tasks)]}
        if tasks[0].splits:
            streams["test"] = [_dataset(*task.splits.values(), n) for n, task in enumerate(tasks)]
        scenario = with_classes_timeline(benchmark_from_datasets(**streams))
        self.streams = {
            name: [with_task_labels(experience) for experience in stream]
            for name, stream in scenario.streams.items()
        }
        self.core, heads = usual_network(protocol, tasks, seed)
        model = Model(self.core, heads[0].in_features)
        self.strategy = OnGivenBatches(
            model=model,
            optimizer=torch.optim.Adam(model.parameters(), protocol.learning_rate),
            criterion=torch.nn.CrossEntropyLoss(),
            train_mb_size=protocol.batch_size,
            eval_mb_size=SCORED_AT_ONCE,
            device=device,
            plugins=[GivenHeads(heads), *plugins],
            evaluator=EvaluationPlugin(accuracy_metrics(experience=True), loggers=[]),
        )

    def learn(self, number, steps):
        batches = batches_of(self.tasks, number, self.protocol, steps, self.seed).tolist()
        experience = self.streams["train"][number]
        self.strategy.train(experience, batches=batches, reset_optimizer_state=True)
        if "test" not in self.streams:
            return []
        found = self.strategy.eval([self.streams["test"][seen] for seen in range(number + 1)])
        return [100 * found[name] for name in sorted(found) if "eval_phase" in name]


def _dataset(images, number):
    attributes = [
        DataAttribute(images.targets.tolist(), "targets"),
        TaskLabels([number] * len(images)),
    ]
    tensors = TensorDataset(*as_tensors(images))
    return TaskAwareClassificationDataset([tensors], data_attributes=attributes)
