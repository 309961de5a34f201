"""Paired visible and thermal detection datasets from drone recordings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opvm.adapters.exporting import export as export
    from opvm.adapters.importing import import_dataset as import_dataset
    from opvm.annotating.handing_out import hand_out as hand_out
    from opvm.annotating.merging import merge as merge
    from opvm.building.build import build as build
    from opvm.building.overlay_folder import register_files as register_files
    from opvm.building.summary import BuildResult as BuildResult
    from opvm.calibration.calibrating import calibrate as calibrate
    from opvm.calibration.rig_file import read_calibration as read_calibration
    from opvm.curation.splits import assign_splits as assign_splits
    from opvm.dataset.reading import Dataset as Dataset
    from opvm.demonstration import demo as demo
    from opvm.errors import BadFileError as BadFileError
    from opvm.errors import OpvmError as OpvmError
    from opvm.flights.telemetry import read_telemetry as read_telemetry
    from opvm.registration.pictures import register as register
    from opvm.registration.pictures import register_rig as register_rig
    from opvm.registration.verdicts import Registration as Registration
    from opvm.review.deciding import decide as decide
    from opvm.review.server import serve as serve
    from opvm.upkeep.aligning import register_dataset as register_dataset
    from opvm.upkeep.checking import check as check
    from opvm.upkeep.deduplicating import dedup as dedup
    from opvm.upkeep.splitting import split as split

# Each name is imported on first use, so that a command loads only the libraries that it needs.
_HOMES = {
    "BadFileError": "errors",
    "BuildResult": "building.summary",
    "Dataset": "dataset.reading",
    "OpvmError": "errors",
    "Registration": "registration.verdicts",
    "assign_splits": "curation.splits",
    "build": "building.build",
    "calibrate": "calibration.calibrating",
    "check": "upkeep.checking",
    "decide": "review.deciding",
    "dedup": "upkeep.deduplicating",
    "demo": "demonstration",
    "export": "adapters.exporting",
    "hand_out": "annotating.handing_out",
    "import_dataset": "adapters.importing",
    "merge": "annotating.merging",
    "read_calibration": "calibration.rig_file",
    "read_telemetry": "flights.telemetry",
    "register": "registration.pictures",
    "register_dataset": "upkeep.aligning",
    "register_files": "building.overlay_folder",
    "register_rig": "registration.pictures",
    "serve": "review.server",
    "split": "upkeep.splitting",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'opvm' has no attribute {name!r}")
    return getattr(import_module(f"opvm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
