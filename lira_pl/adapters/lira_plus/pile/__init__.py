"""lira-plus with a pile of unlabelled images. docs/unlabelled.md describes it."""
