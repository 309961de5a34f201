"""Paired visible and thermal detection datasets from drone recordings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opvm.adapters.exporting import export as export
    from opvm.building.outcome import BuildResult as BuildResult
    from opvm.calibration.calibrating import calibrate as calibrate
    from opvm.calibration.rig_file import read_calibration as read_calibration
    from opvm.curation.splits import assign_splits as assign_splits
    from opvm.dataset.reading import Dataset as Dataset
    from opvm.demonstration import demo as demo
    from opvm.errors import BadFileError as BadFileError
    from opvm.errors import OpvmError as OpvmError
    from opvm.flights.telemetry import read_telemetry as read_telemetry
    from opvm.operations.align import register_dataset as register_dataset
    from opvm.operations.build import build as build
    from opvm.operations.dedup import dedup as dedup
    from opvm.operations.hand_out import hand_out as hand_out
    from opvm.operations.importing import import_dataset as import_dataset
    from opvm.operations.merge import merge as merge
    from opvm.operations.overlay_folder import register_files as register_files
    from opvm.operations.split import split as split
    from opvm.registration.pictures import register as register
    from opvm.registration.pictures import register_rig as register_rig
    from opvm.registration.results import Registration as Registration
    from opvm.review.deciding import decide as decide
    from opvm.review.server import serve as serve
    from opvm.upkeep.checking import check as check

# Each name is imported on first use, so that a command loads only the libraries that it needs.
_HOMES = {
    "BadFileError": "errors",
    "BuildResult": "building.outcome",
    "Dataset": "dataset.reading",
    "OpvmError": "errors",
    "Registration": "registration.results",
    "assign_splits": "curation.splits",
    "build": "operations.build",
    "calibrate": "calibration.calibrating",
    "check": "upkeep.checking",
    "decide": "review.deciding",
    "dedup": "operations.dedup",
    "demo": "demonstration",
    "export": "adapters.exporting",
    "hand_out": "operations.hand_out",
    "import_dataset": "operations.importing",
    "merge": "operations.merge",
    "read_calibration": "calibration.rig_file",
    "read_telemetry": "flights.telemetry",
    "register": "registration.pictures",
    "register_dataset": "operations.align",
    "register_files": "operations.overlay_folder",
    "register_rig": "registration.pictures",
    "serve": "review.server",
    "split": "operations.split",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'opvm' has no attribute {name!r}")
    return getattr(import_module(f"opvm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
