"""A head under protocol=pretrained against logistic regression, on few images of CIFAR-10.

python -m benchmarks.head_training --network timm/resnet18.a1_in1k
"""

import argparse
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression

from clmodels import Reference, Run, get_protocol
from clmodels.data import Images, load_sequence
from clmodels.methods import make_method
from clmodels.networks.pretrained import features_of
from clmodels.pretrained.loading import pinned

UNEQUAL = 90, 60, 8, 12, 45, 30, 6, 10, 25, 14


def first_of_each(images, counts):
    rows = [np.flatnonzero(images.targets == own)[:count] for own, count in enumerate(counts)]
    rows = np.concatenate(rows)
    return Images(images.take(rows), images.targets[rows])


def as_features(images, protocol):
    batches = np.array_split(images.pixels, -(-len(images) // 8))
    features = [features_of(protocol, "cpu", batch) for batch in batches]
    return Images(np.concatenate(features), images.targets)


def together(tasks, split):
    parts = [task.splits.get(split, task.train) for task in tasks]
    labels = [np.take(task.labels, part.targets) for task, part in zip(tasks, parts, strict=True)]
    return np.concatenate([part.pixels for part in parts]), np.concatenate(labels)


def compare(name, tasks, protocol):
    fitted = LogisticRegression(max_iter=1000).fit(*together(tasks, "train"))
    print(f"{name}: logistic regression {100 * fitted.score(*together(tasks, 'test')):.1f}")
    plain = protocol.replace(min_steps=0, standardise=False)
    for label, each in ("default", protocol), ("min_steps=0 standardise=false", plain):
        run = Run(tasks, make_method("cumulative", {}, each), each, seed=0).finish()
        reference = Reference(tasks, each, seed=0).finish().scores["test"].accuracy[0]
        final = np.mean(run.scores["test"].accuracy[-1])
        print(f"  {label}: cumulative {final:.1f}, the reference's worst task {min(reference):.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--network", default="timm/resnet18.a1_in1k")
    parser.add_argument("--data")
    given = parser.parse_args()
    sizes = {"train_images": max(UNEQUAL), "test_images": 30}
    protocol = pinned(get_protocol("pretrained").replace(network=given.network, **sizes))
    images = load_sequence("c10-2", given.data).prepare(protocol, [0], "test")
    tasks = [
        replace(
            task,
            train=as_features(first_of_each(task.train, np.take(UNEQUAL, task.labels)), protocol),
            splits={"test": as_features(task.splits["test"], protocol)},
        )
        for task in images.tasks(0)
    ]
    compare("6 to 90 images a class", tasks, protocol)
    few = [replace(task, train=first_of_each(task.train, [5, 5])) for task in tasks]
    compare("5 images a class", few, protocol)


if __name__ == "__main__":
    main()
