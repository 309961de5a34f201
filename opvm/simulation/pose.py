"""Where the camera is over the flat simulated ground, whose coordinates are metres east and north of a home point."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from opvm.arrays import Floats
from opvm.simulation.aircraft import Aircraft, projected, rotation

HOME_LAT, HOME_LON, HOME_ALTITUDE_M = 46.8, 8.2, 430.0
_METRES_PER_DEGREE = 111_195.0


@dataclass(frozen=True)
class Pose:
    """A camera that looks almost straight down, with the top of its picture towards `yaw_deg` from north."""

    east_m: float
    north_m: float
    height_m: float
    yaw_deg: float
    right_deg: float = 0.0  # the view's tilt towards the picture's right
    down_deg: float = 0.0  # and towards its bottom

    @property
    def lat(self) -> float:
        return HOME_LAT + self.north_m / _METRES_PER_DEGREE

    @property
    def lon(self) -> float:
        return HOME_LON + self.east_m / (_METRES_PER_DEGREE * math.cos(math.radians(HOME_LAT)))

    @property
    def altitude_m(self) -> float:
        return HOME_ALTITUDE_M + self.height_m

    @property
    def gimbal_deg(self) -> tuple[float, float, float]:
        """Yaw, pitch and roll as DJI logs them. Like a real gimbal's, they leave out the sway."""
        return (self.yaw_deg + 180) % 360 - 180, -90.0, 0.0

    def rgb_to_ground(self, aircraft: Aircraft) -> Floats:
        """The homography from visible pixels to metres east and north."""
        cos, sin = math.cos(math.radians(self.yaw_deg)), math.sin(math.radians(self.yaw_deg))
        height = self.height_m
        nadir = np.array(
            [[height * cos, -height * sin, self.east_m], [-height * sin, -height * cos, self.north_m], [0, 0, 1]]
        )
        homography: Floats = nadir @ rotation(self.right_deg, self.down_deg, 0) @ np.linalg.inv(aircraft.rgb_matrix)
        return homography


def ir_to_rgb_between(aircraft: Aircraft, points: ArrayLike, *, ir_pose: Pose, rgb_pose: Pose) -> Floats:
    """Thermal pixels -> visible pixels, when the camera moved between the two exposures."""
    moved = np.linalg.inv(rgb_pose.rgb_to_ground(aircraft)) @ ir_pose.rgb_to_ground(aircraft)
    return projected(moved, aircraft.ir_to_rgb(points))
