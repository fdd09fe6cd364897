"""Models that keep their features elsewhere, take other images, or skip their own layers."""

import json
from copy import deepcopy
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

from clmodels import InputError, Network, Protocol, check_run, revisions
from clmodels.data.features import FeatureCache
from clmodels.networks.pretrained import features_of
from clmodels.pretrained import loading
from clmodels.pretrained.loading import frozen_encoder, pinned
from tests.clmodels.helpers import method
from tests.tiny_models import timm, tiny_protocol
from tests.tiny_models import transformers as tf

VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
VIT |= {"intermediate_size": 32, "image_size": 32, "initializer_range": 0.2}
TEXT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 9}
STAGES = {"hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4}
TIMM_VIT = {"depth": 1, "embed_dim": 16, "num_heads": 2, "img_size": 32, "patch_size": 8}
SIZES = {
    "clip": {"text_config": TEXT, "vision_config": VIT},
    "poolformer": STAGES,
    "mobilenet_v1": {"depth_multiplier": 0.05, "initializer_range": 0.5},
    "bit": {"embedding_size": 32, "hidden_sizes": [128], "depths": [1]},
    "mobilevit": {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "initializer_range": 0.3},
    "levit": {"image_size": 32, "hidden_sizes": [16] * 3, "depths": [1] * 3}
    | {"num_attention_heads": [1] * 3, "key_dim": [8] * 3, "initializer_range": 0.3},
}
CROPPING = {"poolformer": "PoolFormer", "mobilevit": "MobileViT", "levit": "Levit"}
PHOTOS = [Image.fromarray(photo).resize((32, 32)) for photo in load_sample_images().images]


@pytest.fixture(autouse=True)
def seeded_and_without_gradients():
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        yield


def saved(folder, name, **settings):
    """The model of this class of transformers, and its protocol."""
    kind = getattr(tf, name)
    family = kind.config_class.model_type
    model = kind(kind.config_class(**SIZES.get(family, VIT) | settings)).eval()
    model.save_pretrained(folder)
    processor = tf.ViTImageProcessor(size={"height": 32, "width": 32})
    if family in CROPPING:
        sizes = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
        processor = getattr(tf, f"{CROPPING[family]}ImageProcessor")(**sizes)
    processor.save_pretrained(folder)
    return model, tiny_protocol(network=str(folder))


def saved_by_timm(folder, architecture, **arguments):
    model = timm.create_model(architecture, **arguments).eval()
    timm.models._hub.save_for_hf(model, str(folder), model_args=arguments, safe_serialization=True)
    return model, tiny_protocol(network=str(folder))


def ours(protocol, photos=PHOTOS):
    """Of small images, which the encoder resizes and crops itself."""
    pixels = np.stack([np.atleast_3d(photo.resize((20, 20))) for photo in photos])
    return torch.tensor(features_of(pinned(protocol), "cpu", pixels))


def their_inputs(folder):
    small = [photo.resize((20, 20)) for photo in PHOTOS]
    return tf.AutoImageProcessor.from_pretrained(folder)(small, return_tensors="pt").pixel_values


def given_to(layer, model, inputs):
    seen = []
    with layer.register_forward_pre_hook(lambda _, given: seen.extend(given)):
        model(inputs)
    return seen[0]


def assert_agrees(found, expected):
    assert found.shape == expected.shape
    assert (found - expected).norm() < 0.03 * (expected[0] - expected[1]).norm()


@pytest.mark.parametrize(
    ("family", "readout"),
    [
        *((family, "usual") for family in ("Beit", "MobileViT", "Levit")),
        *((family, "classifier") for family in ("IJepa", "PoolFormer", "CLIP", "Dinov2")),
    ],
)
def test_the_features_are_what_its_own_classifier_gets(tmp_path, monkeypatch, family, readout):
    model, protocol = saved(tmp_path, f"{family}ForImageClassification")
    expected = given_to(model.classifier, model, their_inputs(tmp_path))
    protocol = pinned(protocol)
    assert protocol.pretrained.readout == readout
    monkeypatch.setattr(loading, "_encoders", {})  # as on a worker
    assert_agrees(ours(protocol), expected)


@pytest.mark.parametrize(
    ("name", "settings"), [("IJepaModel", {}), ("SiglipVisionModel", {"vision_use_head": False})]
)
def test_without_a_class_token_they_are_the_mean_of_the_tokens(tmp_path, name, settings):
    model, protocol = saved(tmp_path, name, **settings)
    assert_agrees(ours(protocol), model(their_inputs(tmp_path)).last_hidden_state.mean(1))


def test_mae_sees_the_whole_image_and_gives_the_same_features_twice(tmp_path):
    _, protocol = saved(tmp_path, "ViTMAEModel")
    whole = tf.ViTMAEModel.from_pretrained(tmp_path, mask_ratio=0.0)
    assert_agrees(ours(protocol), whole(their_inputs(tmp_path)).last_hidden_state[:, 0])
    assert torch.equal(ours(protocol), ours(protocol))
    assert revisions.of_protocol(pinned(protocol))["pretrained features"] == 2


def test_an_older_record_keeps_its_features_apart_from_todays(tmp_path):
    model, protocol = saved(tmp_path, "IJepaModel")
    today = pinned(protocol)
    record = asdict(today)
    record["pretrained"] = {key: record["pretrained"][key] for key in ("hash", "width", "framing")}
    older = Protocol(**record)
    assert_agrees(ours(older), model(their_inputs(tmp_path)).last_hidden_state[:, 0])
    assert FeatureCache(older.pretrained).folder != FeatureCache(today.pretrained).folder
    assert revisions.of_protocol(older) != revisions.of_protocol(today)


def test_an_ordinary_model_keeps_its_revisions_and_its_commit_is_no_difference():
    protocol = pinned(tiny_protocol("vit", tune="lora"))
    assert revisions.of_protocol(protocol).keys() == {"loop", "reference", "pretrained backbone"}
    assert replace(protocol.pretrained, commit="1" * 40) == protocol.pretrained


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_a_model_of_one_channel_takes_grey_and_colour(tmp_path, library):
    grey = [photo.resize((20, 20)).convert("L") for photo in PHOTOS]
    if library == "timm":
        model, protocol = saved_by_timm(tmp_path, "test_vit", in_chans=1, **TIMM_VIT)
        loaded = timm.create_model(f"local-dir:{tmp_path}", pretrained=True)
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(loaded))
        expected = given_to(model.head, model, torch.stack([*map(transform, grey)]))
    else:
        model, protocol = saved(tmp_path, "ViTForImageClassification", num_channels=1)
        pixels = np.stack([image.resize((32, 32), Image.Resampling.BILINEAR) for image in grey])
        expected = given_to(model.classifier, model, torch.tensor(pixels)[:, None] / 127.5 - 1)
    assert_agrees(ours(protocol, grey), expected)
    assert_agrees(ours(protocol), expected)


