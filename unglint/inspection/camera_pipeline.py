"""Inspection of one camera's images: their findings, and the failures that prevent an accept."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unglint.core.arrays import Array, Mask
from unglint.core.errors import InputError
from unglint.inference.defect import Defect
from unglint.inference.detections import DefectModel
from unglint.inspection.blind_patches import (
    compute_hidden_length_mm,
    find_blind_patches,
    find_tile_gaps,
    get_longer_side_px,
)
from unglint.inspection.coverage import explain_zone_outside_image, validate_region_in_image
from unglint.inspection.geometry import (
    SurfaceGeometry,
    get_box_corners,
    intersects_box,
    partition_box,
    rasterise_polygon,
)
from unglint.inspection.measurement import extract_outlines, measure_size, project_to_surface
from unglint.inspection.preprocessing import PreprocessedImage, Preprocessor
from unglint.inspection.recipe import Recipe, SearchSettings
from unglint.inspection.references import ReferenceSet
from unglint.inspection.result import Finding
from unglint.inspection.rules import compute_tolerated_length_mm
from unglint.inspection.searches import Search, SearchSet, validate_search
from unglint.kernels.backend import ComputeBackend
from unglint.kernels.registration.locate import Pose

MAX_DEFECTS_PER_IMAGE = 5000
"""Further defects are not listed, and the part is not accepted."""
_MIN_DEFECT_WIDTH_NETWORK_PX = 3
_IDENTITY_POSE = Pose(np.eye(2, 3), 1.0)


class MissingModelError(InputError):
    """The recipe names no model, which is normal until one has been trained."""


@dataclass(frozen=True)
class CameraResources:
    """The loaded contents of every file that a camera's settings name."""

    preprocessor: Preprocessor
    searches: SearchSet
    references: ReferenceSet | None


def load_camera_resources(
    recipe: Recipe, camera: str, backend: ComputeBackend, load_model: Callable[[Path], DefectModel]
) -> CameraResources:
    """Read the corrections, models and references of `camera`.

    If `recipe.cameras` does not list `camera`, the result is valid for every other unlisted camera too.

    Raises:
        MissingModelError: A search has no model.
        InputError: A file is invalid, or a model is incompatible with the settings.
    """
    settings = recipe.get_camera_settings(camera)
    overrides = recipe.cameras.get(camera)
    preprocessor = Preprocessor(settings.imaging, backend)
    searches = []
    for search_settings in settings.searches or [SearchSettings()]:
        path = search_settings.model or settings.model
        if path is None:
            raise MissingModelError(
                f'model is not set for camera "{camera}". Add model = "model.onnx", or "bundled" for simulated parts.'
            )
        search = Search(load_model(path), search_settings)
        validate_search(search, settings)
        searches.append(search)
    # A camera's searches replace the top level's model. Any other model was meant to run.
    is_model_replaced = overrides is not None and bool(overrides.searches) and overrides.model is None
    default_model = load_model(settings.model) if settings.model and not is_model_replaced else None
    references = None
    if settings.locate:
        references = ReferenceSet(
            settings.locate.reference, preprocessor, recipe.capture.view_count, camera if overrides else None
        )
    return CameraResources(preprocessor, SearchSet(searches, default_model, settings.min_score), references)


