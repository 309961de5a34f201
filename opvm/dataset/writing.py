"""Changing a dataset. New files are written first; renaming opvm.yaml into place makes them count."""

import json
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from opvm.dataset import derived, layout
from opvm.dataset.disk import PARTIAL_SUFFIX, link_anew, write_unused, write_whole
from opvm.dataset.journal import read_decisions, standing
from opvm.dataset.locking import locked
from opvm.dataset.manifest import Manifest, is_dataset, read_manifest
from opvm.dataset.reading import Dataset
from opvm.dataset.status import with_status
from opvm.dataset.tables import Rows, among, encode_table, new_table
from opvm.errors import OpvmError
from opvm.labels.boxes import Box
from opvm.yaml_files import to_yaml

EDITED = "edited"  # the label_origin of a file that someone changed in place
_LITTER = {
    layout.LOCK,
    layout.LOCK_OWNER,
    f".{layout.MANIFEST}{PARTIAL_SUFFIX}",
    ".DS_Store",
    "Thumbs.db",
    "desktop.ini",
}


@contextmanager
def writing(folder: Path, purpose: str, *, create: bool = False) -> Iterator["Writer"]:
    """Lock a dataset, finish what an interrupted writer left, and take in label files edited by hand.

    Nothing that the caller changes counts until it calls `commit`.
    """
    is_new = not folder.exists()
    if create and not is_dataset(folder):
        if folder.is_file() or (folder.is_dir() and any(path.name not in _LITTER for path in folder.iterdir())):
            raise OpvmError(f"{folder} holds other files and is not an opvm dataset. Name a new or empty folder.")
        folder.mkdir(parents=True, exist_ok=True)
    else:
        read_manifest(folder)
    came_to_nothing = False
    try:
        with locked(folder, purpose):
            if not is_dataset(folder):
                _write_manifest(folder, Manifest())
            writer = Writer(Dataset.open(folder))
            writer.repair()
            try:
                yield writer
            finally:
                came_to_nothing = writer.manifest.generation == 0 and not any(map(Path.is_dir, folder.iterdir()))
                if came_to_nothing:
                    (folder / layout.MANIFEST).unlink()
    finally:
        if came_to_nothing and is_new:
            with suppress(OSError):
                (folder / layout.LOCK).unlink(missing_ok=True)
                folder.rmdir()


