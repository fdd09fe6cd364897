"""Time and memory to read 25,000 and 100,000 small JPEG images.

    python -m benchmarks.reading

Writes ten classes of 64x64 images in each format, then loads and prepares them at 32x32 in a new
process, twice: with an empty cache and with a filled one. With CLMODELS_DATA set, it does the
same for c10-k-2. Times leave out the imports. CPU time and memory are those of the first load,
summed over its process and all that this starts.
"""

import argparse
import io
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from clmodels import get_protocol
from clmodels.data import load_sequence

CLASSES = 10
QUICK = get_protocol("quick")
EVERY_IMAGE = QUICK.replace(train_images="all", validation_images="all", test_images="all")
CASES = {
    "folders": ("folders", EVERY_IMAGE),
    "lists": ("{train: train.txt, test: test.txt}", EVERY_IMAGE),
    "parquet": ("parquet", EVERY_IMAGE),
    "npz": ("arrays.npz", EVERY_IMAGE),
    "folders, quick": ("folders", QUICK),
}
SECONDS_BETWEEN_LOOKS = 0.1


class Cost(NamedTuple):
    used: int
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def write_sources(folder, count):
    if (folder / "arrays.npz").exists():  # it is written last
        return
    chance, arrays = np.random.default_rng(0), {}
    (folder / "parquet").mkdir(parents=True, exist_ok=True)
    for split, size in {"train": count - count // 5, "test": count // 5}.items():
        labels, files, lines = np.arange(size) % CLASSES, [], []
        images = np.empty((size, 64, 64, 3), np.uint8)
        for at, label in enumerate(labels):
            image = Image.fromarray(chance.integers(0, 256, (8, 8, 3), np.uint8)).resize((64, 64))
            image.save(jpeg := io.BytesIO(), "JPEG")
            path = Path("folders", split, str(label), f"{at}.jpg")
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(jpeg.getvalue())
            images[at] = image
            files.append({"bytes": jpeg.getvalue()})
            lines.append(f"{path} {label}\n")
        table = pa.table({"image": files, "label": labels})
        pq.write_table(table, folder / "parquet" / f"{split}.parquet", row_group_size=1000)
        (folder / f"{split}.txt").write_text("".join(lines))
        arrays |= {f"x_{split}": images, f"y_{split}": labels}
    np.savez(folder / "arrays.npz", **arrays)
    time.sleep(2)  # the cache does not trust a file that was written just now


def cpu_seconds():
    """Of this process and its children, both those that still run and those that have ended."""
    this = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (this, *this.children(recursive=True)))


def read(seq, protocol, cache):
    os.environ["CLMODELS_CACHE"] = cache
    cpu_before, start = cpu_seconds(), time.perf_counter()
    prepared = load_sequence(seq).prepare(protocol, [0], ["validation", "test"])
    prepared.tasks(0)
    seconds = time.perf_counter() - start
    used = sum(row.train + row.validation + row.test for row in prepared.summary())
    return used, seconds, cpu_seconds() - cpu_before


def cost_in_new_process(seq, protocol, cache):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        reader, peak = psutil.Process(pool.submit(os.getpid).result()), 0
        reading = pool.submit(read, seq, protocol, cache)
        while not reading.done():
            wait([reading], SECONDS_BETWEEN_LOOKS)
            with suppress(psutil.NoSuchProcess):
                family = (reader, *reader.children(recursive=True))
                peak = max(peak, sum(each.memory_info().rss for each in family))
        return Cost(*reading.result(), peak)


def print_row(name, count, seq, protocol):
    with tempfile.TemporaryDirectory() as cache:
        first, again = (cost_in_new_process(seq, protocol, cache) for _ in range(2))
    print(
        f"{name:16}{count:>8}{first.used:>8}{first.seconds:>10.1f}{first.cpu_seconds:>10.1f}"
        f"{again.seconds:>10.1f}{first.peak_bytes / 2**20:>11.0f}",
        flush=True,
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--images", type=int, nargs="+", default=[25_000, 100_000])
    parser.add_argument("--keep", type=Path, help="a folder that keeps the images for a later run")
    arguments = parser.parse_args(argv)
    print(f"{'source':16}  images    used  first, s    CPU, s  again, s  peak, MiB")
    if os.environ.get("CLMODELS_DATA"):
        print_row("c10-k-2, quick", "", "c10-k-2", QUICK)
    with tempfile.TemporaryDirectory() as scratch:
        for count in arguments.images:
            folder = Path(arguments.keep or scratch, str(count))
            write_sources(folder, count)
            for name, (source, protocol) in CASES.items():
                seq = folder / "sequence.yaml"
                seq.write_text(f"source: {source}\nclasses_per_task: 2\n")
                print_row(name, count, seq, protocol)


if __name__ == "__main__":
    main()
