"""Opening sources, and drawing episodes from them."""

from pathlib import Path

import numpy as np
import pytest

from lira_pl.datamodules.episodes import EpisodeSampler
from lira_pl.errors import LiraError
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.sampling import support_rows
from tests.helpers import write_bank


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"test_features": np.full((100, 48), np.nan)}, "test_features holds NaN"),
        ({"train_features": np.zeros((32, 48))}, "zero vector"),
        ({"train_features": np.ones((32, 47))}, "48 wide"),
        ({"train_labels": np.zeros(31, int)}, "31 train_labels"),
        ({"test_labels": np.full(100, 4)}, "allow 0 to 3"),
        ({"test_labels": np.zeros(100)}, "one integer"),
        ({"class_names": ["a", "b"]}, "2 class_names"),
        ({"text_features": None}, "no text_features"),
        ({"class_names": np.array([{}] * 4, object)}, "never unpickled"),
        ({"format_version": 99}, "Upgrade"),
        ({"train_labels": np.arange(32) % 3}, "kind_0_3"),
    ],
)
def test_a_bad_bank_gets_one_clear_message(lira, changes, message):
    assert message in lira("eval --data", write_bank(Path("bad.npz"), **changes), status=1)


@pytest.mark.parametrize("seed", range(3))
def test_support_sets_are_nested_and_take_what_there_is(seed):
    labels = np.random.RandomState(seed).permutation([0] * 3 + [1] * 20 + [2] * 9)
    sets = [support_rows(labels, shots, seed) for shots in (1, 4, 16)]
    assert set(sets[0]) < set(sets[1]) < set(sets[2])
    assert np.bincount(labels[sets[2]]).tolist() == [3, 16, 9]
    assert set(support_rows(labels, 4, seed + 1)) != set(sets[1])


def test_an_episode_does_not_depend_on_the_rest_of_the_grid(bank):
    source = SourceReader().open(str(bank))
    alone, among = EpisodeSampler(source, [2], [5]), EpisodeSampler(source, None, [1, 5])
    assert among.shots == [1, 2, 4, 8]
    assert alone.task(2, 5).support["original"].equal(among.task(2, 5).support["original"])
    with pytest.raises(LiraError, match="the largest has 8"):
        EpisodeSampler(source, [16], [1])


def test_a_folder_called_digits_is_not_taken_for_the_built_in_set(lira, shapes):
    shapes.rename("digits")
    assert "./digits" in lira("adapt --data digits", status=1)


def test_a_banks_named_group_stays_in_the_earlier_split():
    groups = {"train_groups": ["A"] * 2 + [""] * 30, "test_groups": ["A", "B", "", "A"] * 25}
    whole = SourceReader().open(str(write_bank(Path("whole.npz"))))
    source = SourceReader().open(str(write_bank(Path("grouped.npz"), **groups)))
    kept = [row for row in range(100) if row % 4 in (1, 2)]
    assert source.splits["test"].paths == [whole.splits["test"].paths[row] for row in kept]
    assert source.labels["test"].tolist() == whole.labels["test"][kept].tolist()
    assert (
        source.read("test")
        .features["original"]
        .equal(whole.read("test", kept).features["original"])
    )


@pytest.mark.parametrize(
    ("names", "template", "prompts"),
    [
        ("0 1 2", None, ["a photo of a thing."] * 3),
        ("class_0 class_1 class_2", None, ["a photo of a thing."] * 3),
        ("0 1 2", "the digit {}", ["the digit 0", "the digit 1", "the digit 2"]),
        ("737 747 A380", None, ["a photo of a 737.", "a photo of a 747.", "a photo of a A380."]),
    ],
)
def test_numbers_become_prompts_only_where_they_are_names(shapes, vit, names, template, prompts):
    for folder, name in zip(sorted((shapes / "train").iterdir()), names.split(), strict=True):
        folder.rename(folder.with_name(name))
    reader = SourceReader(backbone=str(vit), template=template)
    assert reader.open(str(shapes / "train")).sentences == [[prompt] for prompt in prompts]


def test_numbers_are_used_where_there_are_no_images(vit):
    sentences = SourceReader(backbone=str(vit)).class_sentences(["3", "8"], has_images=False)
    assert sentences == [["a photo of a 3."], ["a photo of a 8."]]
