"""What each encoder of a backbone costs. It is counted, as a timing would differ between runs."""

from pathlib import Path
from typing import NamedTuple

import torch

from lira_pl.encoders.image_encoders import ImageTower
from lira_pl.encoders.records import read_record, record_file, write_record


class CheapEncoder(NamedTuple):
    sets: list[str]  # Its feature sets, with its own output first.
    share: float  # Of the arithmetic that the whole backbone does for an image.


def operations(tower: ImageTower, cache: Path) -> int:
    """The floating-point operations for one image. Only the first call for a model runs it."""
    file = record_file(cache / "towers", [tower.checkpoint.own_fingerprint, "operations"])
    if not (count := read_record(file)):
        from torch.utils.flop_counter import FlopCounterMode  # It is slow to import.

        model, (width, height) = tower.build(), tower.checkpoint.preprocessing.size
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            model(torch.zeros(1, 3, height, width))
        write_record(file, count := max(counter.get_total_flops(), 1))
    return int(count)
