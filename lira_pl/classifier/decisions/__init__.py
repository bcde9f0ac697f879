"""From a classifier's scores to `accept`, `unsure` or `unknown`, and what is promised of them."""
