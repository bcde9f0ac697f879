"""The page in a notebook's cells."""

import sys
from contextlib import ExitStack
from dataclasses import dataclass
from html import escape

from lira_pl.labelling.labeller import Labeller
from lira_pl.labelling.web.address import Address
from lira_pl.labelling.web.server import Server

_CLOSED = "This page has closed, and every answer is saved. show() opens a new one."
_REMOTE = " If it stays empty because the notebook runs elsewhere, give show() a public_url."


class NotebookPage:
    """The cells that show one labeller. They share a server, as the tabs of a browser do."""

    def __init__(self, labeller: Labeller):
        self._labeller, self._open = labeller, ExitStack()
        self._server: Server | None = None

    def show(self, port: int, public_url: str | None, height: int) -> None:
        address = Address(port, public_url)  # A mistake in it leaves the open page alone.
        if not self._server or self._server.address != address:
            self.close()
            labeller = self._labeller
            with ExitStack() as opening:
                server = opening.enter_context(Server(port, public_url, in_frame=True))
                server.serve(labeller, labeller.work.sorted_folder, labeller.work.sorts_copies)
                self._server, self._open = server, opening.pop_all()
        frame = Frame(self._server.link, height, is_public=public_url is not None)
        if "IPython" not in sys.modules:
            print(frame)
            return
        from IPython.display import display

        if cell := display(frame, display_id=True):  # A plain shell has no cells.
            self._open.callback(cell.update, {"text/plain": _CLOSED}, raw=True)

    def close(self) -> None:
        self._server = None
        self._open.close()


@dataclass(frozen=True)
class Frame:
    link: str
    height: int  # In pixels.
    is_public: bool

    def __repr__(self) -> str:
        return f"The page is at {self.link}"

    def _repr_html_(self) -> str:
        link = escape(self.link)
        return (
            f'<iframe src="{link}" title="lira label" width="100%" height="{self.height:.0f}" '
            'style="border: 1px solid #8884; box-sizing: border-box"></iframe>'
            f'<p>Click the page to use its keys, or <a href="{link}" target="_blank" '
            f'rel="noreferrer">open it in a tab</a>.{"" if self.is_public else _REMOTE}</p>'
        )
