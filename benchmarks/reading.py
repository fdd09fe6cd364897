"""Time and memory to read a sequence, at a usual size and at ten times it.

    python -m benchmarks.reading

Writes ten classes of 64x64 JPEG images in each format, then loads and prepares them at 32x32 in a
new process, twice: with an empty cache and with a filled one. With CLMODELS_DATA set, it does the
same for c10-k-2. Times are CPU seconds, without the imports. The memory is the first process's
peak.
"""

import io
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from clmodels import get_protocol
from clmodels.data import load_sequence

CLASSES = 10
USUAL = {"train": 5000, "test": 1000}
QUICK = get_protocol("quick")
EVERY_IMAGE = QUICK.replace(train_images="all", validation_images="all", test_images="all")
CASES = [
    ("folders", QUICK),
    *((source, EVERY_IMAGE) for source in ("folders", "list.csv", "parquet", "arrays.npz")),
]


def write_sources(folder, scale):
    chance = np.random.default_rng(0)
    rows, arrays = ["path,label,split"], {}
    (folder / "parquet").mkdir()
    for split, count in USUAL.items():
        labels = np.arange(count * scale) % CLASSES
        images, files = np.empty((len(labels), 64, 64, 3), np.uint8), []
        for at, label in enumerate(labels):
            image = Image.fromarray(chance.integers(0, 256, (8, 8, 3), np.uint8)).resize((64, 64))
            image.save(jpeg := io.BytesIO(), "JPEG")
            path = Path("folders", split, str(label), f"{at}.jpg")
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(jpeg.getvalue())
            images[at] = image
            files.append({"bytes": jpeg.getvalue()})
            rows.append(f"{path},{label},{split}")
        table = pa.table({"image": files, "label": labels})
        pq.write_table(table, folder / "parquet" / f"{split}.parquet", row_group_size=1000)
        arrays |= {f"x_{split}": images, f"y_{split}": labels}
    (folder / "list.csv").write_text("\n".join(rows))
    np.savez(folder / "arrays.npz", **arrays)
    time.sleep(2)  # the cache does not trust a file that was written just now


def read(seq, protocol, cache):
    os.environ["CLMODELS_CACHE"] = cache
    start = time.process_time()
    prepared = load_sequence(seq).prepare(protocol, [0], ["validation", "test"])
    prepared.tasks(0)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    used = sum(row.train + row.validation + row.test for row in prepared.summary())
    return used, seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def print_row(name, held, seq, protocol):
    with tempfile.TemporaryDirectory() as cache:
        used, first, peak = in_new_process(read, seq, protocol, cache)
        _, again, _ = in_new_process(read, seq, protocol, cache)
    print(f"{name:12}{held:>8}{used:>8}{first:>10.2f}{again:>10.2f}{peak:>10.0f}", flush=True)


def main():
    print(f"{'source':12}{'images':>8}{'used':>8}{'first, s':>10}{'again, s':>10}{'peak, MiB':>10}")
    if os.environ.get("CLMODELS_DATA"):
        print_row("c10-k-2", "", "c10-k-2", QUICK)
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            in_new_process(write_sources, Path(folder), scale)
            for source, protocol in CASES:
                seq = Path(folder, "sequence.yaml")
                seq.write_text(f"source: {source}\nclasses_per_task: 2\n")
                print_row(source, scale * sum(USUAL.values()), seq, protocol)


if __name__ == "__main__":
    main()
