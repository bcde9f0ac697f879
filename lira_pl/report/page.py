"""report.html, and its tables as files."""

from dataclasses import dataclass, field
from pathlib import Path

from lira_pl.report import figures, tables
from lira_pl.report.study import TITLES, Study
from lira_pl.report.table import Table
from lira_pl.storage.atomic import write_text
from lira_pl.storage.pages import render


@dataclass
class Section:
    title: str
    tables: list[Table]
    figures: dict[str, bytes] = field(default_factory=dict)


def write_report(study: Study, folder: Path, reference: str = "lira") -> Path:
    sections = [Section("Summary", list(tables.overall_tables(study)))]
    for title, summary in study.by_dataset():
        shown = [tables.metric_table(study, title, summary, metric) for metric in TITLES]
        drawn = {
            "Each metric against shots": figures.against_shots(study, summary),
            "Reliability diagrams": figures.reliability_diagrams(study, summary),
            "Risk against coverage": figures.risk_coverage_curves(study, summary),
        }
        if losses := figures.loss_curves(study, summary):
            drawn["Fine-tuning"] = losses
        sections.append(Section(title, [*shown, tables.cost_table(study, title, summary)], drawn))
    sections.append(Section("Paired tests", list(tables.significance_tables(study, reference))))
    if not study.overlaps.empty:
        gain = figures.overlap_against_gain(study)
        drawn = {"Overlap reduction against accuracy gain": gain} if gain else {}
        sections.append(Section("Overlap", [tables.overlap_table(study)], drawn))
    sections = [section for section in sections if section.tables]

    every_table = [table for section in sections for table in section.tables]
    write_text(folder / "tables.md", "\n".join(table.markdown() for table in every_table))
    write_text(folder / "tables.tex", "\n".join(table.latex() for table in every_table))
    for table in every_table:
        write_text(folder / "tables" / f"{table.file_stem}.csv", table.csv())
    write_text(page := folder / "report.html", render("report", sections=sections))
    return page
