"""What a build tells the user about borders and on-screen graphics."""

from collections import Counter
from collections.abc import Iterable, Iterator

from opvm.imaging.scene_mask import Graphic, Masks
from opvm.registration.framing import Framing

_CAMERAS = ("visible", "thermal")


def mask_notes(source: str, written: Iterable[tuple[Framing, Masks | None]]) -> Iterator[str]:
    found: dict[str, Counter[str]] = {camera: Counter() for camera in _CAMERAS}
    for framing, masks in written:
        transform = framing.transform
        scenes = (transform.rgb_scene, transform.rgb_size_wh), (transform.ir_scene, transform.ir_size_wh)
        for camera, (bounds, size) in zip(_CAMERAS, scenes, strict=True):
            if bounds != (0, 0, *size):
                found[camera]["a border (cropped)"] += 1
        for camera, mask in zip(_CAMERAS, masks or (), strict=False):
            if mask.has(Graphic.STROKE | Graphic.TEXT):
                found[camera]["burnt-in text or lines (painted out)"] += 1
            if mask.has(Graphic.SOLID):
                outcome = "left in, since a crop would lose too much" if framing.shows_solids else "cropped"
                found[camera][f"a logo or colour bar ({outcome})"] += 1
    for camera, counts in found.items():
        if counts:
            yield f"{source}: the {camera} images have {'; '.join(counts)}."
