"""Avalanche's EWC on the plain loop's network, weights and batches, set up to run at its fastest.

It has no logger, no metric but the accuracy, and images that are already floats in memory. Its
mode is `online` without decay: one anchor and summed Fishers, as ours, and its cheaper mode.
"""

import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.scenarios.supervised import with_classes_timeline
from avalanche.benchmarks.scenarios.task_aware import with_task_labels
from avalanche.benchmarks.utils import DataAttribute, TaskLabels, make_avalanche_dataset
from avalanche.core import SupervisedPlugin
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.models import MultiHeadClassifier, MultiTaskModule
from avalanche.training import EWC
from avalanche.training.plugins import EvaluationPlugin
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.plain import SCORED_AT_ONCE, as_tensors, batches_of, usual_network


class Model(MultiTaskModule):
    """Built like Avalanche's own `MTSimpleCNN`."""

    def __init__(self, core, width):
        super().__init__()
        self.core = core
        self.classifier = MultiHeadClassifier(width, masking=False)

    def forward(self, x, task_labels):
        return self.classifier(self.core(x), task_labels)


class OnGivenBatches(EWC):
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
    def __init__(self, tasks, protocol, strength, device):
        self.tasks, self.protocol = tasks, protocol
        streams = {"train": [_dataset(task.train, n) for n, task in enumerate(tasks)]}
        if tasks[0].splits:
            streams["test"] = [
                _dataset(task.splits["validation"], n) for n, task in enumerate(tasks)
            ]
        scenario = with_classes_timeline(benchmark_from_datasets(**streams))
        self.streams = {
            name: [with_task_labels(experience) for experience in stream]
            for name, stream in scenario.streams.items()
        }
        self.core, heads = usual_network(protocol, tasks)
        model = Model(self.core, protocol.dense[-1])
        self.strategy = OnGivenBatches(
            model=model,
            optimizer=torch.optim.Adam(model.parameters(), protocol.learning_rate),
            criterion=torch.nn.CrossEntropyLoss(),
            ewc_lambda=strength,
            mode="online",
            decay_factor=1.0,
            train_mb_size=protocol.batch_size,
            eval_mb_size=SCORED_AT_ONCE,
            device=device,
            plugins=[GivenHeads(heads)],
            evaluator=EvaluationPlugin(accuracy_metrics(experience=True), loggers=[]),
        )

    def learn(self, number, steps):
        batches = batches_of(self.tasks, number, self.protocol, steps).tolist()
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
    return make_avalanche_dataset(TensorDataset(*as_tensors(images)), data_attributes=attributes)
