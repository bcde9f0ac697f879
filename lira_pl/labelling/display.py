"""How a notebook shows a value that ends a cell."""

from html import escape
from typing import Any

from lira_pl.errors import printable_lines


class ShownAsText:
    """By the sentences of its `__str__`. The names in them are neither markup nor formulas."""

    def _repr_html_(self) -> str:
        lines = printable_lines(self).split("\n")
        paragraphs = "".join(f"<p>{escape(line)}</p>" for line in lines)
        return f'<div class="tex2jax_ignore mathjax_ignore">{paragraphs}</div>'

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        printer.text(printable_lines(self))
