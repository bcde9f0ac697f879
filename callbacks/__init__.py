"""Everything that a run puts out: result files, the console table and W&B."""
