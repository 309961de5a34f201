"""How close splits come to 7:2:1, how long they take, and whether any ground leaks on simulated flights.

python benchmarks/split.py SAMPLES [--seeds 3]
"""

import argparse
import tempfile
import time
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

import opvm
from opvm.curation.splits import assign_splits
from opvm.dataset.writing import writing
from opvm.simulation import Leg, VideoTruth, write_video_card

PLAN = (Leg(9, "cruise"), Leg(3, "hover"), Leg(9, "cruise"), Leg(5, "cruise", "night"))


def balance(name: str, counts: pd.DataFrame, groups: np.ndarray, seeds: int) -> None:
    start, misses = time.perf_counter(), []
    for seed in range(seeds):
        totals = counts.assign(images=1).groupby(assign_splits(counts, groups, seed=seed)).sum()
        shares = (totals / totals.sum()).loc[["train", "val", "test"]]
        misses.append(100 * shares.sub([0.7, 0.2, 0.1], axis=0).abs().to_numpy().max())
    print(f"{name}: worst miss {max(misses):.2f} points, {(time.perf_counter() - start) / seeds:.1f} s", flush=True)


def leaks(pairs: pd.DataFrame, truth: VideoTruth) -> int:
    """Couples from different splits whose true footprints overlap."""
    seen = []
    for pair in pairs[pairs["split"].isin(["train", "val", "test"])].itertuples():
        left, top, step = pair.crop
        corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (pair.width, pair.height) * step + (left, top) - 0.5
        seen.append((pair.split, np.float32(truth.rgb_to_ground(corners, pair.rgb_time_s))))
    return sum(a[0] != b[0] and cv2.intersectConvexConvex(a[1], b[1])[0] > 0 for a, b in combinations(seen, 2))


def simulated(seed: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        card, folder = Path(scratch) / "card", Path(scratch) / "set"
        truth = write_video_card(card, seed=seed, plan=PLAN, rgb_rate=12, ir_rate=12, speed_mps=20)
        opvm.build(card, folder)
        for known in ("with GPS", "without GPS"):
            start = time.process_time()
            result = opvm.split(folder, reshuffle=True)
            each_ms = 1000 * (time.process_time() - start) / result.assigned
            found = f"{leaks(opvm.Dataset.open(folder).pairs, truth)} leaks, {len(opvm.check(folder).faults)} faults"
            print(
                f"simulated flight {seed}, {known}: {result.pairs}, {found}, {each_ms:.0f} ms of CPU a pair", flush=True
            )
            with writing(folder, "benchmark") as writer:
                writer.set_table("pairs", writer.pairs.assign(lat=None, lon=None))
                writer.commit()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    boxes = np.loadtxt(options.samples / "datasets/vedai/Annotations1024/annotation1024.txt")
    vedai = pd.crosstab(boxes[:, 0], boxes[:, 12]).drop(columns=[7, 8])  # these two have a few boxes each
    balance("VEDAI", vedai, vedai.index.to_numpy(), options.seeds)
    drawn = pd.DataFrame(np.random.default_rng(0).poisson([3, 5, 0.2, 0.02], (300_000, 4)))
    balance("300,000 simulated pairs in groups of 10", drawn, drawn.index.to_numpy() // 10, options.seeds)
    for seed in range(options.seeds):
        simulated(seed)


if __name__ == "__main__":
    main()
