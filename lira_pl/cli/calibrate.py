"""`lira calibrate`."""

from lira_pl.adapters.constants import describe
from lira_pl.experiments.calibration import calibrate
from lira_pl.settings.experiments import CalibrationRun


def run(settings: CalibrationRun) -> None:
    constants = calibrate(settings)
    for name, entry in constants.methods.items():
        quality = f"NLL {entry.pool_nll:.3f} and accuracy {entry.pool_accuracy:.1f}%"
        print(f"{name}: {quality} on the pool itself")
        # A table of coefficients is too long to read here.
        if chosen := {k: v for k, v in entry.settings.items() if not isinstance(v, dict)}:
            print(f"  {describe(chosen)}")
    print(f"Wrote {settings.out}. Use it with --constants {settings.out}")
