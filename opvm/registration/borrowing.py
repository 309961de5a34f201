"""The verdict on frames that cannot be registered on their own, and so take a rig's transform."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opvm.registration.dark_frames import Correlations, offset_px
from opvm.registration.lag import Lag
from opvm.registration.results import ERROR_LIMIT_PX, PAIRS_TO_VOUCH, ErrorBasis, Registration
from opvm.registration.rig import Rig

NOT_TIED = "too dark to check, and nothing shows that the borrowed alignment is this aircraft's"
CONTRADICTED = "its lamps and edges contradict the alignment that it takes from other frames"
ZOOMED = "too dark to check, and the thermal camera zoomed since the frames that give its alignment"
_FEW_PAIRS = "too dark to check, and too few pairs show how steady the rig is"
_RUN = 12  # frames; a rig can slip in mid-flight, which the whole flight's sum would hide
_CHECK_ERROR_PX = 0.25
_SURE_OFFSET_PX = 0.75  # a few lamps can give less by chance, so it does not overrule the lit frames


@dataclass(frozen=True)
class Borrower:
    rig: Rig
    correlations: Correlations | None
    lag: Lag
    zoom_level: int
    is_past_a_zoom: bool  # no frame that gave the rig is known to have this thermal zoom
    doubt: str  # that only this frame's own images can lift


def borrowed(borrowers: Mapping[int, Borrower]) -> dict[int, Registration]:
    """By the pairs' places in the flight. The transforms are for simultaneous exposures."""
    groups: dict[tuple[Rig, int], list[int]] = defaultdict(list)
    for index, borrower in borrowers.items():
        groups[borrower.rig, borrower.zoom_level].append(index)
    results: dict[int, Registration] = {}
    for places in groups.values():
        whole = _offset([borrowers[index] for index in places])
        for run in np.array_split(places, max(len(places) // _RUN, 1)):
            offset = _offset([borrowers[index] for index in run.tolist()])
            if offset is None or (whole is not None and whole <= ERROR_LIMIT_PX and offset <= ERROR_LIMIT_PX):
                offset = whole
            results |= {index: _registration(borrowers[index], offset) for index in run.tolist()}
    return results


def _offset(borrowers: Sequence[Borrower]) -> float | None:
    return offset_px(
        [(its.correlations, its.lag.added_to(its.rig.transform)) for its in borrowers if its.correlations is not None]
    )


def _registration(borrower: Borrower, offset: float | None) -> Registration:
    rig, doubt = borrower.rig, borrower.doubt
    own = _offset([borrower])
    if own is not None and own > 2 * ERROR_LIMIT_PX:
        offset = own
    elif own is not None and own < ERROR_LIMIT_PX and doubt:
        offset, doubt = own, ""
    basis: ErrorBasis = "rig" if rig.is_measured else "assumed"
    error = rig.error_px
    other_doubt = _doubt(borrower)
    if offset is None:
        doubt = doubt or other_doubt
    elif offset > ERROR_LIMIT_PX:
        basis, error, doubt = "dark frames", offset, CONTRADICTED
    elif other_doubt or not rig.is_measured or offset > max(2 * error, _SURE_OFFSET_PX):
        basis, error = "dark frames", float(np.hypot(offset, _CHECK_ERROR_PX))
    if borrower.lag.is_assumed or (doubt and basis == "rig"):
        basis = "assumed"
    error = float(np.hypot(error, borrower.lag.error_px))
    return Registration("review" if doubt else "pass", error, doubt, rig.transform, rig, error_basis=basis)


def _doubt(borrower: Borrower) -> str:
    """Of the rig, where the dark frames say nothing."""
    if not borrower.rig.is_tied:
        return NOT_TIED
    if borrower.is_past_a_zoom:
        return ZOOMED
    return _FEW_PAIRS if borrower.rig.pairs < PAIRS_TO_VOUCH else ""
