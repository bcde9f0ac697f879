"""Atomic writes, output checks, and the file types that the other packages share."""
