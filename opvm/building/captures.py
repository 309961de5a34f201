"""A visible and a thermal frame of one moment, whether they are photos or come from video."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from opvm.arrays import Pixels
from opvm.imaging.scene_mask import Masks
from opvm.imaging.stills import read_thermal, read_visible
from opvm.imaging.thermal import Thermal
from opvm.registration.lag import CameraMotion
from opvm.registration.pictures import views_of
from opvm.registration.views import Views


class Frames(Protocol):
    """Pixels, read when asked for. Each method may raise BadFileError, and threads may call them.

    Thin graphics are painted out of `thermal` and `visible`.
    """

    @property
    def masks(self) -> Masks | None: ...

    def thermal(self) -> Thermal: ...

    def views(self, thermal: Thermal) -> Views: ...

    def visible(self, step: float) -> tuple[Pixels, int]:
        """RGB with the detail for samples `step` pixels apart, and by how much it is reduced."""


@dataclass(frozen=True)
class Cameras:
    aircraft: str
    zoom: str  # what the files say of focal lengths and zoom
    is_identified: bool = field(default=True, compare=False)  # by a serial number in the files, or by the user


@dataclass(frozen=True)
class Capture:
    row: dict[str, Any]  # its columns so far
    cameras: Cameras
    frames: Frames
    motion: CameraMotion | None = None  # of a video frame


@dataclass(frozen=True)
class PhotoFrames:
    rgb: Path
    ir: Path
    masks: Masks | None = None

    def thermal(self) -> Thermal:
        thermal = read_thermal(self.ir)
        return replace(thermal, values=self.masks.ir.painted_out(thermal.values)) if self.masks else thermal

    def views(self, thermal: Thermal) -> Views:
        return views_of(self.rgb, thermal, self.masks)

    def visible(self, step: float) -> tuple[Pixels, int]:
        shrink = next(shrink for shrink in (8, 4, 2, 1) if shrink <= step or shrink == 1)
        image = read_visible(self.rgb, shrink=shrink)
        return self.masks.rgb.painted_out(image) if self.masks else image, shrink
