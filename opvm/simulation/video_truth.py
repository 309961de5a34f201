"""What is true of a simulated pair of videos."""

import math
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from fractions import Fraction
from pathlib import Path
from typing import TypeVar

from numpy.typing import ArrayLike

from opvm.arrays import Floats
from opvm.simulation.aircraft import Aircraft, projected
from opvm.simulation.cameras import Box, boxes_seen, digital_zoom
from opvm.simulation.flight import Flight
from opvm.simulation.overlay import NO_OVERLAY, Overlay, readout_at
from opvm.simulation.pose import ir_to_rgb_between
from opvm.simulation.town import Town

Seconds = TypeVar("Seconds", float, Floats)


@dataclass(frozen=True, eq=False)
class VideoTruth:
    """Times are seconds on each video's own clock, where frame n is at n / rate."""

    rgb_path: Path
    ir_path: Path
    aircraft: Aircraft
    start: datetime
    offset_s: float
    drift: float
    rgb_rate: Fraction
    ir_rate: Fraction
    freezes: tuple[tuple[float, float], ...]  # start and length, on the thermal clock
    flight: Flight = field(repr=False)  # its `pose_at` and `leg_at` take the visible clock
    town: Town = field(repr=False)
    rgb_overlay: Overlay = NO_OVERLAY
    ir_overlay: Overlay = NO_OVERLAY

    @property
    def rgb_log_path(self) -> Path:
        return self.rgb_path.with_suffix(".SRT")

    @property
    def ir_log_path(self) -> Path:
        return self.ir_path.with_suffix(".SRT")

    def rgb_time_of(self, ir_time_s: Seconds) -> Seconds:
        """The same instant on the visible clock."""
        return ir_time_s * self.drift + self.offset_s

    def exposed_at(self, ir_time_s: float) -> float:
        """When the picture that the thermal video shows at this time was taken: earlier, during a freeze."""
        for start_s, length_s in sorted(self.freezes, reverse=True):
            if start_s < ir_time_s < start_s + length_s:
                ir_time_s = float(math.floor(start_s * self.ir_rate + 1e-9) / self.ir_rate)
        return ir_time_s

    def is_frozen(self, ir_time_s: float) -> bool:
        return self.exposed_at(ir_time_s) != ir_time_s

    def ir_zoom_at(self, ir_time_s: float) -> float:
        """Of the image that the thermal video shows at this time."""
        return self.flight.zoom_at(self.rgb_time_of(self.exposed_at(ir_time_s)))[1]

    def readout_at(self, rgb_time_s: float) -> tuple[str, ...]:
        """The overlays' changing text. It runs on through a freeze."""
        return readout_at(self.start + timedelta(seconds=rgb_time_s), self.flight.pose_at(rgb_time_s))

    def ir_to_rgb(self, points: ArrayLike, rgb_time_s: float, ir_time_s: float) -> Floats:
        """(N, 2) ground points in the thermal frame at one time -> in the visible frame at another, exactly."""
        ir_pose = self.flight.pose_at(self.rgb_time_of(self.exposed_at(ir_time_s)))
        on_sensor = projected(digital_zoom(self.aircraft.ir_size_wh, 1 / self.ir_zoom_at(ir_time_s)), points)
        aircraft, rgb_pose = self._aircraft_at(rgb_time_s), self.flight.pose_at(rgb_time_s)
        return ir_to_rgb_between(aircraft, on_sensor, ir_pose=ir_pose, rgb_pose=rgb_pose)

    def rgb_to_ground(self, points: ArrayLike, rgb_time_s: float) -> Floats:
        """(N, 2) visible pixels -> metres east and north of the home point."""
        return projected(self.flight.pose_at(rgb_time_s).rgb_to_ground(self._aircraft_at(rgb_time_s)), points)

    def boxes_at(self, rgb_time_s: float) -> tuple[Box, ...]:
        pose, town_time_s = self.flight.pose_at(rgb_time_s), self.flight.town_time_at(rgb_time_s)
        bounds = self.rgb_overlay.bounds(self.aircraft.rgb_size_wh)
        return boxes_seen(self.town, self._aircraft_at(rgb_time_s), pose, town_time_s, bounds)

    def _aircraft_at(self, rgb_time_s: float) -> Aircraft:
        return self.aircraft.zoomed(self.flight.zoom_at(rgb_time_s)[0])
