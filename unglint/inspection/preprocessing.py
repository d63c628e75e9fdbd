"""Conversion of the frames of one shot to the image that a model receives."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from unglint.core.arrays import Array, Mask
from unglint.core.errors import CaptureError
from unglint.files.calibration import Calibration
from unglint.files.capture import Shot
from unglint.files.images import read_image
from unglint.files.response import read_response
from unglint.inspection.frames import format_frame_name, get_cell_size_px, is_equal_exposure, list_exposures_s
from unglint.inspection.recipe import ImagingSettings
from unglint.kernels import tone
from unglint.kernels.backend import ComputeBackend
from unglint.kernels.consistency import check_frames
from unglint.kernels.enhance import enhance
from unglint.kernels.fused import Fused
from unglint.kernels.fusion import validate_frames
from unglint.kernels.levels import compute_max_level
from unglint.kernels.plan import FusionPlan, group_angles, plan_fusion
from unglint.kernels.registration.patches import compile_patch_kernels
from unglint.kernels.registration.shift import undo_shift

_PER_EXPOSURE_REPRESENTATIONS = ("best_exposure", "three_exposures")
_MIN_WEDGE_SHIFT_PX = 0.25
_MAX_CACHED_PLANS_PER_CAMERA = 8


@dataclass(frozen=True, eq=False)
class PreprocessedImage:
    """An image and its blind mask. Both may be the back end's buffers, which the next shot overwrites."""

    image: Array
    blind: Mask

    @property
    def intensity(self) -> Array:
        """The image without its polarisation channels."""
        channel_count = self.image.shape[2] if self.image.ndim == 3 else 1
        if channel_count < 4:
            return self.image
        return self.image[..., 0] if channel_count == 4 else self.image[..., :3]


def _require_all_or_none(values: Sequence[float | None], key: str) -> tuple[float, ...] | None:
    """Return the frames' values of `key`, or None if no frame has a value."""
    known_values = tuple(value for value in values if value is not None)
    if known_values and len(known_values) < len(values):
        raise CaptureError(f"Only {len(known_values)} of {len(values)} frames have {key}. Give it for all or for none.")
    return known_values or None


def _compute_blind_mask(pixels: Array, white: float) -> Mask:
    """Return the saturated or NaN pixels of an unfused image. One unsaturated channel still shows the surface."""
    is_float = pixels.dtype.kind == "f"
    saturated = ~(pixels < white) if is_float else pixels >= np.ceil(white).astype(pixels.dtype)
    if pixels.ndim == 2:
        return np.asarray(saturated)
    fully_saturated = saturated[..., 0] & saturated[..., 1] & saturated[..., 2]
    return np.asarray(fully_saturated | np.isnan(pixels).any(axis=2) if is_float else fully_saturated)


def _correct_wedge_shift(shot: Shot) -> list[Array]:
    """Return each frame's pixels without the calibrated shift that a wedge-shaped polariser causes as it turns."""
    pixels = [frame.pixels for frame in shot.frames]
    if shot.calibration is None:
        return pixels
    for index, frame in enumerate(shot.frames):
        shift_px = shot.calibration.compute_shift_px(frame.angle_deg)
        if np.hypot(*shift_px) >= _MIN_WEDGE_SHIFT_PX:
            pixels[index] = undo_shift(frame.pixels, shift_px, frame.white, get_cell_size_px(shot))
    return pixels


