import cv2
import numpy as np
import pytest

from opvm.calibration.board import Board
from opvm.calibration.bundle import RIG
from opvm.calibration.lens import Lens
from opvm.calibration.lens_fitting import fit_lens
from opvm.calibration.pair_fitting import fit_pair
from opvm.simulation.aircraft import rotation

IR = Lens((640, 512), 700, 700, 325, 250, (-0.3, 0.1))
RGB = Lens((1920, 1440), 1500, 1500, 950, 730, (0.05,))
SHIFT = np.array([1.2, -0.4, 0.1])


@pytest.mark.parametrize(("board", "roll_deg"), [(Board(8, 5), 1), (Board(8, 5), 178), (Board(6, 6), 91)])
def test_the_rig_is_found_whichever_end_each_view_starts_from(board, roll_deg):
    rng, turn, orders = np.random.default_rng(1), rotation(2, -1, roll_deg), board.orders_of(board.cells)
    places = rng.uniform((-3, -2, 16), (3, 2, 22), (14, 3))
    in_ir = np.array([board.points @ rotation(*rng.uniform(-35, 35, 3)).T + place for place in places])

    def fitted(lens, views):
        pixels = np.array([lens.from_rays(view[:, :2] / view[:, 2:])[rng.choice(orders)] for view in views])
        return fit_lens(board.points, pixels + rng.normal(0, 0.1, pixels.shape), lens.size_wh)

    # Each camera has two views that the other lacks.
    ir, rgb = fitted(IR, in_ir[:12]), fitted(RGB, in_ir[2:] @ turn.T + SHIFT)
    pair = fit_pair(board, ir, rgb, np.array([(at + 2, at) for at in range(10)]))
    assert (pair.is_rigid, pair.pairs) == (True, 10)
    assert pair.rms_px < 0.15
    np.testing.assert_allclose(cv2.Rodrigues(pair.parameters[RIG][:3])[0], turn, atol=0.003)
    np.testing.assert_allclose(pair.parameters[RIG][3:], SHIFT, atol=0.03)
