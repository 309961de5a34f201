import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opvm.registration.objects import object_offsets
from opvm.registration.views import Views
from tests.objects import CARS, draw_pair


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from([18, 40, 90, 200]), st.floats(-10, 10), st.floats(-8, 8), st.sampled_from(["rgb", "ir"]))
def test_the_object_decides_at_any_size_though_the_ground_is_aligned(length, dx, dy, drawn_on):
    box = np.array([[100, 100, 100 + length, 100 + 0.6 * length]])
    drawn = box + [dx, dy] * 2 if drawn_on == "ir" else box
    offset = object_offsets(Views(*draw_pair(box, [(dx, dy)])), drawn, drawn_on=drawn_on)[0]
    assert abs(offset - complex(dx, dy)) < 1


@pytest.mark.parametrize("shift", [0, 14])
def test_a_box_that_may_lie_on_either_image_is_measured(shift):
    views = Views(*draw_pair(CARS, [(0, 14)] * 3))
    assert object_offsets(views, CARS + [0, shift] * 2, drawn_on="both") == pytest.approx([14j] * 3, abs=0.5)


def test_offsets_are_in_the_pixels_of_an_enlarged_pair():
    images = (cv2.resize(image, None, fx=3, fy=3) for image in draw_pair(CARS, [(4, -2)] * 3))
    assert object_offsets(Views(*images), 3 * CARS, enlargement=3) == pytest.approx([12 - 6j] * 3, abs=1)


def test_the_ground_gives_no_offset_to_an_object_that_one_image_lacks():
    rgb, ir = draw_pair([], [])[0], draw_pair(CARS, [(0, 0)] * 3)[1]
    for drawn_on in ("rgb", "ir"):
        assert np.isnan(object_offsets(Views(rgb, ir), CARS, drawn_on=drawn_on)).all()


@pytest.mark.parametrize("grain", [0, 4])
def test_a_dark_visible_image_gives_no_offset(grain):
    ir = draw_pair(CARS, [(0, 0)] * 3)[1]
    rgb = np.random.default_rng(0).normal(10, grain, ir.shape).clip(0, 255).astype(np.uint8)
    assert np.isnan(object_offsets(Views(rgb, ir), CARS)).all()


def test_a_lamp_is_not_taken_for_the_person_beside_it():
    def glow(x, y, height):
        ys, xs = np.ogrid[:200, :200]
        return (10 + height * np.exp(-((xs - x) ** 2 + (ys - y) ** 2) / 18)).astype(np.uint8)

    views = Views(glow(104, 103, 240), glow(100, 100, 150))
    assert np.isnan(object_offsets(views, np.array([[94.0, 94, 106, 106]]), drawn_on="ir")).all()


def test_a_row_of_like_cars_gives_no_offset():
    row = np.array([[100, top, 140, top + 18] for top in range(40, 260, 21)], float)
    views = Views(*draw_pair(row, [(0, 9)] * len(row)))
    assert np.isnan(object_offsets(views, row[2:-2])).all()


def test_an_object_that_leaves_the_image_and_a_box_with_no_area_give_no_offset():
    boxes = np.array([[0, 100, 30, 124], [200, 200, 200.5, 230]])
    assert np.isnan(object_offsets(Views(*draw_pair(boxes[:1], [(-16, 0)])), boxes)).all()
    blank = np.zeros((320, 400), np.uint8)
    assert np.isnan(object_offsets(Views(blank, blank), boxes)).all()
