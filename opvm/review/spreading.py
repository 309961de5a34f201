"""From a correction on the page to the mends of that pair and of the frames around it."""

from contextlib import suppress

import numpy as np

from opvm.dataset.geometry import framing_of
from opvm.dataset.journal import Affine, Mend
from opvm.dataset.status import WRITTEN
from opvm.errors import OpvmError
from opvm.registration.transform import Transform
from opvm.review import showing
from opvm.review.corrections import as_transform, between_originals, matrix_to
from opvm.review.desk import Desk
from opvm.review.mending import BOTH_PINNED, MOVED_SINCE
from opvm.review.originals import originals
from opvm.review.restoring import framing_for, placement_of
from opvm.review.rows import Row, geometry_of, row_of


def mends_for(desk: Desk, pair: Row, seen: str, matrix: Affine, reach: int) -> dict[str, Mend]:
    data = desk.data
    if seen != showing.shown_geometry(data, pair):
        raise OpvmError(MOVED_SINCE)
    seen = geometry_of(pair)
    if showing.pinned_in(data, pair["id"]) == "both":
        raise OpvmError(BOTH_PINNED)
    wanted: Transform | None
    if pair["rgb_path"] is None:
        staged = showing.staged(data, pair["id"])
        with originals(data, pair):  # they may have gone since it was shown
            wanted = between_originals(staged.framing, matrix)
        framing_for(data, wanted, staged.rig)
        mends = {pair["id"]: Mend(seen=seen, matrix=matrix, placement=placement_of(wanted))}
    else:
        as_transform(matrix, (pair["width"], pair["height"]))
        framing = framing_of(pair, data.manifest) if pair["rgb_correction"] is None else None
        wanted = between_originals(framing, matrix) if framing else None
        mends = {pair["id"]: Mend(seen=seen, matrix=matrix)}
    for neighbour in _neighbours(desk, pair, reach):
        with suppress(OpvmError):  # one that cannot take the mend stays as it is
            if mend := _alike(desk, pair, matrix, wanted, neighbour):
                mends[neighbour["id"]] = mend
    return mends


def _neighbours(desk: Desk, pair: Row, reach: int) -> list[Row]:
    """Of the flight's written and unregistered pairs within reach, those that nobody has decided on or mended."""
    if not reach:
        return []
    pairs, status = desk.data.pairs, desk.undecided["status"]
    counts = np.isin(status, [*WRITTEN, "rejected"]) & pairs["skipped"].isna() | (pairs["id"] == pair["id"])
    flight = pairs.loc[counts & (pairs["source"] == pair["source"]), ["id", "sequence"]]
    ids = flight.sort_values("sequence", kind="stable")["id"].tolist()
    place = ids.index(pair["id"])
    near = ids[max(place - reach, 0) : place] + ids[place + 1 : place + 1 + reach]
    return [row_of(desk.data, pair_id) for pair_id in near if not desk.made.get(pair_id)]


def _alike(desk: Desk, pair: Row, matrix: Affine, wanted: Transform | None, neighbour: Row) -> Mend | None:
    """Where both know their originals, the neighbour gets the mended transform. Otherwise it is moved as far."""
    data, seen = desk.data, geometry_of(neighbour)
    if showing.pinned_in(data, neighbour["id"]) == "both":
        return None
    if neighbour["rgb_path"] is None:
        framing = showing.staged(data, neighbour["id"]).framing
    elif neighbour["rgb_correction"] is None and (stored := framing_of(neighbour, data.manifest)):
        framing = stored
    else:
        is_alike = all(neighbour[side] == pair[side] for side in ("width", "height")) and seen == geometry_of(pair)
        return Mend(seen=seen, matrix=matrix) if is_alike else None
    own = framing.transform
    if wanted is None or (own.ir_size_wh, own.rgb_size_wh) != (wanted.ir_size_wh, wanted.rgb_size_wh):
        return None
    if neighbour["rgb_path"] and pair["rgb_path"] and neighbour["rig"] != pair["rig"]:  # the zoom changed
        return None
    its = matrix_to(framing, wanted)
    as_transform(its, framing.size_wh)
    return Mend(seen=seen, matrix=its, placement=None if neighbour["rgb_path"] else placement_of(wanted))
