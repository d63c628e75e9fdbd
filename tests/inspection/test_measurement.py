import math

import cv2
import numpy as np
import pytest

from unglint.inspection.geometry import SurfaceGeometry
from unglint.inspection.measurement import extract_outlines, measure_size


def render_ellipse(length, width, rotation_deg=0.0, contrast=-0.4, centre=(100.3, 80.6)):
    """Return an image of an ellipse on a noisy background with a gradient, and the ellipse's box."""
    y, x = (np.indices((160 * 4, 200 * 4)) + 0.5) / 4
    cos = math.cos(math.radians(rotation_deg))
    sin = math.sin(math.radians(rotation_deg))
    along = (x - centre[0]) * cos + (y - centre[1]) * sin
    across = (y - centre[1]) * cos - (x - centre[0]) * sin
    inside = (2 * along / length) ** 2 + (2 * across / width) ** 2 <= 1
    image = cv2.resize((100 + x / 4) * (1 + contrast * inside), (200, 160), interpolation=cv2.INTER_AREA)
    image = np.random.default_rng(0).normal(image, 1.5).astype(np.float32)
    return image, (x[inside].min(), y[inside].min(), x[inside].max(), y[inside].max())


def measure_outlines(image, box, mm_per_px=0.1, surface=None):
    return measure_size(extract_outlines(image, box), box, mm_per_px, surface)


@pytest.mark.parametrize("contrast", [-0.4, 0.2])
@pytest.mark.parametrize(("length", "width", "rotation_deg"), [(10, 10, 0), (40, 20, 0), (90, 6, 45), (120, 30, 110)])
def test_ellipse_is_measured_on_its_outline_and_not_its_box(length, width, rotation_deg, contrast):
    size = measure_outlines(*render_ellipse(length, width, rotation_deg, contrast))
    a = length / 20  # the semi-axes in millimetres
    b = width / 20
    perimeter = math.pi * (3 * (a + b) - math.sqrt((3 * a + b) * (a + 3 * b)))  # Ramanujan's approximation
    assert (size.length, size.width) == pytest.approx((2 * a, 2 * b), rel=0.04, abs=0.07)
    assert (size.area, size.perimeter) == pytest.approx((math.pi * a * b, perimeter), rel=0.1)


def test_defect_without_contrast_is_measured_as_its_box():
    size = measure_outlines(np.full((50, 50), 90, np.uint8), (10, 10, 40, 30), None)
    assert (size.area, size.perimeter, size.unit) == (600, 100, "px")


@pytest.mark.parametrize("box", [(0, 0, 50, 50), (0, 0, 0.3, 0.2), (49.5, 10, 50, 50), (45, 45, 70, 70)])
def test_box_at_the_edge_of_the_image_has_a_size(box):
    size = measure_outlines(np.random.default_rng(0).integers(0, 255, (50, 50, 3), np.uint8), box, None)
    assert size.length >= box[2] - box[0] - 2
    assert size.area > 0


def test_foreshortening_on_a_cylinder_is_corrected():
    # At an azimuth of 60 degrees, a 2 mm disc looks half as wide.
    surface = SurfaceGeometry(shape="cylinder", radius_mm=30, axis_px=(100.3 - 300 * math.sin(math.radians(60)), 0))
    size = measure_outlines(*render_ellipse(20, 10, 90), surface=surface)
    assert (size.length, size.width, size.area) == pytest.approx((2, 2, math.pi), rel=0.1)
