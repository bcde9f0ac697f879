"""Choosing a method's global constants on a pool of tasks (Eqs. 18 and 19)."""

from collections.abc import Iterable

import torch
from torch import Tensor
from tqdm import tqdm

from lira_pl.adapters.constants import Choice, Constants, Entry, describe
from lira_pl.adapters.mixture import Mixture
from lira_pl.adapters.registry import Recipe, adapter_class, checked_settings, method_entry
from lira_pl.adapters.search import Grid, grid_point
from lira_pl.configs import shipped
from lira_pl.errors import LiraError, listed
from lira_pl.experiments.coefficients import fit_coefficients, score
from lira_pl.experiments.pool import Pool, PoolTask
from lira_pl.settings.experiments import Calibration
from lira_pl.storage.hashing import plain
from lira_pl.storage.outputs import require_writable

_ENCODING = {"protocol", "views", "crop_area", "template", "precision", "max_per_class"}


def calibrate(settings: Calibration) -> Constants:
    recipes = [_uncalibrated(name) for name in settings.methods]
    require_writable(settings.out)
    pool, methods = Pool(settings), {}
    for recipe in recipes:
        tasks = tqdm(pool, f"Calibrating {recipe.name}", unit=" tasks", delay=1, mininterval=1)
        if issubclass(recipe.kind, Mixture):
            methods[recipe.name] = _search(recipe, tasks, settings)
        else:
            methods[recipe.name] = fit_coefficients([score(task) for task in tasks])
    drawn = settings.model_dump(include=set(Calibration.__annotations__) - {"methods", "out"})
    drawn |= settings.model_dump(include=_ENCODING, exclude_defaults=True)
    drawn |= {"backbones": pool.backbones, "tasks": len(pool)}
    constants = Constants(methods=methods, calibration=drawn, pool=pool.classes)
    constants.save(settings.out)
    return constants


def best_under_guard(nll: Tensor, accuracy: Tensor, guard: float) -> int:
    """Eq. 19: the least NLL among the points within `guard` of the best accuracy."""
    return int(nll.where(accuracy >= accuracy.max() - guard, torch.inf).argmin())


def _uncalibrated(name: str) -> Recipe:
    entry = method_entry(name)
    if entry.get("constants") != name:
        own = [other for other, its in shipped("methods").items() if its.get("constants") == other]
        raise LiraError(f"{name} has no constants of its own. Those that do are {listed(own)}.")
    return Recipe(name, adapter_class(name), checked_settings(name, entry.get("settings", {})))


def _search(recipe: Recipe, pool: Iterable[PoolTask], settings: Calibration) -> Entry:
    assert issubclass(recipe.kind, Mixture)
    grid = {name: v for name, v in recipe.kind.pool_grid.items() if name not in recipe.settings}
    totals, count, guards = torch.zeros((), dtype=torch.float64), 0.0, settings.accuracy_guard
    for one in pool:
        adapter = recipe.kind(**recipe.settings)
        adapter.fit(one.task)
        weight = 1 / len(one.labels) if settings.average == "tasks" else 1
        totals = totals + weight * torch.stack(adapter.search(grid, one.queries, one.labels))
        count += weight * len(one.labels)
    accuracy, nll = totals / count  # Eq. 18

    def choose(guard: float, among: Tensor | None = None) -> Choice:
        allowed = accuracy if among is None else accuracy.where(among, -torch.inf)
        best = best_under_guard(nll, allowed, guard)
        point = {
            k: round(v, 4) if isinstance(v, float) else v for k, v in grid_point(grid, best).items()
        }
        return Choice(
            settings=plain(point),
            pool_nll=nll[best].item(),
            pool_accuracy=100 * accuracy[best].item(),
        )

    ablations = {}
    if len(guards) > 1:
        ablations["guard"] = {describe({"guard": guard}): choose(guard) for guard in sorted(guards)}
    if "gate" in grid:
        ablations["gate"] = {
            describe({"gate": list(gate)}): choose(guards[0], _with_value(grid, "gate", index))
            for index, gate in enumerate(grid["gate"])
        }
    return Entry(**dict(choose(guards[0])), ablations=ablations)


def _with_value(grid: Grid, name: str, index: int) -> Tensor:
    """Which points of the flattened grid have this value of a setting."""
    mask = torch.zeros([len(values) for values in grid.values()], dtype=torch.bool)
    mask.select(list(grid).index(name), index).fill_(True)
    return mask.flatten()
