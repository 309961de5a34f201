"""The public functions that change a dataset. Each takes the lock, runs the stages below it, and commits."""
