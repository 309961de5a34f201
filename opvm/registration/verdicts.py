"""From a flight's measurements to a transform, an error and a verdict for each pair."""

from bisect import bisect
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from opvm.arrays import Floats, Size
from opvm.imaging.scene_mask import Masks
from opvm.parallel import one_blas_thread
from opvm.progress import Progress, silent
from opvm.registration.fitting import Knowledge
from opvm.registration.framing import Framing, frame
from opvm.registration.measuring import Match
from opvm.registration.rig import Placed, Rig, place, solve_rig
from opvm.registration.surveying import Cluster, Measurement, Measurer, Shot, measurer_of, nearest_cluster, survey
from opvm.registration.transform import Transform
from opvm.registration.views import Views

Verdict = Literal["pass", "review", "reject"]
ERROR_LIMIT_PX = 2.0
UNREADABLE = "a file cannot be read"
MISALIGNED = "part of the view is not aligned"
PAIRS_TO_VOUCH = 3  # with fewer, a rig's scatter is a guess
_DIM_CLARITY = 0.3
_USUAL_SHARE = 0.25  # of the evidence that a rig's pairs typically have
_BLANK_THERMAL = 0.04


@dataclass(frozen=True, eq=False)
class Registration:
    """How one pair's thermal picture lies on its visible one."""

    verdict: Verdict
    error_px: float  # the estimated mean error over the common view, in the thermal sensor's pixels; inf if rejected
    reason: str = ""  # why it did not pass
    transform: Transform | None = None  # from the sensor's pixels; of a rejected pair, at most a guess
    rig: Rig | None = None
    tie_points: int = 0  # 0: it takes the rig's transform
    needs_rig: bool = False  # only its thermal picture shows anything, and no rig is known to carry it
    ir_file_size_wh: Size | None = None  # where the camera enlarged the sensor's picture
    misaligned: tuple[float, float, float, float] | None = None  # a region left apart: xyxy on the thermal sensor
    masks: Masks | None = None  # the borders and graphics that its flight's images share

    def ir_to_rgb(self, points: ArrayLike) -> Floats:
        """(N, 2) x, y in the thermal file -> in the visible file. NaN where there is no transform."""
        if self.transform is None:
            return np.full(np.shape(points), np.nan)
        return self.transform.ir_to_rgb((np.asarray(points, float) + 0.5) / self._enlargement - 0.5)

    def rgb_to_ir(self, points: ArrayLike) -> Floats:
        """(N, 2) x, y in the visible file -> in the thermal file."""
        if self.transform is None:
            return np.full(np.shape(points), np.nan)
        return (self.transform.rgb_to_ir(points) + 0.5) * self._enlargement - 0.5

    def framing(self) -> Framing | None:
        """The pixel grid for writing the pair. None if it was rejected, or the views barely overlap."""
        return frame(self.transform, masks=self.masks) if self.transform and self.verdict != "reject" else None

    def after_lag(self, lag_px: complex, error_px: float) -> "Registration":
        """Allow for camera motion between the two exposures. A pair's own tie points have done so already."""
        if self.tie_points or self.transform is None or self.verdict == "reject":
            return self
        return replace(
            self, transform=self.transform.shifted(lag_px), error_px=float(np.hypot(self.error_px, error_px))
        )

    def limited_to(self, limit_px: float) -> "Registration":
        if self.verdict != "pass" or self.error_px < limit_px:
            return self
        cause = "the estimated error" if self.tie_points else "it takes the rig's transform, whose scatter"
        return replace(self, verdict="review", reason=f"{cause} is over the limit")

    @property
    def _enlargement(self) -> Floats:
        if self.transform is None or self.ir_file_size_wh is None:
            return np.ones(2)
        return np.divide(self.ir_file_size_wh, self.transform.ir_size_wh)


def register_views(views: Views) -> Registration:
    return register_shots([Shot(lambda: views)])[0]


def register_shots(
    shots: Sequence[Shot], progress: Progress = silent, *, limits_px: Sequence[float] | None = None
) -> list[Registration]:
    """Register a flight's shots, given in shooting order. Thermal pictures that were enlarged need their own limits."""
    return register_with(
        measurer_of(shots), [ERROR_LIMIT_PX] * len(shots) if limits_px is None else limits_px, progress
    )


@one_blas_thread()
def register_with(measurer: Measurer, limits_px: Sequence[float], progress: Progress) -> list[Registration]:
    """The same, for a caller that has its own way to load and measure shots. There is a limit for each."""
    measured, clusters = survey(len(limits_px), measurer, progress)
    clusters = _without_flukes(clusters)
    results: dict[int, Registration] = {}
    rig_of: dict[int, Rig] = {}
    taught: dict[Hashable, list[tuple[int, Rig]]] = {}
    for cluster in clusters:
        rig, placed = solve_rig(list(cluster.members.values()))
        rig_of[id(cluster)] = rig
        taught.setdefault(cluster.cameras, []).extend((index, rig) for index in cluster.members)
        for (index, firm), pair in zip(cluster.members.items(), placed, strict=True):
            results[index] = _own(firm, pair, rig, "")
    for places in taught.values():
        places.sort(key=lambda one: one[0])

    for index, found in enumerate(measured):
        if found is None:
            results[index] = Registration("reject", np.inf, UNREADABLE)
        elif index not in results:
            match, rigs = found.match, _or_lent(_neighbouring_rigs(index, taught.get(found.cameras, [])), found.lent)
            near = nearest_cluster(clusters, found.cameras, match) if match else None
            # A search always finds some pose, if only one where a few lamps fit. That is no cause to leave a rig.
            is_stray = match and match.searched and (found.is_blind or (rigs and not near and not match.is_convincing))
            if match and match.is_usable and not is_stray:
                results[index] = _weak(
                    found, match, rig_of[id(near)] if near else None if match.searched else found.lent
                )
            else:
                results[index] = _unmatched(found, rigs)
    for index, found in enumerate(measured):
        if found and (transform := results[index].transform):
            bounded = replace(transform, rgb_bounds=found.bounds[0], ir_bounds=found.bounds[1])
            results[index] = replace(results[index], transform=bounded)
    return [results[index].limited_to(limit_px) for index, limit_px in enumerate(limits_px)]


