import json
import shutil

import open_clip
import pytest
import torch

from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.encoders.prompts import class_prompts
from lira_pl.errors import LiraError


def test_prompts():
    assert class_prompts(["sea_lion {x}"], ["a {}.", "{}"]) == [["a sea lion {x}.", "sea lion {x}"]]
    assert class_prompts(["sea_lion"], ["{}"], keep_underscores=True) == [["sea_lion"]]
    with pytest.raises(LiraError, match="has no"):
        class_prompts(["cat"], ["a photo"])


@pytest.mark.parametrize(("backbone", "words", "tokens"), [("vit", 75, 77), ("siglip", 11, 12)])
def test_a_long_prompt_is_refused_and_not_cut(backbone, words, tokens, request, tmp_path):
    extractor = FeatureExtractor(str(request.getfixturevalue(backbone)), tmp_path)
    assert extractor.text([["a " * words]]).shape == (1, 1, 32)
    with pytest.raises(LiraError, match=f"longer than the {tokens} tokens"):
        extractor.text([["a " * (words + 1)]])


def test_a_tokenizer_may_put_a_class_token_after_the_padding(vit, tmp_path, monkeypatch):
    def tokenizer(texts, context_length=77):
        tokens = open_clip.tokenize(texts, context_length - 1)
        return torch.nn.functional.pad(tokens, (0, 1), value=101)

    monkeypatch.setattr(open_clip, "get_tokenizer", lambda _: tokenizer)
    extractor = FeatureExtractor(str(vit), tmp_path)
    assert extractor.text([["a " * 74]]).shape == (1, 1, 32)
    with pytest.raises(LiraError, match="longer than"):
        extractor.text([["a " * 75]])


def test_cached_prompts_need_no_tower(siglip, tmp_path, monkeypatch):
    expected = FeatureExtractor(str(siglip), tmp_path).text([["a cat"], ["red"]])
    monkeypatch.delattr("lira_pl.encoders.text_encoders.TextTower")
    assert torch.equal(FeatureExtractor(str(siglip), tmp_path).text([["red"]]), expected[1:])


def test_a_missing_or_empty_vocabulary_is_an_error_and_nothing_is_cached(siglip, tmp_path):
    folder, cache = shutil.copytree(siglip, tmp_path / "model"), tmp_path / "cache"
    vocabulary = folder / "tokenizer.json"
    tokenizer = json.loads(vocabulary.read_text())
    vocabulary.unlink()
    with pytest.raises(LiraError, match=r"lacks its tokenizer's vocabulary.*Copy tokenizer.json"):
        FeatureExtractor(str(folder), cache).text([["a cat"]])
    vocabulary.write_text("{")
    with pytest.raises(LiraError, match="Could not read the tokenizer"):
        FeatureExtractor(str(folder), cache).text([["a cat"]])
    tokenizer["model"]["vocab"] = {"<pad>": 0, "<eos>": 1, "<unk>": 2}
    vocabulary.write_text(json.dumps(tokenizer))
    with pytest.raises(LiraError, match="gives every prompt the same feature"):
        FeatureExtractor(str(folder), cache).text([["a cat"]])
    assert not list(cache.rglob("*.npz"))


def test_names_that_an_english_tower_cannot_read(vit, siglip, dino):
    names = ["cat", "crème brûlée", "α-helix", "7", "猫", "кошка", "T恤"]
    assert FeatureExtractor(f"{vit}+{siglip}").unreadable_names(names) == names[4:]
    assert FeatureExtractor(str(siglip)).unreadable_names(names) == []
    assert FeatureExtractor(str(dino)).unreadable_names(names) == []


def test_without_a_text_tower_no_class_is_favoured(dino):
    extractor = FeatureExtractor(str(dino))
    text = extractor.text([["a cat", "cat"], ["a dog", "dog"], ["a cow", "cow"]])
    assert not extractor.has_text
    assert text.shape == (3, 2, 32)
    assert (text == text[0, 0]).all()
    assert text[0, 0].norm() == pytest.approx(1)
