"""Charts as PDF and PNG files. Nothing here touches pyplot or needs a screen.

Embedding a font takes longer than drawing a chart. So many charts are drawn as the pages of one
PDF, and each page is then cut out and rasterised.
"""

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import matplotlib
import pypdfium2
from matplotlib.backends.backend_pdf import PdfPages
from PIL.Image import Image

from lira_pl.report.charts import Chart, LineChart
from lira_pl.report.fonts import Fonts
from lira_pl.report.panels import LinePanel, confusion_panel

DPI = 200  # Sharp on a screen. The PDF is the one to print.
_PDF_VERSION = 14  # 1.4, which matplotlib writes. pdfLaTeX warns of anything after 1.5.
_PAGES_PER_BOOK = 32  # A page that is cut out carries the markers of all the others with it.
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


def draw(charts: Sequence[Chart]) -> dict[str, Drawn]:
    """Each chart's files, by its name."""
    drawn: dict[str, Drawn] = {}
    # A font for another script can make a whole PDF Type 3, so the plain charts are kept apart.
    for is_ascii in (True, False):
        group = [chart for chart in charts if all(map(str.isascii, chart.texts)) == is_ascii]
        fonts = Fonts.for_texts(text for chart in group for text in chart.texts)
        for start in range(0, len(group), _PAGES_PER_BOOK):
            some = group[start : start + _PAGES_PER_BOOK]
            drawn |= zip((chart.name for chart in some), _pages(_book(some, fonts)), strict=True)
    return drawn


def _book(charts: Sequence[Chart], fonts: Fonts) -> bytes:
    """One PDF, with a page for each chart."""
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
    return book.getvalue()


def _pages(book: bytes) -> list[Drawn]:
    with pypdfium2.PdfDocument(book) as document, ThreadPoolExecutor() as pool:
        scale = DPI / _POINTS_PER_INCH
        images = [page.render(scale, rev_byteorder=True).to_pil() for page in document]
        pngs = pool.map(_png, images)  # Only Pillow works in the threads. PDFium must not.
        pdfs = [_cut_out(document, index) for index in range(len(document))]
        return list(map(Drawn, pdfs, pngs))


def _cut_out(document: pypdfium2.PdfDocument, index: int) -> bytes:
    pdf = io.BytesIO()
    with pypdfium2.PdfDocument.new() as single:
        single.import_pages(document, [index])
        single.save(pdf, version=_PDF_VERSION)
    return pdf.getvalue()


def _png(image: Image) -> bytes:
    png = io.BytesIO()
    image.save(png, "png", compress_level=_PNG_COMPRESSION, dpi=(DPI, DPI))
    return png.getvalue()
