"""Stored results, and the tables, tests and figures that are made from them."""
