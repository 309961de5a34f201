import cv2
import numpy as np
import pytest

from opvm.calibration.board import Board
from opvm.calibration.lens import Lens
from opvm.calibration.lens_fitting import fit_lens
from opvm.simulation.aircraft import rotation

BOARD = Board(8, 6).points
SIZE = (640, 512)


def views_through(lens, seed=0, count=14, reach=0.25, noise_px=0.15):
    rng, views = np.random.default_rng(seed), []
    distance = 18 * lens.fx / 640
    for _ in range(count):
        place = np.array([*rng.uniform(-reach, reach, 2) * SIZE / lens.fx, 1]) * distance
        points = BOARD @ rotation(*rng.uniform(-35, 35, 3)).T + place
        views.append(lens.from_rays(points[:, :2] / points[:, 2:]) + rng.normal(0, noise_px, (len(BOARD), 2)))
    return np.array(views)


@pytest.mark.parametrize(
    ("lens", "needed", "needless"),
    [
        (Lens(SIZE, 2400, 2400, 320, 256), set(), {"k2", "k3", "aspect"}),
        (Lens(SIZE, 700, 700, 330, 250, (-0.2,)), {"k1"}, {"k3", "aspect"}),
        (Lens(SIZE, 480, 490, 310, 265, (-0.35, 0.14, 0.004, -0.003)), {"k1", "k2", "p1", "aspect"}, set()),
    ],
    ids=["long lens", "plain barrel", "wide and decentred"],
)
def test_the_model_has_the_terms_that_the_lens_needs(lens, needed, needless):
    fit = fit_lens(BOARD, views_through(lens), SIZE)
    assert needed <= set(fit.model)
    assert not needless & set(fit.model)
    assert fit.lens.fx == pytest.approx(lens.fx, rel=0.02)
    assert fit.rms_px < fit.holdout_rms_px < 0.23


def test_the_stated_uncertainty_matches_the_scatter_of_repeated_calibrations():
    lens, scores = Lens(SIZE, 700, 700.3, 330, 250, (-0.3, 0.1, 0.0005, -0.0005)), []
    truth = np.array([700, 0.3, 330, 250, *lens.distortion])
    for seed in range(12):
        fit = fit_lens(BOARD, views_through(lens, seed, count=10), SIZE)
        scores.append(np.abs(fit.terms[:8] - truth) / fit.uncertainty.of(lambda terms: terms[:8], fit.terms))
    assert np.max(scores) < 3.5
    assert 0.3 < np.median(scores) < 0.9  # 0.67 for a normal error


def test_the_held_out_error_is_that_of_really_leaving_each_view_out():
    views = views_through(Lens(SIZE, 700, 700, 330, 250, (-0.2,)), count=6).astype(np.float32)
    fit, squares = fit_lens(BOARD, views.astype(float), SIZE), []
    assert fit.model == ("k1",)
    flags = cv2.CALIB_USE_INTRINSIC_GUESS | cv2.CALIB_FIX_ASPECT_RATIO | cv2.CALIB_ZERO_TANGENT_DIST
    flags |= cv2.CALIB_FIX_K2 | cv2.CALIB_FIX_K3
    for at, view in enumerate(views):
        others, boards = list(np.delete(views, at, 0)), [BOARD.astype(np.float32)] * 5
        lens = cv2.calibrateCamera(boards, others, SIZE, fit.lens.matrix, np.zeros(5), flags=flags)[1:3]
        predicted = cv2.projectPoints(BOARD, *cv2.solvePnP(BOARD, view, *lens)[1:], *lens)[0].reshape(-1, 2)
        squares.append(np.sum((predicted - view) ** 2, axis=1).mean())
    assert fit.holdout_rms_px - fit.rms_px == pytest.approx(np.sqrt(np.mean(squares)) - fit.rms_px, rel=0.1)


def test_views_near_the_centre_do_not_fold_the_corners():
    folding = Lens(SIZE, 600, 600, 320, 256, (-0.45,))
    assert folding.folds
    fit = fit_lens(BOARD, views_through(folding, reach=0.08), SIZE)
    assert not fit.lens.folds
    assert fit.rms_px < 0.23


def test_bad_views_are_dropped():
    views = views_through(Lens(SIZE, 700, 700, 330, 250, (-0.2,)))
    views[3, :16, 0] += 4
    views[9] = np.random.default_rng(0).permutation(views[9])
    fit = fit_lens(BOARD, views, SIZE)
    assert set(fit.dropped) == {3, 9}
    assert fit.lens.fx == pytest.approx(700, rel=0.005)
