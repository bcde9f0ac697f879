"""The tuned CPU path. Its features equal the plain models'."""
