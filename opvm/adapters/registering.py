"""Importing a source whose pairs are not registered yet."""

from pathlib import Path

from opvm.adapters.box_intake import NO_PAIR, OUTSIDE
from opvm.adapters.offers import Offer, OfferedPair
from opvm.adapters.recording import Recorder
from opvm.annotating.frames import into_pair
from opvm.building.photos import add_photo_pairs
from opvm.dataset.sources import FileState, record_files, see_files
from opvm.dataset.writing import Writer
from opvm.errors import OpvmError
from opvm.flights.pairing import LeftOut, PhotoPair
from opvm.labels.boxes import Box
from opvm.progress import Progress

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
            carried = into_pair(found.boxes, framing, "raw-thermal")
            recorder.boxes.tally.dropped.update([OUTSIDE] * (len(found.boxes) - len(carried)))
            labels[pair_id] = recorder.boxes.settle(carried, found), None
    if not written:
        writer.commit()  # with each pair's reason and preview
        raise OpvmError(f"None of the {len(ids):,} pairs in {offer.root} can be registered: {row['reason']}.")
    recorder.added = len(written.keys() - before)
    recorder.annotate(written, labels)
