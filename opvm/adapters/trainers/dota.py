"""DOTA as mmrotate reads it: oriented boxes, and images that must be PNG."""

from opvm.adapters.delivery import Delivery
from opvm.adapters.selection import Item, Selection
from opvm.labels.dota import dota_name, format_dota


def write(selection: Selection, delivery: Delivery) -> None:
    def one(item: Item) -> None:
        delivery.place(f"{item.split}/images/{item.id}", delivery.image(item.rgb, as_png=True))
        delivery.place(f"{item.split}/infrared/{item.id}", delivery.image(item.ir, as_png=True))
        delivery.write(f"{item.split}/labelTxt/{item.id}.txt", format_dota(item.boxes, item.size_wh))

    delivery.each(one, selection.items())
    delivery.write("classes.txt", "".join(f"{dota_name(name)}\n" for name in selection.classes))
