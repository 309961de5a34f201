"""DEYOLO, which pairs two sorted folders by position."""

from opvm.adapters.delivery import Delivery
from opvm.adapters.selection import Item, Selection
from opvm.adapters.trainers.yolo_family import label_text, roles
from opvm.yaml_files import to_yaml


def write(selection: Selection, delivery: Delivery) -> None:
    class_ids = selection.class_ids

    def one(item: Item) -> None:
        delivery.place(f"images/vis_{item.split}/{item.id}", delivery.image(item.rgb))
        delivery.place(f"images/Ir_{item.split}/{item.id}", delivery.image(item.ir))
        delivery.write(f"labels/vis_{item.split}/{item.id}.txt", label_text(item, class_ids))

    delivery.each(one, selection.items())
    settings: dict[str, object] = {"path": str(delivery.final)}
    for role, split in roles(selection).items():
        settings |= {role: f"images/vis_{split}", f"{role}2": f"images/Ir_{split}"}
    delivery.write("data.yaml", to_yaml(settings | {"names": dict(enumerate(selection.classes))}))
