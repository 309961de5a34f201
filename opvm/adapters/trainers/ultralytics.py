"""Stock Ultralytics: one spectrum, or both as a TIFF of four pages."""

from typing import Literal

import cv2

from opvm.adapters.delivery import Delivery, Image
from opvm.adapters.selection import Item, Selection
from opvm.adapters.trainers.yolo_family import label_text, roles
from opvm.upkeep.stored import read_stored
from opvm.yaml_files import to_yaml


def write(
    selection: Selection, delivery: Delivery, *, view: Literal["rgb", "ir", "both"] = "rgb", oriented: bool = False
) -> None:
    class_ids = selection.class_ids

    def one(item: Item) -> None:
        image = _four_pages(item) if view == "both" else delivery.image(item.rgb if view == "rgb" else item.ir)
        delivery.place(f"images/{item.split}/{item.id}", image)
        delivery.write(f"labels/{item.split}/{item.id}.txt", label_text(item, class_ids, oriented=oriented))

    delivery.each(one, selection.items(image=None if view == "both" else view))
    folders = {role: f"images/{split}" for role, split in roles(selection).items()}
    channels = {"channels": 4} if view == "both" else {}
    delivery.write("data.yaml", to_yaml({**folders, **channels, "names": dict(enumerate(selection.classes))}))


def _four_pages(item: Item) -> Image:
    """Red, green, blue and thermal. Ultralytics ignores every page after one in colour, and reorders none of four."""
    pages = [*cv2.split(read_stored(item.rgb)), read_stored(item.ir, grey=True)]
    return Image(item.rgb, ".tiff", cv2.imencodemulti(".tiff", pages)[1].data, False)
