"""Frozen CLIP: reading images, prompts, the tuned paths and the feature cache."""
