"""opvm.yaml: what a dataset holds, and which tables are current."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, StringConstraints

from opvm.calibration.lens import Lens
from opvm.dataset import layout
from opvm.dataset.settings import Settings
from opvm.errors import BadFileError, OpvmError
from opvm.yaml_files import read_yaml, validated

FORMAT_VERSION = 1


class _Entry(BaseModel):
    model_config = ConfigDict(extra="allow")  # keys that a later opvm added are carried along


class Source(_Entry):
    """A flight or an import."""

    kind: str  # "flight", or the importer's name
    location: str = ""  # where it was last read from
    terms: str = ""
    simulated: bool = False
    infrared: Literal["thermal", "near-infrared"] = "thermal"
    labelled_classes: list[str] | None = None  # None: its labels cover every class
    details: dict[str, Any] = {}


class StoredRig(_Entry):
    """A rig as one flight, or a calibration, showed it."""

    aircraft: str  # a serial number, the user's name for it, or else its card's
    source: str  # the flight
    ir_size_wh: tuple[int, int]
    rgb_size_wh: tuple[int, int]
    zoom: str = ""  # what the files say of focal lengths and zoom
    transform: dict[str, float] | None = None  # None while the flight's pairs wait for a rig
    error_px: float | None = None
    pairs: int = 0  # that it was solved from
    calibrated: bool = False
    identified: bool = True  # False: neither its files nor the user said which aircraft it is
    rgb_lens: Lens | None = None  # the visible lens that the written pairs are corrected for


class Manifest(_Entry):
    format: int = FORMAT_VERSION
    generation: int = 0
    classes: list[str] = []
    settings: Settings | None = None
    sources: dict[str, Source] = {}
    rigs: dict[str, StoredRig] = {}
    tables: dict[str, Annotated[str, StringConstraints(pattern=rf"^{layout.TABLES}/[\w-]+\.parquet$")]] = {}


def is_dataset(folder: Path) -> bool:
    return (folder / layout.MANIFEST).is_file()


def read_manifest(folder: Path) -> Manifest:
    if not is_dataset(folder):
        raise OpvmError(
            f"{folder} is not an opvm dataset: it has no {layout.MANIFEST}. "
            "Make one with `opvm build` or `opvm import`."
        )
    path = folder / layout.MANIFEST
    content = read_yaml(path)
    version = content.get("format") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise BadFileError(path, "it states no format version", "Restore it from a copy")
    if version > FORMAT_VERSION:
        cause = f"it is in format version {version}, and this opvm reads up to version {FORMAT_VERSION}"
        raise BadFileError(path, cause, "Upgrade opvm")
    return validated(Manifest, content, path)
