"""What one pair's own pictures say about its transform."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from opvm.registration.accuracy import agreement, held_out_error
from opvm.registration.fitting import Fit, Knowledge, any_rig, fit
from opvm.registration.search import Sweep, candidates
from opvm.registration.ties import COARSE, FINE, MIDDLE, Ties, match
from opvm.registration.transform import Transform
from opvm.registration.views import Views

# Evidence is a log likelihood ratio. Searching pictures of different places gives up to 40, with a lead over the
# next best pose of up to 14; matching them at one given pose gives under 20.
CLEAR_EVIDENCE = 70
_FIRM_EVIDENCE, _FIRM_LEAD = 45, 28
_USABLE_EVIDENCE, _USABLE_LEAD = 22, 11.5
_FIRM_AGREEMENT = 0.7
_SLACKS = {COARSE: np.array([3, 2, 1.2, 0.6, 0.3]), MIDDLE: np.array([1.5, 0.8, 0.3]), FINE: np.array([1, 0.4, 0.2])}


@dataclass(frozen=True)
class Match:
    """A fit boiled down to two kilobytes, so that a whole flight's can be held at once."""

    transform: Transform
    knowledge: Knowledge
    evidence: float
    agreement: float
    held_out_px: float
    tie_points: int
    searched: bool  # found among thousands of poses, not at a known rig's, so more easily by chance
    rival_evidence: float = 0  # for the best of the other poses that were tried

    @property
    def ambiguous(self) -> bool:
        return self.rival_evidence > 0.7 * self.evidence

    @property
    def is_usable(self) -> bool:
        """More than chance gives."""
        if self.searched:
            return self.evidence - self.rival_evidence >= _USABLE_LEAD or self.evidence >= _FIRM_EVIDENCE
        return self.evidence >= _USABLE_EVIDENCE

    @property
    def is_firm(self) -> bool:
        """Enough to pass on, and to teach a rig."""
        leads = self.evidence - self.rival_evidence >= _FIRM_LEAD and not self.ambiguous
        return self.evidence >= _FIRM_EVIDENCE and leads and self.agreement >= _FIRM_AGREEMENT


def follow(views: Views, start: Transform, prior: Knowledge) -> Match | None:
    """Match a pair near a known rig's transform."""
    found = _refine(views, start, prior)
    return _summary(found, prior, searched=False) if found else None


def search(views: Views, sweeps: Sequence[Sweep]) -> Match | None:
    """Match a pair with nothing known about its cameras."""
    fits: list[Fit] = []
    for sweep in sweeps:
        found = candidates(views, sweep)
        for candidate in found:
            best = max((one.evidence for one in fits), default=0)
            if best >= CLEAR_EVIDENCE and candidate.score < 0.75 * found[0].score:
                break
            if best >= CLEAR_EVIDENCE and any(_is_near(candidate.transform, one.transform, 0.03) for one in fits):
                continue
            start = candidate.transform.through(views.calibrated)
            refined = _refine(views, start, any_rig(start), to_beat=best)
            fits += [refined] if refined else []
        fits.sort(key=lambda one: -one.evidence)
        if fits and fits[0].evidence >= CLEAR_EVIDENCE and agreement(fits[0]) >= _FIRM_AGREEMENT:
            break
    if not fits:
        return None
    winner = fits[0]
    rival = next((one.evidence for one in fits if not _is_near(one.transform, winner.transform, 0.015)), 0)
    return replace(_summary(winner, any_rig(winner.transform), searched=True), rival_evidence=rival)


def _is_near(one: Transform, other: Transform, share_of_width: float) -> bool:
    return one.distance_to(other) < share_of_width * max(one.ir_size_wh)


def _refine(views: Views, start: Transform, prior: Knowledge, to_beat: float = 0) -> Fit | None:
    """Tie points from coarse to fine. None if the transform turns impossible, or cannot rival `to_beat`."""
    step = views.finest_step(start)
    level, transform = views.warped(start, step), start
    coarser: Ties | None = None
    for stage in (COARSE, MIDDLE, FINE):
        unit = step * stage.pooling
        for _ in range(3):
            ties = match(level, stage)
            found = fit(ties + coarser if coarser else ties, transform, prior, _SLACKS[stage] * unit)
            transform = found.transform
            if not transform.is_plausible() or found.evidence < to_beat * (0.04 if stage is COARSE else 0.15):
                return None
            moved = transform.farthest_from(level.transform) / unit
            if moved > 1:  # more than the next stage, whose pixels are half as large, is sure to reach
                level = views.warped(transform, step)
            if moved < 0.6 * stage.reach:
                break
        coarser = found.ties
    return found


def _summary(found: Fit, prior: Knowledge, *, searched: bool) -> Match:
    return Match(
        found.transform,
        found.knowledge,
        found.evidence,
        agreement(found),
        held_out_error(found, prior),
        int((found.trust > 0.5).sum()),
        searched,
    )
