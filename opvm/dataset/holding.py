"""Files that a dataset holds only for a while."""

from pathlib import Path

from opvm.dataset.shelf import Shelf


def hold_originals(shelf: Shelf, pair_id: str, rgb_jpeg: memoryview, ir: memoryview, ir_suffix: str) -> list[str]:
    return [
        shelf.store("unregistered", f"{pair_id}.jpg", rgb_jpeg),
        shelf.store("unregistered", pair_id + ir_suffix, ir),
    ]


def held_originals(dataset: Path, pair_id: str) -> list[str]:
    """The visible and the thermal file of a pair that waits for a rig, or nothing."""
    paths = (f"unregistered/{pair_id}{suffix}" for suffix in (".jpg", ".png", ".tiff"))
    found = [path for path in paths if (dataset / path).is_file()]
    return found if len(found) == 2 else []
