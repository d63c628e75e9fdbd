import math
from dataclasses import replace

import numpy as np
import pytest

from unglint.sim import optics
from unglint.sim.part import VIEWS_DEG, generate_part


def test_steel_reflectance_follows_the_fresnel_equations():
    refractive_index = optics.STEEL_REFRACTIVE_INDEX
    normal_reflectance = abs((refractive_index - 1) / (refractive_index + 1)) ** 2
    assert optics.compute_reflected_stokes(0, optics.Lamp())[0] == pytest.approx(normal_reflectance)
    s0, s1, _ = optics.compute_reflected_stokes(math.radians(75), optics.Lamp(polarisation=0))
    # At grazing incidence, unpolarised light is reflected with a polarisation perpendicular to the plane of incidence.
    assert s1 / s0 < -0.3


@pytest.mark.parametrize(("polarisation", "min_ratio", "max_ratio"), [(0.98, 8, 100), (0, 1, 1.2)])
def test_crossed_polariser_attenuates_glare_only_under_a_polarised_lamp(polarisation, min_ratio, max_ratio):
    stokes = optics.render_stokes(generate_part(0), 0, optics.Lamp(polarisation=polarisation))
    peaks = [optics.apply_polariser(stokes, angle_deg).max() for angle_deg in range(0, 180, 5)]
    assert min_ratio < max(peaks) / min(peaks) < max_ratio


def test_noise_variance_is_proportional_to_intensity_and_the_sensor_saturates():
    rng = np.random.default_rng(0)
    dim_frame, bright_frame, saturated_frame = (
        optics.expose_frame(np.full((300, 300), level, np.float32), 1, rng) for level in (0.2, 0.8, 2)
    )
    quantisation_variance = 1 / 12
    variance_ratio = (bright_frame.var() - quantisation_variance) / (dim_frame.var() - quantisation_variance)
    assert variance_ratio == pytest.approx(4, rel=0.05)
    assert dim_frame.mean() == pytest.approx(0.2 * 255 + optics.BLACK_LEVEL, abs=0.1)
    assert saturated_frame.min() == 255


def test_a_third_of_defects_are_under_glare_and_saturated_in_a_conventional_exposure():
    parts = [generate_part(seed, 1) for seed in range(600)]
    glare_parts = [part for part in parts if part.defects[0].under_glare]
    assert len(glare_parts) / len(parts) == pytest.approx(1 / 3, abs=0.05)
    assert min(part.defects[0].length_px for part in parts) < 8.2
    assert min(part.defects[0].contrast for part in parts) < 0.16
    saturated_fractions = []
    for part in glare_parts[:12]:
        label_by_view = {
            view_deg: label for view_deg in VIEWS_DEG for label, _ in optics.project_visible_defects(part, view_deg)
        }
        glare_view_deg = min(label_by_view, key=lambda view_deg: abs(label_by_view[view_deg].box[0] - 275))
        intensity = optics.render_stokes(part, glare_view_deg)[0] / 2
        frame = optics.expose_frame(intensity, optics.EXPOSURES_US[-1] / 1e6, np.random.default_rng(0))
        left, top, right, bottom = map(round, label_by_view[glare_view_deg].box)
        saturated_fractions.append(np.mean(frame[top:bottom, left:right] == 255))
    assert np.median(saturated_fractions) == 1


def test_label_box_matches_the_pixels_that_the_defect_changes():
    part = generate_part(55)
    ((label, _),) = optics.project_visible_defects(part, 0)
    difference = np.abs(optics.render_stokes(part, 0)[0] - optics.render_stokes(replace(part, defects=()), 0)[0])
    rows, columns = np.nonzero(difference > 0.2 * difference.max())
    assert (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) == pytest.approx(label.box, abs=1.5)
