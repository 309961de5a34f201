"""The two cameras: pictures of the town from a pose, and the boxes that belong to them."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from opvm.arrays import Floats, Pixels, Size
from opvm.simulation.aircraft import Aircraft, projected
from opvm.simulation.ground import LEVELS_PER_KELVIN, Ground
from opvm.simulation.lighting import Lighting, lit
from opvm.simulation.pose import Pose
from opvm.simulation.shapes import Area
from opvm.simulation.town import Town

_NOISE_SLACK = 64  # a sheet of noise is made once, and each frame takes another window of it
_IR_BLUR_PX = 0.75
_IR_NOISE_KELVIN = 0.09
_RGB_BLUR_PX = 0.45


@dataclass(frozen=True)
class Box:
    """A "pedestrian" or a "vehicle" in visible pixels, cut to the picture. It is there whatever the lighting."""

    label: str
    xyxy: tuple[float, float, float, float]


class VisibleCamera:
    def __init__(self, town: Town, aircraft: Aircraft, height_m: float, rng: np.random.Generator) -> None:
        self._town, self._aircraft, self._rng = town, aircraft, rng
        texel_m = _texel_m(aircraft, height_m)
        blur_texels = _RGB_BLUR_PX * height_m / aircraft.rgb_focal_px / texel_m
        self._ground = Ground(town, texel_m, thermal=False, blur_texels=blur_texels)
        width, height = aircraft.rgb_size_wh
        self._noise = rng.integers(0, 64, (height + _NOISE_SLACK, width + _NOISE_SLACK, 3), np.uint8)
        self._smoke_seed = int(rng.integers(2**32))

    def picture(self, pose: Pose, lighting: Lighting, *, time_s: float, town_time_s: float) -> Pixels:
        """8-bit RGB. `time_s` moves the smoke, and `town_time_s` the people and cars."""
        size_wh, to_ground = self._aircraft.rgb_size_wh, pose.rgb_to_ground(self._aircraft)
        area = _footprint(to_ground, size_wh)
        picture: Pixels
        if lighting == "night":
            picture = np.zeros((*size_wh[::-1], 3), np.uint8)
        else:
            sheet, to_sheet = self._ground.map_of(area, town_time_s)
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            picture = cv2.warpPerspective(sheet, to_sheet @ to_ground, size_wh, flags=flags)
        lamps = [lamp for index in self._town.blocks_in(area) for lamp in self._town.block(*index).lamps]
        lamps_px = projected(np.linalg.inv(to_ground), lamps)
        picture = lit(picture, lighting, lamps_px=lamps_px, smoke_seed=self._smoke_seed, time_s=time_s)
        gain = 0.16 if lighting in ("dusk", "night") else 0.07
        return cv2.addWeighted(picture, 1, _window(self._noise, self._rng), gain, -31.5 * gain)


class ThermalCamera:
    def __init__(self, town: Town, aircraft: Aircraft, height_m: float, rng: np.random.Generator) -> None:
        self._aircraft, self._rng = aircraft, rng
        texel_m = _texel_m(aircraft, height_m)
        self._ground = Ground(town, texel_m, thermal=True)
        self._blur_texels = _IR_BLUR_PX * height_m / aircraft.ir_focal_px / texel_m
        self._in_rgb = ir_pixels_in_rgb(aircraft)
        self._border = np.vstack([self._in_rgb[[0, -1]].reshape(-1, 2), self._in_rgb[:, [0, -1]].reshape(-1, 2)])
        width, height = aircraft.ir_size_wh
        self._noise = _IR_NOISE_KELVIN * rng.standard_normal((height + _NOISE_SLACK, width + _NOISE_SLACK), np.float32)
        self._stripes = 0.4 * _IR_NOISE_KELVIN * rng.standard_normal(width, np.float32)

    def celsius(self, pose: Pose, *, town_time_s: float) -> Floats:
        """The temperature that each pixel reads."""
        to_ground = pose.rgb_to_ground(self._aircraft)
        area = Area.around(projected(to_ground, self._border))
        sheet, to_sheet = self._ground.map_of(area, town_time_s)
        # The optics' blur comes before the sampling, so nothing aliases.
        blurred = cv2.GaussianBlur(sheet.astype(np.float32), (0, 0), self._blur_texels)
        where = cv2.perspectiveTransform(self._in_rgb, to_sheet @ to_ground)
        levels = cv2.remap(blurred, where, None, cv2.INTER_LINEAR)
        celsius: Floats = levels / LEVELS_PER_KELVIN + _window(self._noise, self._rng) + self._stripes
        return celsius


def white_hot(values: Pixels, low: float, high: float) -> Pixels:
    """The 8-bit picture that a thermal camera makes with its gain set to this span."""
    return cv2.convertScaleAbs(np.maximum(values - np.float32(low), 0), alpha=255 / (high - low))


def automatic_span(values: Pixels) -> Floats:
    """The span that an automatic gain settles on, with some room for what is hottest."""
    low, high = np.percentile(values[::8, ::8], [0.5, 99.5])
    return np.array([low - 0.05 * (high - low), high + 0.15 * (high - low)])


def boxes_seen(town: Town, aircraft: Aircraft, pose: Pose, town_time_s: float) -> tuple[Box, ...]:
    """Everyone whose middle is in the visible picture."""
    to_ground = pose.rgb_to_ground(aircraft)
    area, to_rgb = _footprint(to_ground, aircraft.rgb_size_wh), np.linalg.inv(to_ground)
    parked = [vehicle for index in town.blocks_in(area) for vehicle in town.block(*index).parked]
    far_corner = np.array(aircraft.rgb_size_wh) - 0.5
    boxes = []
    for actor in parked + town.moving_in(area, town_time_s):
        outline = projected(to_rgb, actor.outline)
        corners = np.array([outline.min(0), outline.max(0)])
        if np.all((corners.mean(0) > -0.5) & (corners.mean(0) < far_corner)):
            left, top, right, bottom = np.clip(corners, -0.5, far_corner).ravel().tolist()
            boxes.append(Box(actor.label, (left, top, right, bottom)))
    return tuple(boxes)


def _texel_m(aircraft: Aircraft, height_m: float) -> float:
    return height_m / max(aircraft.rgb_focal_px, aircraft.ir_focal_px)


def _footprint(to_ground: Floats, size_wh: Size) -> Area:
    return Area.around(projected(to_ground, Area(0, 0, *size_wh).outline - 0.5))


@lru_cache(4)
def ir_pixels_in_rgb(aircraft: Aircraft) -> Pixels:
    grid = np.dstack(np.meshgrid(*(np.arange(side) for side in aircraft.ir_size_wh)))
    return aircraft.ir_to_rgb(grid).reshape(grid.shape).astype(np.float32)


def _window(noise: Pixels, rng: np.random.Generator) -> Pixels:
    top, left = rng.integers(0, _NOISE_SLACK, 2)
    return noise[top : top - _NOISE_SLACK, left : left - _NOISE_SLACK]
