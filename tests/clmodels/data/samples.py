"""Small sets of images, written in each format that a source can have."""

import io
import json
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from clmodels import Protocol
from clmodels.data import load_sequence
from clmodels.data.catalogue import SETS

SIDE = 8
CLASSES = ("ant", "bee", "cat", "dog")
TINY = Protocol(image_size=SIDE, train_images=None, validation_images=None)
BOTH = ("validation", "test")


def noise(*name, shape=(SIDE, SIDE, 3)):
    """Pixels that no other name gives."""
    seed = zlib.crc32(repr(name).encode())
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(file, format, **options)
    return file.getvalue()


def samples(split="train", classes=CLASSES, count=10):
    """Pairs of pixels and a class name. `count` is one number, or one a class."""
    counts = np.broadcast_to(count, len(classes))
    return [
        (noise(split, name, at), name)
        for name, total in zip(classes, counts, strict=True)
        for at in range(total)
    ]


def arrays(pairs, classes=CLASSES):
    images, names = zip(*pairs, strict=True)
    return np.stack(images), np.array([classes.index(name) for name in names])


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_folder(folder, pairs):
    return [
        write(folder / name / f"{at}.png", encoded(pixels))
        for at, (pixels, name) in enumerate(pairs)
    ]


def write_split_folders(folder, **options):
    write_folder(folder / "train", samples("train", **options))
    write_folder(folder / "test", samples("test", **options))


def write_parquet(path, pairs, classes=CLASSES, image="image", label="label", **options):
    table = pa.table(
        {
            image: [{"bytes": encoded(pixels), "path": None} for pixels, _ in pairs],
            label: [classes.index(name) for _, name in pairs],
        }
    )
    features = {label: {"_type": "ClassLabel", "names": classes}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.replace_schema_metadata(metadata), path, **options)


def write_stand_ins(folder):
    """For the seven sets, with two images a class."""
    for name in SETS.keys() - {"digits"}:
        for split in ("train", "test"):
            pairs = samples((name, split), SETS[name], 2)
            write_parquet(folder / name / f"{split}.parquet", pairs, SETS[name])
    return folder


def sequence_of(folder, text="source: pets\nclasses_per_task: 2", data=None):
    return load_sequence(write(folder / "seq.yaml", text), data)


def prepare(folder, source="pets", protocol=TINY, splits=BOTH, keys=""):
    """Seed 0 of `source`, two classes a task. `keys` are further lines of the sequence file."""
    sequence = sequence_of(folder, f"source: {source}\nclasses_per_task: 2\n{keys}")
    return sequence.prepare(protocol, [0], splits)


def advised_lines(message):
    """The lines that a message offers for the sequence file."""
    return [line.strip() for line in str(message).splitlines() if line.startswith("  ")]


def splits_of(task):
    return {"train": task.train, **task.splits}


def content(prepared, seed=0):
    """All that training can tell of the tasks, in a form that compares with ==."""
    return [
        (task.classes, task.labels, split, images.pixels.tobytes(), images.targets.tolist())
        for task in prepared.tasks(seed)
        for split, images in splits_of(task).items()
    ]


def without_names(described):
    """Of `content`, for a source that numbers its classes."""
    return [part[1:] for part in described]


def as_set(pixels):
    return {image.tobytes() for image in pixels}


class Trap:
    """Leaves a file if it is ever unpickled."""

    def __init__(self, sign):
        self.sign = sign

    def __reduce__(self):
        return self.sign.touch, ()
