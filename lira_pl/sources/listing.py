"""The images in whatever a user names, when no labels are needed."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import Picture
from lira_pl.images.rules import PixelRules
from lira_pl.sources.manifest import is_manifest, listed_images
from lira_pl.sources.manifest_columns import USUAL_COLUMNS, Columns
from lira_pl.sources.walking import walk_inputs

Input = Path | Picture  # A path may be an image, a folder or a manifest.


def pictures_in(
    inputs: Iterable[Input], rules: PixelRules, columns: Columns = USUAL_COLUMNS
) -> Iterator[Picture]:
    for item in inputs:
        if isinstance(item, Picture):
            yield item.with_rules(rules)
        elif is_manifest(item):
            yield from (
                Picture(str(row.path), row.path, rules) for row in listed_images(item, columns)
            )
        else:
            yield from (Picture(str(path), path, rules) for path in walk_inputs(item))


def require_existing(paths: Iterable[Path]) -> None:
    if missing := [path for path in paths if not (path.exists() or path.is_symlink())]:
        raise LiraError(f"There is no such file or folder: {listed(missing)}.")
