"""`lira label`."""

import os
import sys
import time
import webbrowser
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from threading import Thread

from lira_pl.errors import LiraError, listed, printable
from lira_pl.labelling.labeller import Labeller
from lira_pl.labelling.opening import OF_THE_MACHINE, REMEMBERED
from lira_pl.labelling.progress import ENCODING, StageProgress, progress_bar
from lira_pl.labelling.sheet import take_sheet, words, write_sheet
from lira_pl.labelling.web.server import Server
from lira_pl.settings.labelling import Labelling
from lira_pl.storage.sorting import claim_sorting

_PASSED_ON = ("classes", "labels", "model", "out", *OF_THE_MACHINE, *REMEMBERED)


def run(settings: Labelling) -> None:
    for module in settings.import_ or ():
        _import(module)
    if settings.sort_into:
        claim_sorting(settings.sort_into, settings.classes or [], settings.pile, not settings.link)
    (_one_round if settings.csv else _serve)(settings)


def _import(module: str) -> None:
    try:
        import_module(module)
    except (ImportError, ValueError, TypeError) as error:
        raise LiraError(
            f"Could not import {printable(module)}: {error}. Install it, or run from the folder "
            "that holds it."
        ) from error


def _open(settings: Labelling, progress: StageProgress | None = None) -> Labeller:
    arguments = {name: getattr(settings, name) for name in _PASSED_ON}
    return Labeller(settings.pile, progress=progress, **arguments)


def _sorting(labeller: Labeller, settings: Labelling) -> tuple[Path | None, bool]:
    """Without --sort-into, the last sorted folder is kept up to date for as long as it exists."""
    copy = False if settings.link else settings.copy_files
    folder = settings.sort_into or labeller.work.sorted_folder
    return folder, labeller.work.sorts_copies if copy is None else copy


def _catch_up(labeller: Labeller, settings: Labelling) -> None:
    if outside := len(labeller.work.pile.pictures) - labeller.work.pile.listed:
        print(f"Also learning from {outside} labelled images outside the pile.")
    if (answers := take_sheet(labeller)) is not None:
        print(f"Saved {answers} answers.")
    if settings.audit:
        labeller.start_audit(settings.certainty)
    elif settings.audit is not None:
        labeller.end_audit()


def _one_round(settings: Labelling) -> None:
    with _open(settings) as labeller:
        _catch_up(labeller, settings)
        if not (status := labeller.status()).has_guesses:
            print(status)
            _ask(labeller, settings.batch)
            return
        if is_still_reading := bool(labeller.work.pile.rest):  # The person need not wait for that.
            _ask(labeller, settings.batch)
        written = labeller.finish(*_sorting(labeller, settings))
        print(f"{written.status}\n{written}")
        if not is_still_reading:
            _ask(labeller, settings.batch)


def _ask(labeller: Labeller, count: int) -> None:
    if sheet := write_sheet(labeller, count):
        classes = listed(labeller.classes, 100) or "none yet"
        print(
            f"Next: fill in the label column of {printable(sheet)}, and run this command "
            f"again. Write {words(labeller)}.\nClasses: {classes}",
            flush=True,
        )


def _serve(settings: Labelling) -> None:
    with Server(settings.port, settings.public_url) as server, progress_bar() as bar:
        # Once the encoding starts, so that a mistake in the arguments leaves no dead link behind.
        show_page = cache(lambda: _show_page(server, settings.browser))

        def progress(stage: str, done: int, total: int) -> None:
            if stage == ENCODING:
                show_page()
            server.progress(stage, done, total)
            bar(stage, done, total)

        with _open(settings, progress) as labeller:
            _catch_up(labeller, settings)
            server.serve(labeller, *_sorting(labeller, settings))
            print("Ready. Each answer is saved at once. Press Ctrl-C to stop.", flush=True)
            with suppress(KeyboardInterrupt):
                while True:
                    time.sleep(3600)
            print(f"\n{labeller.work.snapshot(wait=False).status}\nThe same command resumes.")


def _show_page(server: Server, in_browser: bool) -> None:
    print(f"The page is at {server.link}", flush=True)
    if in_browser and _has_screen():
        Thread(target=webbrowser.open, args=[server.one_time_link()], daemon=True).start()


def _has_screen() -> bool:
    """Without one, `webbrowser` would start a text browser in this terminal."""
    names = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    return sys.platform in ("darwin", "win32") or any(map(os.environ.get, names))
