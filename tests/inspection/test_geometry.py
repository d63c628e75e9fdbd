import numpy as np
import pytest

from unglint.inspection.geometry import SurfaceGeometry, get_box_corners, intersects_box, rasterise_polygon

NOTCHED = np.array([[0, 0], [100, 0], [100, 100], [60, 100], [60, 40], [40, 40], [40, 100], [0, 100]], float)


@pytest.mark.parametrize(
    ("box", "expected"),
    [
        ((10, 10, 20, 20), True),
        ((95, 50, 140, 60), True),
        ((-50, -50, 400, 400), True),
        ((30, 60, 70, 70), True),
        ((45, 60, 55, 70), False),
        ((101, 0, 120, 100), False),
    ],
)
def test_box_intersects_polygon_if_any_part_is_inside(box, expected):
    assert intersects_box(NOTCHED, box) is expected


def test_mask_covers_polygon_and_only_its_boundary_pixels():
    mask = rasterise_polygon(get_box_corners((10, 20, 30, 50)), (60, 60))
    assert mask[20:50, 10:30].all() and mask.sum() <= 22 * 32


def test_cylinder_point_has_the_same_position_in_every_view():
    surface = SurfaceGeometry(shape="cylinder", axis_px=(200, 0), radius_mm=10)
    for view_deg in (0, 30, 70):
        point_px = np.array([[200 + 100 * np.sin(np.radians(view_deg - 20)), 50]])
        expected_mm = [10 * np.sin(np.radians(-20)), 5, 10 * np.cos(np.radians(-20))]
        np.testing.assert_allclose(
            surface.compute_part_points_mm(surface.unroll_points_mm(point_px, 0.1), view_deg)[0], expected_mm
        )