def _without_flukes(clusters: Sequence[Cluster]) -> list[Cluster]:
    """A pair or two that leave their flight's rig must be at a new zoom, and match about as well as the others do.

    At the same zoom, they are more likely overlapping pictures from two different shots.
    """
    largest = {cluster.cameras: cluster for cluster in sorted(clusters, key=lambda cluster: len(cluster.members))}

    def is_fluke(cluster: Cluster, usual: Cluster) -> bool:
        if len(cluster.members) >= PAIRS_TO_VOUCH or len(usual.members) < PAIRS_TO_VOUCH:
            return False
        same_zoom = cluster.pose.gap(replace(usual.pose, centre=cluster.pose.centre)) < 1
        return same_zoom or cluster.hint.typical_evidence < 2 * _USUAL_SHARE * usual.hint.typical_evidence

    return [cluster for cluster in clusters if not is_fluke(cluster, largest[cluster.cameras])]


def _carried(rig: Rig, doubt: str) -> Registration:
    """A pair with nothing to match takes its rig's transform."""
    if rig.pairs < PAIRS_TO_VOUCH:
        doubt = doubt or "it takes the rig's transform, and too few pairs show how steady the rig is"
    return Registration("review" if doubt else "pass", rig.error_px, doubt, rig.transform, rig)


def _own(match: Match, pair: Placed, rig: Rig | None, doubt: str) -> Registration:
    if not pair.transform.is_plausible():
        return Registration("reject", np.inf, "the only match is one that no pair of cameras could give")
    if match.misaligned and not doubt:
        doubt = MISALIGNED
    verdict: Verdict = "review" if doubt else "pass"
    return Registration(
        verdict, pair.error_px, doubt, pair.transform, rig, match.tie_points, misaligned=match.misaligned
    )


def _weak(found: Measurement, match: Match, rig: Rig | None) -> Registration:
    doubt = "another position matches nearly as well" if match.ambiguous else "few tie points agree"
    doubt = "it lies far from its flight's rig" if match.is_firm else doubt
    if rig is None:
        return _own(match, next(solve_rig([match])[1]), None, doubt)
    pair = place(match, Knowledge.around(rig.transform.parameters, rig.covariance), rig.covariance, rig.play)
    steady = rig.pairs >= PAIRS_TO_VOUCH and rig.error_px < ERROR_LIMIT_PX
    # Two different views along one road match a little too, so only a dim picture is excused for matching so little.
    enough = match.is_convincing and match.evidence >= _USUAL_SHARE * rig.typical_evidence
    believable = enough or found.rgb_clarity < _DIM_CLARITY
    confirms_rig = steady and believable and rig.transform.distance_to(pair.transform) < ERROR_LIMIT_PX
    return _own(match, pair, rig, "" if confirms_rig else doubt)


def _unmatched(found: Measurement, rigs: Sequence[Rig]) -> Registration:
    guess = found.match.transform if found.match else None
    blank_thermal = found.ir_clarity < _BLANK_THERMAL
    if not rigs:
        if found.is_blind and not blank_thermal:
            reason = "the visible picture shows too little to match, and no rig is known"
            return Registration("reject", np.inf, reason, needs_rig=True)
        reason = "the pictures show too little to match" if blank_thermal else "the two pictures do not match"
        return Registration("reject", np.inf, reason, guess)
    rig = rigs[0]
    if found.is_blind:
        unsure = len(rigs) > 1 and rig.transform.distance_to(rigs[1].transform) > ERROR_LIMIT_PX
        return _carried(rig, "it has nothing to match, and the rig changes around it" if unsure else "")
    if blank_thermal or found.rgb_clarity < _DIM_CLARITY:
        return _carried(rig, "it takes the rig's transform, which its pictures do not confirm")
    return Registration("reject", np.inf, "the two pictures do not match, at the rig's position or any other", guess)


def _or_lent(own: list[Rig], lent: Rig | None) -> list[Rig]:
    """A lent rig serves where the flight shows none, or too little of one that agrees with it."""
    if lent and all(rig.pairs < PAIRS_TO_VOUCH and rig.transform.distance_to(lent.transform) < 2 for rig in own):
        return [lent]
    return own


def _neighbouring_rigs(index: int, taught: Sequence[tuple[int, Rig]]) -> list[Rig]:
    """The rigs of the matched shots just before and after, the nearer first."""
    after = bisect(taught, index, key=lambda one: one[0])
    return [rig for _, rig in sorted(taught[max(after - 1, 0) : after + 1], key=lambda one: abs(one[0] - index))]
