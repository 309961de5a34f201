"""YOLOv11-RGBT, which finds the infrared image by replacing every `visible` in the other's path."""

from opvm.adapters.delivery import Delivery
from opvm.adapters.selection import Item, Selection
from opvm.adapters.trainers.yolo_family import label_text, roles
from opvm.yaml_files import to_yaml


def write(selection: Selection, delivery: Delivery) -> None:
    delivery.refuse_in_path("YOLOv11-RGBT", "visible")
    class_ids = selection.class_ids

    def one(item: Item) -> None:
        name, (rgb, ir) = item.id.replace("visible", "vis"), delivery.twins(item)
        delivery.place(f"{item.split}/visible/images/{name}", rgb)
        delivery.place(f"{item.split}/infrared/images/{name}", ir)
        delivery.write(f"{item.split}/visible/labels/{name}.txt", label_text(item, class_ids))

    delivery.each(one, selection.items())
    folders = {role: f"{split}/visible/images" for role, split in roles(selection).items()}
    names = dict(enumerate(selection.classes))
    delivery.write("data.yaml", to_yaml({"path": str(delivery.final), **folders, "names": names}))
    selection.notes.append("Train with use_simotm=RGBT and channels=4, or use_simotm=RGBRGB6C and channels=6.")
