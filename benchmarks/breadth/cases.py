"""What is timed, in an order in which each finds the dataset or the run that it needs."""

from contextlib import contextmanager
from typing import NamedTuple

from inputs import CLASSES


class Case(NamedTuple):
    name: str
    function: str  # the public one behind the command, or "-" where `words` is code
    words: list
    peer: tuple[str, str, str] | None = None  # its name, the module that it needs, and its code
    again: bool = False  # an unchanged rerun is timed too


def video(inputs, out):
    decoding = (
        "import av, pathlib\n"
        f"for path in pathlib.Path({str(inputs.card)!r}).iterdir():\n"
        "    video = av.open(path); video.streams.video[0].thread_type = 'AUTO'\n"
        "    for _ in video.decode(video=0): pass"
    )
    words = ["build", inputs.card, "-o", out / "flight"]
    yield Case("build, video", "opvm.build", words, ("decoding alone", "av", decoding), again=True)
    yield Case(
        "read_telemetry", "-", [f"from opvm import read_telemetry as f\nf({str(inputs.subtitles / 'flight.srt')!r})"]
    )


def cluster(inputs, out):
    with two_workers() as address:
        yield Case("build --scheduler", "opvm.build", ["build", inputs.card, "-o", out / "far", "--scheduler", address])


@contextmanager
def two_workers():
    from distributed import LocalCluster

    on_loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **on_loopback) as workers:
        yield workers.scheduler_address


def photos(inputs, out):
    rgb, ir = inputs.photos / "visible", inputs.photos / "infrared"
    yield Case("build, photos", "opvm.build", ["build", "--rgb", rgb, "--ir", ir, "-o", out / "survey"], again=True)


