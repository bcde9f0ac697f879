"""lira-plus with a pile of unlabelled images. docs/lira-plus.md describes it."""
