"""A new run's pairs and first weights, and the checks before an old run goes on."""

from pathlib import Path

import torch

from opvm.dataset.reading import Dataset
from opvm.detection import checkpoints
from opvm.detection.models.detector import Detector, build_model
from opvm.detection.runs import Run, RunSettings, Snapshot, is_run
from opvm.detection.samples import carved_validation, require_samples, samples_by_split, with_carved, with_digests
from opvm.detection.transfer import from_yolov8, transfer
from opvm.errors import OpvmError
from opvm.progress import Progress


def take_snapshot(data: Dataset, settings: RunSettings, progress: Progress) -> Snapshot:
    splits = samples_by_split(data, data.classes)
    if not any(sample.boxes for sample in require_samples(splits["train"], "train", data)):
        raise OpvmError(f"{data.path} has no boxes in its train split. Add labels with `opvm merge`.")
    flights = {name for name, source in data.manifest.sources.items() if source.kind == "flight"}
    carved = carved_validation(splits, flights, settings.recipe.val_share)
    splits = with_carved(splits, carved)
    earlier = _earlier_run(settings)
    return Snapshot(
        classes=data.classes,
        carved=sorted(carved),
        inherited_train=sorted(earlier.snapshot.trained_on) if earlier else [],
        inherited_val=sorted(earlier.snapshot.steered_by) if earlier else [],
        **{split: with_digests(samples, data.path, progress) for split, samples in splits.items()},
    )


def first_model(settings: RunSettings, classes: list[str]) -> Detector:
    torch.manual_seed(settings.recipe.seed)
    model = build_model(settings.model, len(classes), small_boxes=settings.recipe.small_boxes)
    if earlier := _earlier_run(settings):
        card, weights, _ = checkpoints.read_checkpoint(earlier.weights)
        transfer(model, classes, weights, card.classes, earlier.weights)
    elif settings.init:
        path = Path(settings.init)
        transfer(model, classes, from_yolov8(checkpoints.read_state_dict(path)), None, path)
    return model


def check_same_settings(run: Run, asked: RunSettings) -> None:
    stored, wanted = ({"model": one.model, "init": one.init, **dict(one.recipe)} for one in (run.settings, asked))
    differing = [
        f"{key} is {stored[key]} there, not {wanted[key]}"
        for key in stored
        if stored[key] != wanted[key] and key != "runs"
    ]
    if differing:
        raise OpvmError(
            f"{run.folder} began with other settings: {'; '.join(differing)}. "
            f"Leave them out to resume, or start a new run with --init {run.folder}."
        )


def check_same_images(snapshot: Snapshot, run: Path, dataset: Path, progress: Progress) -> None:
    before = [*snapshot.train, *snapshot.val]
    changed = [one for one in before if not ((dataset / one.rgb_path).is_file() and (dataset / one.ir_path).is_file())]
    changed = changed or [
        one for one, now in zip(before, with_digests(before, dataset, progress), strict=True) if one != now
    ]
    if changed:
        raise OpvmError(
            f"{dataset} does not have the images that {run} began with: {len(changed):,} pairs, such as "
            f"{changed[0].id}, are missing or changed. Give that dataset, or start a new run with --init {run}."
        )


def _earlier_run(settings: RunSettings) -> Run | None:
    if settings.init is None:
        return None
    path = Path(settings.init)
    is_of_run = path.is_dir() or (path.suffix == checkpoints.SUFFIX and is_run(path.parent))
    return Run.open(path) if is_of_run else None
