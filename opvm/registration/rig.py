"""A rig: what all pairs from two cameras at one zoom have in common, and how much they differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from opvm.arrays import Floats
from opvm.registration.accuracy import spread_px
from opvm.registration.fitting import ANY_RIG_SIGMA, Knowledge, any_rig
from opvm.registration.measuring import Match
from opvm.registration.transform import LOG_SCALE, SHIFT, Transform, centre_of, lattice, radius_of

# How far each parameter moves between shots, the shift in thermal pixels: before the footage says, and at most.
_USUAL_PLAY = np.array([0.7, 0.7, 0.0015, 0.0015, 0.001, 0.001, 0.0015, 0.0015, 0.001, 0.0005, 0.0002, 0.0002])
_WIDEST_PLAY = np.array([12, 12, 0.012, 0.012, 0.003, 0.003, 0.004, 0.004, 0.001, 0.0005, 0.0002, 0.0002])
_SAME_ZOOM = 0.02  # of log scale, or radians of roll
_SAME_AIM = 0.08  # of the thermal frame's width
_ROUNDS = 12


@dataclass(frozen=True, eq=False)
class Rig:
    transform: Transform
    covariance: Floats  # of the transform's parameters
    play: Floats  # the covariance of a single pair's parameters about them
    error_px: float  # to expect of a pair that takes the transform unseen
    pairs: int  # that it was solved from
    typical_evidence: float = 0
    is_measured: bool = True  # False: `error_px` is an assumption, as for a rig that a single other flight lends
    is_tied: bool = True  # False: it is lent, and nothing says that it is these cameras'

    def expects(self) -> Knowledge:
        """A prior for matching a new pair: the rig's lens, and room for a slip."""
        return Knowledge.around(self.transform.parameters, self.covariance + self.play + widest_play(self.transform))


@dataclass(frozen=True)
class Placed:
    """A pair's own match, combined with its rig."""

    transform: Transform
    error_px: float


@dataclass(frozen=True)
class Pose:
    """The nearest similarity to a transform. Unlike its parameters, it hardly depends on how the lens was fitted."""

    centre: complex  # in thermal frame widths
    turn: complex

    @classmethod
    def of(cls, transform: Transform) -> "Pose":
        points = (lattice(transform.ir_size_wh, 5) - centre_of(transform.ir_size_wh)) * 0.75
        images = transform.forward(points + centre_of(transform.ir_size_wh))
        turn = complex(np.vdot(points, images) / np.vdot(points, points))
        return cls(
            complex(images.mean() - centre_of(transform.rgb_size_wh)) / abs(turn) / transform.ir_size_wh[0], turn
        )

    def gap(self, other: "Pose") -> float:
        """Under 1 for two shots of one rig."""
        return max(abs(self.turn / other.turn - 1) / _SAME_ZOOM, abs(self.centre - other.centre) / _SAME_AIM)


def widest_play(transform: Transform) -> Floats:
    return _play(_WIDEST_PLAY, transform)


def lent_rig(transforms: Sequence[Transform], errors_px: Sequence[float], pairs: int, *, is_tied: bool = True) -> Rig:
    """The rig to expect on a new flight, from those that earlier flights or a calibration showed."""
    transform = transforms[0].with_parameters(np.mean([one.parameters for one in transforms], 0))
    if any(Pose.of(one).gap(Pose.of(transforms[0])) > 1 for one in transforms):
        transform = transforms[0]  # the payload has changed, and a mean would fit no flight
    error = float(np.hypot(_scatter(transform, transforms), np.median(errors_px)))
    covariance = widest_play(transform) / 16 + np.diag(np.minimum(ANY_RIG_SIGMA, 0.05) / 5) ** 2
    return Rig(
        transform,
        covariance,
        _play(_USUAL_PLAY, transform),
        error,
        pairs,
        is_measured=len(transforms) > 1,
        is_tied=is_tied,
    )


