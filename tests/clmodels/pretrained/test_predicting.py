"""A model that was trained on a folder of photos names the classes of new ones."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import clmodels
from clmodels.pretrained import loading
from tests.commands import ROOT
from tests.tiny_models import tiny_model, tiny_protocol

COLOURS = {"fire": (220, 60, 30), "grass": (40, 190, 60), "sea": (30, 70, 200), "snow": (230,) * 3}


def photo(path, colour, random):
    """Only its centre shows the class, so one that is squeezed instead of cropped misleads."""
    pixels = np.empty((40, 160, 3))
    pixels[:] = list(COLOURS.values())[random.integers(4)]
    pixels[:, 56:104] = colour
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(
        (pixels + random.normal(0, 8, pixels.shape)).clip(0, 255).astype(np.uint8)
    ).save(path)
    return path


@pytest.fixture(scope="module")
def album(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("album"), np.random.default_rng(0)
    for name, colour in COLOURS.items():
        for number in range(15):
            photo(folder / "old" / name / f"{number}.jpg", colour, random)
    (folder / "album.yaml").write_text("source: old\nclasses_per_task: 2")
    new = [
        photo(folder / f"{n}{name}.jpg", COLOURS[name], random) for n in "abc" for name in COLOURS
    ]
    return folder / "album.yaml", new


@pytest.mark.filterwarnings("ignore:.*no test split")
@pytest.mark.parametrize(
    ("name", "tune"),
    [
        *((name, "head") for name in ("ncm", "slda", "ridge", "ranpac", "fecam", "er", "l2p")),
        ("slca", "all"),
        ("er", "lora"),
    ],
)
def test_a_saved_model_predicts_as_the_trained_one(name, tune, album, tmp_path):
    (seq, new), protocol = album, tiny_protocol("dinov2", tune=tune, image_size=512, steps=30)
    options = {"ranpac": {"ranpac.projections": 50}}.get(name)
    model = clmodels.train(seq, name, options, protocol=protocol, reference=False).model
    model.save(tmp_path / "model.pt")
    loaded, images = clmodels.load_model(tmp_path / "model.pt"), torch.rand(3, 3, 16, 16)
    assert loaded.predict(new[2:4], task=1) == ["sea", "snow"]
    if name != "l2p":  # on untrained weights, nothing teaches it to tell the tasks apart
        assert loaded.predict(new) == [*COLOURS] * 3
    torch.testing.assert_close(loaded.network(images), model.network(images))


@pytest.mark.filterwarnings("ignore:.*no test split")
def test_a_backbone_that_moved_is_given_again_and_must_be_the_same(album, tmp_path, monkeypatch):
    (seq, new), file = album, tmp_path / "model.pt"
    folder = shutil.copytree(tiny_model("dinov2"), tmp_path / "backbone")
    protocol = tiny_protocol(network=str(folder), image_size=512)
    clmodels.train(seq, "ncm", protocol=protocol, reference=False).model.save(file)
    shutil.rmtree(folder)
    monkeypatch.setattr(loading, "_files", {})  # as in a later process
    monkeypatch.setattr(loading, "_encoders", {})
    with pytest.raises(clmodels.InputError, match="backbone is not a folder"):
        clmodels.load_model(file)
    with pytest.raises(clmodels.InputError, match="have changed"):
        clmodels.load_model(file, network=str(tiny_model("dinov2", seed=1)))
    assert clmodels.load_model(file, network=tiny_model("dinov2")).predict(new) == [*COLOURS] * 3


@pytest.mark.slow
def test_training_from_scratch_needs_neither_the_extra_nor_ray():
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['timm', 'transformers', 'peft', 'ray']))\n"
        "import clmodels; from clmodels.testing import TOY\n"
        "clmodels.train('digits-2', protocol=TOY.replace(steps=1), reference=False)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
