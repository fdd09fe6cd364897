"""What a step of each penalty, and of LwF, costs beside vanilla's.

    python -m benchmarks.steps [METHOD ...] [--protocol thesis] [--rounds 20] [--device cuda]
    python -m benchmarks.steps ewc --precision bf16     each method also in this precision

The steps are those of a second task. In each round every method takes a few, in a new order, and
the figure is the median over rounds of its time over vanilla's. A second vanilla shows the noise.
"""

import argparse
import random
from dataclasses import replace
from statistics import median, quantiles

import torch

import clmodels
from benchmarks.common import add_protocol_fields, clock, hardware, noise_tasks, with_fields
from clmodels.methods import make_method
from clmodels.speed.acceleration import PLAIN
from clmodels.speed.devices import computing, flushing_denormals, keep_freed_memory, pick_device
from clmodels.tensors.images import to_pixels
from clmodels.tensors.streams import draw_batches
from clmodels.testing.toy import suited
from clmodels.training.loop import train_steps

#: The most that a step should cost beyond vanilla's, in percent.
GOALS = {
    **dict.fromkeys(("l2", "ewc", "mas", "activations-average", "class-separation", "lwf"), 15),
    **dict.fromkeys(("rwalk", "si"), 30),
}


def second_task(name, protocol, steps, device, acceleration=PLAIN, losses=None):
    """The loop's own steps, one at each `next`, after a first task of two."""
    protocol = protocol.replace(steps=steps + 1)
    first, second = tasks = noise_tasks(protocol, 2, scored=1)
    options = {f"{name}.strength": 1} if name.startswith(("pre-", "gdumb")) else {}
    method = make_method(name, options, protocol)
    protocol = suited(protocol, method)
    run = clmodels.Run(
        tasks, method, protocol.replace(steps=2),
        seed=0, device=device, unlabelled=first.train.pixels, acceleration=acceleration,
    )  # fmt: skip
    next(iter(run))
    network, parts = run.network, run.method.parts
    network.heads.begin(1)
    unlabelled, pixels = (to_pixels(task.train.pixels, run.device) for task in tasks)
    targets = network.heads.targets(1, torch.tensor(second.train.targets)).to(device)
    lesson = clmodels.Lesson(1, pixels, targets, network, network.head(1), protocol, unlabelled)
    lesson._losses = losses or lesson._losses
    for part in parts:
        part.before_task(lesson)
    batches = draw_batches(len(lesson.pixels), protocol.batch_size, protocol.steps)
    return train_steps(lesson, parts, batches, acceleration=run.acceleration)


def seconds_a_step(loop, steps, device, acceleration=PLAIN):
    with flushing_denormals(), computing(torch.device(device), acceleration):
        started = clock(device)
        for _ in range(steps):
            next(loop)
        return (clock(device) - started) / steps


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("methods", nargs="*", default=list(GOALS))
    parser.add_argument("--protocol", default="quick")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--steps", type=int, default=5, help="that a method takes in a round")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--precision", help="to set beside float32")
    add_protocol_fields(parser)
    arguments = parser.parse_args(argv)
    if arguments.rounds < 2:
        parser.error("--rounds must be at least 2")

    torch.set_num_threads(1)
    keep_freed_memory()
    device, steps = pick_device(arguments.device), arguments.steps
    protocol = with_fields(clmodels.get_protocol(arguments.protocol), arguments)
    names = {"vanilla": "vanilla", "vanilla again": "vanilla"} | {n: n for n in arguments.methods}
    ways = {label: (name, PLAIN) for label, name in names.items()}
    if precision := arguments.precision:
        other = replace(PLAIN, precision=precision)
        ways |= {f"{name}, {precision}": (name, other) for name in names.values()}
    loops = {
        label: second_task(name, protocol, (arguments.rounds + 1) * steps, device, acceleration)
        for label, (name, acceleration) in ways.items()
    }
    times, order = {label: [] for label in loops}, random.Random(0)
    for _ in range(arguments.rounds + 1):
        for label in order.sample(list(loops), len(loops)):
            times[label].append(seconds_a_step(loops[label], steps, device, ways[label][1]))

    print(f"A step under {protocol.name}, {arguments.rounds} rounds of {steps}. {hardware(device)}")
    print(f"{'method':20}{'ms':>9}{'slower':>9}   quartiles         goal")
    _warm_up, *vanilla = times["vanilla"]
    for label, (_warm_up, *own) in times.items():
        extra = [100 * (mine / base - 1) for mine, base in zip(own, vanilla, strict=True)]
        low, middle, high = quantiles(extra, method="inclusive")
        goal = GOALS.get(label)
        verdict = f"{goal}%: {'met' if middle <= goal else 'missed'}" if goal else ""
        print(
            f"{label:20}{1000 * median(own):9.2f}{middle:+8.1f}%   "
            f"{low:+5.1f} to {high:+5.1f}    {verdict}"
        )


if __name__ == "__main__":
    main()
