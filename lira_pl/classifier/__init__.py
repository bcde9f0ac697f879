"""A classifier for one's own images: an adapter, a novelty score and an accept threshold."""
