"""Fitting the global constants of some methods on a pool of tasks, and writing them to a file."""

from tqdm import tqdm

from lira_pl.adapters.constants import Constants, Entry, is_constants_file
from lira_pl.adapters.registry import adapter_class, list_adapters, method_entry
from lira_pl.errors import LiraError, listed
from lira_pl.experiments.pool import Pool
from lira_pl.settings.experiments import CalibrationRun
from lira_pl.sources.reading import locate
from lira_pl.storage.outputs import check_output_file

_ENCODING = {"protocol", "views", "crop_area", "template", "precision", "max_per_class"}


def calibrate(settings: CalibrationRun) -> Constants:
    for name in settings.methods:
        _require_calibratable(name, settings)
    inputs = [settings.config_file, *(locate(data, settings.root) for data in settings.data)]
    check_output_file(settings.out, is_ours=is_constants_file, inputs=inputs)
    pool, methods = Pool(settings), dict[str, Entry]()
    # A method that builds on another comes after it, and is fitted on top of its new constants.
    for name in sorted(settings.methods, key=lambda name: "builds_on" in method_entry(name)):
        entry = method_entry(name)
        base = methods.get(entry.get("builds_on", ""))
        methods[name] = adapter_class(name).calibrate(
            tqdm(pool, f"Calibrating {name}", unit=" tasks", delay=1, mininterval=1),
            (base.settings if base else {}) | entry.get("settings", {}),
            accuracy_guard=settings.accuracy_guard,
            average=settings.average,
        )
    drawn = settings.model_dump(include=set(CalibrationRun.__annotations__) - {"methods", "out"})
    drawn |= settings.model_dump(include=_ENCODING, exclude_defaults=True)
    drawn |= {"backbones": pool.backbones, "tasks": len(pool)}
    constants = Constants(methods=methods, calibration=drawn, pool=pool.classes)
    constants.save(settings.out)
    return constants


def _require_calibratable(name: str, settings: CalibrationRun) -> None:
    if method_entry(name).get("constants") != name:
        own = [other for other in list_adapters() if method_entry(other).get("constants") == other]
        raise LiraError(f"{name} has no constants of its own. Those that do are {listed(own)}.")
    if settings.empty and not adapter_class(name).allows_empty_classes:
        raise LiraError(f"{name} needs an image of every class. Calibrate it without --empty.")
