"""The page's Finish button. It runs in the background, and every tab can see how it went."""

import logging
from logging.handlers import BufferingHandler
from pathlib import Path
from sys import maxsize

from lira_pl.errors import LiraError
from lira_pl.labelling.labeller import Labeller
from lira_pl.labelling.web.screen import Json


def finish(labeller: Labeller, folder: str, copy: bool) -> Json:
    """What was written or why not, with the warnings that the terminal shows."""
    log, warnings = logging.getLogger("lira_pl"), BufferingHandler(maxsize)
    warnings.setLevel(logging.WARNING)
    log.addHandler(warnings)
    outcome: Json = {"revision": labeller.work.record.revision}
    try:
        written = labeller.finish(folder, copy)
        outcome |= {
            "revision": written.revision,
            "summary": str(written.status),
            "files": [file.name for file in written.files],
            "folder": written.sorted_into and str(Path(written.sorted_into).absolute()),
            "sorted": written.sorted.most_common(),
        }
    except Exception as error:  # Nobody awaits this, so the page would wait for ever.
        outcome["failure"] = str(error)
        log.error("Could not finish. %s", error, exc_info=not isinstance(error, LiraError))
    finally:
        log.removeHandler(warnings)
    told = [one.getMessage() for one in warnings.buffer if one.levelno == logging.WARNING]
    return outcome | {"warnings": told}


def unquoted(path: str) -> str:
    """A file manager's "Copy as path" puts quotes around it."""
    path = path.strip()
    return path[1:-1].strip() if path[:1] + path[-1:] in ('""', "''", "“”") else path
