"""The inspection of one part, from its shots to a verdict."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from unglint.core.arrays import Array, Mask
from unglint.core.errors import CaptureError, InputError
from unglint.files.capture import Frame, Shot
from unglint.inspection.camera_pipeline import CameraPipeline
from unglint.inspection.frames import format_frame_name
from unglint.inspection.preprocessing import PreprocessedImage
from unglint.inspection.recipe import Recipe, StitchSettings
from unglint.inspection.result import Finding, InspectionResult
from unglint.inspection.rules import evaluate_rules
from unglint.inspection.slip import extract_texture, is_same_surface
from unglint.kernels.registration.stitching import stitch

ImageObserver = Callable[[int, str, PreprocessedImage], None]
"""Receives the view, the camera and the linear image to which the findings' boxes refer."""
ANGLE_TOLERANCE_DEG = 1.0
EXPOSURE_TOLERANCE = 0.05


def matches_request(frame: Frame, angle_deg: float | None, exposure_s: float | None) -> bool:
    """Return whether `frame` has the requested angle and exposure time. None matches any value."""
    angle_matches = angle_deg is None or (
        frame.angle_deg is not None and abs((frame.angle_deg - angle_deg + 90) % 180 - 90) <= ANGLE_TOLERANCE_DEG
    )
    return angle_matches and (exposure_s is None or abs((frame.exposure_s or 0) / exposure_s - 1) <= EXPOSURE_TOLERANCE)


