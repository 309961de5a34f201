"""Measure how well a dataset's pairs are really aligned, and mend those that are not."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from opvm.curation.batches import for_each
from opvm.dataset.notes import Notes
from opvm.dataset.stamps import key_of
from opvm.dataset.status import WRITTEN
from opvm.dataset.writing import Writer
from opvm.errors import BadFileError, OpvmError
from opvm.imaging.stills import read_visible
from opvm.parallel import in_parallel
from opvm.progress import Progress, counting, silent
from opvm.registration.framing import Framing
from opvm.registration.results import ERROR_LIMIT_PX, Registration
from opvm.registration.rig import Rig, lent_rig
from opvm.registration.surveying import Attempt, Measurement, Measurer, Shot, measurer_of
from opvm.registration.transform import Transform, centre_of
from opvm.registration.verdicts import MISALIGNED, register_with
from opvm.registration.views import Views
from opvm.upkeep.moving import WORTH_MOVING_PX, move_image, pinned_images
from opvm.upkeep.object_offsets import measure_offsets, summarise_offsets
from opvm.upkeep.outcomes import Alignment, PairAlignment
from opvm.upkeep.pictures import enlargement_of, in_shooting_order, masks_of_imports
from opvm.upkeep.stored import stored_digest

_MENDED = "an earlier run mended it, so its offset is that run's estimate of the error"

Row = Mapping[Any, Any]


def align_pairs(writer: Writer, fix: bool, progress: Progress) -> tuple[Alignment, Alignment]:
    """How the pairs lay, and how they lie once the caller has committed."""
    stored = _kept(writer)
    if not stored:
        raise OpvmError(f"{writer.path} has no kept pairs to measure. Add some with `opvm build` or `opvm import`.")
    pinned, contents = pinned_images(writer), _contents(writer, stored, progress)
    # Measuring what was just mended would move some pictures again, by no more than its own noise.
    if mended := _mends(writer, contents if fix else None, pinned).get(_MENDED):
        _measure_objects(writer, stored, fix, progress)
        return (_summary(writer, mended),) * 2
    shots = [Shot(partial(_views, writer.path, pair), pair["source"], _as_stored) for pair in stored]
    limits = [ERROR_LIMIT_PX * enlargement_of(pair) for pair in stored]
    measurer = partial(_noted, writer.notebook.lasting_notes("offsets", contents), measurer_of(shots))
    results = register_with(measurer, limits, progress)
    settle = partial(_settled, writer, pinned, fix)
    work = in_parallel(lambda two: settle(*two), zip(stored, results, strict=True))
    settled = list(counting(work, "Mending" if fix else "Recording", len(stored), progress))
    writer.update_pairs({pair.id: change for pair, change in settled if change})
    _measure_objects(writer, stored, fix, progress)
    pairs = [pair for pair, _ in settled]
    after = [_as_mended(pair) if pair.fixed else pair for pair in pairs]
    if any(pair.fixed for pair in pairs):
        _mends(writer, _contents(writer, _kept(writer), silent), pinned).put(_MENDED, after)
    return _summary(writer, pairs), _summary(writer, after)


def _measure_objects(writer: Writer, stored: Sequence[Row], fix: bool, progress: Progress) -> None:
    ids = [pair["id"] for pair in stored]
    measure_offsets(writer, ids, notes=writer.notebook.lasting_notes("objects"), progress=progress)
    if fix:
        imported = [pair["id"] for pair in stored if pair["label_origin"] == "imported"]
        writer.update_pairs({pair_id: {"offsets_apply": True} for pair_id in imported})


def _kept(writer: Writer) -> Sequence[Row]:
    pairs = in_shooting_order(writer.pairs[writer.pairs["status"].isin(WRITTEN)])
    return pairs.assign(masks=masks_of_imports(writer.path, pairs)).to_dict("records")


def _contents(writer: Writer, stored: Sequence[Row], progress: Progress) -> str:
    """Each measurement starts from the rig that the others show, so it depends on all pictures and their order."""

    def content(pair: Row) -> list[str]:
        images = (writer.next_image(pair[column]) for column in ("rgb_path", "ir_path"))
        return [pair["id"], pair["source"], *map(stored_digest, images)]

    return key_of(for_each(content, stored, "Reading", progress))


def _mends(writer: Writer, contents: str | None, pinned: Mapping[str, Any]) -> Notes:
    return writer.notebook.lasting_notes("mends", contents, [id_ for id_, image in pinned.items() if image == "both"])


def _noted(notes: Notes, measurer: Measurer, attempts: Sequence[Attempt]) -> Iterator[Measurement | None]:
    keys = [(attempt.index, attempt.before is not None) for attempt in attempts]
    fresh = iter(measurer([attempt for attempt, key in zip(attempts, keys, strict=True) if key not in notes]))
    return (notes.once(key, partial(next, fresh)) for key in keys)


def _as_mended(pair: PairAlignment) -> PairAlignment:
    offset_px = pair.error_px * pair.offset_px / pair.offset_thermal_px
    return replace(pair, offset_px=offset_px, offset_thermal_px=pair.error_px, fixed=False, note=_MENDED)


def _summary(writer: Writer, pairs: list[PairAlignment]) -> Alignment:
    offsets = pd.Series([pair.offset_px for pair in pairs], dtype=float).dropna()
    over = sum(pair.offset_thermal_px >= ERROR_LIMIT_PX for pair in pairs)
    median, p95 = float(offsets.median()), float(offsets.quantile(0.95))
    fixed, objects = sum(pair.fixed for pair in pairs), summarise_offsets(writer.pairs, writer.table("boxes"))
    return Alignment(writer.path, len(offsets), median, p95, over, fixed, pairs, objects)


def _views(folder: Path, pair: Row) -> Views | None:
    try:
        rgb, ir = (read_visible(folder / pair[column], grey=True) for column in ("rgb_path", "ir_path"))
        return Views(rgb, ir, masks=pair["masks"]())
    except BadFileError:
        return None


def _identity(ir_size_wh: tuple[int, int], rgb_size_wh: tuple[int, int]) -> Transform:
    return Transform.similarity(ir_size_wh, rgb_size_wh, centre_of(rgb_size_wh), 1, 0)


def _as_stored(views: Views) -> Rig:
    """Where to look first. It was solved from no pairs, so it vouches for none."""
    return lent_rig([_identity(views.ir_size_wh, views.rgb_size_wh)], [ERROR_LIMIT_PX], 0)


def _settled(
    writer: Writer, pinned: Mapping[str, Any], fix: bool, pair: Row, result: Registration
) -> tuple[PairAlignment, dict[str, Any]]:
    transform, enlargement = result.transform, enlargement_of(pair)
    is_sure = result.verdict == "pass" and result.error_basis != "assumed" and not result.misaligned
    if transform is None or result.verdict == "reject" or not (is_sure or result.tie_points):
        return PairAlignment(pair["id"], pair["source"], np.nan, np.nan, np.nan, False, False, result.reason), {}
    offset = transform.distance_to(_identity(transform.ir_size_wh, transform.rgb_size_wh))
    moved, note = None, result.reason
    if fix and is_sure and offset > max(WORTH_MOVING_PX * enlargement, result.error_px):
        moved = move_image(writer, pair, transform, pinned.get(pair["id"]))
        note = "" if moved else "its boxes were drawn on both images, so neither may move"
    change = moved or {}
    is_first_measurement = bool(pd.isna(pair["error_px"])) and result.tie_points > 0
    if moved or (is_sure and (pd.isna(pair["verdict"]) or is_first_measurement)):
        error = result.error_px if moved else max(offset, result.error_px)
        change |= {"error_px": error / enlargement, "error_output_px": error, "tie_points": result.tie_points}
        change["error_basis"] = result.error_basis
    if result.misaligned:
        change |= _misaligned(writer, pair, result.misaligned, transform.ir_size_wh)
    elif moved or (is_sure and result.tie_points and pd.isna(pair["verdict"])):
        change["misaligned_region"] = None
    if moved and pd.notna(pair["verdict"]):
        change |= {"verdict": "pass", "registration_issue": None}
    errors = offset / enlargement, result.error_px / enlargement
    return PairAlignment(pair["id"], pair["source"], offset, *errors, is_sure, bool(moved), note), change


def _misaligned(
    writer: Writer, pair: Row, ir_xyxy: tuple[float, float, float, float], size_wh: tuple[int, int]
) -> dict[str, Any]:
    """A built pair that had passed goes to review. An import has no verdict, and `opvm check` counts it."""
    region = Framing(_identity(size_wh, size_wh), 0j, 1.0, size_wh).region_of(ir_xyxy)
    change: dict[str, Any] = {"misaligned_region": region}
    if pair["verdict"] == "pass":
        since = writer.manifest.generation + 1
        change |= {"verdict": "review", "registration_issue": MISALIGNED, "registration_issue_since": since}
    return change
