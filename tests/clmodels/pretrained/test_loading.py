"""A model gives its own library's features, and one that can't be used says why."""

import json
import shutil
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.datasets import load_sample_images

from clmodels import InputError, Network, get_protocol
from clmodels.data.preprocessing import Preprocessing, new_images
from clmodels.networks.pretrained import features_of
from clmodels.pretrained import loading
from clmodels.pretrained.loading import files_of, pinned
from tests.tiny_models import KINDS, timm, tiny_model, tiny_protocol, transformers

REAL = "timm/resnet18.a1_in1k"


@pytest.fixture(autouse=True)
def no_connection(monkeypatch):
    tried = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: tried.append(address))
    yield
    assert tried == []


def photos():
    """Wide and tall, with margins that are odd and even."""
    china, flower = map(Image.fromarray, load_sample_images().images)
    return [china, flower.rotate(90, expand=True), china.crop((0, 0, 451, 400))]


@torch.no_grad()
def by_its_library(kind, folder, images):
    if kind.startswith("timm"):
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        inputs = torch.stack([transform(image) for image in images])
        return model.forward_head(model.forward_features(inputs), pre_logits=True)
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt")
    if kind in ("vit", "resnet"):  # what their classifiers are given
        model, seen = transformers.AutoModelForImageClassification.from_pretrained(folder), []
        model.classifier.register_forward_pre_hook(lambda _, given: seen.extend(given))
        model(**inputs)
        return seen[0].flatten(1)
    model = transformers.AutoModel.from_pretrained(folder)
    return getattr(model, "vision_model", model)(**inputs).pooler_output


def ours(folder, images, size=None):
    protocol = pinned(get_protocol("pretrained").replace(network=str(folder)))
    pixels = np.array([*new_images(images, [Preprocessing.of(protocol, {size} if size else ())])])
    return torch.tensor(features_of(protocol, "cpu", pixels))


def assert_agrees(found, expected, share):
    """Against how much the images' features differ from each other."""
    assert found.shape == expected.shape
    assert (found - expected).norm() < share * (expected - expected.mean(0)).norm()


@pytest.mark.parametrize("kind", KINDS)
def test_features_of_photos_and_of_small_images_are_the_librarys(kind):
    folder, share = tiny_model(kind), 1e-3 if kind.startswith("timm") else 1e-2
    assert_agrees(ours(folder, photos()), by_its_library(kind, folder, photos()), share)
    small = [photo.resize((9, 9)) for photo in photos()]
    assert_agrees(ours(folder, small, size=9), by_its_library(kind, folder, small), 1e-2)


def test_the_real_resnet18_gives_timms_features():
    if not (weights := try_to_load_from_cache(REAL, "model.safetensors")):
        pytest.skip("Run make install-model.")
    folder, small = Path(weights).parent, [photo.resize((32, 32)) for photo in photos()]
    assert_agrees(ours(REAL, photos()), by_its_library("timm", folder, photos()), 1e-4)
    assert_agrees(ours(REAL, small, size=32), by_its_library("timm", folder, small), 1e-2)


def test_a_grey_image_counts_as_three_equal_colours():
    protocol = pinned(tiny_protocol())
    grey = np.random.default_rng(0).integers(256, size=(2, 8, 8, 1), dtype=np.uint8)
    np.testing.assert_allclose(
        features_of(protocol, "cpu", grey), features_of(protocol, "cpu", grey.repeat(3, 3))
    )


def test_a_thin_strip_is_cut_from_its_centre():
    strip = np.zeros((4, 4000, 3), np.uint8)
    strip[:, 1990:2010] = 200
    framing = pinned(tiny_protocol("dinov2")).framing
    assert (
        next(new_images([Image.fromarray(strip)], [Preprocessing(16, 3, framing)])) == 200
    ).all()


@pytest.fixture
def copy(tmp_path):
    return lambda kind: Path(shutil.copytree(tiny_model(kind), tmp_path / "my model"))


def pin(folder):
    return pinned(tiny_protocol(network=str(folder)))


def change(file, **values):
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


def test_the_hash_follows_the_weights_and_the_preparation_but_not_the_place(copy):
    folder = copy("dinov2")
    first = pin(folder).pretrained
    assert first == pin(tiny_model("dinov2")).pretrained
    change(folder / "preprocessor_config.json", image_mean=[0.1, 0.2, 0.3])
    second = pin(folder).pretrained
    shutil.copy(tiny_model("dinov2", seed=1) / "model.safetensors", folder)
    assert len({first.hash, second.hash, pin(folder).pretrained.hash}) == 3


