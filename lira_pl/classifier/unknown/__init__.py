"""Finding the images that belong to none of the classes."""
