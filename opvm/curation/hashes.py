"""Finding the pictures that may repeat an earlier one, from their thumbnails and without comparing all pairs."""

import math

import cv2
import numpy as np
from scipy.fft import dctn
from scipy.ndimage import uniform_filter

from opvm.arrays import Floats, Indices, Pixels
from opvm.curation.glances import shrunk

SIDE = 16

_COARSE_BANDS, _FINE_BANDS = 24, 6
_BUCKET_REACH = 3  # earlier members of a bucket that each picture meets, so that a full bucket costs no more
_MOST_BITS_APART = 18  # of the 63 in the coarse hash
_MOST_CANDIDATES = 4
_CHUNK = 4096


def thumbnail(picture: Pixels) -> Pixels:
    return cv2.resize(shrunk(picture, 8 * SIDE), (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def lookalikes(thumbnails: Pixels) -> Indices:
    """Rows of (later, earlier) whose perceptual hashes are close: a few for each picture.

    Pictures meet when some band of their hash bits is equal. Bands of the coarse hash survive drift, and bands of
    the fine one find a picture's own copy among many from one fixed camera.
    """
    count = len(thumbnails)
    spectra = dctn(thumbnails.astype(np.float32), axes=(1, 2))
    coarse, fine = spectra[:, :8, :8].reshape(count, 64)[:, 1:] > 0, spectra.reshape(count, SIDE * SIDE)[:, 1:] > 0
    rng = np.random.RandomState(0)
    width = max(math.ceil(math.log2(count + 1)), 6)
    bands = [(coarse, width)] * _COARSE_BANDS + [(fine, 48)] * _FINE_BANDS
    coarse_words, fine_words = (np.packbits(bits, axis=1).view(np.uint64) for bits in (coarse, fine))
    found = np.empty(0, np.int64)
    for bits, size in bands:
        keys = bits[:, rng.permutation(bits.shape[1])[:size]] @ (1 << np.arange(size))
        later, earlier = bucket_mates(keys, _BUCKET_REACH)
        is_close = bits_apart(coarse_words, later, earlier) <= _MOST_BITS_APART
        found = np.r_[found, later[is_close] * count + earlier[is_close]]
    later, earlier = np.divmod(np.unique(found), max(count, 1))
    best = best_few(later, -bits_apart(fine_words, later, earlier), _MOST_CANDIDATES)
    return np.column_stack([later, earlier])[best]


def likeness(thumbnails: Pixels, couples: Indices, reach: float) -> Floats:
    """For each row of two indices, the best correlation over shifts of up to `reach` of the picture's side."""
    steps = min(math.ceil(reach * SIDE), SIDE // 2)
    scores = np.zeros(len(couples), np.float32)
    for start in range(0, len(couples), _CHUNK):
        first, second = (_relief(thumbnails[column]) for column in couples[start : start + _CHUNK].T)
        best = scores[start : start + _CHUNK]
        for down in range(-steps, steps + 1):
            for right in range(abs(down) - steps - 1, steps + 2 - abs(down)) if steps else [0]:
                a, b = first[:, _span(down), _span(right)], second[:, _span(-down), _span(-right)]
                products = [np.einsum("nij,nij->n", *factors) for factors in ((a, b), (a, a), (b, b))]
                np.maximum(best, products[0] / np.sqrt(products[1] * products[2] + 1), out=best)
    return scores


def is_flat(thumbnails: Pixels) -> Pixels:
    flat: Pixels = thumbnails.std(axis=(-2, -1)) < 1.5
    return flat


def bucket_mates(keys: Indices, reach: int) -> tuple[Indices, Indices]:
    """Each item with the few before it that have the same key: the later indices, and the earlier."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    meetings = [(np.flatnonzero(ordered[step:] == ordered[:-step]), step) for step in range(1, reach + 1)]
    return (
        np.concatenate([order[places + step] for places, step in meetings]),
        np.concatenate([order[places] for places, _ in meetings]),
    )


def bits_apart(words: Indices, first: Indices, second: Indices) -> Indices:
    apart: Indices = np.bitwise_count(words[first] ^ words[second]).sum(axis=1, dtype=np.int64)
    return apart


def best_few(owners: Indices, scores: Floats | Indices, count: int) -> Indices:
    """The places of each owner's highest scores, by owner and then best first."""
    order = np.lexsort((-scores, owners))
    ordered = owners[order]
    best: Indices = order[np.arange(len(order)) - np.searchsorted(ordered, ordered) < count]
    return best


def _span(shift: int) -> slice:
    return slice(max(shift, 0), SIDE + min(shift, 0))


def _relief(thumbnails: Pixels) -> Floats:
    """Without the broad slopes, such as sky over ground, that unrelated pictures share."""
    levels = thumbnails.astype(np.float32)
    relief: Floats = levels - uniform_filter(levels, (1, 7, 7))
    return relief
