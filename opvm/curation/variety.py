"""Picking the pairs that differ most from each other."""

import numpy as np
from scipy.fft import dctn

from opvm.arrays import Floats, Indices, Pixels


def traits(rgb_thumbnails: Pixels, ir_thumbnails: Pixels) -> Floats:
    """A row for each pair: the layout of both pictures whatever their gain, and the brightness of the visible one."""
    columns = [rgb_thumbnails.mean(axis=(1, 2), dtype=np.float32)[:, None] / 128]
    for thumbnails in (rgb_thumbnails, ir_thumbnails):
        layout = dctn(thumbnails.astype(np.float32), axes=(1, 2), norm="ortho")[:, :8, :8].reshape(-1, 64)[:, 1:]
        # The constant keeps a black picture's grain from looking like a scene.
        columns.append(layout / (np.linalg.norm(layout, axis=1, keepdims=True) + 40))
    return np.hstack(columns)


def most_varied(points: Floats, count: int, ranks: Indices) -> Indices:
    """For each point, the chosen one that stands for it; `count` of them stand for themselves.

    Each choice is the point farthest from those chosen so far, among the highest rank that is left.
    """
    squares = np.einsum("ij,ij->i", points, points)
    distances, nearest = np.full(len(points), np.inf), np.zeros(len(points), np.int64)
    left = ranks.astype(np.float64)
    for _ in range(min(count, len(points))):
        choice = int(np.argmax(np.where(left == left.max(), distances, -np.inf)))
        to_choice = np.maximum(squares - 2 * (points @ points[choice]) + squares[choice], 0)
        nearest[to_choice < distances] = choice
        np.minimum(distances, to_choice, out=distances)
        nearest[choice], distances[choice], left[choice] = choice, -1, -np.inf
    return nearest
