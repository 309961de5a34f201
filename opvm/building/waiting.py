"""Dark pairs whose aircraft had no known rig. The dataset holds their originals until a later flight gives one."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import pandas as pd

from opvm.building.captures import Capture, PhotoFrames
from opvm.building.cards import Flight
from opvm.building.job import Job
from opvm.building.recordings import open_recordings
from opvm.building.registering import plan
from opvm.building.rigs import cameras_of, key_of, lenders_for
from opvm.building.storing import store_all
from opvm.dataset.holding import held_originals
from opvm.dataset.masks import read_masks
from opvm.errors import BadFileError
from opvm.imaging.metadata import read_info
from opvm.imaging.scene_mask import Masks
from opvm.registration.calibrated import is_of_pair
from opvm.registration.lag import CameraMotion

_DERIVED = ("status", "reason", "preview_path")


def waiting_pairs(pairs: pd.DataFrame, rigs_to_find: list[str]) -> pd.DataFrame:
    return pairs[pairs["rig"].isin(rigs_to_find) & pairs["duplicate_of"].isna() & pairs["quality_issue"].isna()]


def register_waiting(job: Job, flight: Flight, source: str) -> list[str]:
    """After `flight` was added as `source`. Gives the ids of the pairs that got a rig."""
    writer, rigs = job.writer, job.writer.manifest.rigs
    done = []

    @cache
    def masks(rgb_mask: str | None, ir_mask: str | None) -> Masks | None:
        return read_masks(writer.table("masks"), rgb_mask, ir_mask)

    lent = [name for name, rig in rigs.items() if not rig.transform and lenders_for(key_of(rig), rigs.values())]
    for name in dict.fromkeys([*lent, *_calibrated(job, flight, source)]):
        captures, used = [], []
        for pair in waiting_pairs(writer.pairs, [name]).to_dict("records"):
            if originals := held_originals(writer.path, pair["id"]):
                row = {str(column): value for column, value in pair.items() if column not in _DERIVED}
                row = {column: value for column, value in row.items() if pd.isna(value) is not True}
                rgb, ir = (writer.shelf.dataset / path for path in originals)
                frames = PhotoFrames(rgb, ir, masks(row.get("rgb_mask"), row.get("ir_mask")))
                motion = None
                if "camera_motion" in row:
                    motion = CameraMotion.from_numbers(row["camera_motion"].tolist(), (row["rgb_file"], row["ir_file"]))
                captures.append(Capture(row, key_of(rigs[name])[0], frames, motion))
                used += [*originals, pair["preview_path"]]
        rows = store_all(job, plan(job, rigs[name].source, captures))
        changes = {row["id"]: {"preview_path": None} | row for row in rows}
        others = writer.pairs["id"][(writer.pairs["rig"] == name) & ~writer.pairs["id"].isin(changes.keys())]
        writer.update_pairs(changes | {pair_id: {"rig": None} for pair_id in others})
        writer.discard([path for path in used if path not in {row.get("preview_path") for row in rows}])
        del rigs[name]
        done += list(changes)
    return done


def _calibrated(job: Job, flight: Flight, source: str) -> list[str]:
    """The flight's unknown rigs that a calibration gives now, which an earlier build of it did not have."""
    pairs, rigs = job.writer.pairs, job.writer.manifest.rigs
    unknown = [name for name, rig in rigs.items() if rig.source == source and not rig.transform]
    if not (unknown and job.calibration and is_of_pair(job.calibration)):
        return []
    for serial in _serials(job, flight):
        cameras_of(job, serial, source)  # refuses another camera's
    zooms = Counter(rigs[name].zoom for name in pairs["rig"][pairs["source"] == source] if name in rigs)
    return [name for name in unknown for usual, _ in zooms.most_common(1) if rigs[name].zoom == usual]


def _serials(job: Job, flight: Flight) -> Iterator[str | None]:
    for pair in flight.photos:
        with suppress(BadFileError):
            yield read_info(pair.ir).serial or read_info(pair.rgb).serial
    if flight.videos:
        with open_recordings(job, flight) as (recordings, _):
            serials = [one.rgb.footage.serial or one.ir.footage.serial for one in recordings]
        yield from serials
