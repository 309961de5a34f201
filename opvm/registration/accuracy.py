"""How far off a transform probably is. A fit's own residual flatters, so nothing here uses it."""

import numpy as np

from opvm.arrays import Floats
from opvm.registration.fitting import Fit, Knowledge, evidence_of, weigh
from opvm.registration.transform import Transform

_MOST_NOISE = 0.35**2  # in squared pixels of the finest level
_BLOCKS = 4  # each way
_MEAN_OVER_RMS = 0.89  # of the length of a round two-dimensional normal error


def held_out_error(found: Fit, prior: Knowledge) -> float:
    """The mean miss in parts of the frame that the fit did not see, in thermal pixels.

    Each block of ties is left out in turn, and its ties then say together how far off their block is. Single ties
    are noisier than the transform, but a block's common miss is real: parallax, or a model that does not fit.
    """
    ties = found.ties
    if not len(ties):
        return np.inf
    column, row = (
        np.minimum((axis - axis.min()) / (np.ptp(axis) + 1) * _BLOCKS, _BLOCKS - 1).astype(int)
        for axis in (ties.ir.real, ties.ir.imag)
    )
    block = row * _BLOCKS + column
    members = (block == np.arange(_BLOCKS**2)[:, None]).astype(float)

    def by_block(slopes: Floats, weights: Floats, misses: Floats) -> Knowledge:
        weighted = (slopes * weights[..., None]).swapaxes(1, 2)
        size = slopes.shape[-1]
        information = members @ (weighted @ slopes).reshape(len(ties), -1)
        return Knowledge(information.reshape(-1, size, size), members @ (weighted @ misses[..., None])[..., 0])

    whole = (found.knowledge + prior).about(found.transform.parameters)
    moves = (whole - by_block(found.slopes, found.weights, found.misses)).mean
    misses = found.misses - (found.slopes @ moves[block, :, None])[..., 0]

    by_shift = ties.shift_slopes
    unit = ties.reach.min() / 4
    found_shifts, supports = [], []
    for slacks in ([0.7, 0.7], [8, 5, 3, 1.5, 0.7]):  # from the fit, and from afar in case the block lies elsewhere
        shifts: Floats = np.zeros((_BLOCKS**2, 2))
        for slack in np.array(slacks) * unit:
            odds, weights = weigh(ties, misses - (by_shift @ shifts[block, :, None])[..., 0], slack)
            known = by_block(by_shift, weights, misses) + Knowledge(np.eye(2) / (slack + 2) ** 2, np.zeros(2))
            shifts = known.mean
        # A block's own ties are noisy too, which is no error of the transform.
        noise = np.minimum(np.trace(known.covariance, axis1=1, axis2=2), _MOST_NOISE * unit**2)
        found_shifts.append(np.sqrt(np.maximum((shifts**2).sum(1) - noise, 0)))
        supports.append(members @ evidence_of(ties, 2 * odds + 1))
    elsewhere = supports[1] > supports[0] + 2
    say = np.minimum(np.choose(elsewhere, supports), 12) ** 2  # a block with a stray tie or two says little
    return float(np.average(np.choose(elsewhere, found_shifts), weights=say + 1e-9))


def agreement(found: Fit) -> float:
    """The mean trust in the corners. True matches give 0.7 to 0.95, and chance ones seldom more than 0.7."""
    return float(found.trust[found.ties.is_corner].sum() / (found.ties.is_corner.sum() + 1))


def corner_share(found: Fit) -> float:
    """How many of the trusted ties are corners. A chance match is mostly of lines."""
    return float(found.trust[found.ties.is_corner].sum() / (found.trust.sum() + 1))


def spread_px(transform: Transform, covariance: Floats) -> float:
    """The mean error over the common view that uncertain parameters cause. It grows where no tie point lies."""
    slopes = transform.jacobian(transform.common_points)
    if not len(slopes):
        return np.inf
    return float(_MEAN_OVER_RMS * np.sqrt(np.maximum(((slopes @ covariance) * slopes.conj()).real.sum(1), 0)).mean())
