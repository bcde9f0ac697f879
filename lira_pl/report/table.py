"""A table of results, as Markdown, CSV and LaTeX."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from lira_pl.errors import printable
from lira_pl.storage.spreadsheets import csv_text

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "✗": r"$\times$",
    "≤": r"$\le$",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
}
# A table that is too large for the page is scaled down, if the document has loaded graphicx.
_FIT_TO_PAGE = (
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi"
    r"\ifdim\dimexpr\ht0+\dp0>.8\textheight\sbox0{\resizebox*{!}{.8\textheight}{\usebox0}}\fi\fi"
)
_COLUMN_CHARACTERS = 60  # A wider table would be scaled down in one column of a two-column paper.
_RANKS_NOTE = "The best figure is bold, and the second best is underlined."
_MOST_FLOATS = 30  # LaTeX stops once 52 tables and figures are waiting for their place.


@dataclass(frozen=True)
class Cell:
    text: str
    rank: int = 0  # 1 is the best of its comparison, and 2 the second best.
    published: str = ""
    note: str = ""  # What its table must explain.

    @property
    def aside(self) -> str:
        return f" (paper {self.published})" if self.published else ""


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    header: list[str]
    rows: list[list[Cell]]

    def markdown(self) -> str:
        marks = {1: "**{}**", 2: "<u>{}</u>"}
        lines = [[_markdown(name) for name in self.header], ["---"] * len(self.header)]
        lines += [
            [marks.get(cell.rank, "{}").format(_markdown(cell.text)) + cell.aside for cell in row]
            for row in self.rows
        ]
        grid = "".join(f"| {' | '.join(line)} |\n" for line in lines)
        return f"## {_markdown(self.title)}\n\n{grid}\n{_markdown(self.note)}\n"

    def csv(self) -> str:
        return csv_text([self.header, *([c.text + c.aside for c in row] for row in self.rows)])

    def latex(self, label: str) -> str:
        """A float with a caption and a label. It needs the booktabs package."""
        marks = {1: r"\textbf{%s}", 2: r"\underline{%s}"}
        rows = []
        for row in self.rows:
            rows.append([marks.get(cell.rank, "%s") % _latex(cell.text) for cell in row])
            if any(cell.published for cell in row):
                rows.append([r"\quad\textit{published}", *(_latex(c.published) for c in row[1:])])
        ranked = any(cell.rank for row in self.rows for cell in row)
        caption = f"{self.title}. {self.note}" + (f" {_RANKS_NOTE}" if ranked else "")
        kind = "table*" if self._characters() > _COLUMN_CHARACTERS else "table"
        lines = [
            rf"\begin{{{kind}}}[htbp]\centering\small",
            rf"\caption{{{_latex(caption)}}}",
            rf"\label{{{label}}}\smallskip",
            rf"\sbox0{{\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}\toprule",
            " & ".join(map(_latex, self.header)) + r" \\ \midrule",
            *(" & ".join(row) + r" \\" for row in rows),
            r"\bottomrule\end{tabular}}",
            _FIT_TO_PAGE,
            r"\usebox0",
            rf"\end{{{kind}}}",
        ]
        return "\n".join(lines) + "\n"

    def _characters(self) -> int:
        """The table's width, with two characters between its columns."""
        texts = [self.header, *([cell.text for cell in row] for row in self.rows)]
        return sum(2 + max(map(len, column)) for column in zip(*texts, strict=True))


def latex_pages(floats: Sequence[str]) -> str:
    """Any number of LaTeX tables, as one file."""
    starts = range(0, len(floats), _MOST_FLOATS)
    return "\n\\clearpage\n\n".join("\n".join(floats[at : at + _MOST_FLOATS]) for at in starts)


def one_line(text: str) -> str:
    """Line breaks become spaces, and other control codes become visible."""
    return printable(" ".join(text.splitlines()))


def _latex(text: str) -> str:
    escaped = one_line(text).translate(str.maketrans(_LATEX))
    return re.sub(r"-(?=-)", "-{}", escaped)  # TeX would join two hyphens into a dash.


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_|<>\[\]&~$]", r"\\\g<0>", one_line(text))
