"""The estimated error against the true one, on simulated video flights by day and night, with graphics and zooms.

python benchmarks/flights.py [SEEDS] [KIND...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import opvm
from opvm.registration.transform import to_xy
from opvm.simulation import Aircraft, Leg, Overlay, Zoom, write_video_card

DAY, NIGHT = Leg(9, "cruise"), Leg(7, "cruise", "night")
GRAPHICS = Overlay.full(margins=(0, 0.06, 0, 0.06))
FLIGHTS = {
    "day": {"plan": [DAY, Leg(2, "hover"), Leg(5, "cruise")]},
    "night": {"plan": [DAY, NIGHT]},
    "black, swaying": {"plan": [DAY, NIGHT._replace(lighting="black")], "sway_deg": 3},
    "graphics": {"plan": [DAY, NIGHT], "rgb_overlay": GRAPHICS, "ir_overlay": GRAPHICS},
    "zoom by day": {
        "plan": [Leg(6, "cruise"), *(Leg(5, "cruise", light, Zoom(1, 1.5, logged=False)) for light in ("day", "night"))]
    },
    "zoom by night": {
        "plan": [DAY, Leg(3, "cruise", "night"), Leg(4, "cruise", "night", Zoom(1, 1.5, seconds=1, logged=False))]
    },
}


def built(seed, options):
    with tempfile.TemporaryDirectory() as folder:
        aircraft = Aircraft.drawn(seed, rgb_size_wh=(1280, 720))
        truth = write_video_card(
            Path(folder, "card"), seed=seed, aircraft=aircraft, rgb_rate=15, ir_rate=12, speed_mps=20, **options
        )
        opvm.build(Path(folder, "card"), Path(folder, "set"))
        data = opvm.Dataset.open(Path(folder, "set"))
    pairs = data.pairs.query("status in ('kept', 'review')")
    errors = []
    for pair in pairs.itertuples():
        transform = data.framing(pair.id).transform
        points = to_xy(transform.common_points)
        misses = transform.ir_to_rgb(points) - truth.ir_to_rgb(points, pair.rgb_time_s, pair.ir_time_s)
        errors.append(np.linalg.norm(misses, axis=1).mean() / transform.scale)
    return pairs.assign(true_px=errors)


def row(name, pairs):
    kept = pairs[pairs["status"] == "kept"]
    low, high = np.minimum(kept["error_px"], kept["true_px"]), np.maximum(kept["error_px"], kept["true_px"])
    is_close = (high <= 2 * low) | (high - low <= 0.3)
    figures = kept["true_px"].median(), kept["true_px"].max(), kept["error_px"].median()
    print(
        f"| {name} | {len(pairs)} | {len(kept)} | {' | '.join(f'{x:.2f}' for x in figures)} | {is_close.mean():.0%} |"
    )


def main(seeds=3, *kinds):
    print("| Flight | Pairs | Kept | True median | True worst | Estimated median | Estimate within 2x or 0.3 px |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    flights = []
    for name in kinds or FLIGHTS:
        flights.append(pairs := pd.concat([built(seed, FLIGHTS[name]) for seed in range(int(seeds))]))
        for light, own in pairs.groupby("light"):
            row(f"{name}: {'lit' if light == 'day' else 'dark'}", own)
    row("all", everything := pd.concat(flights))
    print(everything.query("status == 'review'").groupby("reason")["true_px"].agg(["count", "min", "max"]).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
