"""The models' fast paths on the CPU. numba compiles them on first use, so they need no compiler."""
