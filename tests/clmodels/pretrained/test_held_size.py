"""However images are held, the backbone gets what its own processor would give it."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from clmodels.data import sequence_from_datasets
from clmodels.data.preprocessing import new_images
from clmodels.pretrained.loading import frozen_encoder, pinned
from clmodels.tensors.images import to_images
from tests.clmodels.data.samples import noise
from tests.tiny_models import tiny_model, tiny_protocol

#: The sizes of a source's images, and whether they are held as they are.
SIZES = {
    "small squares": ([(6, 6)], True),
    "strips": ([(5, 90)], False),
    "squares of several sizes": ([(5, 5), (6, 6), (7, 7)], False),
    "one large among many": ([(6, 6)] * 19 + [(40, 30)], False),
}


@pytest.mark.parametrize("kind", ["vit", "dinov2"])
@pytest.mark.parametrize("case", SIZES)
def test_training_and_predicting_give_the_processors_input(kind, case):
    (sizes, kept), protocol = SIZES[case], pinned(tiny_protocol(kind, image_size=512))
    train, test = (
        [(noise(split, at, shape=(*sizes[at % len(sizes)], 3)), at // 10) for at in range(20)]
        for split in ("train", "test")
    )
    sequence = sequence_from_datasets(train, test)
    (task,) = sequence.prepare(protocol, [0], ["test"]).tasks(0)
    assert (task.train.shape[0] == sizes[0][0]) == kept
    assert ("size at which they are held" in sequence.fingerprint(protocol)) != kept

    given = np.array([*new_images([image for image, _ in test], [task.preprocessing])])
    assert sorted(map(bytes, given)) == sorted(map(bytes, task.splits["test"].pixels))
    encoder = frozen_encoder(protocol)
    ours = encoder.prepared(to_images(torch.tensor(given)))
    processor = transformers.AutoImageProcessor.from_pretrained(tiny_model(kind))
    theirs = processor([Image.fromarray(image) for image, _ in test], return_tensors="pt")
    assert ((ours - theirs["pixel_values"]) * encoder.deviation).abs().max() < 3 / 255
