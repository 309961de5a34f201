"""From a dataset's rows and pictures to the places that its pairs share."""

from pathlib import Path

import numpy as np
import pandas as pd

from opvm.arrays import Floats
from opvm.curation.batches import for_each
from opvm.curation.groups import Places, Shots, find_places
from opvm.curation.landmarks import SIDE, Landmarks
from opvm.dataset.notes import Notes
from opvm.progress import Progress
from opvm.upkeep.pictures import StoredPair, stored_pairs

FOUND_GROUP = "ground-"  # starts the names of the groups that opvm found. Any other group came with an import


def places_of(
    folder: Path, pairs: pd.DataFrame, *, when_in_doubt: bool, progress: Progress, notes: Notes | None = None
) -> Places:
    """`pairs` are in shooting order, and have images."""

    def numbers(column: str) -> Floats:
        return pairs[column].to_numpy(float, na_value=np.nan)

    def landmarks(pair: StoredPair) -> Landmarks:
        return _landmarks(pair) if notes is None else notes.once(pair.stamp(), lambda: _landmarks(pair))

    stored = stored_pairs(folder, pairs)
    clock_s = (pairs["taken_at"] - pd.Timestamp(0)).dt.total_seconds().to_numpy(float, na_value=np.nan)
    steps = np.array([crop[2] if isinstance(crop, np.ndarray) else np.nan for crop in pairs["crop"]])
    sides, original_sides = (np.maximum(numbers(f"{of}width"), numbers(f"{of}height")) for of in ("", "rgb_"))
    shots = Shots(
        landmarks=for_each(landmarks, stored, "Finding landmarks", progress),
        flight=pd.factorize(pairs["source"], use_na_sentinel=False)[0],
        rig=pd.factorize(pairs["rig"])[0],
        scene=pd.factorize(named_scenes(pairs))[0],
        time_s=np.where(np.isnan(clock_s), numbers("rgb_time_s"), clock_s),
        lat=numbers("lat"),
        lon=numbers("lon"),
        height_m=numbers("height_m"),
        yaw_deg=numbers("gimbal_yaw"),
        pitch_deg=numbers("gimbal_pitch"),
        view_share=np.nan_to_num(sides * steps / original_sides, nan=1),
    )
    if notes is None:
        return find_places(shots, when_in_doubt=when_in_doubt, progress=progress)
    stamps = [pair.stamp() for pair in stored]
    return find_places(
        shots,
        when_in_doubt=when_in_doubt,
        progress=progress,
        recall=lambda couple, find: notes.once([stamps[index] for index in couple], find),
    )


def named_scenes(pairs: pd.DataFrame) -> "pd.Series[str]":
    return pairs["group"].mask(pairs["group"].str.startswith(FOUND_GROUP, na=False))


def _landmarks(pair: StoredPair) -> Landmarks:
    # Down to 300 px is enough, and lets a 640 px JPEG decode at half size.
    rgb, ir = (pair.grey(path, SIDE, least=300) for path in (pair.rgb_path, pair.ir_path))
    return Landmarks.of(rgb, ir, pair.masks())
