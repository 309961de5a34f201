"""Importing a source whose pairs are not registered yet."""

from pathlib import Path

import numpy as np

from opvm.adapters.box_intake import NO_PAIR
from opvm.adapters.offers import Offer, OfferedPair
from opvm.adapters.recording import Recorder
from opvm.building.photos import add_photo_pairs
from opvm.dataset.sources import FileState, record_files, see_files
from opvm.dataset.writing import Writer
from opvm.errors import OpvmError
from opvm.flights.pairing import LeftOut, PhotoPair
from opvm.labels.boxes import Box, box_from_polygon
from opvm.progress import Progress
from opvm.registration.framing import Framing

_THERMAL_SIZE = (640, 512)


def take_unaligned(writer: Writer, offer: Offer, recorder: Recorder, progress: Progress) -> None:
    seen = see_files(writer, [path for pair in offer.pairs for path in (pair.rgb, pair.ir)], progress)
    source = recorder.name_source(one.digest for one in seen.values())
    used: dict[Path, tuple[FileState, str]] = dict.fromkeys(seen, ("used", ""))
    record_files(writer, source, used | recorder.unused_files(), seen)
    before = set(writer.pairs["id"][writer.pairs["rgb_path"].notna()])
    photos = [PhotoPair(pair.name, pair.rgb, pair.ir, pair.folder) for pair in offer.pairs]
    ids = add_photo_pairs(writer, source, offer.root, photos, progress=progress)
    dataset = writer.snapshot()
    written: dict[str, OfferedPair] = {}
    labels: dict[str, tuple[list[Box], str | None]] = {}
    for pair_id, pair in zip(ids, offer.pairs, strict=True):
        row = dataset.pair(pair_id)
        if not isinstance(row["rgb_path"], str):
            reason = f"its pair is not registered ({row['reason']})"
            recorder.left_out += [LeftOut(path, reason, "unpaired") for path in (pair.rgb, pair.ir)]
            if pair.labelling:
                recorder.boxes.tally.dropped.update(NO_PAIR for _ in pair.labelling.read(_THERMAL_SIZE).boxes)
        elif written.setdefault(pair_id, pair) is pair and pair.labelling and (framing := dataset.framing(pair_id)):
            found = pair.labelling.read(framing.transform.ir_size_wh)
            labels[pair_id] = recorder.boxes.settle(_carried(found.boxes, framing), found), None
    if not written:
        writer.commit()  # with each pair's reason and preview
        raise OpvmError(f"None of the {len(ids):,} pairs in {offer.root} can be registered: {row['reason']}.")
    recorder.added = len(written.keys() - before)
    recorder.annotate(written, labels)
    writer.commit()


def _carried(boxes: list[Box], framing: Framing) -> list[Box]:
    """By the middles of their edges, since the corners of a box that turns a little would swell it."""
    if not boxes:
        return []
    left, top, right, bottom = np.transpose([box.edges(framing.transform.ir_size_wh) for box in boxes])
    x, y = (left + right) / 2, (top + bottom) / 2
    middles = np.stack([left, y, x, top, right, y, x, bottom], axis=1).reshape(-1, 2)
    moved = (framing.ir_to_output(middles - 0.5) + 0.5).reshape(-1, 8).tolist()
    carried = (box_from_polygon(box.label, points, framing.size_wh) for box, points in zip(boxes, moved, strict=True))
    return [box._replace(corners=None) for box in carried]