class Writer:
    """Holds a dataset's next state. Change `manifest` in place, and the tables through the methods."""

    def __init__(self, dataset: Dataset) -> None:
        self.path, self.manifest = dataset.path, dataset.manifest
        self._committed = self.manifest.model_copy(deep=True)
        self._tables = {name: dataset.table(name) for name in self.manifest.tables} | {"pairs": dataset.pairs}
        self._changed: set[str] = set()
        self._relabelled: set[str] = set()
        self._obsolete: list[str] = []
        self._folders: dict[str, Path] = {}

    def table(self, name: str) -> pd.DataFrame:
        return self._tables[name] if name in self._tables else new_table(name)

    @property
    def pairs(self) -> pd.DataFrame:
        return self.table("pairs")

    def snapshot(self) -> Dataset:
        """The next state, as a reader would see it."""
        return Dataset(self.path, self.manifest, self._tables)

    def set_table(self, name: str, table: pd.DataFrame) -> None:
        table = new_table(name, table)
        if name == "pairs":
            table = with_status(table, standing(read_decisions(self.path)))
        if not table.equals(self.table(name)):
            self._tables[name] = table
            self._changed.add(name)

    def add_rows(self, name: str, rows: Rows | pd.DataFrame, *, replacing: "pd.Series[bool] | None" = None) -> None:
        """Append rows, and drop those that `replacing` marks."""
        old = self.table(name) if replacing is None else self.table(name)[~replacing]
        self.set_table(name, pd.concat([old, new_table(name, rows)], ignore_index=True))

    def update_pairs(self, changes: Mapping[str, Mapping[str, Any]]) -> None:
        """Set some columns of some pairs: {id: {column: value}}."""
        pairs = self.pairs.copy()
        places = {pair_id: place for place, pair_id in enumerate(pairs["id"].tolist())}
        for column in set().union(*changes.values()):
            values = pairs[column].to_numpy(object, copy=True)
            for pair_id, change in changes.items():
                if column in change:
                    values[places[pair_id]] = change[column]
            pairs[column] = pd.Series(values, dtype=object)
        self.set_table("pairs", pairs)

    def set_labels(self, labels: Mapping[str, Sequence[Box]], origin: str) -> None:
        """Give pairs their boxes; none means that nothing is there. New classes join the end of the list."""
        rows = [(pair_id, *box) for pair_id, boxes in labels.items() for box in boxes]
        self.manifest.classes = list(dict.fromkeys([*self.manifest.classes, *(row[1] for row in rows)]))
        table = pd.DataFrame(rows, columns=["id", *Box._fields], dtype=object)
        self.add_rows("boxes", table, replacing=among(self.table("boxes")["id"], labels))
        self.update_pairs({pair_id: {"label_origin": origin} for pair_id in labels})
        self._relabelled.update(labels)

    def store(self, folder: layout.ImageFolder, name: str, data: bytes | memoryview) -> str:
        """Write an image that no committed pair uses yet, and give the path for its row. Threads may call this."""
        write_unused(f"{self._made(folder)}/{name}", data)
        return f"{folder}/{name}"

    def store_link(self, folder: layout.ImageFolder, name: str, original: Path) -> str | None:
        """Like `store`, as a hard link. None where the file system allows none."""
        return f"{folder}/{name}" if link_anew(f"{self._made(folder)}/{name}", original) else None

    def replace_image(self, path: str, data: bytes | memoryview) -> None:
        """Give a stored image new content, which takes its place with the next commit. Threads may call this.

        The new file is renamed over the old one, so whatever is linked to the old one stays as it was.
        """
        folder, _, name = path.partition("/")
        if folder not in get_args(layout.ImageFolder) or not name or Path(name).name != name:
            raise OpvmError(f"{self.path}: {path!r} is no image of this dataset. Restore its tables from a copy.")
        waiting = self._replacements(self.manifest.generation + 1) / folder
        waiting.mkdir(parents=True, exist_ok=True)
        write_whole(waiting / name, data, durable=True)

    def withdraw(self, paths: Collection[str]) -> None:
        """Delete stored files at once, as the commit that would have used them will not come."""
        for path in paths:
            (self.path / path).unlink(missing_ok=True)
        for folder in self._folders.values():
            with suppress(OSError):
                folder.rmdir()
        self._folders.clear()

    def discard(self, paths: Collection[str]) -> None:
        """Delete stored files once the commit that stops using them has gone through."""
        self._obsolete += paths

    def commit(self) -> None:
        texts = derived.label_texts(self.table("boxes"), self._relabelled, self.manifest.classes)
        known = self._label_digests()
        stale = {
            pair_id: known.get(pair_id)
            for pair_id, text in texts.items()
            if derived.label_digest(text) != known.get(pair_id)
        }
        if stale:
            self.update_pairs({pair_id: {"label_digest": derived.label_digest(texts[pair_id])} for pair_id in stale})
        if (
            self._changed
            or self.manifest != self._committed
            or self._replacements(self.manifest.generation + 1).exists()
        ):
            manifest = self.manifest.model_copy(update={"generation": self.manifest.generation + 1}, deep=True)
            (self.path / layout.TABLES).mkdir(exist_ok=True)
            for name in sorted(self._changed):
                manifest.tables[name] = layout.table_path(name, manifest.generation)
                write_whole(self.path / manifest.tables[name], encode_table(name, self._tables[name]), durable=True)
            if stale:
                # After a crash, this tells a label file that is merely old from one that someone edited.
                write_whole(self.path / layout.UNFINISHED, json.dumps(stale).encode(), durable=True)
            _write_manifest(self.path, manifest)
            self.manifest.generation, self.manifest.tables = manifest.generation, dict(manifest.tables)
            self._committed = manifest
        self._changed, self._relabelled = set(), set()
        self._settle_replacements()
        on_disk = derived.labels_on_disk(self.path, stale)
        untouched = [id_ for id_ in stale if id_ not in on_disk or derived.label_digest(on_disk[id_]) == stale[id_]]
        self._finish({pair_id: texts[pair_id] for pair_id in untouched})

    def repair(self) -> None:
        self._settle_replacements()
        if self.manifest.generation == 0:
            return
        unfinished = self.path / layout.UNFINISHED
        stale = json.loads(unfinished.read_bytes()) if unfinished.is_file() else {}
        known = self._label_digests()
        on_disk = derived.labels_on_disk(self.path, self.pairs["id"][self.pairs["rgb_path"].notna()].tolist())
        digests = {pair_id: derived.label_digest(data) for pair_id, data in on_disk.items()}
        edited = {
            id_: on_disk[id_] for id_, digest in digests.items() if digest not in (known.get(id_), stale.get(id_))
        }
        lost = [pair_id for pair_id in known if pair_id not in edited and digests.get(pair_id) != known[pair_id]]
        texts = derived.label_texts(self.table("boxes"), lost, self.manifest.classes)
        self._finish(texts)
        if edited:
            self.set_labels(derived.parse_edited(self.path, edited, self.manifest.classes), EDITED)
            self.update_pairs({pair_id: {"label_issue": None} for pair_id in edited})
            self._relabelled.clear()  # the files stay as their editor saved them
        if edited or texts:
            self.update_pairs(
                {id_: {"label_digest": derived.label_digest(data)} for id_, data in (texts | edited).items()}
            )
            self.commit()

    def _made(self, folder: str) -> Path:
        if folder not in self._folders:
            (self.path / folder).mkdir(exist_ok=True)
            self._folders[folder] = self.path / folder
        return self._folders[folder]

    def _replacements(self, generation: int) -> Path:
        return self.path / layout.REPLACEMENTS / str(generation)

    def _settle_replacements(self) -> None:
        """Put the committed ones in place, and drop those whose commit never came."""
        for file in self._replacements(self.manifest.generation).glob("*/[!.]*"):
            file.replace(self._made(file.parent.name) / file.name)
        if (self.path / layout.REPLACEMENTS).exists():
            shutil.rmtree(self.path / layout.REPLACEMENTS)

    def _label_digests(self) -> dict[str, str]:
        labelled = self.pairs[self.pairs["label_digest"].notna()]
        return dict(zip(labelled["id"].tolist(), labelled["label_digest"].tolist(), strict=True))

    def _finish(self, label_texts: Mapping[str, bytes]) -> None:
        """Bring the derived files in line with the committed state, and clear away what it no longer uses."""
        if self.manifest.generation == 0:
            return
        (self.path / layout.LABELS).mkdir(exist_ok=True)
        for pair_id, text in label_texts.items():
            write_whole(f"{self.path}/{layout.label_path(pair_id)}", text)
        (self.path / layout.UNFINISHED).unlink(missing_ok=True)
        # Reviewers need no lock, so their journals may have grown.
        self._tables["pairs"] = with_status(self.pairs, standing(read_decisions(self.path)))
        derived.write_lists(self.path, self.pairs, self.manifest.classes)
        current = {self.path / file for file in self.manifest.tables.values()}
        old_tables = set((self.path / layout.TABLES).glob("*-[0-9]*.parquet")) - current
        for path in [*old_tables, *(self.path / file for file in self._obsolete)]:
            path.unlink(missing_ok=True)
        self._obsolete = []


def _write_manifest(folder: Path, manifest: Manifest) -> None:
    write_whole(folder / layout.MANIFEST, to_yaml(manifest.model_dump(mode="json")).encode(), durable=True)
