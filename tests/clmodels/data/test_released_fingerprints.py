"""A stored sweep resumes only while its sequence keeps the fingerprint of the first release."""

import numpy as np
import pytest

from clmodels.data.cache import checksum
from tests.clmodels.data.samples import arrays, samples, sequence_of, write

RELEASED = {
    "{name}/{split}{at}.ppm": "596e2f69114c720849b7f733ddc6af9b",
    "{split}/{name}/{at}.ppm": "d5160195bbc48bcc174790cd235fd042",
    "wrapped/{split}/{name}/{at}.ppm": "d5160195bbc48bcc174790cd235fd042",
    "{name}/day{odd}/{split}{at}.ppm": "a9bd2cd65fd67ac999b948a2b55df7f0",
    "list.csv": "d5160195bbc48bcc174790cd235fd042",
    "arrays.npz": "15ba33dce6f61c61233e626c3474269b",
}


def fingerprint_of(layout, folder):
    path = layout if "{" in layout else "my images/{split} {at}.ppm"
    rows = ["file,class,split"]
    for split in ("train", "test"):
        for at, (pixels, name) in enumerate(samples(split)):
            file = path.format(split=split, name=name, at=at, odd=at % 2)
            # Not compressed, so that no library's version has a say in the bytes.
            write(folder / "pets" / file, b"P6 8 8 255 " + pixels.tobytes())
            rows.append(f"pets/{file},{name},{split}")
    write(folder / "list.csv", "\n".join(rows))
    images, labels = arrays(samples())
    np.savez(folder / "arrays.npz", x=images[..., 0].reshape(-1, 64) / 255, y=labels)
    source = "pets" if "{" in layout else layout
    return checksum(sequence_of(folder, f"source: {source}\nclasses_per_task: 2").fingerprint())


@pytest.mark.parametrize("layout", RELEASED)
def test_the_fingerprint_is_the_released_one(tmp_path, layout):
    assert fingerprint_of(layout, tmp_path) == RELEASED[layout]
