"""Recognising ground in two pairs, whatever the heading and the height."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from opvm.arrays import Complexes, Floats, Indices, Pixels
from opvm.curation.glances import shrunk
from opvm.curation.hashes import bits_apart, bucket_mates, is_flat, thumbnail
from opvm.imaging.scene_mask import Masks, SceneMask

SIDE = 384  # the pictures' longer side, at most

_POINTS = 250  # in each picture
_BORDER = 12
_SKETCH_SIDE = 72
_LEAST_POINTS, _SURE_POINTS = 7, 40
_LEAST_CORRELATION = 0.6
_THIN_OVERLAP = 0.2
_LOOSE_POINTS, _LOOSE_CORRELATION = 9, 0.18
_BANDS, _BUCKET_REACH, _MOST_BITS_APART = 12, 2, 44


class Link(NamedTuple):
    """A point z of one pair lies at turn * z + shift in the other, with the centre 0 and the longer side 1."""

    turn: complex
    shift: complex
    is_firm: bool = True  # or else the scene is likely the same, but seen from elsewhere
    is_thin: bool = False  # one camera alone agrees, on a corner of the view, as at a like crossing


@dataclass(frozen=True, eq=False)
class _Marks:
    points: Complexes
    words: Pixels  # ORB descriptors
    sketch: Pixels  # the picture, tiny

    @classmethod
    def of(cls, picture: Pixels, mask: SceneMask | None) -> Self:
        picture, valid = shrunk(picture, SIDE), None
        height, width = picture.shape
        if mask and not mask.is_whole:
            picture, valid = mask.flattened(picture), mask.valid((width, height))
        found: Sequence[cv2.KeyPoint] = ()
        words = None
        if min(width, height) > 4 * _BORDER:
            # Evening out the contrast spreads the points beyond the few hottest things.
            relief: Pixels = cv2.subtract(picture, cv2.blur(picture, (15, 15)), dtype=cv2.CV_32F)
            relief /= cv2.blur(np.abs(relief), (31, 31)) + np.float32(4)
            even = cv2.convertScaleAbs(relief, alpha=40, beta=128)
            orb = cv2.ORB.create(_POINTS, 1.3, 5, _BORDER, patchSize=25, fastThreshold=20)
            found, words = orb.detectAndCompute(even, valid)
        points = np.array([complex(*point.pt) for point in found], np.complex64)
        words = np.empty((0, 32), np.uint8) if words is None else words
        return cls((points - _centre(picture)) / max(width, height), words, shrunk(picture, _SKETCH_SIDE))


@dataclass(frozen=True, eq=False)
class Landmarks:
    """About 25 kB for a registered pair. The thermal ones hold by night, the visible ones from one day to the next."""

    cameras: tuple[_Marks, _Marks]

    @classmethod
    def of(cls, rgb: Pixels, ir: Pixels, masks: Masks | None = None) -> Self:
        return cls((_Marks.of(ir, masks.ir if masks else None), _Marks.of(rgb, masks.rgb if masks else None)))

    @property
    def half_size(self) -> complex:
        height, width = self.cameras[0].sketch.shape
        return complex(width, height) / (2 * int(max(width, height)))

    def thumbnail(self) -> Pixels:
        thermal = thumbnail(self.cameras[0].sketch)
        return thumbnail(self.cameras[1].sketch) if is_flat(thermal) else thermal


def find_link(first: Landmarks, second: Landmarks) -> Link | None:
    """Matching points propose it and the pictures must bear it out, since cars, crossings and logos all look alike."""
    cameras = list(zip(first.cameras, second.cameras, strict=True))
    matches = np.vstack([_matches(*both) for both in cameras])
    if len(matches) < _LEAST_POINTS:
        return None
    points = [np.column_stack([column.real, column.imag]).astype(np.float32) * SIDE for column in matches.T]
    matrix, agree = cv2.estimateAffinePartial2D(points[0], points[1], ransacReprojThreshold=5, maxIters=500)
    if matrix is None or agree.sum() < _LEAST_POINTS:
        return None
    link = Link(complex(*matrix[:, 0]), complex(*matrix[:, 2]) / SIDE)
    if not 0.25 < abs(link.turn) < 4:
        return None
    # With depth in the scene the pictures fit less well. Text burnt into them matches only where it stands.
    is_sure = agree.sum() >= _SURE_POINTS and abs(link.turn - 1) + abs(link.shift) > 0.02
    other, correlation = sorted(_correlation(a.sketch, b.sketch, link) for a, b in cameras)
    if correlation >= _LEAST_CORRELATION * (0.5 if is_sure else 1):
        sides = 2 * np.array([first.half_size.real, first.half_size.imag])
        overlap = np.maximum(1 - abs(np.array([link.shift.real, link.shift.imag])) / sides, 0).prod()
        return link._replace(is_thin=bool(overlap < _THIN_OVERLAP and other < _LEAST_CORRELATION / 2))
    return link._replace(is_firm=False) if agree.sum() >= _LOOSE_POINTS and correlation >= _LOOSE_CORRELATION else None


def shared_words(landmarks: Sequence[Landmarks]) -> tuple[Indices, Indices]:
    """Rows of (later, earlier) that have descriptors in common, and how many. Found by sorting bands of their bits."""
    rng, count = np.random.RandomState(0), len(landmarks)
    votes = [np.empty(0, np.int64)]
    for camera in range(2):
        lists = [one.cameras[camera].words for one in landmarks]
        words, owner = np.vstack(lists), np.repeat(np.arange(count), [len(one) for one in lists])
        width = 2 if len(words) < 30_000 else 3
        met = []
        for _ in range(_BANDS):
            keys = sum(words[:, byte].astype(np.int32) << 8 * n for n, byte in enumerate(rng.permutation(32)[:width]))
            later, earlier = bucket_mates(np.asarray(keys), _BUCKET_REACH)
            is_close = bits_apart(words.view(np.uint64), later, earlier) <= _MOST_BITS_APART
            met.append(later[is_close] * count + owner[earlier[is_close]])
        word, other = np.divmod(np.unique(np.concatenate(met)), count)
        votes.append((owner[word] * count + other)[owner[word] != other])
    couples, counts = np.unique(np.concatenate(votes), return_counts=True)
    return np.column_stack(np.divmod(couples, count)), counts


def _matches(first: _Marks, second: _Marks) -> Complexes:
    if min(len(first.words), len(second.words)) < 2:
        return np.empty((0, 2), np.complex64)
    bits, nearest = cv2.batchDistance(first.words, second.words, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=2)
    is_clear = (bits[:, 0] < 0.85 * bits[:, 1]) & (bits[:, 0] < 64)
    theirs, places = np.unique(nearest[is_clear, 0], return_index=True)
    return np.column_stack([first.points[is_clear][places], second.points[theirs.astype(int)]])


def _correlation(first: Pixels, second: Pixels, link: Link) -> float:
    turn = link.turn * max(second.shape) / max(first.shape)
    shift = link.shift * max(second.shape) + _centre(second) - turn * _centre(first)
    matrix = np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])
    size_wh = second.shape[1], second.shape[0]
    shared = cv2.warpAffine(np.ones(first.shape, np.float32), matrix, size_wh) > 0.99
    if shared.sum() < 100:
        return 0.0
    weights = shared.astype(np.float32)
    cover = cv2.blur(weights, (7, 7))[shared]
    moved = cv2.warpAffine(first.astype(np.float32), matrix, size_wh)
    reliefs: list[Floats] = []
    for picture in (moved, second.astype(np.float32)):
        relief = picture[shared] - cv2.blur(picture * weights, (7, 7))[shared] / cover
        reliefs.append(relief / np.sqrt(np.abs(relief) + 2))  # or one bright thing would carry it
    a, b = reliefs
    return float(a @ b) / math.sqrt(float(a @ a) * float(b @ b) + len(a))


def _centre(picture: Pixels) -> complex:
    return complex(picture.shape[1] - 1, picture.shape[0] - 1) / 2
