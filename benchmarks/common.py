"""What the benchmarks of the training loop share. It needs `clmodels`, PyTorch and NumPy alone."""

import platform
import time
from pathlib import Path

import numpy as np
import torch

from clmodels.data import Images, Task


def noise_tasks(protocol, count=10, scored=None):
    """Tasks with the shapes of c10-k-2: each class is a random pattern under random noise."""
    random = np.random.default_rng(0)
    shape = (protocol.image_size, protocol.image_size, protocol.channels)

    def images(patterns, each):
        targets = np.arange(2, dtype=np.int64).repeat(each)
        noise = random.integers(192, size=(len(targets), *shape), dtype=np.uint8)
        return Images(patterns[targets] + noise, targets)

    tasks = []
    for number in range(count):
        patterns = random.integers(64, size=(2, *shape), dtype=np.uint8)
        train = images(patterns, protocol.train_images)
        splits = {"validation": images(patterns, scored or protocol.validation_images)}
        labels = (2 * number, 2 * number + 1)
        tasks.append(Task(f"noise/{number}", ("a", "b"), labels, train, splits))
    return tasks


def clock(device):
    """The time in seconds, once the device has done all that it was given."""
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def hardware(device):
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    described = Path("/proc/cpuinfo")
    lines = described.read_text().splitlines() if described.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return (
        f"{names[0] if names else platform.machine()} ({torch.backends.cpu.get_cpu_capability()}), "
        f"{torch.get_num_threads()} thread(s), PyTorch {torch.__version__}"
    )


def add_protocol_fields(parser):
    parser.add_argument(
        "--set", nargs="+", default=[], metavar="FIELD=VALUE", help="fields of the protocol"
    )


def with_fields(protocol, arguments):
    return protocol.replace(**dict(word.partition("=")[::2] for word in arguments.set))
