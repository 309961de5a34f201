"""Calibration on real boards, on simulated ones with a known lens, and its speed beside OpenCV's detector.

python benchmarks/calibration.py SAMPLES
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from opvm.calibration.board import Board
from opvm.calibration.calibrating import calibrate
from opvm.calibration.detection import find_board
from opvm.errors import OpvmError
from opvm.imaging.stills import read_thermal
from opvm.simulation import Aircraft
from opvm.simulation.boards import true_thermal_lens, write_board_photos

CHESSBOARDS = {"drone_outdoor": Board(6, 5), "lepton_palette": Board(4, 6), "paper_16bit": Board(9, 6)}
OTHERS = {"circles_asym": Board(4, 11, "asymmetric-circles"), "wire_grid_negative": Board(7, 7)}


def real_sets(folder: Path) -> None:
    for name, board in (CHESSBOARDS | OTHERS).items():
        try:
            result = calibrate(folder / name / "thermal", str(board), pattern=board.pattern)
        except OpvmError as error:
            print(f"{name}: {error}")
            continue
        print(
            f"{name}: found {result.found} of {result.images}, used {result.used}, "
            f"RMS {result.rms_px:.3f}, held out {result.holdout_rms_px:.3f}"
        )
        if (visible := folder / name / "visible").is_dir():
            result = calibrate(folder / name / "thermal", str(board), rgb=visible)
            error_px = result.calibration.rig_error_px
            print(f"  {result.pairs} pairs, stereo RMS {result.stereo_rms_px:.2f}, stated rig error {error_px:.1f}")


def speed(folder: Path) -> None:
    """Processor time on one thread. OpenCV's detector takes 8 bits only, so it gets the top byte."""
    threads, ours, theirs = cv2.getNumThreads(), 0.0, 0.0
    cv2.setNumThreads(1)
    for name, board in CHESSBOARDS.items():
        for path in sorted((folder / name / "thermal").iterdir()):
            values, grey = read_thermal(path).values, cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
            assert grey is not None
            start = time.process_time()
            find_board(values, board)
            middle = time.process_time()
            flags = cv2.CALIB_CB_EXHAUSTIVE | cv2.CALIB_CB_ACCURACY
            cv2.findChessboardCornersSB(grey, (board.columns, board.rows), flags=flags)
            ours, theirs = ours + middle - start, theirs + time.process_time() - middle
    cv2.setNumThreads(threads)
    print(f"detection: {ours:.2f} s, findChessboardCornersSB {theirs:.2f} s, ratio {ours / theirs:.2f}")


def simulated(aircraft_count: int) -> None:
    """Errors are taken on a grid over the thermal frame, less a twentieth at each side."""
    corrections, maps, deviations = [], [], []
    for seed in range(aircraft_count):
        aircraft = Aircraft.drawn(seed)
        with tempfile.TemporaryDirectory() as folder:
            photos = write_board_photos(folder, aircraft, seed=seed)
            alone = calibrate(photos.thermal, photos.board).calibration
            pair = calibrate(photos.thermal, photos.board, rgb=photos.visible).calibration
        truth, lens, quality = true_thermal_lens(aircraft), alone.ir, alone.ir_quality
        assert quality
        assert pair.rig_error_px is not None
        grid = np.dstack(np.meshgrid(*(np.linspace(0.05, 0.95, 20) * side for side in aircraft.ir_size_wh)))
        misses = np.linalg.norm(lens.undistort(grid) - truth.undistort(grid), axis=1)
        corrections.append((np.sqrt(np.mean(misses**2)), misses.max(), quality.correction_error_px))
        misses = np.linalg.norm(pair.ir_to_rgb(grid) - aircraft.ir_to_rgb(grid), axis=1)
        maps.append((np.sqrt(np.mean(misses**2)) * aircraft.ir_focal_px / aircraft.rgb_focal_px, pair.rig_error_px))
        found, true = (np.array([one.fx, one.fy, one.cx, one.cy, *one.coefficients[:4]]) for one in (lens, truth))
        deviations += list(np.abs(found - true) / list(quality.uncertainty.values())[:8])
    (rms, _, stated), worst = np.mean(corrections, axis=0), np.max(corrections, axis=0)[1]
    print(f"simulated correction: RMS {rms:.3f}, worst point {worst:.3f}, stated {stated:.3f}")
    print("simulated far-scene map: RMS {:.3f}, stated {:.3f}".format(*np.mean(maps, axis=0)))
    shares = ", ".join(f"{np.mean(np.array(deviations) <= limit):.0%} within {limit}" for limit in (1, 2, 3))
    print(f"simulated parameters, in stated standard deviations: {shares}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path, help="the folder of real samples, which holds calibration/")
    parser.add_argument("--aircraft", type=int, default=10, help="how many simulated aircraft to calibrate")
    arguments = parser.parse_args()
    real_sets(arguments.samples / "calibration")
    speed(arguments.samples / "calibration")
    simulated(arguments.aircraft)
