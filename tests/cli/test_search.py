import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import normalize

from lira_pl import LiraError
from lira_pl.images.rules import PixelRules
from lira_pl.sources.items import Items
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.search_index import SearchIndex
from tests.helpers import rows


def index_of(features, vit):
    paths = [f"{row}.png" for row in range(len(features["original"]))]
    views = {name: values[:, None] for name, values in features.items()}
    items = Items(paths, np.full(len(paths), -1), view_features=views)
    return SearchIndex(items, SourceReader(backbone=vit), PixelRules())


def test_the_scores_are_scikit_learns_cosines(vit):
    generator = torch.Generator().manual_seed(0)
    widths = {"original": 32, "other": 7}
    sets = {name: 5 * torch.rand(40, n, generator=generator) for name, n in widths.items()}
    index = index_of(sets, vit)
    text = SourceReader(backbone=vit).extractor.text([["a photo of a red boat."]])[0]
    centred = [normalize(one) - normalize(one).mean(0) for one in sets.values()]
    expected = {
        "a red boat": cosine_similarity(text, sets["original"])[0],
        Path("3.png"): np.mean([cosine_similarity(one)[3] for one in centred], 0),
    }
    for query, cosines in expected.items():
        found, scores = zip(*index.find(query, 10), strict=True)
        assert list(found) == (-cosines).argsort()[:10].tolist()
        assert scores == pytest.approx(cosines[list(found)], abs=1e-5)


def test_identical_images_have_finite_scores(vit):
    hits = index_of({"original": torch.ones(3, 32)}, vit).find("1.png", 10)
    assert len(hits) == 3
    assert all(abs(hit.score) <= 1 for hit in hits)


@pytest.mark.parametrize(
    ("query", "count", "message"),
    [
        (" ", 3, "Give some words"),
        ("красная лодка", 3, "only English"),
        ("word " * 100, 3, "Shorten"),
        ("boat", 0, "one or more"),
        (Path("gone.png"), 3, "Could not read the example gone.png"),
        (["cat", "dog"], 3, "one thing at a time"),
        (Image.new("RGB", (9, 9)), 3, "another backbone"),
        ("boat", 3, "another backbone"),
    ],
)
def test_a_bad_query_is_explained(vit, query, count, message):
    with pytest.raises(LiraError, match=message):
        index_of({"original": torch.ones(3, 5)}, vit).find(query, count)


def test_hits_are_printed_or_written(lira, shapes, vit):
    example = shutil.copy(first := min(Path("shapes/test/red").iterdir()), "example.png")
    Path("shapes/test/red/broken.png").write_text("no image")
    command = f"search {example} shapes/test --count 3 --backbone {vit}"
    printed = lira(command)
    assert f" 1.000  {first}\n" in printed
    assert "broken.png" in printed
    for _ in range(2):  # Its own files are replaced.
        lira(command, "--out", "hits.csv", "--contact-sheet", "hits.html", "--layout", "{rank}")
    hits = rows("hits.csv")
    assert [(one["rank"], one["input_rank"]) for one in hits] == [(at, "red") for at in "123"]
    assert Path("hits.html").read_text().count("data:image/jpeg") == 3

    lira("search", "<b>red</b>", "shapes/test", "--contact-sheet", "hits.html", "--backbone", vit)
    assert "<b>red" not in Path("hits.html").read_text()
    Path("mine.csv").write_text("path,rank,score\n")
    assert "did not write" in lira(command, "--out", "mine.csv", status=1)
    assert "in quotes" in lira("search red boat shapes", status=1)
    assert "no such file" in lira("search gone.png shapes", status=1)


def test_a_bank_is_searched_as_its_images_are(lira, shapes, vit, gelu_vit):
    lira("embed --data shapes --out bank.npz --backbone", vit)
    for query in ("red", min(Path("shapes/train/red").iterdir())):
        lira(f"search {query} shapes/test --out images.csv --precision float32 --backbone", vit)
        lira(f"search {query} bank.npz --out bank.csv")
        scores = [[float(one["score"]) for one in rows(f"{of}.csv")] for of in ("images", "bank")]
        assert scores[0] == pytest.approx(scores[1], abs=2e-4)
    both = len(scores[0]) + len([*Path("shapes/train").glob("*/*")])
    assert f"of {both} images" in lira("search red shapes/train bank.npz --out both.csv")
    assert "not of the backbone" in lira("search red bank.npz --backbone", gelu_vit, status=1)
