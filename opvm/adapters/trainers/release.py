"""A release: the kept pairs in opvm's own format, with checksums and a dataset card."""

import hashlib
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath

import pandas as pd

from opvm.adapters.coverage import labelled_classes
from opvm.adapters.delivery import Delivery, Image
from opvm.adapters.outcome import count_splits
from opvm.adapters.privacy import SOMEONE, public_pairs, public_rigs, public_sources
from opvm.adapters.selection import Item, Selection
from opvm.dataset import layout
from opvm.dataset.journal import Decision, record
from opvm.dataset.writing import Writer, writing
from opvm.labels.boxes import Box
from opvm.parallel import in_parallel

CHECKSUMS, CARD = "SHA256SUMS", "README.md"

_MARKUP = re.compile(r"[\\`*_\[\]<>|&#!]")


def write(selection: Selection, delivery: Delivery) -> None:
    dataset, is_whole = selection.dataset, delivery.keep_metadata
    pairs = selection.pairs if is_whole else public_pairs(selection.pairs, dataset.manifest)
    measured = dict(zip(pairs["id"].tolist(), pairs["radiometric_path"].fillna("").tolist(), strict=True))

    def one(item: Item) -> tuple[str, str, list[Box]]:
        if values := measured[item.id]:  # opvm encoded these, with no metadata
            image = Image(
                dataset.path / values, PurePosixPath(values).suffix, (dataset.path / values).read_bytes(), True
            )
            delivery.place(values.removesuffix(image.suffix), image)
        rgb, ir = (
            delivery.place(f"{path.parent.name}/{item.id}", delivery.image(path)) for path in (item.rgb, item.ir)
        )
        return rgb, ir, item.boxes

    with writing(delivery.folder, "export", create=True) as writer:
        rgb_paths, ir_paths, boxes = zip(*delivery.each(one, selection.items()), strict=True)
        _describe(writer, selection, is_whole)
        _keep_accepted(delivery.folder, pairs)
        # These refer to files, generations and journals that stay behind. So do masks, in which fixed text can be read.
        dates = ["label_issue_since", "registration_issue_since", "object_issue_since"]
        cleared = dict.fromkeys(["preview_path", "label_digest", "edits", "rgb_mask", "ir_mask", *dates])
        writer.add_rows("pairs", pairs.assign(rgb_path=rgb_paths, ir_path=ir_paths, **cleared))
        writer.add_rows("boxes", selection.boxes)  # for their offsets
        by_id = dict(zip(pairs["id"].tolist(), boxes, strict=True))
        for origin, ids in pairs.groupby("label_origin")["id"]:
            writer.set_labels({pair_id: by_id[pair_id] for pair_id in ids}, str(origin))
        writer.commit()
        delivery.write(CARD, "\n".join(_card(delivery.final.name, selection, writer, is_whole)) + "\n")
    (delivery.folder / layout.LOCK).unlink(missing_ok=True)
    files = sorted(path for path in delivery.folder.rglob("*") if path.is_file())
    sums = zip(in_parallel(lambda path: hashlib.sha256(path.read_bytes()).hexdigest(), files), files, strict=True)
    delivery.write(
        CHECKSUMS, "".join(f"{sum_}  {path.relative_to(delivery.folder).as_posix()}\n" for sum_, path in sums)
    )


def _describe(writer: Writer, selection: Selection, is_whole: bool) -> None:
    original, manifest = selection.dataset.manifest, writer.manifest
    sources = original.sources if is_whole else public_sources(original)
    manifest.classes, manifest.settings = list(selection.classes), original.settings
    rigs, names = original.rigs if is_whole else public_rigs(original), list(selection.pairs["source"].unique())
    manifest.rigs = {key: rig for key, rig in rigs.items() if rig.source in names}
    for name in names:
        source = manifest.sources[name] = sources[name].model_copy()
        if source.labelled_classes is not None:
            source.labelled_classes = [
                one for one in labelled_classes(selection.dataset, name) if one in manifest.classes
            ]
        if not source.terms:
            selection.notes.append(f"{name} has no terms of use, and the card says so. State them with --terms.")


def _keep_accepted(folder: Path, pairs: pd.DataFrame) -> None:
    """Without its decision, an accepted pair would go back to review."""
    accepted, now = pairs[pairs["decision"] == "accept"], datetime.now(UTC)
    for name, ids in accepted.groupby(accepted["decided_by"].fillna(SOMEONE))["id"]:
        record(
            folder, str(name), (Decision(id=id_, action="accept", by=str(name), at=now, generation=0) for id_ in ids)
        )


def _card(title: str, selection: Selection, writer: Writer, is_whole: bool) -> Iterator[str]:
    pairs, boxes = writer.pairs, writer.table("boxes")
    yield f"# {_plain(title)}\n"
    yield f"{len(pairs):,} pairs of visible and infrared images on a shared pixel grid, with {len(boxes):,} boxes."
    yield "Open it with `opvm.Dataset.open`, or train Ultralytics on `data.yaml`."
    yield f"`sha256sum -c {CHECKSUMS}` verifies the files.\n"
    yield "| Split | Pairs | Boxes |\n|---|--:|--:|"
    yield from (f"| {one.split} | {one.pairs:,} | {one.boxes:,} |" for one in count_splits(pairs, boxes, {}))
    yield "\n| Class | Boxes |\n|---|--:|"
    yield from (f"| {_plain(name)} | {(boxes['label'] == name).sum():,} |" for name in selection.classes)
    yield "\n## Sources and their terms\n\nEach source's terms apply to its pairs."
    for name, source in writer.manifest.sources.items():
        own = pairs[pairs["source"] == name]
        yield f"\n### {_plain(name)}\n\n- Terms: {_plain(source.terms) or 'none are recorded.'}"
        nature = "simulated " * source.simulated + source.infrared
        yield f"- Pairs: {len(own):,}, of which {own['label_origin'].notna().sum():,} are labelled. Infrared: {nature}."
        labelled = selection.classes if source.labelled_classes is None else source.labelled_classes
        if gaps := [one for one in selection.classes if one not in labelled]:
            yield f"- Not labelled, and so not to be taken for background: {_plain(', '.join(gaps))}."
        errors = own["error_px"].dropna()
        measured = f"estimated at a median {errors.median():.2f} thermal pixels" if len(errors) else "not measured"
        yield f"- Alignment error: {measured}."
    if not is_whole:
        yield "\nGPS positions, serial numbers and the names of annotators and reviewers are left out."


def _plain(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
