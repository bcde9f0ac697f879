"""`lira report`."""

from lira_pl.errors import LiraError, listed
from lira_pl.report.page import write_report
from lira_pl.report.store import COLUMNS, ResultStore, claim_results_folder
from lira_pl.report.study import Study
from lira_pl.settings.experiments import Reporting


def run(settings: Reporting) -> None:
    study = Study.read(settings.runs)
    if "reference" in settings.model_fields_set and settings.reference not in study.labels:
        raise LiraError(
            f"--reference {settings.reference} is not among {listed(study.labels, 30)}."
        )
    is_input = any(run.resolve() == settings.out.resolve() for run in settings.runs)
    if (settings.out / "run.yaml").exists() and not is_input:
        raise LiraError(
            f"{settings.out} holds a run of its own. Merge it too, or choose another --out."
        )
    store = ResultStore(settings.out)
    claim_results_folder(settings.out, settings.runs)
    store.write_results(study.results[COLUMNS])
    print(f"Wrote {write_report(study, settings.out, settings.reference)}")
