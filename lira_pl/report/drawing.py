"""Charts as PDF and PNG files. Nothing here touches pyplot or needs a screen.

Embedding a font takes longer than drawing a chart. So the charts are drawn once, as the pages of
one PDF, and each page is then cut out and rasterised.
"""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import pypdfium2
from matplotlib.backends.backend_pdf import PdfPages

from lira_pl.report.charts import Chart, LineChart
from lira_pl.report.fonts import Fonts
from lira_pl.report.panels import LinePanel, confusion_panel

DPI = 200  # Sharp on a screen. The PDF is the one to print.
_PDF_VERSION = 14  # 1.4, which matplotlib writes. pdfLaTeX warns of anything after 1.5.
_POINTS_PER_INCH = 72
_PNG_COMPRESSION = 3  # Higher levels take twice as long, and save a few percent.
_STYLE = {
    "text.parse_math": False,  # A $ in a name is a dollar.
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.titley": 1.0,  # Placing it automatically would lay out every tick twice.
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "lines.markeredgewidth": 0,
    **{f"{axis}tick.labelsize": 7.5 for axis in "xy"},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
    **{f"{axis}tick.major.size": 2.5 for axis in "xy"},
}


class Drawn(NamedTuple):
    pdf: bytes
    png: bytes


def draw(charts: Sequence[Chart]) -> list[Drawn]:
    fonts = Fonts.for_texts(text for chart in charts for text in chart.texts)
    # The user's own matplotlibrc, which may ask for LaTeX, has no say in these figures.
    settings: Any = {k: v for k, v in matplotlib.rcParamsDefault.items() if k != "backend"}
    settings |= _STYLE | {"font.family": fonts.families, "pdf.fonttype": fonts.pdf_font_type}
    book = io.BytesIO()
    with fonts.registered(), matplotlib.rc_context(settings), PdfPages(book) as pages:
        lines = LinePanel(fonts)
        for chart in charts:
            if isinstance(chart, LineChart):
                pages.savefig(lines.show(chart))
            else:
                pages.savefig(confusion_panel(chart, fonts))
    with pypdfium2.PdfDocument(book.getvalue()) as document:
        return [_cut_out(document, index) for index in range(len(charts))]


def _cut_out(document: pypdfium2.PdfDocument, index: int) -> Drawn:
    pdf, png = io.BytesIO(), io.BytesIO()
    with pypdfium2.PdfDocument.new() as single:
        single.import_pages(document, [index])
        single.save(pdf, version=_PDF_VERSION)
    image = document[index].render(DPI / _POINTS_PER_INCH, rev_byteorder=True).to_pil()
    image.save(png, "png", compress_level=_PNG_COMPRESSION, dpi=(DPI, DPI))
    return Drawn(pdf.getvalue(), png.getvalue())
