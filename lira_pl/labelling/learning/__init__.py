"""The labelling loop's mathematics, on features alone: it knows no file, name or journal."""
