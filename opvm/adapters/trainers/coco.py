"""COCO: a JSON file a split, whose file names hold for both spectra's folders."""

import json

from opvm.adapters.delivery import Delivery
from opvm.adapters.selection import Item, Selection
from opvm.labels.boxes import ImageLabels
from opvm.labels.coco import format_coco


def write(selection: Selection, delivery: Delivery) -> None:
    def one(item: Item) -> ImageLabels:
        rgb, ir = delivery.twins(item)
        delivery.place(f"images/{item.split}/{item.id}", rgb)
        delivery.place(f"infrared/{item.split}/{item.id}", ir)
        return ImageLabels(item.id + rgb.suffix, item.boxes, item.size_wh)

    for split in selection.splits:
        content = format_coco(delivery.each(one, selection.items(split)), selection.classes)
        delivery.write(f"annotations/instances_{split}.json", json.dumps(content))
