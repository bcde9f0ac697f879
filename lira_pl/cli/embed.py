"""`lira embed`."""

from pathlib import Path

from lira_pl.cli.sharing import join_processes
from lira_pl.errors import LiraError, printable
from lira_pl.images.picture import report_unreadable
from lira_pl.settings.embedding import Embedding
from lira_pl.sources.bank import save_bank
from lira_pl.sources.bank_file import is_bank, was_embedded
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.reading import locate
from lira_pl.sources.source import Source
from lira_pl.storage.outputs import check_output_file


def run(settings: Embedding) -> None:
    path = locate(settings.data, settings.root)
    check_output_file(settings.out, ".npz", is_ours=was_embedded, inputs=[path])
    if is_bank(path):
        raise LiraError(f"{path} is a bank already. Give --data a set of images.")
    share = join_processes(settings.accelerator, settings.devices)
    reader = SourceReader.of(settings, accelerator=str(share.device), centre_crop=True)
    source = reader.open_any(settings.data, settings.ignore_labels)
    if source.class_names:
        source.text  # noqa: B018 - A bad prompt shows before the encoding.
    if share.ranks > 1:
        for split in source.splits:
            source.encode_share(split, None, share.rank, share.ranks)
        share.wait()
    if share.rank == 0:  # It finds the other processes' features in the cache.
        _write(source, settings.out, settings.skip_unreadable)
    share.wait()


def _write(source: Source, out: Path, skip_unreadable: bool) -> None:
    splits = {split: found for split in source.splits if (found := source.readable(split))}
    report_unreadable(source.unreadable, skip_unreadable)
    if source.class_names:
        source.require_every_class()
        sizes = ", ".join(f"{len(its)} {split}" for split, its in splits.items())
        content = f"{len(source.class_names)} classes; {sizes} images"
    elif splits:
        content = f"{len(splits['test'])} images with no labels"
    else:
        raise LiraError(f"There are no readable images in {source.name}.")
    save_bank(out, source, splits)
    print(f"Wrote {printable(out)}: {content}.")
