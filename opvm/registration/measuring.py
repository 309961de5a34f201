"""What one pair's own pictures say about its transform."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from opvm.registration.accuracy import agreement, corner_share, held_out_error
from opvm.registration.fitting import Fit, Knowledge, any_rig, fit
from opvm.registration.search import Sweep, candidates
from opvm.registration.ties import COARSE, FINE, MIDDLE, Ties, match
from opvm.registration.transform import Transform
from opvm.registration.views import Views

# Searching real pictures of different places gives evidence of up to 25, and a simulated town of identical roads
# far more, but mostly from lines and with many corners that disagree.
_LEAST_AGREEMENT = 0.5
_STOP_SEARCH_EVIDENCE = 90
_FIRM_EVIDENCE, _FIRM_LEAD = 40, 25
_USABLE_EVIDENCE, _USABLE_LEAD = 16, 10
_SLACKS = {COARSE: np.array([3, 2, 1.2, 0.6, 0.3]), MIDDLE: np.array([1.5, 0.8, 0.3]), FINE: np.array([1, 0.4, 0.2])}


@dataclass(frozen=True)
class Match:
    """A fit boiled down to two kilobytes, so that a whole flight's can be held at once."""

    transform: Transform
    knowledge: Knowledge
    evidence: float
    agreement: float
    corner_share: float
    held_out_px: float
    tie_points: int
    searched: bool  # found among thousands of poses, not at a known rig's, so more easily by chance
    rival_evidence: float = 0  # for the best of the other poses that were tried
    is_as_usual: bool = False  # it lies at its rig, and matches about as well as that rig's other pairs
    # Left, top, right and bottom, in thermal pixels, of a textured region that the transform does not explain.
    misaligned: tuple[float, float, float, float] | None = None

    @property
    def ambiguous(self) -> bool:
        return self.rival_evidence > 0.7 * self.evidence

    @property
    def is_usable(self) -> bool:
        """More than chance gives."""
        if self.searched:
            leads = self.evidence - self.rival_evidence >= max(_USABLE_LEAD, 0.8 * self.rival_evidence)
            return leads or (self.evidence >= _FIRM_EVIDENCE and self.is_convincing)
        return self.evidence >= _USABLE_EVIDENCE

    @property
    def is_firm(self) -> bool:
        """Enough to pass on, and to teach a rig."""
        leads = self.evidence - self.rival_evidence >= _FIRM_LEAD and not self.ambiguous
        # Parallax and people on the move lower the agreement too, but unlike chance they leave the pose no rival.
        stands_alone = self.searched and self.evidence >= max(_STOP_SEARCH_EVIDENCE, 3 * self.rival_evidence)
        is_excused = (stands_alone or self.is_as_usual) and self.agreement >= _LEAST_AGREEMENT
        return self.evidence >= _FIRM_EVIDENCE and leads and (self.is_convincing or is_excused)

    @property
    def is_convincing(self) -> bool:
        """A chance match is mostly of lines, and many of its corners disagree. Much evidence excuses some of both."""
        return self.agreement + self.corner_share / 2 >= max(1.06 - self.evidence / 2000, 0.85)


def follow(views: Views, start: Transform, prior: Knowledge) -> Match | None:
    """Match a pair near a known rig's transform."""
    found = _refine(views, start, prior)
    return _summary(found, prior, searched=False) if found else None


def search(views: Views, sweeps: Sequence[Sweep]) -> Match | None:
    """Match a pair with nothing known about its cameras."""
    matches: list[Match] = []  # the best first
    for sweep in sweeps:
        found = candidates(views, sweep)
        for candidate in found:
            is_settled = bool(matches) and _is_clear(matches[0])
            if is_settled and candidate.score < 0.75 * found[0].score:
                break
            if is_settled and any(_is_near(candidate.transform, one.transform, 0.03) for one in matches):
                continue
            start = candidate.transform.through(views.calibrated)
            if refined := _refine(views, start, any_rig(start), to_beat=matches[0].evidence if matches else 0):
                matches.append(_summary(refined, any_rig(start), searched=True))
                matches.sort(key=lambda one: -one.evidence)
        if matches and _is_clear(matches[0]):
            break
    if not matches:
        return None
    rival = next((one.evidence for one in matches if not _is_near(one.transform, matches[0].transform, 0.015)), 0)
    return replace(matches[0], rival_evidence=max(rival, 0))


def _is_clear(match: Match) -> bool:
    return match.evidence >= _STOP_SEARCH_EVIDENCE and match.is_convincing


def _is_near(one: Transform, other: Transform, share_of_width: float) -> bool:
    return one.distance_to(other) < share_of_width * max(one.ir_size_wh)


def _refine(views: Views, start: Transform, prior: Knowledge, to_beat: float = 0) -> Fit | None:
    """Tie points from coarse to fine. None if the transform turns impossible, or cannot rival `to_beat`."""
    start = views.bounded(start)
    step = views.finest_step(start)
    level, transform = views.warped(start, step), start
    coarser: Ties | None = None
    for stage in (COARSE, MIDDLE, FINE):
        unit = step * stage.pooling
        for attempt in range(3):
            moved = transform.farthest_from(level.transform) / (unit * stage.reach)
            if attempt and moved < 0.7:  # the ties were all within reach
                break
            if moved > 0.5:
                level = views.warped(transform, step)
            ties = match(level, stage)
            found = fit(ties + coarser if coarser else ties, transform, prior, _SLACKS[stage] * unit)
            transform = found.transform
            if not transform.is_plausible() or found.evidence < to_beat * (0.04 if stage is COARSE else 0.15):
                return None
        coarser = found.ties
    return found


def _summary(found: Fit, prior: Knowledge, *, searched: bool) -> Match:
    return Match(
        found.transform,
        found.knowledge,
        found.evidence,
        agreement(found),
        corner_share(found),
        held_out_error(found, prior),
        int((found.trust > 0.5).sum()),
        searched,
    )
