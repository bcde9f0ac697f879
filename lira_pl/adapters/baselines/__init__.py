"""The published methods that LiRA-CLIP is compared with."""
