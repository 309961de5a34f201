"""Calibrating the lenses and the pair from pictures of a board."""
