"""Whether a precision moves the results: each method on the same seeds in it and in float32.

    python -m benchmarks.precision vanilla ewc --seq c10-2 --seeds 10

The two runs of a seed have the same images, first weights and batches. The interval is Student's,
at 95%, of their differences.
"""

import argparse

import numpy as np
import torch
from scipy import stats

import clmodels
from benchmarks.common import add_protocol_fields, hardware, with_fields
from clmodels.data import load_sequence

MEASURES = "final_accuracy", "forgetting"


def figures(sequence, method, protocol, seed, device, precision):
    result = clmodels.train(
        sequence, method, protocol=protocol, seed=seed, reference=False, device=device,
        acceleration=clmodels.Acceleration(precision),
    )  # fmt: skip
    return [getattr(result, measure) for measure in MEASURES]


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("methods", nargs="+")
    parser.add_argument("--seq", default="c10-2")
    parser.add_argument("--protocol", default="quick")
    parser.add_argument("--precision", default="bf16")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    add_protocol_fields(parser)
    given = parser.parse_args(argv)
    if given.seeds < 2:
        parser.error("--seeds must be at least 2")

    torch.set_num_threads(1)
    sequence = load_sequence(given.seq)
    protocol = with_fields(clmodels.get_protocol(given.protocol), given)
    print(f"{given.seq} under {protocol.name}, {given.seeds} seeds. {hardware(given.device)}")
    for method in given.methods:
        exact, rounded = np.array([
            [figures(sequence, method, protocol, s, given.device, each) for s in range(given.seeds)]
            for each in ("float32", given.precision)
        ]).transpose(0, 2, 1)  # fmt: skip
        for measure, before, after in zip(MEASURES, exact, rounded, strict=True):
            change = after - before
            margin = stats.t.ppf(0.975, given.seeds - 1) * stats.sem(change)
            print(
                f"{method}, {measure}: {before.mean():.2f} in float32 (standard deviation "
                f"{before.std(ddof=1):.2f}), {after.mean():.2f} in {given.precision}. Difference "
                f"{change.mean():+.2f} ± {margin:.2f}, on one seed up to {abs(change).max():.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
