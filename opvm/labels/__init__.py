"""Boxes: one type, a module a file format, and merging."""
