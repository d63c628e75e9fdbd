"""Synthetic frames for each fusion configuration that the GPU tests cover."""

import numpy as np

from unglint.kernels.plan import plan_fusion

SQUARE_ANGLES_DEG = [0, 45, 90, 135]
SKEWED_ANGLES_DEG = [3, 50, 88, 140]
BRACKET_S = [1e-3, 4e-3, 16e-3]
_GAMMA_CURVES = ((np.arange(256)[:, None] + 1) / 256) ** [2.0, 2.2, 2.4] * 255
_GREY_SHAPE = 23, 37
_COLOUR_SHAPE = 13, 11, 3
# Each value is the arguments of `generate_case`.
FUSION_CASES = {
    "four angles": (_GREY_SHAPE, "uint8", SQUARE_ANGLES_DEG, None, {}),
    "four angles, three exposures": (_GREY_SHAPE, "uint8", SQUARE_ANGLES_DEG, BRACKET_S, {"black": 2}),
    "fractional black level": (_GREY_SHAPE, "uint16", SQUARE_ANGLES_DEG, BRACKET_S, {"black": 2.4, "white": 3999.5}),
    "twelve bits": (_GREY_SHAPE, "uint16", SQUARE_ANGLES_DEG, BRACKET_S, {"threshold": 2.0, "exposure_ratio": 1.5}),
    "skewed angles": (_GREY_SHAPE, "uint16", SKEWED_ANGLES_DEG, BRACKET_S[:2], {"stokes": True}),
    "three angles": (_GREY_SHAPE, "float32", [0, 60, 120], None, {}),
    "six angles": (_GREY_SHAPE, "uint8", [0, 30, 60, 90, 120, 150], BRACKET_S, {"stokes": True}),
    "nine exposures": (_GREY_SHAPE, "uint8", None, [1e-4 * 2**stop for stop in range(9)], {}),
    "dark frame and flat field": (_GREY_SHAPE, "uint16", SQUARE_ANGLES_DEG, BRACKET_S, {"corrected": True}),
    "colour": (_COLOUR_SHAPE, "uint8", SQUARE_ANGLES_DEG, None, {"corrected": True}),
    "response curves": (_COLOUR_SHAPE, "uint8", None, BRACKET_S, {"response": _GAMMA_CURVES}),
    "response curve, angles": (_GREY_SHAPE, "uint8", SQUARE_ANGLES_DEG, BRACKET_S, {"response": _GAMMA_CURVES[:, 0]}),
}
MOSAIC_CASES = {
    "mosaic": ((23, 301), "uint8", None, None, {"mosaic": True}),
    "mosaic, one timed frame": (_GREY_SHAPE, "uint16", None, BRACKET_S[:1], {"mosaic": True, "black": 3}),
    "mosaic, uncorrected bracket": (_COLOUR_SHAPE, "uint8", None, BRACKET_S, {"mosaic": True}),
    "mosaic bracket": (
        _GREY_SHAPE,
        "uint16",
        None,
        BRACKET_S,
        {"mosaic": SKEWED_ANGLES_DEG, "stokes": True, "corrected": True},
    ),
    "bayer": ((23, 301), "uint8", SQUARE_ANGLES_DEG, None, {"bayer": "GRBG"}),
    "bayer stokes": (_GREY_SHAPE, "uint16", SKEWED_ANGLES_DEG, BRACKET_S[:2], {"bayer": "BGGR", "stokes": True}),
    "colour mosaic": ((22, 38), "uint16", None, BRACKET_S, {"mosaic": True, "bayer": "RGGB", "stokes": True}),
}


def generate_case(shape, dtype, angles_deg, exposures_s, options, seed=0):
    """Return frames of partially polarised, partly saturated light, and the keyword arguments that fuse them.

    The option "corrected" adds a random dark frame and flat field. Other options are passed through.
    """
    rng = np.random.default_rng(seed)
    white = 250 if dtype == "uint8" else 4000
    settings = [(angle_deg, exposure_s) for exposure_s in exposures_s or [1.0] for angle_deg in angles_deg or [0]]
    radiance = np.exp2(rng.uniform(-7, 2, shape)) * white / min(exposures_s or [1])
    polarisation_degree = rng.random(shape)
    phase = rng.uniform(0, 2 * np.pi, shape)
    frames = []
    for angle_deg, exposure_s in settings:
        signal = radiance * (1 + polarisation_degree * np.cos(2 * np.radians(angle_deg) - phase)) * exposure_s
        frames.append(np.minimum(signal * rng.normal(0.5, 0.005, shape) + 4, white + 5).astype(dtype))
    keywords = {
        "white": white,
        **options,
        "angles_deg": angles_deg and [angle_deg for angle_deg, _ in settings],
        "exposures_s": exposures_s and [exposure_s for _, exposure_s in settings],
    }
    if keywords.pop("corrected", False):
        keywords |= {"dark": rng.uniform(1, 4, shape), "flat": rng.uniform(150, 200, shape)}
    return frames, keywords


def plan_case(frames, keywords):
    return plan_fusion(len(frames), frames[0].shape, frames[0].dtype, **keywords)
