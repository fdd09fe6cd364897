"""What closed forms gain from sharing their work, and what EWC's importances cost a transformer.

python -m benchmarks.repeated_work

The closed forms get random features with the shapes of c100-10 on DINOv2-small.
"""

import argparse
import time
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.common import hardware
from clmodels import FirstTasks, Protocol, Run, get_protocol
from clmodels.data import Images, Task, load_sequence
from clmodels.methods import make_method
from clmodels.methods.shared import sensitivity
from clmodels.protocol import Framing, Pretrained

WIDTH = 384
ON_FEATURES = Protocol(
    network="nobody/nothing",
    tune="head",
    scenario="class",
    pretrained=Pretrained("0", WIDTH, Framing(8, 8, 3, squeezes=False, rounds=False)),
)


def feature_tasks():
    random = np.random.default_rng(0)

    def images(each):
        targets = np.arange(10).repeat(each)
        return Images(random.standard_normal((len(targets), WIDTH), np.float32), targets)

    labels = (tuple(range(first, first + 10)) for first in range(0, 100, 10))
    return [
        Task(str(own), tuple(map(str, own)), own, images(120), {"validation": images(30)})
        for own in labels
    ]


def compare_sharing(name, tasks):
    def trial(cache, seed=0, **options):
        method = make_method(name, {f"{name}.{k}": v for k, v in options.items()}, ON_FEATURES)
        run = Run(tasks, method, ON_FEATURES, seed=seed, first_tasks=cache)  # hashing is not timed
        started = time.perf_counter()
        scores = run.finish().scores
        return time.perf_counter() - started, scores

    cache, other = FirstTasks(), {} if name == "ncm" else {"strength": 0.5}
    first, _ = trial(cache)
    (alone, expected), (strength, found) = trial(None, **other), trial(cache, **other)
    seed, _ = trial(cache, seed=1, **other)
    print(
        f"{name}: {alone:.3f} s alone, {first:.3f} s as the first to share, {strength:.3f} s at "
        f"another strength ({alone / strength:.1f}x), {seed:.3f} s on another seed "
        f"({alone / seed:.1f}x), with {'the same' if found == expected else 'other'} scores"
    )


def compare_importances(given):
    fields = {"network": given.network, "tune": given.tune, "standardise": False}
    protocol = get_protocol("pretrained").replace(**fields, train_images=1, validation_images=1)
    tasks = load_sequence(given.seq, given.data).prepare(protocol, [0]).first(1).tasks(0)
    run = Run(tasks, "ewc", protocol, seed=0, device=given.device)
    run.network.heads.begin(0)
    lesson = run._lesson_of(0)
    lesson = replace(lesson, protocol=lesson.protocol.replace(importance_images=given.images))

    count = min(given.images, len(lesson.pixels))

    def seconds(fisher, mapping):
        with patch.object(sensitivity, "_MAPPING_DEVICES", [given.device] * mapping):
            started = time.perf_counter()
            found = make_method("ewc", {"ewc.fisher": fisher}, protocol).estimate_importance(lesson)
            return found.cpu(), (time.perf_counter() - started) / count

    seconds("empirical", mapping=True)  # it warms up
    for fisher in ("empirical", "exact"):
        (expected, slow), (found, fast) = (seconds(fisher, mapping) for mapping in (False, True))
        print(
            f"fisher={fisher}, {lesson.classes} classes, an image: {slow:.2f} s one by one, "
            f"{fast:.2f} s with vmap ({slow / fast:.2f}x), "
            f"{(found - expected).norm() / expected.norm():.0e} apart"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="*", default=["ncm", "slda", "ridge", "fecam", "ranpac"])
    parser.add_argument("--network", default="facebook/dinov2-small")
    parser.add_argument("--tune", default="lora")
    parser.add_argument("--images", type=int, default=4, help="for the importances")
    parser.add_argument("--seq", default="c100-10")
    parser.add_argument("--data")
    parser.add_argument("--device", default="cpu", help="for the importances")
    given = parser.parse_args()
    torch.set_num_threads(1)
    print(hardware(given.device))
    tasks = feature_tasks()
    Run(tasks[:1], "ridge", ON_FEATURES, seed=0).finish()  # it warms up
    for name in given.methods:
        compare_sharing(name, tasks)
    compare_importances(given)


if __name__ == "__main__":
    main()
