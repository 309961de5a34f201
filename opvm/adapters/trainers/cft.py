"""CFT (DocF/multispectral-object-detection), which pairs two sorted lists by position."""

from collections.abc import Mapping

from opvm.adapters.delivery import Delivery
from opvm.adapters.selection import Item, Selection
from opvm.adapters.trainers.yolo_family import label_text, roles
from opvm.yaml_files import to_yaml


def write(selection: Selection, delivery: Delivery) -> None:
    delivery.refuse_in_path("CFT", "/images/")
    class_ids = selection.class_ids

    def one(item: Item) -> None:
        for spectrum, path in (("rgb", item.rgb), ("ir", item.ir)):
            delivery.place(f"{spectrum}/images/{item.split}/{item.id}", delivery.image(path))

    delivery.each(one, selection.items())
    for spectrum in ("rgb", "ir"):
        for item in selection.items(image=spectrum):
            delivery.write(f"{spectrum}/labels/{item.split}/{item.id}.txt", label_text(item, class_ids))
    write_data_yaml(selection, delivery, {"rgb": "rgb/images", "ir": "ir/images"})


def write_data_yaml(selection: Selection, delivery: Delivery, folders: Mapping[str, str]) -> None:
    """The paths are absolute, as CFT reads others from its own working folder."""
    paths = {
        f"{role}_{spectrum}": str(delivery.final / folder / split)
        for role, split in roles(selection).items()
        for spectrum, folder in folders.items()
    }
    delivery.write("data.yaml", to_yaml({**paths, "nc": len(selection.classes), "names": selection.classes}))
