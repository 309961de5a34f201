"""The same view on another pixel grid."""

import cv2

from opvm.arrays import Pixels, Size


def resized(pixels: Pixels, size_wh: Size) -> Pixels:
    """Averaged when it shrinks. Measured values are interpolated linearly, which invents no hotter one."""
    if pixels.shape[1::-1] == size_wh:
        return pixels
    enlarging = cv2.INTER_CUBIC if pixels.itemsize == 1 else cv2.INTER_LINEAR
    return cv2.resize(pixels, size_wh, interpolation=cv2.INTER_AREA if size_wh[0] < pixels.shape[1] else enlarging)


def halved(picture: Pixels) -> Pixels:
    """Averaging areas is quick only by halves. An odd last row or column is left out."""
    height, width = max(picture.shape[0] // 2, 1), max(picture.shape[1] // 2, 1)
    return cv2.resize(picture[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
