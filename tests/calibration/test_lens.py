import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvm.calibration.lens import Lens
from opvm.errors import OpvmError

GRID = np.dstack(np.meshgrid(np.linspace(0, 639, 12), np.linspace(0, 511, 12))).reshape(-1, 2)
small = st.floats(-0.004, 0.004)
lenses = st.builds(
    Lens,
    st.just((640, 512)),
    st.floats(560, 900),
    st.floats(560, 900),
    st.floats(300, 340),
    st.floats(235, 275),
    st.tuples(st.floats(-0.4, 0.2), st.floats(0.1, 0.3), small, small, st.floats(0, 0.1), st.floats(0, 0.1)),
)


@given(lenses)
def test_distort_agrees_with_opencv(lens):
    rays = np.column_stack([GRID, np.ones(len(GRID))]) @ np.linalg.inv(lens.matrix).T
    expected = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), lens.matrix, lens.coefficients)[0]
    np.testing.assert_allclose(lens.distort(GRID), expected.reshape(-1, 2), atol=1e-8)


@given(lenses)
def test_undistort_inverts_distort_over_the_whole_frame(lens):
    np.testing.assert_allclose(lens.distort(lens.undistort(GRID)), GRID, atol=1e-6)
    assert not lens.folds


@given(lenses, st.sampled_from([0.25, 0.5, 2, 3]))
def test_scaling_commutes_with_resizing(lens, scale):
    scaled = lens.scaled_to((round(640 * scale), round(512 * scale)))
    expected = scale * (lens.undistort(GRID) + 0.5) - 0.5
    np.testing.assert_allclose(scaled.undistort(scale * (GRID + 0.5) - 0.5), expected, atol=1e-5)


def test_there_is_no_answer_beyond_a_fold():
    lens = Lens((640, 512), 500, 500, 320, 256, (-0.5,))
    assert lens.folds
    assert np.isnan(lens.undistort([(0, 0), (np.nan, 5)])).all()
    assert np.isnan(lens.distort([(320 + 500, 256)])).all()  # the polynomial would bring it back into the frame
    assert np.isfinite(lens.undistort([(320, 256), (500, 300)])).all()
    assert lens.undistort(np.empty((0, 2))).shape == (0, 2)


@pytest.mark.parametrize("size_wh", [(640, 480), (512, 640), (1920, 1080), (0, 0)])
def test_another_shape_is_refused(size_wh):
    with pytest.raises(OpvmError, match=r"640x512.*cannot be scaled"):
        Lens((640, 512), 700, 700, 320, 256).scaled_to(size_wh)
