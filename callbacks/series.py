"""What the rows of one method on one dataset stand for, and the record of each episode."""

from dataclasses import dataclass
from typing import Any

from lira_pl.adapters.recipes import Recipe
from lira_pl.datamodules.episodes import EpisodeSampler
from lira_pl.datamodules.few_shot import FewShotDataModule
from lira_pl.modules.few_shot import FewShotModule
from lira_pl.report.record import Record
from lira_pl.storage.hashing import fingerprint, plain

# The last release whose code gave other results for the same settings. It is part of every hash,
# so changing it makes every finished episode run again.
RESULTS_VERSION = "0.1.0"

_SECONDS_DECIMALS = 6


@dataclass(frozen=True)
class Series:
    """One method on one dataset, over all the shots and seeds."""

    columns: dict[str, Any]  # The part of a results.csv row that its episodes share.
    setup: dict[str, Any]  # Everything that its config hash stands for. It holds no path.

    @classmethod
    def of(cls, recipe: Recipe, sampler: EpisodeSampler) -> "Series":
        source, used = sampler.source, sampler.recipe_to_run(recipe)
        tuning = "validation" if sampler.with_validation and used.kind.tunable else "none"
        setup = dict(sampler.identity)
        # Which sets a user's class reads is known only once it has been fitted.
        if source.encoder_adapter and (not used.kind.is_built_in() or used.build().needs_adapted):
            setup["encoder_adapter"] = source.encoder_adapter
        setup["adapter"] = used.identity | {"tuning": tuning, "version": RESULTS_VERSION}
        columns = {
            **{name: setup[name] for name in ("dataset", "backbone", "split")},
            "method": recipe.name,
            "variant": recipe.variant,
            "tuning": tuning,
            "config_hash": fingerprint(plain(setup)),
            "in_calibration_pool": used.was_fitted_on(source.name, source.class_names),
            "unlabelled": sampler.unlabelled,
            "test_subset": source.is_test_subset,
        }
        return cls(columns, plain(setup))

    @property
    def config_hash(self) -> str:
        return self.columns["config_hash"]

    def record(self, module: FewShotModule, data: FewShotDataModule) -> Record:
        """The record of the episode that the module has just been tested on."""
        episode = {
            "shots": data.shots,
            "seed": data.seed,
            "n_support": len(data.source.support_rows(data.shots, data.seed)),
            "fit_seconds": round(module.fit_seconds, _SECONDS_DECIMALS),
            "predict_seconds": round(module.predict_seconds, _SECONDS_DECIMALS),
        }
        return Record.of(
            self.columns | episode | module.results,
            module.outcomes,
            data.class_names,
            test_rows=data.sampler.test_rows,
            settings=module.adapter.settings_in_use,
            history=module.history,
        )
