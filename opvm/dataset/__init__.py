"""The paired format. No other code knows its paths."""
