"""A table of figures, as Markdown, CSV and LaTeX."""

import re
from dataclasses import dataclass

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
    "\n": " ",
}


@dataclass(frozen=True)
class Cell:
    text: str
    rank: int = 0  # 1 is the best in its column, and 2 the second best.
    published: str = ""

    @property
    def aside(self) -> str:
        return f" (paper {self.published})" if self.published else ""


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    header: list[str]
    rows: list[list[Cell]]

    @property
    def file_stem(self) -> str:
        return re.sub(r"\W+", "-", self.title.lower()).strip("-")[-120:]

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

    def latex(self) -> str:
        """Needs the booktabs package."""
        marks = {1: r"\textbf{%s}", 2: r"\underline{%s}"}
        rows = (
            " & ".join(marks.get(c.rank, "%s") % _latex(c.text) + _latex(c.aside) for c in row)
            for row in self.rows
        )
        lines = [
            r"\begin{table}\centering",
            rf"\caption{{{_latex(self.title)}. {_latex(self.note)}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}\toprule",
            " & ".join(map(_latex, self.header)) + r" \\ \midrule",
            *(row + r" \\" for row in rows),
            r"\bottomrule\end{tabular}\end{table}",
        ]
        return "\n".join(lines) + "\n"


def _latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_|<>\[\]&]", r"\\\g<0>", text).replace("\n", " ")
