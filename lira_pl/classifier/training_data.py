"""Everything that a classifier is fitted on, wherever it came from."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from lira_pl.adapters.task import Features, RawInputs
from lira_pl.encoders.cost import CheapEncoder
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.sources.items import Items
from lira_pl.sources.origin import FeatureOrigin


@dataclass(frozen=True)
class TrainingData:
    """`support` and `validation` hold their features, and number their `related` images alike."""

    classes: list[Any]
    text: Tensor  # Classes × prompts × D.
    logit_scale: float
    origin: FeatureOrigin = field(default_factory=FeatureOrigin)
    support: Items | None = None  # Without any, the classifier is zero-shot.
    validation: Items | None = None
    unlabelled: Features | None = None  # Images × D.
    unlabelled_groups: Tensor | None = None  # As far as the data names them.
    encoder_adapter: EncoderAdapter | None = None
    cheapest: CheapEncoder | None = None  # For a first stage, if a pile was seen as images.
    raw_prototypes: bool = False  # CLAP's rule for averaging a class's prompts.
    templates: list[str] | None = None  # That made `text`, if they are known.
    # By class, the sentences that its label and the templates do not give, as with descriptions.
    own_sentences: dict[str, list[str]] = field(default_factory=dict)
    raw: RawInputs | None = None  # Without pictures: a classifier's image tower is frozen.
