"""ICAFusion: CFT's settings, with one folder of labels for both spectra."""

from opvm.adapters.delivery import Delivery
from opvm.adapters.selection import Item, Selection
from opvm.adapters.trainers.cft import write_data_yaml
from opvm.adapters.trainers.yolo_family import label_text


def write(selection: Selection, delivery: Delivery) -> None:
    delivery.refuse_in_path("ICAFusion", "visible", "infrared")
    class_ids = selection.class_ids

    def one(item: Item) -> None:
        delivery.place(f"visible/{item.split}/{item.id}", delivery.image(item.rgb))
        delivery.place(f"infrared/{item.split}/{item.id}", delivery.image(item.ir))
        delivery.write(f"labels/{item.split}/{item.id}.txt", label_text(item, class_ids))

    delivery.each(one, selection.items())
    write_data_yaml(selection, delivery, {"rgb": "visible", "ir": "infrared"})
