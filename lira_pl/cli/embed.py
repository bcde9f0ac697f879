"""`lira embed`."""

from lira_pl.cli.sharing import join_processes
from lira_pl.errors import LiraError, printable
from lira_pl.experiments.embedding import DatasetEmbedding, PileEmbedding
from lira_pl.settings.embedding import Embedding
from lira_pl.sources.bank_file import was_embedded
from lira_pl.sources.folder import is_flat
from lira_pl.sources.opening import SourceReader, locate
from lira_pl.storage.outputs import check_output_file


def run(settings: Embedding) -> None:
    path = locate(settings.data, settings.root)
    check_output_file(settings.out, ".npz", is_ours=was_embedded, inputs=[path])
    if settings.ignore_labels and not path:
        raise LiraError("--ignore-labels takes a folder or a manifest as --data.")
    share = join_processes(settings.accelerator, settings.devices)
    reader = SourceReader.of(settings, accelerator=str(share.device), centre_crop=True)
    if path and (settings.ignore_labels or is_flat(path)):
        embedding: DatasetEmbedding | PileEmbedding = PileEmbedding(reader, path)
    else:
        embedding = DatasetEmbedding(reader, settings.data)
    if share.ranks > 1:
        embedding.encode_share(share.rank, share.ranks)
        share.wait()
    if share.rank == 0:  # It finds the other processes' features in the cache.
        content = embedding.write(settings.out, settings.skip_unreadable)
        print(f"Wrote {printable(settings.out)}: {content}.")
    share.wait()
