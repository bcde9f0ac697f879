"""report.html, and the same tables and figures as files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lira_pl import __version__
from lira_pl.report import classes, figures, overlap, tables
from lira_pl.report.charts import Chart
from lira_pl.report.choosing import SweepChoice
from lira_pl.report.new_classes import base_to_new
from lira_pl.report.owned_folder import OwnedFolder, file_stems
from lira_pl.report.rows import CLASS_COLUMNS
from lira_pl.report.significance import paired_tables
from lira_pl.report.study import Study
from lira_pl.report.table import Table, latex_pages
from lira_pl.storage.atomic import write_text
from lira_pl.storage.hashing import fingerprint
from lira_pl.storage.pages import render
from lira_pl.storage.spreadsheets import csv_text, write_csv


@dataclass
class Section:
    title: str
    tables: list[Table]
    charts: dict[str, list[Chart]] = field(default_factory=dict)  # By heading.


def write_report(
    study: Study, folder: Path, reference: str = "lira", objective: str | None = None
) -> Path:
    sections = [section for section in _sections(study, reference, objective) if section.tables]
    _write_tables([table for section in sections for table in section.tables], folder)
    charts = [chart for s in sections for group in s.charts.values() for chart in group]
    pictures = _write_figures(charts, folder / "figures")
    if len(study.results) or (folder / "per_class.csv").exists():  # Old rows must not stay.
        write_csv(folder / "per_class.csv", [CLASS_COLUMNS, *classes.per_class_rows(study)])
    write_text(page := folder / "report.html", render("report", sections=sections, png=pictures))
    return page


def _sections(study: Study, reference: str, objective: str | None) -> Iterator[Section]:
    halves = list(base_to_new(study))
    drawn: dict[str, list[Chart]] = {"Harmonic mean against shots": [chart for _, chart in halves]}
    yield Section("Base-to-new", [table for table, _ in halves], drawn)
    yield Section("Summary", [*tables.overall_tables(study), *tables.dataset_tables(study)])
    for condition, summary in study.by_dataset():
        choice = SweepChoice.of(study, condition, objective)
        by_class = classes.class_table(study, condition, summary)
        confusion = classes.confusion_chart(study, condition, summary, reference)
        charts: dict[str, Iterable[Chart | None]] = {
            "The objective against each setting": choice.charts(),
            "Each metric against shots": figures.against_shots(study, summary).values(),
            "Reliability diagrams": figures.reliability_diagrams(study, summary).values(),
            "Risk against coverage": figures.risk_coverage_curves(study, summary).values(),
            "Fine-tuning": figures.loss_curves(study, summary).values(),
            "Confusion matrix": [confusion],
        }
        yield Section(
            condition,
            [
                *filter(
                    None, [choice.table(), *tables.shot_tables(study, condition, summary), by_class]
                )
            ],
            {heading: list(filter(None, group)) for heading, group in charts.items()},
        )
    yield Section("Paired tests", list(paired_tables(study, reference)))
    if len(study.overlaps):
        drawn = {
            "Cosines of pairs of images": list(overlap.histogram_charts(study)),
            "Overlap reduction against accuracy gain": list(overlap.gain_charts(study)),
        }
        yield Section("Overlap", [overlap.overlap_table(study)], drawn)


def _write_tables(every_table: Sequence[Table], folder: Path) -> None:
    texts: dict[str, str] = {}
    for table, stem in zip(every_table, file_stems(t.title for t in every_table), strict=True):
        label = stem if stem.isascii() else fingerprint(stem)  # pdfLaTeX's labels are ASCII.
        texts |= {f"{stem}.csv": table.csv(), f"{stem}.tex": table.latex(f"tab:{label}")}
    owned = OwnedFolder(folder / "tables")
    changed = {name: text for name, text in texts.items() if not owned.is_current(name, text)}
    owned.update(texts, {n: text.encode(errors="backslashreplace") for n, text in changed.items()})
    write_text(folder / "tables.md", "\n".join(table.markdown() for table in every_table))
    write_text(folder / "tables.tex", latex_pages([texts[n] for n in texts if n.endswith(".tex")]))


def _write_figures(charts: Sequence[Chart], folder: Path) -> dict[str, bytes]:
    """Draw the charts that have changed, and return every chart's PNG by its name."""
    owned = OwnedFolder(folder)
    stems = dict(zip(file_stems(chart.name for chart in charts), charts, strict=True))
    sources = {
        f"{stem}.{kind}": fingerprint([repr(chart), __version__])
        for stem, chart in stems.items()
        for kind in ("pdf", "png", "csv")
    }
    changed = {Path(name).stem for name in sources if not owned.is_current(name, sources[name])}
    # A name in another script is always drawn again, since its font may have been installed.
    stale = {s: c for s, c in stems.items() if s in changed or not "".join(c.texts).isascii()}
    contents: dict[str, bytes] = {}
    if stale:
        from lira_pl.report.drawing import draw  # Importing matplotlib takes a third of a second.

        for stem, chart in stale.items():
            pdf, png = draw(chart)
            data = csv_text(chart.rows()).encode(errors="backslashreplace")
            contents |= {f"{stem}.pdf": pdf, f"{stem}.png": png, f"{stem}.csv": data}
    owned.update(sources, contents)
    return {
        chart.name: contents.get(f"{stem}.png") or (folder / f"{stem}.png").read_bytes()
        for stem, chart in stems.items()
    }
