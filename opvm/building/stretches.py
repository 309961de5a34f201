"""Choosing frames a stretch at a time, so that each stretch can run anywhere and a finished one stays finished."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Generic, TypeVar

import cv2

from opvm.arrays import Pixels
from opvm.building.captures import Frames
from opvm.building.job import Job
from opvm.curation.glances import Glance
from opvm.curation.selecting import is_repeat
from opvm.errors import BadFileError
from opvm.imaging.scene_mask import Masks
from opvm.registration.pictures import to_8_bit

GLANCE_WIDTH = 800
STRETCH_LENGTH = 60

Item = TypeVar("Item")
Rows = Mapping[str, dict[str, Any]]  # by id


@dataclass(frozen=True)
class Stretch(Generic[Item]):
    items: Sequence[Item]  # with a neighbour at each end, by which to judge blur
    own: range  # the places of its own among them


def stretches(items: Sequence[Item]) -> list[Stretch[Item]]:
    """Of about equal length."""
    count = max(round(len(items) / STRETCH_LENGTH), 1) if items else 0
    cuts = [(len(items) * number // count, len(items) * (number + 1) // count) for number in range(count)]
    return [
        Stretch(items[(first := max(start - 1, 0)) : end + 1], range(start - first, end - first)) for start, end in cuts
    ]


def glance_of(rgb: Pixels, ir: Pixels, masks: Masks | None) -> Glance:
    grey, shrink = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), max(round(rgb.shape[1] / GLANCE_WIDTH), 1)
    return Glance.of(cv2.resize(grey, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA), ir, masks)


def join_seams(
    job: Job, rows: Rows, kept: Sequence[Sequence[str]], frames: Callable[[str], Frames], *, photos: bool
) -> list[str]:
    """Mark each stretch's first pair that only repeats the last one kept before it, as in a hover. Gives their ids."""
    ends = [(ids[0], ids[-1]) for ids in kept if ids]
    if len(ends) < 2:
        return []
    at_ends = {pair_id: frames(pair_id) for two in ends for pair_id in two}
    keepers = job.workshop.within("seams", ends).once(
        partial(_repeats, ends, at_ends, job.settings.min_new_view, photos)
    )
    for pair_id, row in rows.items():
        if keeper := keepers.get(row.get("duplicate_of") or pair_id):
            row["duplicate_of"] = keeper
    return list(keepers)


def _repeats(
    ends: Sequence[tuple[str, str]], frames: Mapping[str, Frames], min_new_view: float, photos: bool
) -> dict[str, str]:
    @lru_cache(2)
    def glance(pair_id: str) -> Glance:
        its = frames[pair_id]
        return glance_of(its.visible(1)[0], to_8_bit(its.thermal().values), its.masks)

    keepers, keeper = {}, ends[0][1]
    for first, last in ends[1:]:
        with suppress(BadFileError):  # writing the pair names the fault
            if is_repeat(glance(keeper), glance(first), min_new_view, photos=photos):
                keepers[first] = keeper
        keeper = keepers.get(last, last)
    return keepers
