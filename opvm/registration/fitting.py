"""Fit a transform to tie points, many of which are wrong."""

from dataclasses import dataclass

import numpy as np

from opvm.arrays import Floats
from opvm.registration.ties import Ties
from opvm.registration.transform import Transform

# How far each parameter strays from zero among real rigs. Shift, scale and roll are free.
ANY_RIG_SIGMA = np.array([10, 10, 10, 10, 0.015, 0.006, 0.012, 0.012, 0.08, 0.03, 0.006, 0.006])
_EDGE_SAY = 0.15
_SHARED_ERROR = 3  # neighbouring ties overlap and err alike, so about this many are worth one


@dataclass(frozen=True)
class Knowledge:
    """A normal distribution over a transform's parameters, in the form in which independent sources add up."""

    information: Floats  # the inverse covariance; singular where some direction is unknown
    pull: Floats  # `information` times the mean

    @classmethod
    def around(cls, mean: Floats, covariance: Floats) -> "Knowledge":
        information = np.linalg.inv(covariance)
        return cls(information, information @ mean)

    @classmethod
    def of_misses(cls, slopes: Floats, weights: Floats, misses: Floats) -> "Knowledge":
        """What weighted misses say of the change of the parameters that would remove them."""
        slopes = slopes.reshape(-1, slopes.shape[-1])
        weighted = slopes.T * weights.ravel()
        return cls(weighted @ slopes, weighted @ misses.ravel())

    def about(self, origin: Floats) -> "Knowledge":
        """The same, of the parameters less `origin`."""
        return Knowledge(self.information, self.pull - self.information @ origin)

    def __add__(self, other: "Knowledge") -> "Knowledge":
        return Knowledge(self.information + other.information, self.pull + other.pull)

    def __sub__(self, other: "Knowledge") -> "Knowledge":
        return Knowledge(self.information - other.information, self.pull - other.pull)

    @property
    def mean(self) -> Floats:
        return np.linalg.solve(self.information, self.pull[..., None])[..., 0]

    @property
    def covariance(self) -> Floats:
        return np.linalg.inv(self.information)

    def blurred(self, covariance: Floats) -> "Knowledge":
        """What this says about parameters that differ from these by `covariance`."""
        fading = np.linalg.inv(np.eye(covariance.shape[-1]) + self.information @ covariance)
        return Knowledge(fading @ self.information, (fading @ self.pull[..., None])[..., 0])


@dataclass(frozen=True)
class Fit:
    transform: Transform
    ties: Ties
    slopes: Floats  # (N, 2, 12): how each tie's two misses fall with each parameter
    misses: Floats  # (N, 2)
    weights: Floats  # (N, 2)
    odds: Floats  # of each tie being a true match

    @property
    def trust(self) -> Floats:
        return self.odds / (1 + self.odds)

    @property
    def evidence(self) -> float:
        return float(evidence_of(self.ties, self.odds).sum())

    @property
    def knowledge(self) -> Knowledge:
        """What the ties alone say."""
        return Knowledge.of_misses(self.slopes, self.weights, self.misses).about(-self.transform.parameters)


def any_rig(transform: Transform, sigma: Floats = ANY_RIG_SIGMA) -> Knowledge:
    """What is known of a rig before any picture is seen: its lens and tilt are modest."""
    return Knowledge.around(transform.nominal, np.diag(sigma**2))


def fit(ties: Ties, start: Transform, prior: Knowledge, slacks: Floats) -> Fit:
    """Gauss-Newton, with each tie weighted by its chance of being true.

    Each round forgives misses of its slack, in thermal pixels. Letting that shrink finds the main body of ties
    from a rough start, with no random sampling.
    """
    along = start.jacobian(ties.ir) * ties.normal.conj()[:, None]
    slopes = np.stack([along.real, along.imag], 1)
    transform = start
    for slack in [*slacks, slacks[-1]]:
        misses = ties.misses(transform)
        odds, weights = weigh(ties, misses, slack)
        found = Fit(transform, ties, slopes, misses, weights, odds)
        transform = transform.with_parameters((found.knowledge + prior).mean)
    return found


def evidence_of(ties: Ties, odds: Floats) -> Floats:
    """The log of how much likelier each tie is under a transform than by chance.

    Edges count for little: any straight road matches any other, along its whole length at once.
    """
    return np.log((1 + odds) / 2) * np.where(ties.is_corner, 1, _EDGE_SAY)


def weigh(ties: Ties, misses: Floats, slack: float) -> tuple[Floats, Floats]:
    """Each tie's odds of being true, and its least-squares weights.

    A true match scatters about the transform like Student's t; a false one falls anywhere in its window.
    """
    precision2 = ties.precision**2 / (1 + (slack * ties.precision) ** 2)
    tail = 1 + np.einsum("ij,ij,ij->i", misses, misses, precision2) / 4
    sharpness = np.sqrt(precision2) * (0.7 * ties.reach[:, None])
    odds = sharpness[:, 0] * np.where(ties.is_corner, sharpness[:, 1] / tail**3, tail**-2.5)
    return odds, precision2 * (odds / (1 + odds) * 1.3 / tail / _SHARED_ERROR)[:, None]
