"""What a person has said in a work folder: the events, their file, and what they add up to."""
