"""Paired visible and thermal detection datasets from drone recordings."""
