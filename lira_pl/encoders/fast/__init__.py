"""The tuned towers. Their features equal open_clip's and timm's, and they import neither."""
