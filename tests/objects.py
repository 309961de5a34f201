"""Drawn pairs whose ground is aligned, and whose cars lie apart by a known offset."""

import cv2
import numpy as np
from PIL import Image

SIZE = (400, 320)
CARS = np.array([[60, 50, 100, 74], [250, 90, 290, 114], [150, 220, 190, 244]], float)


def draw_pair(xyxy, offsets, seed=0):
    """Grey images with opposite contrast. The boxes are those of the visible one."""
    rng = np.random.default_rng(seed)
    ground = np.full(SIZE[::-1], 120, np.uint8)
    for _ in range(250):
        corners = rng.integers(0, SIZE) + rng.integers(-25, 25, (3, 2))
        cv2.fillPoly(ground, [corners.astype(np.int32)], int(rng.integers(80, 160)), cv2.LINE_AA)
    rgb, ir = ground.copy(), 255 - ground
    for box, (dx, dy) in zip(xyxy, offsets, strict=True):
        _draw_car(rgb, np.asarray(box), 230, 30)
        _draw_car(ir, np.add(box, [dx, dy] * 2), 20, 210)
    noisy = (cv2.GaussianBlur(image, (0, 0), 0.7) + rng.normal(0, 2, image.shape) for image in (rgb, ir))
    return tuple(image.clip(0, 255).astype(np.uint8) for image in noisy)


def _draw_car(image, box, body, windows):
    corner, sides = box[:2], box[2:] - box[:2]
    outline = [(0, 0.2), (0.15, 0), (1, 0), (1, 1), (0.15, 1), (0, 0.8)]
    glass = [(0.25, 0.15), (0.45, 0.3), (0.45, 0.7), (0.25, 0.85)], [(0.7, 0.3), (0.85, 0.2), (0.85, 0.8), (0.7, 0.7)]
    for shape, level in ((outline, body), (glass[0], windows), (glass[1], windows)):
        cv2.fillPoly(image, [np.int32(16 * (corner + sides * shape))], level, cv2.LINE_AA, 4)


def label_text(xyxy):
    rows = np.hstack([(xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]]) / (SIZE * 2)
    return "".join("0 {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*row) for row in rows)


def write_source(folder, offsets_by_name, *, labelled_on="rgb"):
    """A folder to import, with the three CARS in each pair."""
    for name in ("visible", "thermal", "labels"):
        (folder / name).mkdir(parents=True)
    (folder / "labels/classes.txt").write_text("car\n")
    for seed, (name, offsets) in enumerate(offsets_by_name.items()):
        for side, image in zip(("visible", "thermal"), draw_pair(CARS, offsets, seed), strict=True):
            Image.fromarray(image).save(folder / side / f"{name}.png")
        drawn = CARS + np.tile(offsets, 2) if labelled_on == "ir" else CARS
        (folder / f"labels/{name}.txt").write_text(label_text(drawn))
    return folder
