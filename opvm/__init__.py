"""Paired visible and thermal detection datasets from drone recordings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opvm.building.build import build as build
    from opvm.dataset.reading import Dataset as Dataset
    from opvm.errors import BadFileError as BadFileError
    from opvm.errors import OpvmError as OpvmError
    from opvm.flights.telemetry import read_telemetry as read_telemetry
    from opvm.registration.pictures import register as register
    from opvm.registration.pictures import register_rig as register_rig
    from opvm.registration.verdicts import Registration as Registration
    from opvm.review.deciding import decide as decide

# Each name is imported on first use, so that a command loads only the libraries that it needs.
_HOMES = {
    "BadFileError": "errors",
    "Dataset": "dataset.reading",
    "OpvmError": "errors",
    "Registration": "registration.verdicts",
    "build": "building.build",
    "decide": "review.deciding",
    "read_telemetry": "flights.telemetry",
    "register": "registration.pictures",
    "register_rig": "registration.pictures",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'opvm' has no attribute {name!r}")
    return getattr(import_module(f"opvm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