class CameraPipeline:
    """Locates the part in one camera's images, and detects and measures its defects. It reads no file."""

    def __init__(self, recipe: Recipe, camera: str, resources: CameraResources, mm_per_px: float | None = None) -> None:
        """Create the pipeline of `camera`. `mm_per_px` replaces the recipe's scale."""
        self._recipe = recipe
        self._camera = camera
        self.settings = recipe.get_camera_settings(camera)
        if mm_per_px:
            self.settings = self.settings.model_copy(update={"mm_per_px": mm_per_px})
        self.preprocessor = resources.preprocessor
        self._searches = resources.searches
        self.classes = self._searches.classes
        self.dropped_classes = self._searches.dropped_classes
        self.smallest_defect_px = self._searches.smallest_defect_px
        self._references = resources.references.get_references(camera) if resources.references else []

    def _find_pose(self, view: int, linear: PreprocessedImage) -> Pose:
        locate = self.settings.locate
        if locate is None:
            return _IDENTITY_POSE
        reference = self._references[min(view, len(self._references) - 1)]
        return reference.find(linear.intensity, locate.max_turn_deg, locate.min_match)

    def detect_defects(self, image: Array, min_score: float | None) -> list[Defect]:
        """Return the defects in the entire tone-mapped `image`. `min_score` replaces every threshold."""
        return self._searches.detect_defects(image, min_score)

    def _get_surface(self, pose: Pose) -> SurfaceGeometry | None:
        surface = self.settings.surface
        if surface is None:
            return None
        return surface.model_copy(update={"axis_px": tuple(pose.transform_reference_points(np.array(surface.axis_px)))})

    def _get_region(self, pose: Pose) -> Array | None:
        if self.settings.region is None:
            return None
        return pose.transform_reference_points(np.array(self.settings.region))

    def _get_zone_areas(self, view: int, pose: Pose) -> list[tuple[str, Array]]:
        return [
            (zone.name, pose.transform_reference_points(np.array(zone.area)))
            for zone in self._recipe.get_zones(self._camera, view)
        ]

    def _explain_blind_patch(self, blind: Mask, findings: Sequence[Finding], pose: Pose) -> str | None:
        """Return a message if a blind patch in the region could hide a defect that the rules do not tolerate."""
        if not blind.any():
            return None
        mm_per_px = self.settings.mm_per_px
        max_blind_mm = self.settings.max_blind_mm
        min_length_px = max_blind_mm / mm_per_px if max_blind_mm and mm_per_px else self.smallest_defect_px
        scale = self._searches.compute_max_scale(blind.shape)
        min_width_px = max(1, min(math.ceil(_MIN_DEFECT_WIDTH_NETWORK_PX / scale), math.floor(min_length_px)))
        if (region := self._get_region(pose)) is not None:
            blind = blind & rasterise_polygon(region, blind.shape)
        patches = find_blind_patches(blind, min_width_px, min_length_px)
        tolerated_mm = 0.0 if max_blind_mm else compute_tolerated_length_mm(self._recipe.rules, self.classes)
        surface = self._get_surface(pose)
        for patch in sorted(patches, key=get_longer_side_px, reverse=True):
            if mm_per_px and compute_hidden_length_mm(patch, findings, mm_per_px, surface) < tolerated_mm:
                continue
            length_px = get_longer_side_px(patch)
            size = f"{length_px * mm_per_px:.1f} mm" if mm_per_px else f"{length_px} px"
            return f"a blind patch of {size}, saturated or not imaged, could hide a defect: shorten the exposure"
        return None

    def _compute_position_mm(self, view: int, defect: Defect, surface: SurfaceGeometry | None) -> tuple[float, ...]:
        corners_mm = project_to_surface(get_box_corners(defect.box), self.settings.mm_per_px, surface)
        centre_mm = corners_mm.mean(axis=0, keepdims=True)
        views_deg = self._recipe.capture.views_deg
        if surface and view < len(views_deg):
            centre_mm = surface.compute_part_points_mm(centre_mm, views_deg[view])
        return tuple(centre_mm[0].tolist())

    def measure_defect(self, view: int, defect: Defect, outlines: list[Array], pose: Pose = _IDENTITY_POSE) -> Finding:
        """Return the size, position and zones of `defect`, given its `outlines` as (n, 2) arrays in pixels."""
        mm_per_px = self.settings.mm_per_px
        zone_areas = [
            (name, area) for name, area in self._get_zone_areas(view, pose) if intersects_box(area, defect.box)
        ]
        zones = frozenset(name for name, _ in zone_areas)
        zone_partition = partition_box(defect.box, zone_areas, self._get_region(pose)) if zone_areas else frozenset()
        surface = self._get_surface(pose)
        position_mm = self._compute_position_mm(view, defect, surface) if mm_per_px else None
        size = measure_size(outlines, defect.box, mm_per_px, surface)
        return Finding(defect, view, self._camera, size, zones, position_mm, zone_partition)

    def inspect_image(
        self, view: int, linear: PreprocessedImage, min_score: float | None, uncovered: Mask | None = None
    ) -> tuple[Sequence[Finding], str | None]:
        """Return the findings in one image, and a message if they do not account for the entire surface.

        Args:
            view: The index of the view.
            linear: The fused image, before tone mapping.
            min_score: Replaces every threshold of the recipe and its models.
            uncovered: The pixels of a stitched image that no tile covers.

        Raises:
            CaptureError: The image is invalid, so that not even its findings can be trusted.
        """
        pose = self._find_pose(view, linear)
        tone_mapped = self.preprocessor.apply_tone_mapping(linear)
        image = tone_mapped.image
        image_size = (image.shape[1], image.shape[0])
        region = self._get_region(pose)
        if region is not None:
            validate_region_in_image(region, self._camera, image_size)
        self._searches.validate_image_range(image)
        defects = [
            defect
            for defect in self.detect_defects(image, min_score)
            if region is None or intersects_box(region, defect.box)
        ]
        intensity = tone_mapped.intensity
        findings = [
            self.measure_defect(view, defect, extract_outlines(intensity, defect.box), pose)
            for defect in defects[:MAX_DEFECTS_PER_IMAGE]
        ]
        if len(defects) > MAX_DEFECTS_PER_IMAGE:
            return findings, f"{len(defects)} defects exceed the limit of {MAX_DEFECTS_PER_IMAGE} per image"
        for name, area in self._get_zone_areas(view, pose):
            if failure := explain_zone_outside_image(name, area, self._camera, image_size):
                return findings, failure
        blind = tone_mapped.blind
        if uncovered is not None:
            blind = blind | (find_tile_gaps(uncovered) if region is None else uncovered)
        return findings, self._explain_blind_patch(blind, findings, pose)
