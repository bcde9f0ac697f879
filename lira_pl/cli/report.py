"""`lira report`."""

from lira_pl.errors import LiraError, listed
from lira_pl.report.choosing import require_objective
from lira_pl.report.naming import parse_display_names
from lira_pl.report.page import write_report
from lira_pl.report.store import ResultStore, claim_results_folder
from lira_pl.report.study import Study, find_label
from lira_pl.settings.experiments import Reporting


def run(settings: Reporting) -> None:
    display_names = parse_display_names(settings.display_names)
    study = Study.read(settings.runs, display_names)
    _check_names(settings, study, list(display_names))
    claim_results_folder(settings.out, [*settings.runs, settings.config_file])
    store = ResultStore(settings.out)
    is_input = any(run.resolve() == settings.out.resolve() for run in settings.runs)
    if store.holds_a_run() and not is_input:
        raise LiraError(
            f"{settings.out} holds a run of its own. Merge it too, or choose another --out."
        )
    store.write_results(study.rows)
    store.write_setups(study.setups)  # Without them, a later merge could not tell the conditions.
    print(f"Wrote {write_report(study, settings.out, settings.reference, settings.objective)}")


def _check_names(settings: Reporting, study: Study, renamed: list[str]) -> None:
    given = "reference" in settings.model_fields_set
    if given and not find_label(study.results, settings.reference):
        names = listed(study.results["name"].unique(), 30)
        raise LiraError(f"--reference {settings.reference} is not among {names}.")
    if settings.objective:
        require_objective(settings.objective, study.measures)
    methods = list(study.results["method"].unique())
    if unknown := [method for method in renamed if method not in methods]:
        raise LiraError(f"--display-names: {listed(unknown)} is not among {listed(methods, 30)}.")
