"""Photos into a dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from opvm.building.captures import Capture, PhotoFrames
from opvm.building.job import Job
from opvm.building.registering import plan, unreadable
from opvm.building.rigs import cameras_of
from opvm.building.storing import store_all, store_distinct
from opvm.building.workshop import workshop_of
from opvm.crews.crew import Crew
from opvm.dataset import layout
from opvm.dataset.masks import store_masks
from opvm.dataset.settings import Settings
from opvm.dataset.sources import Seen, as_text, relative_to_source, see_files
from opvm.dataset.writing import Writer
from opvm.errors import BadFileError
from opvm.flights.content import pair_content
from opvm.flights.pairing import PhotoPair
from opvm.imaging.metadata import PhotoInfo, read_info
from opvm.progress import Progress, silent
from opvm.registration.pictures import masks_of_flight, zoom_of
from opvm.registration.verdicts import UNREADABLE

_FROM_HEADER = ("taken_at", "lat", "lon", "height_m", "gimbal_yaw", "gimbal_pitch", "gimbal_roll")


def add_photo_pairs(
    writer: Writer,
    source: str,
    root: Path,
    pairs: Sequence[PhotoPair],
    *,
    curate: bool = False,
    progress: Progress = silent,
) -> list[str]:
    """Register photos into a source that the manifest has. Gives each pair's id, new or not."""
    seen = see_files(writer, [path for pair in pairs for path in (pair.rgb, pair.ir)], progress)
    settings = writer.manifest.settings or Settings()
    job = Job(writer, workshop_of(writer, Crew(), settings), settings, progress)
    return add_photos(job, source, source, pairs, seen, curate=curate)


def add_photos(
    job: Job, source: str, card: str, pairs: Sequence[PhotoPair], seen: Mapping[Path, Seen], *, curate: bool = True
) -> list[str]:
    writer = job.writer
    contents = [pair_content(seen[pair.rgb].digest, seen[pair.ir].digest) for pair in pairs]
    # A file that could not be read is tried again, and its row gives way to that of a mended copy.
    failed = (writer.pairs["source"] == source) & writer.pairs["skipped"].str.startswith(UNREADABLE, na=False)
    failed &= writer.pairs["name"].isin([as_text(pair.name) for pair in pairs])
    known = dict(zip(writer.pairs["content"][~failed].tolist(), writer.pairs["id"][~failed].tolist(), strict=True))
    start = int((writer.pairs["source"][~failed] == source).sum())
    ids = [
        known.get(content) or layout.pair_id(pair.name, content) for pair, content in zip(pairs, contents, strict=True)
    ]
    new = {
        id_: (pair, content) for id_, pair, content in zip(ids, pairs, contents, strict=True) if content not in known
    }

    rows: dict[str, dict[str, Any]] = {}
    captures = []
    # The photos that an earlier build took show the graphics too.
    masks = dict(zip(pairs, masks_of_flight([(pair.rgb, pair.ir) for pair in pairs]), strict=True)) if new else {}
    mask_columns = {its: store_masks(writer, its) for its in dict.fromkeys(masks.values())}
    for sequence, (pair_id, (pair, content)) in enumerate(new.items(), start):
        files = {
            f"{camera}_file": relative_to_source(writer, source, getattr(pair, camera)) for camera in ("rgb", "ir")
        }
        row = {"id": pair_id, "name": as_text(pair.name), "source": source, "content": content, "sequence": sequence}
        row = rows[pair_id] = job.tagged(row | files | mask_columns[masks[pair]])
        try:
            rgb, ir = read_info(pair.rgb), read_info(pair.ir)
        except BadFileError as error:
            row |= unreadable(job, error)
            continue
        row |= {column: getattr(_filled(rgb, ir), column) for column in _FROM_HEADER}
        row["skipped"] = job.height_fault(row["height_m"])
        if not row["skipped"]:
            cameras = cameras_of(job, ir.serial or rgb.serial, card, f"{zoom_of(rgb)}/{zoom_of(ir)}")
            captures.append(Capture(row, cameras, PhotoFrames(pair.rgb, pair.ir, masks[pair])))
    if captures:
        store = store_distinct if curate else store_all
        rows |= {row["id"]: row for row in store(job, plan(job, source, captures))}
    if rows or failed.any():
        writer.add_rows("pairs", list(rows.values()), replacing=failed)
    return ids


def _filled(rgb: PhotoInfo, ir: PhotoInfo) -> PhotoInfo:
    """The visible photo's header, since only that one uses RTK, with its gaps filled from the thermal's."""
    gaps = [name for name in _FROM_HEADER if (value := getattr(rgb, name)) is None or value != value]
    return replace(rgb, **{name: getattr(ir, name) for name in gaps})
