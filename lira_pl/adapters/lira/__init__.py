"""LiRA-CLIP (Khamisi et al., 2026) and its fine-tuned form."""