def _compute_frame_hash(pixels: Array) -> tuple[int, int]:
    """Hash about 64 rows. Sensor noise makes the hash differ between any two real frames that are not uniform."""
    rows = np.ascontiguousarray(pixels[:: max(1, len(pixels) // 64)])
    return zlib.crc32(rows.data), zlib.adler32(rows.data)


def _stitch_tiles(tiles: Sequence[PreprocessedImage], settings: StitchSettings) -> tuple[PreprocessedImage, Mask]:
    """Return the stitched image of `tiles`, which are in view order, and the pixels that no tile covers."""
    names = [f"view {view}" for view in range(len(tiles))]
    stitched = stitch([tile.intensity for tile in tiles], settings.positions_px, names)
    has_polarisation_channels = tiles[0].image is not tiles[0].intensity
    image = stitched.stitch_layers([tile.image for tile in tiles]) if has_polarisation_channels else stitched.image
    return PreprocessedImage(image, stitched.stitch_masks([tile.blind for tile in tiles])), stitched.source < 0


class PartInspection:
    """The state of one part's inspection. Shots are added as they arrive, so inspection overlaps with capture.

    Attributes:
        findings: The findings of all images so far.
        frame_hashes: The hashes of this part's frames, for the next part's `previous_frame_hashes`.
        camera_frozen: Whether a frame repeated an earlier frame.
    """

    def __init__(
        self,
        recipe: Recipe,
        cameras: Sequence[str],
        get_pipeline: Callable[[Shot], CameraPipeline],
        *,
        min_score: float | None,
        require_all_frames: bool,
        previous_frame_hashes: frozenset[object],
        image_observer: ImageObserver | None,
    ) -> None:
        """Start the inspection of one part.

        Args:
            recipe: The recipe.
            cameras: The cameras that must each supply every view. If empty, those that supply any shot.
            get_pipeline: Returns the pipeline for a shot.
            min_score: Replaces every threshold of the recipe and its models.
            require_all_frames: If True, each shot must contain every angle and exposure of the recipe. If False, a
                shot may be an already fused image. A missing view or camera prevents an accept in both cases.
            previous_frame_hashes: The frame hashes of the previous part. A match indicates a frozen camera.
            image_observer: Receives each image that is inspected.
        """
        self._recipe = recipe
        self._cameras = cameras
        self._get_pipeline = get_pipeline
        self._min_score = min_score
        self._require_all_frames = require_all_frames
        self._previous_frame_hashes = previous_frame_hashes
        self._image_observer = image_observer
        self.findings: list[Finding] = []
        self.frame_hashes: set[object] = set()
        self.camera_frozen = False
        self._failures: list[str] = []
        self._received_shots: set[tuple[int, str]] = set()
        self._previous_textures: dict[str, tuple[int, Array]] = {}
        self._pending_tiles: dict[str, dict[int, PreprocessedImage]] = defaultdict(dict)

    def _add_failure(self, location: str, message: str) -> None:
        text = message[0].lower() + message[1:].rstrip(".")
        has_several_shots = (
            self._recipe.capture.view_count > 1 or len(self._received_shots) > 1 or len(self._cameras) > 1
        )
        self._failures.append(f"{location}: {text}" if has_several_shots else text)

    def _check_frames(self, shot: Shot) -> None:
        for angle_deg, exposure_s in self._recipe.list_frame_settings(shot.camera):
            if not any(matches_request(frame, angle_deg, exposure_s) for frame in shot.frames):
                expected_frame = Frame(shot.frames[0].pixels, 0, 0, angle_deg, exposure_s)
                raise CaptureError(f"{format_frame_name(expected_frame)} is missing")
        for frame in shot.frames:
            frame_hash = shot.camera, _compute_frame_hash(frame.pixels)
            is_repeated = frame_hash in self.frame_hashes or frame_hash in self._previous_frame_hashes
            self.frame_hashes.add(frame_hash)
            if is_repeated and (sample := frame.pixels[::8, ::8]).min() < sample.max():
                self.camera_frozen = True
                raise CaptureError(f"{format_frame_name(frame)} is identical to an earlier one: the camera is frozen")

    def _check_slip(self, shot: Shot, location: str, linear: PreprocessedImage) -> None:
        capture = self._recipe.capture
        if not (capture.slip_check and capture.view_count > 1):
            return
        texture = extract_texture(linear.intensity, self._recipe.get_camera_settings(shot.camera).region)
        if shot.camera in self._previous_textures:
            previous_view, previous_texture = self._previous_textures[shot.camera]
            if is_same_surface(previous_texture, texture):
                self._add_failure(
                    location, f"the surface is the same as in view {previous_view}: the part slipped on the turntable"
                )
        self._previous_textures[shot.camera] = shot.view, texture

    def _inspect_image(
        self, shot: Shot, view: int, location: str, linear: PreprocessedImage, uncovered: Mask | None = None
    ) -> None:
        if self._image_observer:
            self._image_observer(view, shot.camera, linear)
        findings, failure = self._get_pipeline(shot).inspect_image(view, linear, self._min_score, uncovered)
        self.findings += findings
        if failure:
            self._add_failure(location, failure)

    def _add_tile(self, shot: Shot, linear: PreprocessedImage, settings: StitchSettings) -> None:
        """Store a copy of the tile, and inspect the stitched image once every view has arrived."""
        tiles_by_view = self._pending_tiles[shot.camera]
        tiles_by_view[shot.view] = PreprocessedImage(linear.image.copy(), linear.blind.copy())
        if len(tiles_by_view) == self._recipe.capture.view_count:
            del self._pending_tiles[shot.camera]
            stitched, uncovered = _stitch_tiles([tiles_by_view[view] for view in sorted(tiles_by_view)], settings)
            self._inspect_image(shot, 0, f"camera {shot.camera}", stitched, uncovered)

    def add_shot(self, shot: Shot, is_stitched: bool = False) -> None:
        """Inspect one shot. Invalid frames are recorded as a failure of this part; machine faults are raised.

        Args:
            shot: The frames of one view from one camera.
            is_stitched: If True, and the recipe stitches this camera's views, `shot` is the image of all of them.
        """
        if self._recipe.cameras and shot.camera not in self._cameras:
            return  # a stored capture may contain a camera that this recipe does not use
        location = f"view {shot.view}, camera {shot.camera}"
        self._received_shots.add((shot.view, shot.camera))
        try:
            pipeline = self._get_pipeline(shot)
            if self._require_all_frames:
                self._check_frames(shot)
            linear = pipeline.preprocessor.fuse_shot_linear(shot)
            if pipeline.settings.stitch and is_stitched:
                self._received_shots |= {(view, shot.camera) for view in range(self._recipe.capture.view_count)}
                self._inspect_image(shot, shot.view, f"camera {shot.camera}", linear)
            elif pipeline.settings.stitch:
                self._add_tile(shot, linear, pipeline.settings.stitch)
            else:
                self._inspect_image(shot, shot.view, location, linear)
                self._check_slip(shot, location, linear)
        except InputError as error:
            self._add_failure(location, str(error))

    def _describe_missing_shots(self) -> list[str]:
        cameras = self._cameras or sorted({camera for _, camera in self._received_shots})
        failures = [
            f"view {view}, camera {camera}: no frames"
            for view in range(self._recipe.capture.view_count)
            for camera in cameras
            if (view, camera) not in self._received_shots
        ]
        return failures + [f"camera {camera}: a tile is missing or invalid" for camera in self._pending_tiles]

    def build_result(self, *failures: str, require_all_shots: bool = True) -> InspectionResult:
        """Return the verdict on the shots that have been added.

        Args:
            failures: Further reasons that prevent an accept.
            require_all_shots: If False, a missing view or camera is ignored. The result is then no verdict on a part.
        """
        all_failures = [*failures, *self._failures]
        if require_all_shots:
            all_failures += self._describe_missing_shots()
        if not self._received_shots:
            all_failures.append("no frames")
        return evaluate_rules(self._recipe.rules, self.findings, all_failures)
