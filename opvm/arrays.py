"""Names for the arrays that pass between modules."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# OpenCV's stubs give no element type, so a picture's is stated where it matters.
Pixels = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Complexes = NDArray[np.complexfloating[Any, Any]]
Indices = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Size = tuple[int, int]  # width, height
Bounds = tuple[int, int, int, int]  # left, top, right, bottom, as in image[top:bottom, left:right]
