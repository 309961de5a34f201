"""`opvm train`. Every random draw follows from the seed and the epoch, so a resumed run ends as an unbroken one."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader

from opvm.dataset.disk import write_whole
from opvm.dataset.locking import locked
from opvm.dataset.reading import Dataset
from opvm.detection import drawing, plots, preparing, runs
from opvm.detection.checkpoints import Card, Checkpoint, read_card, read_checkpoint, save_checkpoint
from opvm.detection.data import Batch, PairedDataset
from opvm.detection.devices import explaining_memory, find_device
from opvm.detection.inference import detect
from opvm.detection.loss import TERMS
from opvm.detection.metrics import measure
from opvm.detection.models.detector import build_model
from opvm.detection.optimising import Learner
from opvm.detection.recipe import training_recipe
from opvm.detection.runs import PathLike, Run, RunSettings
from opvm.detection.samples import count_unsplit
from opvm.errors import OpvmError
from opvm.parallel import CORES, in_parallel
from opvm.progress import Progress, silent

DEFAULT_MODEL = "dap-n"
SAVE_INTERVAL_S = 20  # where epochs are shorter, saving after each would take longer than they do
_SCORES = ("precision", "recall", "map50", "map50_95")
_SHOWN_BATCHES = 2


@dataclass(frozen=True)
class Trained:
    run: Path
    model: str
    epochs: int
    stopped_early: bool
    best_epoch: int
    train_pairs: int
    val_pairs: int
    carved_pairs: int  # of those in val, how many were taken from the dataset's train split
    unsplit_pairs: int  # labelled, but in no split, so not used
    val_map50: float | None
    val_map50_95: float | None


def train(
    dataset: PathLike,
    output: PathLike,
    *,
    model: str | None = None,
    recipe: Path | str | None = None,
    init: PathLike | None = None,
    resume: bool = False,
    device: str | None = None,
    progress: Progress = silent,
    **changes: Any,
) -> Trained:
    """`changes` are keys of the recipe, such as `epochs`. With `resume`, a run that is in `output` goes on."""
    folder, data, where = Path(output), Dataset.open(dataset), find_device(device)
    run = Run.open(folder) if resume and runs.is_run(folder) else None
    before = run.settings if run else None
    settings = RunSettings(
        model=model or (before.model if before else DEFAULT_MODEL),
        dataset=str(data.path.resolve()),
        init=str(Path(init).resolve()) if init else before.init if before else None,
        recipe=training_recipe(recipe, changes, before.recipe if before else None),
    )
    _refuse_overwriting(folder, run)
    if run:
        preparing.check_same_settings(run, settings)
        preparing.check_same_images(run, data.path, progress)
    snapshot = run.snapshot if run else preparing.take_snapshot(data, settings, progress)
    has_begun = run is not None and (folder / runs.LAST).is_file()
    classes = snapshot.classes
    detector = build_model(settings.model, len(classes)) if has_begun else preparing.first_model(settings, classes)
    if not run:
        runs.claim(folder, "train")
    with locked(folder, "train"), explaining_memory():
        _refuse_overwriting(folder, run)  # another process may have been here meanwhile
        run = run or Run.create(folder, settings, snapshot)
        if not (has_begun and read_card(folder / runs.LAST).is_finished):
            steps = math.ceil(len(snapshot.train) / settings.recipe.batch)
            _Loop(run, data.path, Learner(detector, settings.recipe, steps, where), progress).finish()
        card = read_card(folder / runs.LAST)
    best = card.history[card.best_epoch - 1]
    counts = len(snapshot.train), len(snapshot.val), len(snapshot.carved), count_unsplit(data)
    epochs = len(card.history), len(card.history) < settings.recipe.epochs, card.best_epoch
    return Trained(folder, settings.model, *epochs, *counts, best["map50"], best["map50_95"])


def _refuse_overwriting(folder: Path, resumed: Run | None) -> None:
    if resumed is None and runs.is_run(folder):
        raise OpvmError(f"{folder} holds a run already. Go on with --resume, or name a new folder with -o.")


class _Loop:
    def __init__(self, run: Run, dataset: Path, learner: Learner, progress: Progress) -> None:
        self.folder, self.learner, self.recipe, self.progress = run.folder, learner, learner.recipe, progress
        self.card = Card(model=run.settings.model, classes=run.snapshot.classes, imgsz=self.recipe.imgsz)
        if (self.folder / runs.LAST).is_file():
            self.card, *state = read_checkpoint(self.folder / runs.LAST)
            learner.restore(*state)
        self.train = PairedDataset(dataset, run.snapshot.train, self.recipe.imgsz)
        self.val = PairedDataset(dataset, run.snapshot.val, self.recipe.imgsz)
        self.train.preload(progress)
        self.val.preload(progress)
        self._unsaved_best: Checkpoint | None = None

    def finish(self) -> None:
        card, saved_at = self.card, -math.inf
        while not card.is_finished:
            epoch, started = len(card.history), time.monotonic()
            row = {"epoch": epoch + 1, **self._learn(epoch), **self._validate()}
            card.history.append(row | {"seconds": round(time.monotonic() - started, 2)})
            fitness = [_fitness(row) for row in card.history]
            if fitness[-1] >= max(fitness):
                card.best_epoch = epoch + 1
                weights = {name: tensor.to("cpu", copy=True) for name, tensor in self._weights().items()}
                self._unsaved_best = Checkpoint(card.model_copy(deep=True), weights, {})
            card.is_finished = (
                epoch + 1 == self.recipe.epochs or 0 < self.recipe.patience <= epoch + 1 - card.best_epoch
            )
            table = pd.DataFrame(card.history, dtype=float)
            write_whole(self.folder / runs.RESULTS, table.to_csv(index=False, float_format="%.6g").encode())
            if card.is_finished or time.monotonic() - saved_at > SAVE_INTERVAL_S:
                self._save(table)
                saved_at = time.monotonic()
            score = "" if row["map50"] is None else f" (val mAP50 {row['map50']:.3f})"
            self.progress(f"Epoch {epoch + 1} of {self.recipe.epochs}{score}", len(self.train), len(self.train))

    def _learn(self, epoch: int) -> dict[str, float | None]:
        total, done = torch.zeros(len(TERMS), device=self.learner.device), 0
        for place, batch in enumerate(self._batches(epoch)):
            if epoch == 0 and place < _SHOWN_BATCHES:
                write_whole(self.folder / f"batch-{place + 1}.jpg", drawing.batch_sheet(batch, self.card.classes))
            if done:
                self.progress(f"Epoch {epoch + 1} of {self.recipe.epochs}", done, len(self.train))
            total += self.learner.learn(batch, epoch, place) * len(batch.pixels)
            done += len(batch.pixels)
        if not total.isfinite().all():
            remedy = "Start a new run with a lower learning_rate, or with precision: float32"
            raise OpvmError(f"The loss stopped being a number in epoch {epoch + 1}. {remedy}.")
        losses = {f"{term}_loss": value for term, value in zip(TERMS, (total / done).tolist(), strict=True)}
        return losses | {"learning_rate": self.learner.learning_rate}

    def _batches(self, epoch: int) -> Iterator[Batch]:
        rng, count = np.random.default_rng([self.recipe.seed, epoch]), len(self.train)
        torch.manual_seed(int(rng.integers(2**62)))
        keys = list(zip(rng.permutation(count).tolist(), rng.integers(2**62, size=count).tolist(), strict=True))
        # Batches of equal size, since a last one of a single pair would upset the normalisation's statistics.
        places = np.array_split(np.arange(count), math.ceil(count / self.recipe.batch))
        self.train.augmentation = self.recipe.augmentation_in(epoch)
        on_gpu = self.learner.device.type == "cuda"
        yield from DataLoader(
            self.train,
            batch_sampler=[[keys[place] for place in batch] for batch in places],
            collate_fn=PairedDataset.collate,
            num_workers=min(CORES, 8) * on_gpu,
            pin_memory=on_gpu,
        )

    def _validate(self) -> dict[str, float | None]:
        if not any(sample.boxes for sample in self.val.samples):
            return dict.fromkeys(_SCORES)
        pictures = enumerate(in_parallel(self.val.pictures, range(len(self.val))))
        found = [seen.detections for _, seen in detect(self.learner.average, pictures, self.recipe.imgsz)]
        scores = measure(self.val.samples, found).overall
        return {name: getattr(scores, name) for name in _SCORES}

    def _weights(self) -> dict[str, torch.Tensor]:
        return dict(self.learner.average.state_dict())

    def _save(self, table: pd.DataFrame) -> None:
        """The last weights go last: what was written before them is written again if the run is killed here."""
        if self._unsaved_best:
            save_checkpoint(self.folder / runs.BEST, self._unsaved_best)
            self._unsaved_best = None
        if self.card.is_finished or len(table) > 1:
            write_whole(self.folder / runs.CURVES, plots.training_curves(table))
        training = {} if self.card.is_finished else self.learner.state()
        save_checkpoint(self.folder / runs.LAST, Checkpoint(self.card, self._weights(), training))


def _fitness(row: dict[str, float | None]) -> float:
    """Without a validation set all epochs tie, and the latest wins."""
    return 0.1 * (row["map50"] or 0) + 0.9 * (row["map50_95"] or 0)
