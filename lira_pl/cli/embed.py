"""`lira embed`."""

from lira_pl.cli.launching import start_processes
from lira_pl.errors import LiraError, printable
from lira_pl.experiments.embedding import embed_dataset, embed_unlabelled
from lira_pl.modules.processes import wait_for_all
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
    fabric = start_processes(settings.accelerator, settings.devices)
    arguments = settings.reader_arguments()
    arguments["accelerator"] = str(fabric.device)
    reader = SourceReader(**arguments, centre_crop=True)
    common = settings.out, fabric, settings.skip_unreadable
    if path and (settings.ignore_labels or is_flat(path)):
        content = embed_unlabelled(reader, path, *common)
    else:
        content = embed_dataset(reader, settings.data, *common)
    if content:
        print(f"Wrote {printable(settings.out)}: {content}.")
    wait_for_all(fabric)
