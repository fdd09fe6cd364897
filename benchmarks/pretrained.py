"""How fast a frozen backbone's features are computed, and how much their cache saves a trial.

python -m benchmarks.pretrained --network timm/resnet18.a1_in1k

The bare loop gets its inputs ready-made, so it times the model alone. Ours starts from stored
images with an empty cache, and also hashes them, enlarges them and saves their features. With
`--bf16` it also does so in that precision, and compares the features.
"""

import argparse
import os
import statistics
import tempfile
import time
from functools import partial

import torch

from benchmarks.common import clock, hardware
from clmodels import Run, get_protocol
from clmodels.data import load_sequence
from clmodels.data.features import Extraction, batch_size_on
from clmodels.methods import make_method
from clmodels.networks.pretrained import features_of
from clmodels.pretrained.loading import frozen_encoder, pinned
from clmodels.speed.acceleration import PLAIN
from clmodels.speed.devices import computing
from clmodels.tensors.images import to_images, to_pixels


def extraction_seconds(images, protocol, device, precision="float32"):
    """Also returns the features."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CLMODELS_CACHE"] = folder  # it is gone afterwards, so no later call finds any
        started = clock(device)
        compute = partial(features_of, protocol, device, precision=precision)
        (features,) = Extraction([images], protocol.pretrained, precision).finish(
            lambda batches: ((rows, compute(pixels)) for rows, pixels in batches),
            batch_size_on(device),
            lambda _line: None,
        )
        return clock(device) - started, features


@torch.no_grad()
def bare_seconds(images, protocol, device):
    on = torch.device(device)
    encoder = frozen_encoder(protocol, on)
    batches = Extraction([images], protocol.pretrained).batches(batch_size_on(device))
    inputs = [encoder.prepared(to_images(to_pixels(pixels, on))) for _, pixels in batches]
    inputs = [batch.contiguous(memory_format=torch.channels_last) for batch in inputs]
    with computing(on, PLAIN):
        started = clock(device)
        for batch in inputs:
            encoder.model(batch)
        return clock(device) - started


def compare_bf16(images, protocol, device, repeats):
    rounds = [
        [extraction_seconds(images, protocol, device, each) for each in ("float32", "bf16")]
        for _ in range(repeats)
    ]
    gain = statistics.median(exact[0] / rounded[0] for exact, rounded in rounds)
    cosines = torch.cosine_similarity(*(torch.tensor(found._pixels) for _, found in rounds[0]))
    print(
        f"In bf16: {gain:.2f} times as fast, at a cosine of {cosines.mean():.5f} to float32's "
        f"features ({cosines.min():.5f} at least)"
    )


def trial(images, name, protocol, device):
    """Its seconds, from building the network to the last score, and its last accuracies."""
    started = time.perf_counter()
    method = make_method(name, {}, protocol)
    outcome = Run(images.shared_tasks(0), method, protocol, seed=0, device=device).finish()
    return time.perf_counter() - started, outcome.scores["validation"].accuracy[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--network", default="timm/resnet18.a1_in1k")
    parser.add_argument("--seq", default="c100-10")
    parser.add_argument("--data")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tasks", type=int, default=2)
    parser.add_argument("--images", type=int, default=4, help="for training, of each class")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--methods", nargs="*", default=["vanilla", "ncm"])
    parser.add_argument("--bf16", action="store_true")
    given = parser.parse_args()
    torch.set_num_threads(1)
    sizes = {"train_images": given.images, "validation_images": 1, "epochs": given.epochs}
    protocol = pinned(get_protocol("pretrained").replace(network=given.network, **sizes))
    images = load_sequence(given.seq, given.data).prepare(protocol, [0]).first(given.tasks)
    count = sum(row.train + row.validation for row in images.summary())
    print(f"{given.network}, {count} images, on {hardware(given.device)}")

    _, features = extraction_seconds(images, protocol, given.device)  # it also warms up
    pairs = [
        (
            bare_seconds(images, protocol, given.device),
            extraction_seconds(images, protocol, given.device)[0],
        )
        for _ in range(given.repeats)
    ]
    bare, ours = (1000 * statistics.median(each) / count for each in zip(*pairs, strict=True))
    print(f"An image: {bare:.1f} ms in a bare loop, {ours:.1f} ms in ours ({ours / bare - 1:+.1%})")
    if given.bf16:
        compare_bf16(images, protocol, given.device, given.repeats)
    for name in given.methods:
        trial(features, name, protocol, given.device)
        (fast, found), (slow, expected) = (
            trial(each, name, protocol, given.device) for each in (features, images)
        )
        alike = "the same" if found == expected else "other"
        print(
            f"A trial of {name}: {slow:.2f} s with the backbone, {fast:.4f} s on cached features "
            f"({slow / fast:.0f} times faster), with {alike} accuracies"
        )


if __name__ == "__main__":
    main()
