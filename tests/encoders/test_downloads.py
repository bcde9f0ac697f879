"""Where weights come from, and under what licence. The hub is pretended."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import open_clip.pretrained
import pytest
import timm
import torch
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from lira_pl.encoders import licences
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.errors import LiraError
from tests.helpers import CPU, PICTURES


def checkpoint_of(name):
    return FeatureExtractor(str(name), Path("cache"), CPU).backbone.checkpoints[0]


@pytest.mark.parametrize("name", ["timm:resnet18.a1_in1k", "ViT-B-32:openai", "hf-hub:some/model"])
@pytest.mark.parametrize(
    ("kind", "remedy"),
    [
        (GatedRepoError, "Accept its terms"),
        (RepositoryNotFoundError, "repository's name"),
        (ConnectionError, "Check the connection"),
    ],
)
def test_a_failed_download_gets_the_remedy_for_its_cause(name, kind, remedy, monkeypatch):
    def refuse(*_, **__):
        raise kind.__new__(kind)  # What their constructors take differs among the hub's releases.

    for module in (huggingface_hub, open_clip.pretrained):
        monkeypatch.setattr(module, "hf_hub_download", refuse)
    with pytest.raises(LiraError, match=remedy):
        checkpoint_of(name)


def test_a_timm_model_that_is_not_on_the_hub_comes_from_its_own_address(monkeypatch, tmp_path):
    name, file = "legacy_seresnet18.in1k", tmp_path / "weights.pth"
    torch.save((model := timm.create_model(name).eval()).state_dict(), file)
    config = timm.models.get_pretrained_cfg(name)
    assert not config.hf_hub_id
    local = replace(config, url=file.as_uri())
    monkeypatch.setattr(timm.models, "get_pretrained_cfg", lambda *_, **__: local)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    extractor = FeatureExtractor(f"timm:{name}", Path("cache"), CPU)
    assert extractor.images(PICTURES[:1])[0]["original"].shape == (1, 1, 512)
    loaded = extractor.backbone.checkpoints[0].load()
    assert torch.equal(loaded.layer0.conv1.weight, model.layer0.conv1.weight)


@pytest.mark.parametrize(
    ("card", "notice"),
    [
        ("license: apache-2.0", None),
        ("license: cc-by-nc-4.0", "non-commercial use only, under cc-by-nc-4.0"),
        ("license: other\nlicense_name: 'apple-amlr'", "non-commercial"),
        ("license: other\nlicense_name: dinov3-license", "under dinov3-license. Read it"),
        ("tags: [clip]", "not known"),
    ],
)
def test_a_model_card_gives_the_licence(card, notice, vit, monkeypatch):
    (file := Path(shutil.copytree(vit, "clip"), "README.md")).write_text(f"---\n{card}\n---\n")
    cards = {"timm/vit_base_patch32_clip_224.openai": file, "some/model": file}
    monkeypatch.setattr(licences, "hub_file", lambda repository, _: cards[repository])
    local = checkpoint_of("clip")
    for name in (local.name, "ViT-B-32:openai", "hf-hub:some/model"):
        found = licences.licence_notice(replace(local, name=name))
        assert notice in found if notice else found is None


def test_timm_gives_the_licence_but_for_its_stale_one_of_dinov2(dino):
    file = Path(shutil.copytree(dino, "dino"), "config.json")
    config = json.loads(file.read_text())
    for tag, is_free in (("lvd142m", True), ("mine", False)):
        config["pretrained_cfg"] |= {"license": "cc-by-nc-4.0", "tag": tag}
        file.write_text(json.dumps(config))
        assert (licences.licence_notice(checkpoint_of("dino")) is None) == is_free
    name = "convnextv2_atto.fcmae"
    by_name = replace(checkpoint_of("dino"), name=f"timm:{name}", arguments={"model_name": name})
    assert "non-commercial" in licences.licence_notice(by_name)
