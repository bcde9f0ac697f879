"""Finding the images that are too alike to count as separate evidence."""
