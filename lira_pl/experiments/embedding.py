"""Images to a feature bank."""

import numpy as np

from lira_pl.errors import LiraError
from lira_pl.images.picture import report_unreadable
from lira_pl.modules.processes import launch, wait_for_all
from lira_pl.settings.experiments import Embedding
from lira_pl.sources.bank import write_bank
from lira_pl.sources.encoded_images import EncodedImages
from lira_pl.sources.opening import SourceReader
from lira_pl.storage.outputs import require_writable


def embed(settings: Embedding) -> None:
    require_writable(settings.out, ".npz")
    fabric = launch(settings.accelerator, settings.devices)
    reader = SourceReader(
        **settings.reader_arguments() | {"accelerator": str(fabric.device)}, centre_crop=True
    )
    source = reader.open(settings.data)
    if not isinstance(source, EncodedImages):
        raise LiraError(f"{settings.data} is a bank already. Give --data a set of images.")
    source.text  # noqa: B018 - A bad prompt shows now, and not after hours of encoding.
    if fabric.world_size > 1:
        for split, labels in source.labels.items():
            source.encode_share(
                split, np.arange(len(labels)), fabric.global_rank, fabric.world_size
            )
        wait_for_all(fabric)
    if fabric.is_global_zero:
        splits = {split: source.read_all(split) for split in source.labels}
        report_unreadable(source.unreadable_items, settings.skip_unreadable)
        source.require_every_class()
        write_bank(settings.out, source, {s: read for s, read in splits.items() if len(read[1])})
        sizes = ", ".join(f"{len(rows)} {split}" for split, (_, rows) in splits.items())
        print(f"Wrote {settings.out}: {len(source.class_names)} classes; {sizes} images.")
    wait_for_all(fabric)
