from pathlib import Path

import pytest


@pytest.fixture
def contents():
    """Each split's sorted (file name, class name) pairs."""

    def of(images):
        return {
            name: sorted(
                (Path(path).name, images.class_names[label])
                for path, label in zip(split.paths, split.labels, strict=True)
            )
            for name, split in images.splits.items()
        }

    return of


@pytest.fixture
def tree():
    """Make the paths in a text. A file holds its own name, and a folder's name ends in a slash."""

    def make(paths):
        for name in paths.split():
            path = Path(name.replace("+", " "))
            (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
            if not name.endswith("/"):
                path.write_text(name, "utf-8")

    return make
