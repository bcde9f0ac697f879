import errno
import os
import time
import uuid

import numpy as np
import pytest
import torch

from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.errors import LiraError
from lira_pl.storage import cache as cache_module
from lira_pl.storage.cache import INDEX_NAME, FeatureCache
from lira_pl.storage.cache_limit import LIMIT_VARIABLE, cached_files
from tests.helpers import CPU, PICTURES


def vectors(numbers):
    return {f"key{n}": np.full(3, n, np.float32) for n in numbers}


def stored(cache, numbers):
    found = dict(cache.read(vectors(numbers)))
    assert all(key == f"key{vector[0]:.0f}" for key, vector in found.items())
    return sorted(int(vector[0]) for vector in found.values())


@pytest.fixture
def filled(tmp_path):
    """100 shards of 5, from two writers that know nothing of each other."""
    writers = FeatureCache(tmp_path), FeatureCache(tmp_path)
    for shard in range(100):
        writers[shard % 2].write(vectors(range(5 * shard, 5 * shard + 5)))
    assert stored(writers[0], range(600)) == [*range(500)]
    return tmp_path


def test_a_new_reader_opens_only_the_shards_that_it_needs(filled, monkeypatch):
    opened, original = [], cache_module._load
    monkeypatch.setattr(cache_module, "_load", lambda *a: opened.append(a[0]) or original(*a))
    assert stored(FeatureCache(filled), [7, 999]) == [7]
    assert len(opened) <= 2 + cache_module._MOST_UNINDEXED


@pytest.mark.parametrize("index", ["kept", "lost", "damaged"])
def test_the_index_is_only_a_hint(filled, index):
    deleted = []
    for shard in sorted(filled.glob("*.npz"))[::3]:
        deleted += np.load(shard)["vectors"][:, 0].tolist()
        shard.unlink()
    FeatureCache(filled).write(vectors([3, 500, *map(int, deleted[:2])]))
    if index != "kept":
        (filled / INDEX_NAME).write_bytes((filled / INDEX_NAME).read_bytes()[:-99])
    if index == "lost":
        (filled / INDEX_NAME).unlink()
    expected = sorted({*range(501)} - {*deleted[2:]} | {3})
    assert stored(FeatureCache(filled), range(600)) == expected


def test_keys_with_one_hash_are_told_apart(tmp_path):
    cache = FeatureCache(tmp_path)
    cache.write({"plumless": np.zeros(1)})
    assert not dict(cache.read(["buckeroo"]))  # These two words share a CRC-32.
    cache.write({"buckeroo": np.ones(1)})
    assert dict(cache.read(["buckeroo", "plumless"])) == {"buckeroo": 1, "plumless": 0}


def test_a_shard_of_the_first_release_is_read(tmp_path):
    keys, values = np.array(["key4"], "S"), np.full((1, 3), 4, np.float32)
    np.savez(tmp_path / f"{uuid.uuid4().hex}.npz", keys=keys, vectors=values)
    assert stored(FeatureCache(tmp_path), [4]) == [4]


@pytest.mark.parametrize("damage", ["flipped bit", "cut short", "empty"])
def test_a_damaged_cache_is_rebuilt(vit, tmp_path, damage):
    def everything():
        extractor = FeatureExtractor(str(vit), tmp_path, CPU)
        return extractor.images(PICTURES)[0], extractor.text([["a"]]), extractor.logit_scale

    before = everything()
    for file in [*tmp_path.rglob("*.npz"), *tmp_path.rglob("*.json")]:
        content = bytearray(file.read_bytes())
        content[-len(content) // 2] ^= 1
        file.write_bytes({"flipped bit": content, "cut short": content[:90], "empty": b""}[damage])
    torch.testing.assert_close(everything(), before, rtol=0, atol=0)


@pytest.mark.parametrize("trouble", ["full disk", "no folder"])
def test_a_cache_that_cannot_be_written_stops_nothing(
    vit, tmp_path, monkeypatch, caplog, encoded, trouble
):
    def fill(file, **_):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    if trouble == "full disk":
        monkeypatch.setattr(np, "savez", fill)
    else:
        (tmp_path / "cache").write_text("a file")
    monkeypatch.setattr(cache_module.log, "handlers", [caplog.handler])
    monkeypatch.setattr(cache_module.log, "propagate", False)
    extractor = FeatureExtractor(str(vit), tmp_path / "cache", CPU)
    for count in (4, 9, 9):
        assert len(extractor.images(PICTURES[:count])[0]["original"]) == count
    assert len(encoded) == 9
    extractor.text([["a photo of a cat."]])
    assert caplog.text.count("Could not write to the cache") == 1
    assert f"{tmp_path / 'cache'} (" in caplog.text
    assert not list(tmp_path.glob("cache/images/*/*"))


def test_an_interrupted_run_keeps_what_it_has_encoded(vit, tmp_path, encoded):
    def stop(done, total):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        FeatureExtractor(str(vit), tmp_path, CPU).images(PICTURES, progress=stop)
    encoded.clear()
    FeatureExtractor(str(vit), tmp_path, CPU).images(PICTURES[:5])
    assert not encoded


def test_the_least_recently_used_go_first_and_never_those_in_use(
    vit, tmp_path, monkeypatch, encoded
):
    def command(*rows):
        """Returns the rows that were encoded."""
        for file in cached_files(tmp_path):  # Time passes between commands.
            os.utime(file.path, (file.last_used - 10,) * 2)
        extractor, new = FeatureExtractor(str(vit), tmp_path, CPU), []
        for row in rows:
            encoded.clear()
            extractor.images([PICTURES[row]])
            new += [row] * len(encoded)
        return new

    assert [command(0), command(1), command(2), command(0)] == [[0], [1], [2], []]
    three_shards = sum(file.size for file in cached_files(tmp_path))
    monkeypatch.setenv(LIMIT_VARIABLE, str(1.01 * three_shards / 1e9))
    assert [command(3), command(0, 2, 3), command(1)] == [[3], [], [1]]

    monkeypatch.setenv(LIMIT_VARIABLE, "0")
    assert [command(4, 1, 5), command(4, 1, 5), command(3)] == [[4, 5], [], [3]]
    monkeypatch.setenv(LIMIT_VARIABLE, "20 GB")
    with pytest.raises(LiraError, match="number of gigabytes"):
        command(0)


def test_the_command_shows_and_clears_only_its_own_files(lira, vit, tmp_path):
    extractor = FeatureExtractor(str(vit), tmp_path, CPU)
    extractor.images(PICTURES)
    folder = next((tmp_path / "images").iterdir())
    FeatureCache(folder).write({"large": np.zeros(500_000, np.float32)})
    abandoned, being_written = (folder / f"._{uuid.uuid4().hex}.part" for _ in range(2))
    theirs = [folder / "bank.npz", tmp_path / "images" / f"{uuid.uuid4().hex}.npz", being_written]
    for file in (abandoned, *theirs):
        file.write_text("x")
    os.utime(abandoned, (time.time() - 1e5,) * 2)

    assert "holds 2.0 MB" in lira("cache --cache", tmp_path)
    assert "Deleted 2.0 MB" in lira("cache --clear --cache", tmp_path)
    assert {file for file in (tmp_path / "images").rglob("*") if file.is_file()} == set(theirs)
    assert list((tmp_path / "backbones").iterdir())  # Classifiers find their folders by these.
