"""What the rows of one method on one dataset stand for, and the record of each episode."""

import keyword
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lira_pl.adapters.recipes import Recipe
from lira_pl.adapters.zero_shot import leaves_new_classes_to_zero_shot
from lira_pl.datamodules.episodes import EpisodeSampler
from lira_pl.datamodules.few_shot import FewShotDataModule
from lira_pl.datamodules.query_sets import QuerySet
from lira_pl.errors import LiraError
from lira_pl.modules.few_shot import FewShotModule
from lira_pl.report.naming import NAMING_COLUMNS
from lira_pl.report.record import Record
from lira_pl.report.rows import COLUMNS, VALIDATION
from lira_pl.storage.hashing import fingerprint, plain

# The last release whose code gave other results for the same settings. It is part of every hash,
# so changing it makes every finished episode run again.
RESULTS_VERSION = "0.1.0"

_SECONDS_DECIMALS = 6


@dataclass(frozen=True)
class Series:
    """One method on one query set, over all the shots and seeds."""

    columns: dict[str, Any]  # The part of a results.csv row that its episodes share.
    setup: dict[str, Any]  # Everything that its config hash stands for. It holds no path.
    queries: QuerySet
    index: int  # Of its query set, and so of its test dataloader.

    @classmethod
    def each_of(
        cls, recipe: Recipe, sampler: EpisodeSampler, scoring: Mapping[str, Any]
    ) -> list["Series"]:
        """One for each query set. `scoring` is the module's `scoring_identity`."""
        for name in scoring.get("metrics", ()):
            _require_column_name(name)
        source, used = sampler.source, sampler.recipe_to_run(recipe)
        tuning = "validation" if sampler.with_validation and used.kind.tunable else "none"
        setup = sampler.identity | ({"scoring": scoring} if scoring else {})
        # Which sets a user's class reads is known only once it has been fitted.
        if source.encoder_adapter and (not used.kind.is_built_in() or used.build().needs_adapted):
            setup["encoder_adapter"] = source.encoder_adapter
        adapter = used.identity | {"tuning": tuning, "version": RESULTS_VERSION}
        columns = {
            **{name: setup[name] for name in ("dataset", "backbone", "split")},
            "method": recipe.name,
            "variant": recipe.variant,
            "tuning": tuning,
            "in_calibration_pool": used.was_fitted_on(source.name, source.class_names),
            "unlabelled": sampler.unlabelled,
            "imbalance": sampler.options.imbalance,
            "label_noise": sampler.options.label_noise,
            "calibrator": scoring.get("calibrator", "none"),
        }
        falls_back = leaves_new_classes_to_zero_shot(used.kind)
        each = []
        for index, queries in enumerate(sampler.query_sets["test"]):
            whole = plain(setup | queries.identity | {"adapter": adapter})
            own = {
                "config_hash": fingerprint(whole),
                "test_subset": "+test" in queries.split_name,
                "test_dataset": queries.shifted_name or source.name,
                "classes": queries.classes,
                "by_zero_shot": falls_back and queries.classes == "new",
            }
            each.append(cls(columns | own, whole, queries, index))
        return each

    @property
    def config_hash(self) -> str:
        return self.columns["config_hash"]

    def record(self, module: FewShotModule, data: FewShotDataModule) -> Record:
        """The record of the episode that the module has just been tested on."""
        results, outcomes = module.tested[self.index]
        validated = {VALIDATION + name: value for name, value in module.validated.items()}
        episode = {
            "shots": data.shots,
            "seed": data.seed,
            "n_support": len(data.sampler.support_rows(data.shots, data.seed)),
            "fit_seconds": round(module.fit_seconds, _SECONDS_DECIMALS),
            "predict_seconds": round(module.seconds_on(self.index), _SECONDS_DECIMALS),
        }
        return Record.of(
            self.columns | episode | results | validated,
            outcomes,
            self.queries.class_names,
            test_rows=self.queries.rows,
            settings=module.adapter.settings_in_use,
            history=module.history,
        )


def _require_column_name(name: str) -> None:
    """A report reads a metric as an attribute of a row, beside its own columns."""
    taken = name in (*COLUMNS, *NAMING_COLUMNS, "seeds", "Index") or keyword.iskeyword(name)
    is_derived = name.startswith(("_", VALIDATION)) or name.endswith(("_se", "_failed"))
    if taken or is_derived or not name.isidentifier():
        raise LiraError(
            f"A metric cannot be called {name!r} in results.csv. Name it with letters, digits and "
            "underscores, and unlike the other columns, as in my_f1."
        )
