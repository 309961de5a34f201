"""Giving annotators' boxes the dataset's classes, by name."""

from collections import Counter
from collections.abc import Sequence

from opvm.annotating.batches import Batch
from opvm.errors import OpvmError
from opvm.labels.class_maps import ClassMap
from opvm.labels.yolo import UNLISTED_ID

_MOST_DECLARED = 20  # a longer list is a tool's or a benchmark's, of which only the used names are meant
_STOCK_NAME = "meatballs"  # marks the list that LabelImg comes with


def refuse_unlisted_ids(batches: Sequence[Batch]) -> None:
    sheets = (sheet for batch in batches for sheet in batch.sheets.values())
    if rows := [row for sheet in sheets for row in sheet.bad_rows if row.cause == UNLISTED_ID]:
        others = f", nor is it in {len(rows) - 1:,} more rows" if rows[1:] else ""
        raise OpvmError(
            f"{rows[0]}{others}. LabelImg shortens classes.txt when it is started without it: "
            "restore the list that the labels were drawn with. Nothing was merged."
        )


def match_classes(batches: Sequence[Batch], own: Sequence[str], class_map: ClassMap) -> tuple[list[str], Counter[str]]:
    """Rename the boxes in place. Gives the dataset's classes from now on, and the dropped boxes by name."""
    used = [{box.label: sheet.file for sheet in batch.sheets.values() for box in sheet.boxes} for batch in batches]
    classes = ClassMap().with_classes(own or class_map.classes)
    targets: dict[str, str | None] = {}
    for batch, files in zip(batches, used, strict=True):
        declared = [name for name in batch.classes if name]
        is_meant = not own and len(declared) <= _MOST_DECLARED and _STOCK_NAME not in declared
        for name in [*(name for name in declared if is_meant or name in files), *files]:
            target = class_map.get(name, name)
            if target and target not in classes and name in classes:
                target = name
            if target and own and target not in classes and name not in class_map:
                raise OpvmError(
                    f"{files[name]}: the class {name!r} is not one of this dataset's ({', '.join(own)}). "
                    "Join it to one, add it or drop it with --classes MAP, such as `--classes opvm-vird`. "
                    "Nothing was merged."
                )
            classes = classes.with_classes([target] if target else [])
            targets[name] = target if target is None or target in own else classes[target]
    dropped: Counter[str] = Counter()
    for batch, files in zip(batches, used, strict=True):
        for sheet in batch.sheets.values() if any(targets[name] != name for name in files) else ():
            dropped.update(box.label for box in sheet.boxes if targets[box.label] is None)
            sheet.boxes = [box._replace(label=target) for box in sheet.boxes if (target := targets[box.label])]
    return list(dict.fromkeys([*own, *classes.classes])), dropped
