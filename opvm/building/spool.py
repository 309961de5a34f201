"""Decoded frames, parked on disk between the stages so that memory stays flat and nothing is decoded twice."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opvm.arrays import Pixels
from opvm.flights.footage import Footage
from opvm.imaging.scene_mask import Masks
from opvm.imaging.thermal import Thermal, thermal_from_array
from opvm.registration.pictures import views_of
from opvm.registration.views import Views

FLIGHT_BYTES = 2 << 30  # past this, a frame is decoded again when it is needed
_LEFT_FREE_BYTES = 2 << 30


@dataclass(frozen=True)
class VideoFrames:
    rgb: Footage
    rgb_frame: int
    ir: Footage
    ir_frame: int
    spool: Path | None = None  # a folder for one recording

    @property
    def masks(self) -> Masks:
        return Masks(self.rgb.mask, self.ir.mask)

    def thermal(self) -> Thermal:
        values = self._parked("ir")
        if values is None:
            values = self.ir.thermal(self.ir.frame(self.ir_frame))
        return thermal_from_array(self.ir.mask.painted_out(values))

    def views(self, thermal: Thermal) -> Views:
        return views_of(self._visible(), thermal, self.masks)

    def visible(self, step: float) -> tuple[Pixels, int]:
        return self.rgb.mask.painted_out(self._visible()), 1

    def park(self, rgb: Pixels, ir: Pixels) -> None:
        """Only to save time, so it never takes the room that the dataset needs."""
        if shutil.disk_usage(self._path("rgb").parent).free > _LEFT_FREE_BYTES:
            np.save(self._path("rgb"), rgb)
            np.save(self._path("ir"), ir)

    def unpark(self) -> None:
        for camera in ("rgb", "ir"):
            self._path(camera).unlink(missing_ok=True)

    def _visible(self) -> Pixels:
        picture = self._parked("rgb")
        return self.rgb.frame(self.rgb_frame).rgb() if picture is None else picture

    def _parked(self, camera: str) -> Pixels | None:
        with suppress(FileNotFoundError, EOFError, ValueError):  # never parked, or cut off
            return np.load(self._path(camera)) if self.spool else None
        return None

    def _path(self, camera: str) -> Path:
        assert self.spool
        return self.spool / f"{self.rgb_frame}-{camera}.npy"
