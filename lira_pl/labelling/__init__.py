"""Sorting a pile of images at a known accuracy, from as few labels as will do."""
