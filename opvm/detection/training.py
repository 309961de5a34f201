"""`opvm train`: a run is begun or found again, and brought to its end."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opvm.dataset.locking import locked
from opvm.dataset.reading import Dataset
from opvm.detection import preparing, runs
from opvm.detection.checkpoints import Card, Checkpoint, read_checkpoint
from opvm.detection.devices import explaining_memory, repeating_steps
from opvm.detection.epochs import Epochs, Start
from opvm.detection.models.detector import build_model
from opvm.detection.recipe import training_recipe
from opvm.detection.runs import PathLike, Run, RunSettings
from opvm.detection.samples import count_unsplit
from opvm.detection.team import joined
from opvm.errors import OpvmError
from opvm.progress import Progress, silent

DEFAULT_MODEL = "dap-n"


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
    """`changes` are keys of the recipe, such as `epochs`. With `resume`, a run that is in `output` goes on.

    Under `torchrun` every process calls it, and gets the same result. Only the first reads and writes `output`.
    """
    folder = Path(output)
    with joined(device) as team, ExitStack() as held, explaining_memory():
        progress = progress if team.is_leader else silent

        def begin() -> Start:
            data = Dataset.open(dataset)
            run = Run.open(folder) if resume and runs.is_run(folder) else None
            before = run.settings if run else None
            settings = RunSettings(
                model=model or (before.model if before else DEFAULT_MODEL),
                dataset=str(data.path.resolve()),
                init=str(Path(init).resolve()) if init else before.init if before else None,
                recipe=training_recipe(recipe, changes, before.recipe if before else None),
            )
            if (batch := settings.recipe.batch) < team.size:
                raise OpvmError(
                    f"{team.size} processes cannot share a batch of {batch}. Use --batch {team.size} or more."
                )
            return held.enter_context(_holding(folder, run, settings, data, progress))

        start = team.led(begin)
        card = start.checkpoint.card
        if not card.is_finished:
            with repeating_steps(team.device):
                card = Epochs(folder, Path(dataset), start, team, progress).finish()
    snapshot, best = start.snapshot, card.history[card.best_epoch - 1]
    counts = len(snapshot.train), len(snapshot.val), len(snapshot.carved), start.unsplit_pairs
    epochs = len(card.history), len(card.history) < start.recipe.epochs, card.best_epoch
    return Trained(folder, card.model, *epochs, *counts, best["map50"], best["map50_95"])


@contextmanager
def _holding(
    folder: Path, run: Run | None, settings: RunSettings, data: Dataset, progress: Progress
) -> Iterator[Start]:
    """Nothing is written before all has been checked."""
    _refuse_overwriting(folder, run)
    if run:
        preparing.check_same_settings(run, settings)
        preparing.check_same_images(run.snapshot, folder, data.path, progress)
    snapshot, last = run.snapshot if run else preparing.take_snapshot(data, settings, progress), folder / runs.LAST
    has_begun, classes = run is not None and last.is_file(), snapshot.classes
    model = build_model(settings.model, len(classes)) if has_begun else preparing.first_model(settings, classes)
    if not run:
        runs.claim(folder, "train")
    with locked(folder, "train"):
        _refuse_overwriting(folder, run)  # another process may have been here meanwhile
        if not run:
            Run.create(folder, settings, snapshot)
        card = Card(model=settings.model, classes=classes, imgsz=settings.recipe.imgsz)
        checkpoint = read_checkpoint(last) if run and last.is_file() else Checkpoint(card, {}, {})
        yield Start(settings.recipe, snapshot, model, checkpoint, count_unsplit(data))


def _refuse_overwriting(folder: Path, resumed: Run | None) -> None:
    if resumed is None and runs.is_run(folder):
        raise OpvmError(f"{folder} holds a run already. Go on with --resume, or name a new folder with -o.")
