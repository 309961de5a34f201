"""Decoded frames, parked on disk between the stages so that memory stays flat and nothing is decoded twice."""

from dataclasses import dataclass
from pathlib import Path
from threading import Lock

import cv2
import numpy as np

from opvm.arrays import Pixels
from opvm.flights.footage import Footage
from opvm.imaging.thermal import Thermal, thermal_from_array
from opvm.registration.pictures import views_of
from opvm.registration.views import Views

_MOST_BYTES = 2 << 30  # past this, a frame is decoded again when it is needed


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sizes: dict[str, int] = {}
        self._lock = Lock()

    def put(self, name: str, rgb: Pixels, ir: Pixels) -> None:
        with self._lock:
            if sum(self._sizes.values()) > _MOST_BYTES:
                return
            self._sizes[name] = rgb.nbytes + ir.nbytes
        for camera, picture in (("rgb", rgb), ("ir", ir)):
            np.save(self._path(name, camera), picture)

    def get(self, name: str, camera: str) -> Pixels | None:
        return np.load(self._path(name, camera)) if name in self._sizes else None

    def drop(self, name: str) -> None:
        with self._lock:
            self._sizes.pop(name, None)
        for camera in ("rgb", "ir"):
            self._path(name, camera).unlink(missing_ok=True)

    def _path(self, name: str, camera: str) -> Path:
        return self._folder / f"{name}-{camera}.npy"


@dataclass(frozen=True)
class VideoFrames:
    spool: Spool
    name: str
    rgb: Footage
    rgb_frame: int
    ir: Footage
    ir_frame: int

    def thermal(self) -> Thermal:
        values = self.spool.get(self.name, "ir")
        return thermal_from_array(self.ir.thermal(self.ir.frame(self.ir_frame)) if values is None else values)

    def views(self, thermal: Thermal) -> Views:
        return views_of(cv2.cvtColor(self.visible(1)[0], cv2.COLOR_RGB2GRAY), thermal)

    def visible(self, step: float) -> tuple[Pixels, int]:
        picture = self.spool.get(self.name, "rgb")
        return self.rgb.frame(self.rgb_frame).rgb() if picture is None else picture, 1
