"""`lira report`."""

from lira_pl.errors import LiraError, listed
from lira_pl.report.page import write_report
from lira_pl.report.store import COLUMNS, ResultStore
from lira_pl.report.study import Study
from lira_pl.settings import Reporting


def run(settings: Reporting) -> None:
    study = Study.read(settings.runs)
    if "reference" in settings.model_fields_set and settings.reference not in study.labels:
        raise LiraError(
            f"--reference {settings.reference} is not among {listed(study.labels, 30)}."
        )
    store = ResultStore(settings.out)
    store.write_results(store.results(study.results[COLUMNS].to_dict("records")))
    print(f"Wrote {write_report(study, settings.out, settings.reference)}")
