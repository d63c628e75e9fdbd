import numpy as np
import pytest

from unglint.inspection.slip import extract_texture, is_same_surface
from unglint.sim import optics
from unglint.sim.part import generate_part

REGION = [[66, 0], [350, 288]]
RNG = np.random.default_rng(0)


def capture_texture(irradiance):
    return extract_texture(optics.expose_frame(irradiance.astype(np.float32), 0.008, RNG).astype(np.float32), REGION)


def capture_view_texture(seed, view_deg):
    return capture_texture(optics.apply_polariser(optics.render_stokes(generate_part(seed), view_deg), 110))


@pytest.mark.parametrize("seed", range(4))
def test_surface_matches_only_after_little_or_no_rotation(seed):
    assert [
        is_same_surface(capture_view_texture(seed, 0), capture_view_texture(seed, rotation_deg))
        for rotation_deg in (0, 1.5, 30, 90)
    ] == [
        True,
        True,
        False,
        False,
    ]


def test_grooves_and_fixed_pattern_noise_are_not_reported_as_slip():
    grooves = 50 + 15 * np.sin(np.arange(288) / 2)[:, None] * np.ones(416)
    fixed_pattern = 1 + 0.02 * RNG.standard_normal((288, 416))
    for irradiance in (grooves, 50 * fixed_pattern):
        assert not is_same_surface(capture_texture(irradiance), capture_texture(irradiance))