class Preprocessor:
    """Applies imaging settings to shots."""

    def __init__(self, imaging: ImagingSettings, backend: ComputeBackend, response: Array | None = None) -> None:
        """Read the files that `imaging` names. `response` is the response curve to use if it names none."""
        self.imaging = imaging
        self._backend = backend
        self._corrections = {
            "dark": read_image(imaging.dark_frame) if imaging.dark_frame else None,
            "flat": read_image(imaging.flat_field) if imaging.flat_field else None,
            "response": read_response(imaging.response) if imaging.response else response,
        }
        # Each camera has a separate cache, so that cameras with the same settings do not evict each other's plans.
        self._plan_caches: dict[str, Callable[..., FusionPlan]] = defaultdict(
            lambda: lru_cache(_MAX_CACHED_PLANS_PER_CAMERA)(self._create_plan)
        )

    def _create_plan(self, calibration: Calibration | None, *frame_layout: Any, **options: Any) -> FusionPlan:
        imaging = self.imaging
        options |= {"threshold": imaging.threshold_k, "exposure_ratio": imaging.exposure_ratio, **self._corrections}
        for key in ("dark", "flat"):
            if calibration and options[key] is None:  # the recipe's files take precedence
                options[key] = getattr(calibration, key)
        return plan_fusion(*frame_layout, **options)

    def _fuse_selected_frames(
        self, shot: Shot, pixels: Sequence[Array], frame_indices: Sequence[int], per_second: bool, stokes: bool
    ) -> Fused:
        frames = [shot.frames[index] for index in frame_indices]
        angles_deg = _require_all_or_none(
            [frame.angle_deg and round(frame.angle_deg % 180, 2) for frame in frames], "angle_deg"
        )
        exposures_s = _require_all_or_none([frame.exposure_s for frame in frames], "exposure_s") if per_second else None
        plan = self._plan_caches[shot.camera](
            shot.calibration,
            len(frames),
            pixels[0].shape,
            pixels[0].dtype,
            angles_deg=angles_deg if angles_deg and len(group_angles(angles_deg)) > 1 else None,
            exposures_s=exposures_s,
            white=min(frame.white for frame in frames),
            black=frames[0].black,
            mosaic=shot.mosaic,
            bayer=shot.bayer,
            stokes=stokes,
        )
        return self._backend.fuse_frames(plan, [pixels[index] for index in frame_indices])

    def register_frames(self, shot: Shot, names: Sequence[str]) -> list[Array]:
        """Return the registered pixels of each frame. `names` identifies the frames in error messages.

        Raises:
            CaptureError: The frames contradict each other, or their angles and exposure times.
        """
        black_levels = sorted({frame.black for frame in shot.frames})
        if len(black_levels) > 1:
            raise CaptureError(
                f"The frames have different black levels, from {black_levels[0]:g} to {black_levels[-1]:g}. "
                "Capture them with the same camera settings."
            )
        return check_frames(
            _correct_wedge_shift(shot),
            _require_all_or_none([frame.angle_deg for frame in shot.frames], "angle_deg"),
            _require_all_or_none([frame.exposure_s for frame in shot.frames], "exposure_s"),
            white=min(frame.white for frame in shot.frames),
            black=shot.frames[0].black,
            response=self._corrections["response"],
            polarised_lamp=self.imaging.polarised_lamp,
            max_shift_px=self.imaging.max_shift_px,
            cell=get_cell_size_px(shot),
            names=names,
        )

    def _fuse_per_exposure(self, shot: Shot, pixels: Sequence[Array], stokes: bool) -> Fused:
        """Return the best exposure, or three as channels. Each is filtered separately and scaled so that white is 1."""
        exposures_s = list_exposures_s(shot)
        max_level = compute_max_level(pixels, shot.frames[0].white)
        best_index = tone.best_exposure(pixels, max_level)
        is_multichannel = self.imaging.representation == "three_exposures"
        selected_indices = (
            tone.select_nearest_stops(exposures_s, exposures_s[best_index]) if is_multichannel else [best_index]
        )
        layers = []
        blind = np.ones(pixels[0].shape[:2], np.bool_)
        for selected_index in selected_indices:
            frame_indices = [
                index
                for index, exposure_s in enumerate(exposures_s)
                if is_equal_exposure(exposure_s, exposures_s[selected_index])
            ]
            fused = self._fuse_selected_frames(shot, pixels, frame_indices, per_second=False, stokes=stokes)
            layer = tone.compute_luminance(fused.image) if is_multichannel else fused.image
            layers.append(np.minimum(layer / np.float32(max_level - shot.frames[0].black), 1))
            blind &= fused.blind
        return Fused(np.dstack(layers) if is_multichannel else layers[0], blind, fused.stokes)

    def fuse_shot(self, shot: Shot, pixels: Sequence[Array], per_second: bool, stokes: bool) -> Fused:
        """Fuse `pixels`, which replace those of the shot's frames.

        Args:
            shot: The source of the angles, exposure times, levels and calibration.
            pixels: One array per frame, already validated or registered.
            per_second: If True, the exposures are merged into counts per second.
            stokes: If True, the result includes the Stokes parameters.
        """
        if self.imaging.representation in _PER_EXPOSURE_REPRESENTATIONS:
            return self._fuse_per_exposure(shot, pixels, stokes)
        return self._fuse_selected_frames(shot, pixels, range(len(pixels)), per_second, stokes)

    def _requires_fusion(self, shot: Shot) -> bool:
        imaging = self.imaging
        has_correction = (
            shot.frames[0].black != 0
            or imaging.exposure_ratio != 1
            or any(correction is not None for correction in self._corrections.values())
            or (shot.calibration is not None and shot.calibration.flat is not None)
        )
        return (
            len(shot.frames) > 1
            or has_correction
            or get_cell_size_px(shot) > 1
            or imaging.polarisation_channels
            or imaging.representation in _PER_EXPOSURE_REPRESENTATIONS
        )

    def fuse_shot_linear(self, shot: Shot, check_consistency: bool = True) -> PreprocessedImage:
        """Return the shot's linear image: in counts per second for a bracket, and in counts for one exposure.

        A single frame that needs no correction is returned unchanged.

        Raises:
            CaptureError: `check_consistency` is True and `register_frames` refuses the frames.
        """
        if check_consistency:
            pixels = self.register_frames(shot, [format_frame_name(frame) for frame in shot.frames])
        else:
            pixels = validate_frames([frame.pixels for frame in shot.frames])
        if not self._requires_fusion(shot):
            return PreprocessedImage(pixels[0], _compute_blind_mask(pixels[0], shot.frames[0].white))
        exposures_s = list_exposures_s(shot)
        is_bracket = not is_equal_exposure(min(exposures_s), max(exposures_s))
        fused = self.fuse_shot(shot, pixels, per_second=is_bracket, stokes=self.imaging.polarisation_channels)
        if not self.imaging.polarisation_channels:
            return PreprocessedImage(fused.image, fused.blind)
        # The angle is encoded as two components, because it wraps at 180 degrees and is noise where the degree is 0.
        polarisation_channels = [fused.degree_of_polarisation(), *(fused.normalised_stokes() + 1) / 2]
        return PreprocessedImage(np.dstack([fused.image, *polarisation_channels]), fused.blind)

    def warm_up_kernels(
        self, example: Shot, frame_settings: Sequence[tuple[float | None, float | None]]
    ) -> PreprocessedImage:
        """Compile the kernels for a shot with `frame_settings` (angle_deg, exposure_s), given one of its frames."""
        frames = tuple(
            replace(example.frames[0], angle_deg=angle_deg, exposure_s=exposure_s)
            for angle_deg, exposure_s in frame_settings
        )
        if len(frames) > 1:
            compile_patch_kernels()
            undo_shift(frames[0].pixels[:8, :8], np.ones(2), frames[0].white, 1)
            # A rotator's actual angles are not exactly evenly spaced, so they use another solver than nominal angles.
            uneven_frames = (replace(frame, angle_deg=frame.angle_deg and frame.angle_deg * 1.001) for frame in frames)
            self.fuse_shot_linear(replace(example, frames=tuple(uneven_frames)), check_consistency=False)
        return self.apply_tone_mapping(self.fuse_shot_linear(replace(example, frames=frames), check_consistency=False))

    def apply_tone_mapping(self, linear: PreprocessedImage) -> PreprocessedImage:
        """Apply the tone curve and the enhancement steps. They adapt to the entire image, so they follow stitching."""
        representation = self.imaging.representation
        intensity = linear.intensity
        if representation in ("normalised", "reinhard", "ward"):
            intensity = tone.tone_map(intensity, representation)
        elif not self.imaging.steps:
            return linear
        intensity = enhance(intensity, self.imaging.steps)
        image = np.dstack([intensity, linear.image[..., -3:]]) if self.imaging.polarisation_channels else intensity
        return PreprocessedImage(image, linear.blind)