def test_a_timm_model_that_transformers_saved_gives_timms_features(tmp_path):
    model, protocol = saved_by_timm(tmp_path / "timm", "test_vit")
    config = tf.TimmWrapperConfig(
        architecture="test_vit", pretrained_cfg=model.pretrained_cfg, num_labels=1000
    )
    wrapper = tf.TimmWrapperForImageClassification(config)
    wrapper.timm_model.load_state_dict(model.state_dict())
    wrapper.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["model_type"] == "timm_wrapper"
    before = (tmp_path / "model.safetensors").read_bytes()
    assert torch.equal(ours(protocol.replace(network=str(tmp_path))), ours(protocol))
    assert (tmp_path / "model.safetensors").read_bytes() == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tokens: tokens + torch.rand_like(tokens), "other features each time"),
        (lambda tokens: tokens + tokens.mean(0), "depend on the other images in its batch"),
        (lambda tokens: tokens / 0, "NaN or infinite"),
    ],
)
def test_features_that_cannot_be_cached_are_refused(tmp_path, monkeypatch, change, message):
    model, protocol = saved(tmp_path, "Dinov2Model")
    monkeypatch.setattr(loading, "_models", {})
    kind, forward = type(model.embeddings), type(model.embeddings).forward
    monkeypatch.setattr(kind, "forward", lambda *given, **named: change(forward(*given, **named)))
    with pytest.raises(InputError, match=message):
        pinned(protocol)


def test_each_refusal_names_its_true_cause(tmp_path):
    _, four = saved(tmp_path / "four", "ViTModel", num_channels=4)
    with pytest.raises(InputError, match=r"because it takes images with 4 channels[^.]*\. Choose"):
        pinned(four)
    _, maps = saved_by_timm(tmp_path / "maps", "test_vit", global_pool="", **TIMM_VIT)
    with pytest.raises(InputError, match="it pools nothing"):
        pinned(maps)
    _, bit = saved(tmp_path / "bit", "BitModel")
    with pytest.raises(InputError, match="lora needs dense layers or plain convolutions"):
        check_run(method("vanilla"), bit.replace(tune="lora"))


@pytest.mark.parametrize(
    "name", ["eva02_tiny_patch14_224", "SiglipVisionModel", "MobileNetV1Model"]
)
def test_every_adapter_acts_as_if_it_were_added_to_its_layers_weight(tmp_path, name):
    """EVA and SigLIP's head only read a layer's weight. MobileNet reads its layers' strides."""
    _, protocol = (
        saved_by_timm(tmp_path, name, **TIMM_VIT) if "_" in name else saved(tmp_path, name)
    )
    protocol = pinned(protocol.replace(tune="lora"))
    assert ("adapters" in revisions.of_protocol(protocol)) == (name != "MobileNetV1Model")
    core, merged = Network(protocol, seed=0).core.eval(), deepcopy(frozen_encoder(protocol))
    adapters = {key: each for key, each in core.encoder.named_parameters() if each.requires_grad}
    for key, up in adapters.items():
        if "lora_B" in key:
            weight = merged.get_submodule(key.partition(".lora_B")[0]).weight
            down = adapters[key.replace("lora_B", "lora_A")]
            weight += (up.normal_(std=0.3).flatten(1) @ down.flatten(1)).view(weight.shape)
    images = torch.rand(2, 3, 32, 32)
    with torch.enable_grad():
        features = core(images)
        torch.autograd.grad(features.sum(), list(adapters.values()))  # raises if one is unused
    assert_agrees(features, merged(images))


def test_a_layer_that_the_features_do_not_depend_on_gets_no_adapter(tmp_path):
    sizes = {"text_config": TEXT, "vision_config": VIT}
    _, protocol = saved(tmp_path, "SiglipForImageClassification", **sizes)
    names = dict(Network(protocol.replace(tune="lora"), seed=0).core.named_parameters())
    assert any(".head." in name for name in names)
    assert {".head." in name for name in names if "lora_" in name} == {False}
