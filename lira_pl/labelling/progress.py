"""Saying how far the reading of a pile has come."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

StageProgress = Callable[[str, int, int], None]  # The stage, its images done, and their total.

ENCODING = "Encoding images"  # A stage.


@contextmanager
def progress_bar() -> Iterator[StageProgress]:
    """A bar for each stage that counts its images, and that lasts a while."""
    bars: dict[str, tqdm] = {}

    def show(stage: str, done: int, total: int) -> None:
        if stage not in bars:
            close()
            bars[stage] = tqdm(None, stage, total, False, unit=" images", initial=done, delay=2)
        bars[stage].update(done - bars[stage].n)
        if done == total:  # Warnings may follow.
            close()

    def close() -> None:
        while bars:
            bars.popitem()[1].close()

    try:
        yield show
    finally:
        close()