def test_other_weights_under_a_pinned_name_are_refused(copy, monkeypatch):
    protocol = pin(folder := copy("timm-vit"))
    shutil.copy(tiny_model("timm-vit", seed=1) / "model.safetensors", folder)
    monkeypatch.setattr(loading, "_files", {})  # as in a later process
    with pytest.raises(
        InputError, match=f"have changed: their hash was {protocol.pretrained.hash}"
    ):
        files_of(protocol)
    assert protocol.replace(network=str(tiny_model("vit"))).pretrained is None


def test_loading_draws_nothing_from_the_runs_streams(monkeypatch):
    protocol = pinned(tiny_protocol(tune="lora"))
    with_it_loaded = Network(protocol, seed=3).weights.vector
    monkeypatch.setattr(loading, "_encoders", {})
    assert torch.equal(Network(protocol, seed=3).weights.vector, with_it_loaded)


def test_a_pickle_is_never_loaded(copy):
    weights = copy("timm-vit") / "model.safetensors"
    torch.save(load_file(weights), weights.with_name("pytorch_model.bin"))
    weights.unlink()
    with pytest.raises(InputError, match=r"has no model\.safetensors.*can run code"):
        pin(weights.parent)


@pytest.mark.parametrize("known", [False, True])
def test_code_that_comes_with_a_model_is_never_run(copy, known):
    folder = copy("dinov2")
    (folder / "mine.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    code = {"AutoConfig": "mine.Config", "AutoModel": "mine.Model"}
    change(folder / "config.json", auto_map=code, attn_implementation="someone/kernel")
    change(folder / "preprocessor_config.json", auto_map={"AutoImageProcessor": "mine.Processor"})
    if known:
        assert torch.equal(ours(folder, photos()), ours(tiny_model("dinov2"), photos()))
    else:
        change(folder / "config.json", model_type="mine")
        with pytest.raises(InputError, match="code that comes with a model is never run"):
            pin(folder)
    assert not (folder / "ran").exists()


def _drop_a_weight(folder):
    tensors = load_file(folder / "model.safetensors")
    del tensors["layernorm.bias"]
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "is not a folder. Give the folder that holds config.json"),
        (lambda f: (f / "config.json").unlink(), "has no config.json"),
        (lambda f: (f / "config.json").write_text("{"), "Can't read .*config.json"),
        (lambda f: transformers.BertConfig().save_pretrained(f), "text. It is not a model for im"),
        (lambda f: (f / "preprocessor_config.json").unlink(), "not a model for images"),
        (
            lambda f: transformers.Wav2Vec2FeatureExtractor().save_pretrained(f),
            "no image processor",
        ),
        (lambda f: change(f / "config.json", backbone="resnet50"), "not a plain image backbone"),
        (lambda f: (f / "model.safetensors").write_bytes(b"cut"), r"model\.safetensors is damaged"),
        (_drop_a_weight, "lacks 1 of the weights, such as layernorm.bias"),
        (
            lambda f: change(f / "preprocessor_config.json", rescale_factor=1 / 127),
            "prepares images in another way",
        ),
    ],
)
def test_a_model_that_cannot_be_used_is_refused(copy, damage, message):
    damage(folder := copy("dinov2"))
    with pytest.raises(InputError, match=message):
        pin(folder)


@pytest.mark.parametrize(
    ("package", "kind"), [("timm", "timm-vit"), ("transformers", "vit"), ("peft", "vit")]
)
def test_a_missing_extra_says_how_to_install_it(package, kind, monkeypatch):
    protocol = tiny_protocol(kind, tune="lora")
    monkeypatch.setattr(loading, "_encoders", {})
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=rf"{package}.*pip install 'clsweep\[pretrained\]'"):
        Network(protocol, seed=0)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"network": "resnet18"}, "tune=head needs a pretrained backbone"),
        ({"scenario": "task"}, "nothing can be forgotten"),
        ({"normalise": "cifar10"}, "normalises images in its own way"),
    ],
)
def test_a_senseless_protocol_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        get_protocol("pretrained").replace(**fields)