def solve_rig(matches: Sequence[Match]) -> tuple[Rig, Iterator[Placed]]:
    """Solve the rig and its play by expectation-maximisation, and on demand each pair's small correction."""
    reference = max(matches, key=lambda match: match.evidence).transform
    own = Knowledge(
        np.array([match.knowledge.information for match in matches]), np.array([m.knowledge.pull for m in matches])
    )
    play = usual = _play(_USUAL_PLAY, reference)
    sigma = ANY_RIG_SIGMA.copy()
    for _ in range(_ROUNDS):
        told = own.blurred(play)
        footage = Knowledge(told.information.sum(0), told.pull.sum(0))
        whole = footage + any_rig(reference, sigma)
        each = own + Knowledge.around(whole.mean, play)
        moves = each.mean - whole.mean
        play = (2 * usual + moves.T @ moves + each.covariance.sum(0)) / (2 + len(matches))
        # A lens or tilt term that the footage does not ask for is held in place, where it adds no noise.
        asked = ((whole.mean - reference.calibrated) ** 2 + np.diag(whole.covariance))[4:].reshape(-1, 2)
        asked[[0, 1, 3]] = asked[[0, 1, 3]].mean(1, keepdims=True)
        sigma[4:] = np.sqrt(0.8 * asked.ravel() + 0.2 * (0.1 * ANY_RIG_SIGMA[4:]) ** 2)

    # The error is judged as if those terms were free: a lens may well bend where no tie point lies.
    cautious = footage + any_rig(reference)
    transform = reference.with_parameters(whole.mean)
    parts = map(Knowledge, told.information, told.pull)
    placed = (
        place(match, whole - its_part, (cautious - its_part).covariance, play)
        for match, its_part in zip(matches, parts, strict=True)
    )
    scatter = _scatter(transform, [reference.with_parameters(parameters) for parameters in each.mean])
    misfit = np.median([match.held_out_px for match in matches])
    error = float(np.linalg.norm([scatter, misfit, spread_px(transform, cautious.covariance)]))
    evidence = float(np.median([match.evidence for match in matches]))
    return Rig(transform, cautious.covariance, play, error, len(matches), evidence), placed


def place(match: Match, rig: Knowledge, rig_covariance: Floats, play: Floats) -> Placed:
    """Weigh a pair's own match against what the other pairs say of its rig."""
    slip = widest_play(match.transform)
    # Play has a long tail: a pair that clearly slipped is not pulled back.
    plays, log_odds = np.array([play, 4 * play, play + slip / 16, play + slip]), np.array([0, -2, -4, -5])
    play = plays[(log_odds + _log_likelihood(match, rig.blurred(plays))).argmax()]
    transform = match.transform.with_parameters((match.knowledge + rig.blurred(play)).mean)
    covariance = np.linalg.inv(match.knowledge.information + np.linalg.inv(rig_covariance + play))
    return Placed(transform, float(np.hypot(match.held_out_px, spread_px(transform, covariance))))


def _scatter(mean: Transform, seen: Sequence[Transform]) -> float:
    """How far one more would lie from the mean of those seen, in thermal pixels. From one alone, 1 is assumed.

    That assumption fades as more are seen.
    """
    squares = sum(mean.distance_to(one) ** 2 for one in seen)
    return float(np.sqrt((squares * (len(seen) + 1) / len(seen) + 2 / (len(seen) + 1)) / max(len(seen) - 1, 1)))


def _log_likelihood(match: Match, priors: Knowledge) -> Floats:
    """Of the match's ties under each prior, up to a constant."""

    def log_mass(knowledge: Knowledge) -> Floats:
        about = Knowledge(knowledge.information, knowledge.pull - knowledge.information @ match.transform.parameters)
        return np.asarray((about.pull * about.mean).sum(-1) - np.linalg.slogdet(about.information)[1])

    return (log_mass(match.knowledge + priors) - log_mass(priors)) / 2


def _play(sigma: Floats, transform: Transform) -> Floats:
    sigma = sigma.copy()
    sigma[SHIFT] *= np.exp(transform.parameters[LOG_SCALE]) / radius_of(transform.ir_size_wh)
    return np.diag(sigma**2)
