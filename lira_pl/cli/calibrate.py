"""`lira calibrate`."""

from lira_pl.experiments.calibration import calibrate
from lira_pl.settings.experiments import Calibration


def run(settings: Calibration) -> None:
    constants = calibrate(settings)
    for name, entry in constants.methods.items():
        print(
            f"{name}: NLL {entry.pool_nll} and accuracy {entry.pool_accuracy}% on the pool itself"
        )
    print(f"Wrote {settings.out}. Use it with --constants {settings.out}")
