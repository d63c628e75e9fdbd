"""Checks that a recipe's searches, region and zones inspect what they claim to inspect."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from unglint.core.arrays import Array
from unglint.core.errors import CaptureError, InputError
from unglint.inspection.geometry import contains_polygon, intersects_box, polygons_overlap
from unglint.inspection.recipe import Recipe, Rule


def _covers_inspected_area(recipe: Recipe, camera: str, rule: Rule) -> bool:
    """Return whether `rule` applies to the entire inspected area of every view of `camera`."""
    if rule.zone is None:
        return True
    region = recipe.get_camera_settings(camera).region
    return region is not None and any(
        zone.name == rule.zone and not zone.views and contains_polygon(np.array(zone.area), np.array(region))
        for zone in recipe.get_zones(camera)
    )


def validate_dropped_classes(recipe: Recipe, camera: str, dropped_classes: Mapping[str, Path]) -> None:
    """Refuse searches that leave a class out, unless the rules accept that class at any size and position.

    Args:
        recipe: The recipe to check.
        camera: The camera whose searches leave the classes out.
        dropped_classes: Each class that no search reports, and a model that knows it.
    """
    zone_names = [None, *(zone.name for zone in recipe.get_zones(camera))]
    for class_name, model in dropped_classes.items():
        rules = [rule for rule in recipe.rules if rule.applies_to_class(class_name) and rule.zone in zone_names]
        message = f"the searches of camera {camera} leave out the class {class_name} of {model.name}"
        if not any(rule.accepts_any_size and _covers_inspected_area(recipe, camera, rule) for rule in rules):
            raise InputError(
                f"{message}, so every {class_name} would pass. Add it to the classes of a search, or add a rule with "
                f'classes = ["{class_name}"] and verdict = "accept".'
            )
        if firing_rules := [rule for rule in rules if rule.classes and rule.verdict != "accept"]:
            raise InputError(
                f"{message}, so the {firing_rules[0].verdict} rule for {class_name} could never fire. "
                f"Add {class_name} to the classes of a search, or remove it from that rule."
            )


def validate_region(recipe: Recipe, camera: str, smallest_defect_px: float) -> None:
    """Refuse a region that is too small to hold a defect, and a zone that lies outside the region."""
    points = recipe.get_camera_settings(camera).region
    if points is None:
        return
    region = np.array(points, np.float32)
    width_px, length_px = sorted(cv2.minAreaRect(region)[1])
    if width_px < smallest_defect_px or cv2.contourArea(region) < smallest_defect_px**2:
        raise InputError(
            f"the region of camera {camera} is {length_px:.0f}x{width_px:.0f} px, too small to hold the model's "
            f"smallest defect of {smallest_defect_px:.0f} px. Give the region in pixels, not in fractions."
        )
    for zone in recipe.get_zones(camera):
        if not polygons_overlap(np.array(zone.area), region):
            raise InputError(
                f"the zone {zone.name} lies outside the region of camera {camera}, so no defect could be in it. "
                "Change its area, or list the cameras that it is for."
            )


def validate_region_in_image(region: Array, camera: str, image_size: tuple[int, int]) -> None:
    """Raise `CaptureError` unless all of `region` lies in an image of `image_size` (width, height)."""
    if (region < -1).any() or (region > np.array(image_size) + 1).any():
        raise CaptureError(
            f"The region to inspect is not all inside the {image_size[0]}x{image_size[1]} image of camera {camera}. "
            "Check the fixture, and the recipe's region."
        )


def explain_zone_outside_image(name: str, area: Array, camera: str, image_size: tuple[int, int]) -> str | None:
    """Return a message if the zone's `area` holds no pixel of an image of `image_size` (width, height)."""
    width, height = image_size
    if intersects_box(area, (0.5, 0.5, width - 0.5, height - 0.5)):
        return None
    return (
        f"the zone {name} lies outside the {width}x{height} image of camera {camera}. "
        "Change its area, or list the cameras that it is for."
    )


def is_single_tile(positions_px: Sequence[tuple[float, float]], image_size: tuple[int, int]) -> bool:
    """Return whether an image of `image_size` (width, height) is too small to hold tiles at all of `positions_px`."""
    for coordinates, side_px in zip(np.sort(np.array(positions_px), axis=0).T, image_size, strict=True):
        # The last tile reaches past its position by about one step, or the tiles would not join.
        if side_px < np.ptp(coordinates) + np.diff(coordinates).max() / 2:
            return True
    return False


def validate_frame_size(recipe: Recipe, camera: str, frame_size: tuple[int, int]) -> None:
    """Refuse a region or zone that does not fit frames of `frame_size` (width, height).

    A stitched image has no size until its tiles are registered, so inspection checks it.
    """
    settings = recipe.get_camera_settings(camera)
    if settings.stitch:
        return
    if settings.region:
        validate_region_in_image(np.array(settings.region), camera, frame_size)
    for zone in recipe.get_zones(camera):
        if message := explain_zone_outside_image(zone.name, np.array(zone.area), camera, frame_size):
            raise InputError(message)
