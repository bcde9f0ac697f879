"""Finding the images that are too alike to count as separate evidence."""

from lira_pl.sources.groupings import joined
from lira_pl.sources.near_copies.features import group_features
from lira_pl.sources.near_copies.pictures import group_pictures

__all__ = ["group_features", "group_pictures", "joined"]
