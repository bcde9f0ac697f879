"""A classifier for one's own images: an adapter, a novelty score and an accept threshold."""

from lira_pl.settings.classifier import DEFAULT_BACKBONE

__all__ = ["DEFAULT_BACKBONE"]
