"""The imaging methods. The network's input is linear in a 16-bit image, and logarithmic in float radiance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bench.study.scene import Scene
from unglint.core.arrays import Array
from unglint.kernels import tone
from unglint.kernels.fusion import fuse
from unglint.sim import optics

NINE_EXPOSURES_S = tuple(8000e-6 / 2**stop for stop in range(9))
THREE_EXPOSURES_S = (250e-6, 1500e-6, 8000e-6)  # the strongest glare does not saturate the shortest
FOUR_ANGLES_DEG = (0.0, 45.0, 90.0, 135.0)
CROSSED_ANGLE_DEG = optics.LAMP_POLARISER_DEG + 90


@dataclass(frozen=True)
class Method:
    key: str
    """The name of the method's output directory."""
    title: str
    frame_count: int
    render_image: Callable[[Scene], Array]


def _convert_to_uint16(normalised_image: Array) -> Array:
    return np.round(np.clip(normalised_image, 0, 1) * 65535).astype(np.uint16)


def _select_exposure_s(scene: Scene, lamp: str, angles_deg: Sequence[float | None]) -> float:
    """Return the best of nine exposures for this surface. A real line would have to choose in advance."""
    stacks = [
        np.vstack([scene.get_frame(lamp, angle_deg, exposure_s) for angle_deg in angles_deg])
        for exposure_s in NINE_EXPOSURES_S
    ]
    return NINE_EXPOSURES_S[tone.best_exposure(stacks, optics.WHITE_LEVEL)]


def _render_radiance(
    scene: Scene,
    angles_deg: Sequence[float | None] = (None,),
    exposures_s: Sequence[float] | None = None,
    lamp: str = "polarised",
) -> Array:
    exposures_s = exposures_s or [_select_exposure_s(scene, lamp, angles_deg)]
    requests = [(angle_deg, exposure_s) for exposure_s in exposures_s for angle_deg in angles_deg]
    frame_angles_deg, frame_exposures_s = zip(*requests, strict=True)
    return fuse(
        [scene.get_frame(lamp, *request) for request in requests],
        frame_angles_deg if len(angles_deg) > 1 else None,
        frame_exposures_s,
        white=optics.WHITE_LEVEL,
        black=optics.BLACK_LEVEL,
    ).image


def _render_best_exposure(scene: Scene, lamp: str = "polarised") -> Array:
    frame = scene.get_frame(lamp, None, _select_exposure_s(scene, lamp, [None]))
    return _convert_to_uint16(frame / optics.WHITE_LEVEL)


def _render_three_exposures(scene: Scene) -> Array:
    frames = [scene.get_frame("polarised", None, exposure_s) for exposure_s in NINE_EXPOSURES_S]
    return _convert_to_uint16(tone.three_exposures(frames, NINE_EXPOSURES_S, optics.WHITE_LEVEL))


def _render_tone_mapped(scene: Scene, tone_map: tone.ToneMap) -> Array:
    return _convert_to_uint16(tone.tone_map(_render_radiance(scene, exposures_s=NINE_EXPOSURES_S), tone_map))


_render_filtered = partial(_render_radiance, angles_deg=FOUR_ANGLES_DEG)
_render_filtered_hdr = partial(_render_filtered, exposures_s=THREE_EXPOSURES_S)
BASELINE = Method("best", "best single exposure", 1, _render_best_exposure)
CANDIDATE = Method("filter-hdr", "filter plus HDR", 12, _render_filtered_hdr)
COMPARED_METHODS = (
    BASELINE,
    Method("three", "three exposures", 3, _render_three_exposures),
    Method("reinhard", "HDR, Reinhard", 9, partial(_render_tone_mapped, tone_map="reinhard")),
    Method("ward", "HDR, Ward", 9, partial(_render_tone_mapped, tone_map="ward")),
    Method("normalised", "HDR, normalised", 9, partial(_render_tone_mapped, tone_map="normalised")),
    Method("log", "HDR, log", 9, partial(_render_radiance, exposures_s=NINE_EXPOSURES_S)),
    Method("angle", "one polariser angle", 1, lambda scene: _render_radiance(scene, [scene.random_angle_deg])),
    Method("crossed", "crossed polarisers", 1, partial(_render_radiance, angles_deg=[CROSSED_ANGLE_DEG])),
    Method("filter", "virtual filter", 4, _render_filtered),
    CANDIDATE,
)
# The lamp's polarisation has no effect without a polariser on the camera, so those methods need no control.
CONTROL_METHODS = (
    Method("filter-bare", "virtual filter, unpolarised lamp", 4, partial(_render_filtered, lamp="unpolarised")),
    Method(
        "filter-hdr-bare", "filter plus HDR, unpolarised lamp", 12, partial(_render_filtered_hdr, lamp="unpolarised")
    ),
    Method("matt", "no glare, one exposure", 1, partial(_render_best_exposure, lamp="matt")),
)
METHODS = COMPARED_METHODS + CONTROL_METHODS
