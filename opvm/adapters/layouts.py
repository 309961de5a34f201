"""The layouts that `opvm export` writes. This module loads no library, so that --help can list them."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple


class Layout(NamedTuple):
    module: str  # in `trainers`
    # Which pairs it takes: those that are kept, labelled and in a split; kept and labelled; kept; or all.
    takes: Literal["split", "labelled", "kept", "all"] = "split"
    options: Mapping[str, object] = MappingProxyType({})


LAYOUTS = {
    "ultralytics": Layout("ultralytics"),
    "ultralytics-thermal": Layout("ultralytics", options={"view": "ir"}),
    "ultralytics-4ch": Layout("ultralytics", options={"view": "both"}),
    "ultralytics-obb": Layout("ultralytics", options={"oriented": True}),
    "ultralytics-obb-thermal": Layout("ultralytics", options={"view": "ir", "oriented": True}),
    "ultralytics-obb-4ch": Layout("ultralytics", options={"view": "both", "oriented": True}),
    "cft": Layout("cft"),
    "icafusion": Layout("icafusion"),
    "deyolo": Layout("deyolo"),
    "yolov11-rgbt": Layout("yolov11_rgbt"),
    "coco": Layout("coco", "labelled"),
    "voc": Layout("voc", "labelled"),
    "dota": Layout("dota", "labelled"),
    "csv": Layout("csv", "all"),
    "opvm": Layout("release", "kept"),
}
