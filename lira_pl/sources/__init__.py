"""Folders, manifests, benchmarks and banks, as lists of labelled items and their features."""
