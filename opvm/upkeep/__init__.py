"""Work on a stored dataset: finding duplicates, splitting and checking."""
