"""Pascal VOC, with the thermal images beside the visible ones."""

from opvm.adapters.delivery import Delivery
from opvm.adapters.selection import Item, Selection
from opvm.labels.voc import format_voc


def write(selection: Selection, delivery: Delivery) -> None:
    def one(item: Item) -> str:
        rgb, ir = delivery.twins(item)
        delivery.place(f"JPEGImages/{item.id}", rgb)
        delivery.place(f"infrared/{item.id}", ir)
        delivery.write(f"Annotations/{item.id}.xml", format_voc(item.id + rgb.suffix, item.size_wh, item.boxes))
        return f"{item.id}\n"

    for split in selection.splits:
        delivery.write(f"ImageSets/Main/{split}.txt", "".join(delivery.each(one, selection.items(split))))
    delivery.write("classes.txt", "".join(f"{name}\n" for name in selection.classes))
