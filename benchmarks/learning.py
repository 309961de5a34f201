"""Whether the detectors learn: python benchmarks/learning.py SAMPLES [overfit] [spectra] [roadscene]

`roadscene` also trains Ultralytics' YOLOv8n, so run that part from an environment that has it (docs/detectors.md).
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from opvm import Dataset
from opvm.dataset.writing import writing
from opvm.detection import evaluate, train
from opvm.detection.metrics import measure
from opvm.detection.samples import samples_by_split
from opvm.detection.suppression import Detections
from opvm.operations.importing import import_dataset
from opvm.simulation.detection_set import write_detection_set


def set_splits(dataset, splits):
    """`splits` has one for each pair, in the order of their names."""
    with writing(dataset, "benchmark") as writer:
        ids = writer.pairs.sort_values("name")["id"]
        writer.update_pairs({pair_id: {"split": split} for pair_id, split in zip(ids, splits, strict=False)})
        writer.commit()


def report(dataset, run, split, **options):
    started = time.process_time()
    train(dataset, run, **options)
    seconds, scored = time.process_time() - started, evaluate(run, dataset, split=split)
    print(
        f"{run.name}: mAP50 {scored.map50:.3f}, mAP50:95 {scored.map50_95:.3f} on {scored.pairs} {split} pairs "
        f"with {scored.boxes} boxes; {seconds:.0f} s of CPU",
        flush=True,
    )


def overfit(samples, work):
    import_dataset("llvip", samples / "datasets/llvip", work / "llvip")
    set_splits(work / "llvip", ["train"] * 16 + ["excluded"] * 16)
    for model in ("m2ca-n", "dap-n"):
        options = {"epochs": 40, "imgsz": 160, "batch": 4, "augment": False, "val_share": 0}
        report(work / "llvip", work / f"overfit-{model}", "train", model=model, **options)


def spectra(_, work):
    dataset = write_detection_set(work / "shapes", {"train": 128, "val": 8, "test": 64}, side=64)
    for model in ("single-rgb", "single-ir", "dual-n", "m2ca-n", "dap-n"):
        options = {"epochs": 5, "imgsz": 64, "batch": 8}
        report(dataset, work / f"spectra-{model}", "test", model=model, **options)


def roadscene(samples, work, epochs=20, imgsz=160, batch=8):
    """Names follow the drives, so the last fifth is other ground. The same code scores both last epochs."""
    from ultralytics import YOLO

    dataset, peer = work / "roadscene", work / "thermal-only"
    import_dataset("folder", samples / "aligned/roadscene", dataset)
    set_splits(dataset, ["train"] * 148 + ["test"] * 37)
    budget = {"epochs": epochs, "imgsz": imgsz, "batch": batch}
    for name, small_boxes in (("single-ir", True), ("single-ir-plain", False)):
        options = {"model": "single-ir", "val_share": 0, "small_boxes": small_boxes}
        report(dataset, work / f"roadscene-{name}", "test", **options, **budget)

    data = Dataset.open(dataset)
    shutil.copytree(dataset, peer)
    for pair in data.pairs.itertuples():
        cv2.imwrite(peer / pair.rgb_path, data.images(pair.id)[1], [cv2.IMWRITE_JPEG_QUALITY, 100])
    shutil.copy(peer / "test.txt", peer / "val.txt")
    test = samples_by_split(data, data.classes)["test"]
    quiet = {"val": False, "plots": False, "verbose": False, "workers": 0, "cache": "ram", "device": "cpu"}
    for name, tuning in (("defaults", {}), ("no-accumulation", {"nbs": batch})):
        started = time.process_time()
        YOLO("yolov8n.yaml").train(data=peer / "data.yaml", project=work, name=name, **budget, **quiet, **tuning)
        seconds, model = time.process_time() - started, YOLO(work / name / "weights/last.pt")
        found = []
        for sample in test:
            boxes = model(peer / sample.rgb_path, imgsz=imgsz, conf=0.001, verbose=False)[0].boxes.numpy()
            found.append(Detections(boxes.xyxyn.astype(float), boxes.conf, boxes.cls.astype(np.int64)))
        scores = measure(test, found).overall
        print(f"ultralytics-{name}: mAP50 {scores.map50:.3f}, mAP50:95 {scores.map50_95:.3f}; {seconds:.0f} s of CPU")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (overfit, spectra, roadscene)}
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[2:] or ["overfit", "spectra"]:
            parts[part](Path(sys.argv[1]), Path(scratch))