def registration(inputs, out):
    rgb, ir = inputs.photos / "visible", inputs.photos / "infrared"
    listed = f"from pathlib import Path\npairs = list(zip(*(sorted(Path(f).iterdir()) for f in {str(rgb), str(ir)})))\n"
    sift = listed + (
        "import cv2, numpy as np\n"
        "for pair in pairs[:COUNT]:\n"
        "    (a, da), (b, db) = (cv2.SIFT_create(4000).detectAndCompute(cv2.imread(p, 0), None) for p in pair)\n"
        "    twos = [m for m, n in cv2.BFMatcher().knnMatch(da, db, 2) if m.distance < 0.85 * n.distance]\n"
        "    links = np.float32([(a[m.queryIdx].pt, b[m.trainIdx].pt) for m in twos])\n"
        "    len(links) > 4 and cv2.findHomography(links[:, 0], links[:, 1], cv2.USAC_MAGSAC, 5)"
    )
    for name, count, call in (
        ("register", max(inputs.pairs // 100, 1), "[f(*pair) for pair in pairs[:COUNT]]"),
        ("register_rig", inputs.pairs, "f(pairs)"),
    ):
        code = f"from opvm import {name} as f\n{listed}{call}".replace("COUNT", str(count))
        peer = "SIFT", "cv2", sift.replace("COUNT", str(count))
        yield Case(name, "-", [code], peer if count <= 200 else None)  # it takes the same for every pair
    yield Case("register RGB IR", "opvm.register_files", ["register", rgb, ir, "-o", out / "overlays"])


def calibration(inputs, out):
    thermal = inputs.board_photos / "thermal"
    opencv = (
        "import cv2, numpy as np, pathlib\n"
        f"pictures = [cv2.imread(path, 0) for path in pathlib.Path({str(thermal)!r}).iterdir()]\n"
        "flags = cv2.CALIB_CB_EXHAUSTIVE | cv2.CALIB_CB_ACCURACY\n"
        "found = [c for ok, c in (cv2.findChessboardCornersSB(one, (9, 6), flags=flags) for one in pictures) if ok]\n"
        "board = np.float32([(x, y, 0) for y in range(6) for x in range(9)])\n"
        "cv2.calibrateCamera([board] * len(found), found, pictures[0].shape[::-1], None, None)"
    )
    words = ["calibrate", thermal, "--board", "9x6", "-o", out / "rig.yaml"]
    yield Case("calibrate", "opvm.calibrate", words, ("OpenCV", "cv2", opencv))
    yield Case("read_calibration", "-", [f"from opvm import read_calibration as f\nf({str(out / 'rig.yaml')!r})"])


def dataset(inputs, out):
    data, annotators = out / "set", sorted(inputs.labels.iterdir())
    (out / "names.yaml").write_text(f"names: {CLASSES}")
    read = "import supervision as sv\nsv.DetectionDataset.from_yolo({!r}, {!r}, {!r})".format(
        str(inputs.photos / "visible"), str(annotators[0]), str(out / "names.yaml")
    )
    as_yolo = ("supervision", "supervision", f"{read}.as_yolo({str(out / 'a/images')!r}, {str(out / 'a/labels')!r})")
    as_coco = ("supervision", "supervision", f"{read}.as_coco({str(out / 'b')!r}, {str(out / 'b/coco.json')!r})")
    words = ["import", "folder", inputs.photos, "--no-split", "-o"]
    yield Case("import", "opvm.import_dataset", [*words, out / "labelled", "--labels", annotators[0]], as_yolo, True)
    yield Case("import --no-labels", "opvm.import_dataset", [*words, data, "--no-labels"])
    yield Case("export --to labelimg", "opvm.hand_out", ["export", data, "--to", "labelimg", "-o", out / "batch"])
    yield Case("merge", "opvm.merge", ["merge", data, *annotators], datumaro(annotators, out), again=True)
    yield Case("dedup", "opvm.dedup", ["dedup", data], imagededup(data), again=True)
    yield Case("register --fix", "opvm.register_dataset", ["register", data, "--fix"], again=True)
    yield Case("split", "opvm.split", ["split", data], again=True)
    yield Case("check", "opvm.check", ["check", data])
    yield Case("review --accept", "opvm.decide", ["review", data, "--accept", "photos"])
    yield Case("review --list", "", ["review", data, "--list"])
    yield Case("export --to coco", "opvm.export", ["export", data, "--to", "coco", "-o", out / "coco"], as_coco)
    for layout in ("cft", "ultralytics-4ch", "opvm"):
        words = ["export", data, "--to", layout, "-o", out / layout, *["--terms", "Simulated"] * (layout == "opvm")]
        yield Case(f"export --to {layout}", "opvm.export", words)
    yield Case("Dataset.open", "-", [f"from opvm import Dataset\nd = Dataset.open({str(data)!r}); d.pairs, d.boxes"])
    counts = (
        "import numpy as np\n"
        f"counts = np.random.default_rng(0).poisson([3, 5, 0.2], ({inputs.pairs}, 3))\n"
        "groups = np.arange(len(counts)) // 2\n"
    )
    folds = "from sklearn.model_selection import StratifiedGroupKFold as F\n"
    folds += "list(F(10).split(counts, counts.argmax(1), groups))"
    code = f"from opvm import assign_splits as f\n{counts}f(counts, groups)"
    yield Case("assign_splits", "-", [code], ("StratifiedGroupKFold", "sklearn", counts + folds))


def detection(inputs, out):
    """At 96 px, so that what grows with the dataset shows. benchmarks/training.py has the real sizes and the peer."""
    data, run, model = out / "set", out / "run", out / "model.onnx"
    settings = ["--model", "dual-n", "--imgsz", 96, "--epochs", 1, "--batch", 32]
    yield Case("train", "opvm.detection.train", ["train", data, *settings, "-o", run])
    yield Case("eval", "opvm.detection.evaluate", ["eval", run, data])
    yield Case("compare", "opvm.detection.compare", ["compare", run])
    yield Case("export-model", "opvm.detection.export_model", ["export-model", run, "-o", model])
    yield Case("predict", "opvm.detection.predict", ["predict", model, data, "-o", out / "found"])
    words = ["predict", model, data, "--as-labels", "-o", out / "suggested"]
    yield Case("predict --as-labels", "opvm.detection.suggest_labels", words)


def fixed(inputs, out):
    """These take no input."""
    yield Case("--help", "", ["--help"])
    yield Case("models", "opvm.detection.list_models", ["models"])
    yield Case("demo", "opvm.demo", ["demo", out / "demo"])


def datumaro(annotators, out):
    from merge import PEER

    arguments = ["", str(out / "merged.json"), " ".join(CLASSES), *map(str, annotators)]
    return "Datumaro", "datumaro", f"import sys; sys.argv = {arguments}\n{PEER}"


def imagededup(data):
    from dedup import PEER

    runs = (f"import sys; sys.argv = ['', {str(data / camera)!r}]\n{PEER}" for camera in ("images", "infrared"))
    return "imagededup", "imagededup", "".join(runs)


GROUPS = {one.__name__: one for one in (fixed, calibration, video, cluster, photos, registration, dataset, detection)}
