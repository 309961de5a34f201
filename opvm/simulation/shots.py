"""A photo survey over the simulated town."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta

import numpy as np
from numpy.typing import ArrayLike

from opvm.arrays import Floats, Pixels
from opvm.simulation.aircraft import Aircraft
from opvm.simulation.cameras import Box, ThermalCamera, VisibleCamera, automatic_span, boxes_seen, white_hot
from opvm.simulation.card import START
from opvm.simulation.lighting import Lighting, check_lighting
from opvm.simulation.overlay import NO_OVERLAY, Overlay, readout_at
from opvm.simulation.pose import Pose, ir_to_rgb_between
from opvm.simulation.shapes import placed
from opvm.simulation.town import Town

_SHOTS_A_LINE = 8
_SHOT_INTERVAL_S = 5.0


@dataclass(frozen=True, eq=False)
class Shot:
    """A visible and a thermal photo, with the truth about them."""

    rgb: Pixels = field(repr=False)  # uint8, RGB order
    ir: Pixels = field(repr=False)  # uint16, hundredths of a kelvin
    boxes: tuple[Box, ...] = field(repr=False)
    lighting: Lighting
    time_s: float  # since the first shot
    aircraft: Aircraft
    pose: Pose
    ir_pose: Pose  # the exposures are not simultaneous, and the gimbal has play
    rgb_overlay: Overlay = NO_OVERLAY
    ir_overlay: Overlay = NO_OVERLAY
    readout: tuple[str, ...] = ()  # the overlays' changing text
    clean_ir: Pixels | None = field(default=None, repr=False)  # `ir` before its overlay, if it has one

    @property
    def ir_8bit(self) -> Pixels:
        """The white-hot image of the camera's JPEG: grey, or RGB under coloured ink."""
        values = self.ir if self.clean_ir is None else self.clean_ir
        return self.ir_overlay.on(white_hot(values, *automatic_span(values)), self.readout)

    @property
    def lat(self) -> float:
        return self.pose.lat

    @property
    def lon(self) -> float:
        return self.pose.lon

    @property
    def height_m(self) -> float:
        return self.pose.height_m

    def ir_to_rgb(self, points: ArrayLike) -> Floats:
        """(N, 2) x, y in `ir` -> in `rgb`, exactly, with this shot's play."""
        return ir_to_rgb_between(self.aircraft, points, ir_pose=self.ir_pose, rgb_pose=self.pose)


def simulate_shots(
    count: int,
    *,
    seed: int = 0,
    aircraft: Aircraft | None = None,
    play_px: float = 0.3,
    lighting: Sequence[Lighting] | None = None,
    height_m: float = 60.0,
    step_m: float = 50.0,
    rgb_overlay: Overlay = NO_OVERLAY,
    ir_overlay: Overlay = NO_OVERLAY,
) -> list[Shot]:
    """Shots `step_m` apart on survey lines. By default their thermal views do not overlap.

    The seed picks the town. Each shot's thermal view is off the rig's by a random `play_px` thermal pixels (one
    standard deviation) along each axis. `lighting` has an entry for each shot, and is "day" if left out.
    """
    aircraft = aircraft or Aircraft()
    lightings: Sequence[Lighting] = ["day"] * count if lighting is None else lighting
    if len(lightings) != count:
        raise ValueError(f"lighting has {len(lightings)} entries for {count} shots")
    for entry in lightings:
        check_lighting(entry)
    path_rng, rgb_rng, ir_rng = np.random.default_rng([seed, 2]).spawn(3)
    town = Town(seed)
    visible, thermal = VisibleCamera(town, aircraft, height_m, rgb_rng), ThermalCamera(town, aircraft, height_m, ir_rng)
    course_deg = path_rng.uniform(12, 33)
    shots = []
    for index, light in enumerate(lightings):
        line, place = divmod(index, _SHOTS_A_LINE)
        along = _SHOTS_A_LINE - 1 - place if line % 2 else place
        east, north = placed(np.array([1.8 * line, along]) * step_m, (0, 0), -math.radians(course_deg)).tolist()
        climb, veer, right, down = path_rng.normal(0, [0.006 * height_m, 2, 0.5, 0.5]).tolist()
        pose = Pose(east, north, height_m + climb, course_deg + 180 * (line % 2) + veer, right, down)
        play = np.degrees(path_rng.normal(0, 1, 2) * play_px / aircraft.ir_focal_px).tolist()
        ir_pose = replace(pose, right_deg=right + play[0], down_deg=down + play[1])
        time_s = index * _SHOT_INTERVAL_S
        rgb = visible.picture(pose, light, time_s=time_s, town_time_s=time_s)
        ir = np.rint(100 * (thermal.celsius(ir_pose, town_time_s=time_s, lighting=light) + 273.15)).astype(np.uint16)
        boxes = boxes_seen(town, aircraft, pose, time_s, rgb_overlay.bounds(aircraft.rgb_size_wh))
        shots.append(_overlaid(Shot(rgb, ir, boxes, light, time_s, aircraft, pose, ir_pose), rgb_overlay, ir_overlay))
    return shots


def _overlaid(shot: Shot, rgb_overlay: Overlay, ir_overlay: Overlay) -> Shot:
    readout = readout_at(START + timedelta(seconds=shot.time_s), shot.pose)
    shot = replace(shot, rgb=rgb_overlay.on(shot.rgb, readout), rgb_overlay=rgb_overlay, readout=readout)
    if ir_overlay == NO_OVERLAY:
        return shot
    ir = ir_overlay.on_values(shot.ir, automatic_span(shot.ir).tolist(), readout)
    return replace(shot, ir=ir, ir_overlay=ir_overlay, clean_ir=shot.ir)
