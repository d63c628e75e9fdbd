"""Fusion of image files, with the quality metrics of the inputs and the result."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unglint.app.image_files import parse_imaging_options, read_named_pages, validate_output_paths
from unglint.core.arrays import Array
from unglint.core.choices import BackendName, Representation
from unglint.core.errors import CaptureError, InputError
from unglint.core.text import escape_text
from unglint.files.capture import DEFAULT_CAMERA, Frame, Shot
from unglint.files.images import FLOAT_SUFFIXES, check_input_limits, read_exif_exposure_s, write_image
from unglint.files.response import read_response, write_response
from unglint.inspection.drawing import compose_image_grid, convert_to_display_rgb
from unglint.inspection.preprocessing import PreprocessedImage, Preprocessor
from unglint.inspection.recipe import ImagingSettings
from unglint.kernels.backend import open_backend
from unglint.kernels.consistency import ExposureMismatchError
from unglint.kernels.fused import Fused
from unglint.kernels.fusion import validate_frames
from unglint.kernels.levels import UNBOUNDED_WHITE, compute_max_level, infer_white
from unglint.kernels.plan import MAX_FRAMES, plan_fusion
from unglint.kernels.quality import Quality, image_quality
from unglint.kernels.response import is_non_linear, recover_response
from unglint.kernels.tone import best_exposure, convert_for_display, tone_map

_MessageCallback = Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class FusionInput:
    """The frames of one shot, as files."""

    paths: Sequence[Path]
    angles_deg: Sequence[float] | None
    exposures_s: Sequence[float] | None
    """None reads them from EXIF."""
    white: float | None
    """None infers it from the pixels."""
    black: float
    mosaic: bool
    bayer: str | None


@dataclass(frozen=True, kw_only=True)
class FusionOptions:
    """How to fuse. `ImagingSettings` documents the fields that it shares."""

    representation: Representation
    steps: str
    threshold_k: float | None
    exposure_ratio: float
    dark_frame: Path | None
    flat_field: Path | None
    polarised_lamp: bool
    response: str
    """auto, linear, recover, or the path of a saved response curve."""
    check_consistency: bool
    backend_name: BackendName


@dataclass(frozen=True, kw_only=True)
class FusionOutput:
    """The files to write."""

    image_path: Path
    blind_mask_path: Path | None
    dolp_path: Path | None
    aolp_path: Path | None
    comparison_path: Path | None
    response_path: Path | None
    """If set, a response curve is recovered whatever `FusionOptions.response` says."""


@dataclass(frozen=True)
class FusionQuality:
    """The quality metrics of each input by file name, and of the result."""

    inputs: Sequence[tuple[str, Quality]]
    result: Quality
    blind_fraction: float


def _read_exif_exposures_s(paths: Sequence[Path]) -> list[float] | None:
    """Return the exposure time of each file, or None if they are all absent or all equal."""
    exposures_s = [read_exif_exposure_s(path) for path in paths]
    if any(exposures_s) and not all(exposures_s):
        path = paths[exposures_s.index(None)]
        raise InputError(f"{path} records no exposure time, unlike the others. Give --exposures.")
    return [exposure_s or 0 for exposure_s in exposures_s] if len(set(exposures_s)) > 1 else None


def _read_shot(source: FusionInput, report_message: _MessageCallback) -> tuple[Shot, list[str]]:
    check_input_limits(source.paths, MAX_FRAMES, "fusion")
    images, names = read_named_pages(source.paths)
    images = validate_frames(images, names)
    angles_deg = source.angles_deg
    exposures_s = source.exposures_s
    if exposures_s is None and len(source.paths) == len(images) > 1:
        exposures_s = _read_exif_exposures_s(source.paths)
        if exposures_s:
            report_message(f"Exposures from EXIF: {', '.join(f'{exposure_s:g}' for exposure_s in exposures_s)} s.")
    white = infer_white(images) if source.white is None else source.white
    # Planning validates the options before any pixel is processed.
    plan_fusion(
        len(images),
        images[0].shape,
        images[0].dtype,
        angles_deg=angles_deg,
        exposures_s=exposures_s,
        white=white,
        black=source.black,
        mosaic=source.mosaic,
        bayer=source.bayer,
    )
    white_text = "none: float files do not clip" if white == UNBOUNDED_WHITE else f"{white:g}"
    origin_text = " (from the data; --white overrides it)" if source.white is None else ""
    report_message(f"White level {white_text}{origin_text}, black level {source.black:g}.")
    frames = []
    for index, pixels in enumerate(images):
        angle_deg = angles_deg[index] if angles_deg else None
        exposure_s = exposures_s[index] if exposures_s else None
        frames.append(Frame(pixels, white, source.black, angle_deg, exposure_s))
    return Shot(0, DEFAULT_CAMERA, tuple(frames), source.mosaic, source.bayer), names


def _select_response_curve(shot: Shot, response: str, report_message: _MessageCallback) -> Array | None:
    """Return the response curve, or None for a linear sensor.

    `auto` recovers a curve only for a plain bracket that is clearly non-linear. Polarisation cameras are linear.
    """
    mode = response.lower()
    if mode not in ("auto", "linear", "recover"):
        return read_response(Path(response))
    first_frame = shot.frames[0]
    bracket = [frame for frame in shot.frames if frame.angle_deg == first_frame.angle_deg]
    images = [frame.pixels for frame in bracket]
    exposures_s = [frame.exposure_s or 1.0 for frame in bracket]
    is_plain = first_frame.angle_deg is None and not (shot.mosaic or shot.bayer or first_frame.black)
    if mode == "recover" or (mode == "auto" and is_plain and is_non_linear(images, exposures_s, first_frame.white)):
        curve = recover_response(images, exposures_s, first_frame.white)
        report_message("Merging through a response curve recovered from the bracket; --response linear overrides it.")
        return curve
    return None


def _register_frames(
    preprocessor: Preprocessor, shot: Shot, names: Sequence[str], report_message: _MessageCallback
) -> list[Array]:
    try:
        images = preprocessor.register_frames(shot, names)
    except CaptureError as error:
        response_hint = " If it is not, add --response recover." if isinstance(error, ExposureMismatchError) else ""
        raise InputError(f"{error}{response_hint} --no-check fuses them regardless.") from error
    for name, frame, registered_pixels in zip(names, shot.frames, images, strict=True):
        if not np.may_share_memory(frame.pixels, registered_pixels):
            report_message(f"Registered {name}, which had shifted.")
    return images


def _stores_floats(path: Path) -> bool:
    return path.suffix.lower() in FLOAT_SUFFIXES


def _render_display_image(image: Array, imaging: ImagingSettings) -> Array:
    if imaging.representation == "log":
        return convert_for_display(tone_map(image), False)
    return convert_for_display(np.minimum(image, 1))


def _write_scalar_map(path: Path, values: Array, max_value: float) -> None:
    write_image(path, values if _stores_floats(path) else convert_for_display(values / max_value, False))


def _write_auxiliary_images(fused: Fused, output: FusionOutput) -> None:
    if output.blind_mask_path:
        write_image(output.blind_mask_path, fused.blind.view(np.uint8) * np.uint8(255))
    if output.dolp_path:
        _write_scalar_map(output.dolp_path, fused.degree_of_polarisation(), 1)
    if output.aolp_path:
        _write_scalar_map(output.aolp_path, fused.angle_of_polarisation_deg(), 180)


def _compute_full_scale(frame: Frame) -> float:
    return 255 if frame.pixels.dtype == np.uint8 else compute_max_level([frame.pixels], frame.white)


def _write_comparison(path: Path, shot: Shot, names: Sequence[str], display_image: Array) -> None:
    panels = []
    for name, frame in zip(names, shot.frames, strict=True):
        normalised_pixels = np.minimum(frame.pixels / np.float32(_compute_full_scale(frame)), 1)
        panels.append((escape_text(Path(name).name), convert_to_display_rgb(convert_for_display(normalised_pixels))))
    panels.append(("result", convert_to_display_rgb(display_image)))
    write_image(path, compose_image_grid(panels, columns=3 if len(panels) < 7 else 5))


def _measure_quality(
    shot: Shot, names: Sequence[str], result: PreprocessedImage, imaging: ImagingSettings
) -> FusionQuality:
    """Measure the frames, and the result on the scale of the best-exposed frame."""
    frames = shot.frames
    best_frame = frames[best_exposure([frame.pixels for frame in frames], _compute_full_scale(frames[0]))]
    full_scale = 1 if imaging.is_display_referred else _compute_full_scale(best_frame) / (best_frame.exposure_s or 1)
    input_qualities = [
        (Path(name).name, image_quality(frame.pixels, frame.white, _compute_full_scale(frame)))
        for name, frame in zip(names, frames, strict=True)
    ]
    return FusionQuality(input_qualities, image_quality(result.image, np.inf, full_scale), float(result.blind.mean()))


def fuse_frame_files(
    source: FusionInput, options: FusionOptions, output: FusionOutput, report_message: _MessageCallback
) -> FusionQuality:
    """Fuse the frames and write the outputs. `report_message` receives every value that is inferred or corrected.

    Raises:
        InputError: A file or an option is invalid, or the frames are inconsistent.
    """
    validate_output_paths(
        source.paths,
        output.image_path,
        output.blind_mask_path,
        output.dolp_path,
        output.aolp_path,
        output.comparison_path,
        output.response_path,
    )
    shot, names = _read_shot(source, report_message)
    imaging = parse_imaging_options(
        options.steps,
        representation=options.representation,
        threshold_k=options.threshold_k,
        exposure_ratio=options.exposure_ratio,
        dark_frame=options.dark_frame,
        flat_field=options.flat_field,
        polarised_lamp=options.polarised_lamp,
    )
    curve = _select_response_curve(shot, "recover" if output.response_path else options.response, report_message)
    with closing(open_backend(options.backend_name, with_inference=False)) as backend:
        preprocessor = Preprocessor(imaging, backend, curve)
        if options.check_consistency:
            images = _register_frames(preprocessor, shot, names, report_message)
        else:
            images = [frame.pixels for frame in shot.frames]
        has_exposures = shot.frames[0].exposure_s is not None
        needs_stokes = bool(output.dolp_path or output.aolp_path)
        fused = preprocessor.fuse_shot(shot, images, per_second=has_exposures, stokes=needs_stokes)
        result = preprocessor.apply_tone_mapping(PreprocessedImage(fused.image, fused.blind))
        display_image = _render_display_image(result.image, imaging)
        write_image(output.image_path, result.image if _stores_floats(output.image_path) else display_image)
        _write_auxiliary_images(fused, output)
        if output.response_path and curve is not None:
            write_response(output.response_path, curve)
        if output.comparison_path:
            _write_comparison(output.comparison_path, shot, names, display_image)
        return _measure_quality(shot, names, result, imaging)
