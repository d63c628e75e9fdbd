"""The order in which a part's frames are captured, as pure functions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from unglint.inspection.recipe import Recipe
from unglint.runtime.devices.protocols import FrameRequest

POSITION_TOLERANCE_DEG = 0.25


@dataclass(frozen=True)
class LightingStep:
    """The frames under one set of lamps. The requests of one group, keyed by camera, are exposed simultaneously."""

    lamps: tuple[str, ...]
    request_groups: tuple[dict[str, FrameRequest], ...]


@dataclass(frozen=True)
class CapturePosition:
    """The targets of both axes, and the frames to capture there. An axis whose target is None does not move."""

    turntable_deg: float | None
    rotator_deg: float | None
    lighting_steps: tuple[LightingStep, ...] = ()
    completed_view: int | None = None


def compute_forward_target_deg(position_deg: float, angle_deg: float, period_deg: float) -> float:
    """Return the first angle from `position_deg` onwards that equals `angle_deg` modulo `period_deg`.

    Moving in one direction eliminates backlash. A target up to `POSITION_TOLERANCE_DEG` behind counts as reached.
    """
    period_count = math.ceil((position_deg - angle_deg - POSITION_TOLERANCE_DEG) / period_deg)
    return angle_deg + period_count * period_deg


def _group_requests(requests_by_camera: dict[str, list[FrameRequest]]) -> tuple[dict[str, FrameRequest], ...]:
    """Group the first request of every camera, then the second, and so on."""
    return tuple(
        {name: request for name, request in zip(requests_by_camera, requests, strict=True) if request}
        for requests in zip_longest(*requests_by_camera.values())
    )


def _plan_lighting_steps(
    recipe: Recipe, cameras: Sequence[str], view: int, angle_deg: float | None, is_first_angle: bool
) -> tuple[LightingStep, ...]:
    """Plan the frames at one polariser angle. Frames without an angle are captured at a view's first angle."""
    capture = recipe.capture
    wait_s = capture.hardware_wait_s if capture.hardware_trigger else 0.0
    requests_by_lamps: dict[tuple[str, ...], dict[str, list[FrameRequest]]] = {}
    for name in cameras:
        requests = [
            FrameRequest(view, frame_angle_deg, exposure_s, capture.hardware_trigger, wait_s)
            for frame_angle_deg, exposure_s in recipe.list_frame_settings(name)
            if (is_first_angle if frame_angle_deg is None else frame_angle_deg == angle_deg)
        ]
        if requests:
            lamps = tuple(sorted(recipe.get_camera_settings(name).lamps))
            requests_by_lamps.setdefault(lamps, {})[name] = requests
    return tuple(LightingStep(lamps, _group_requests(requests)) for lamps, requests in requests_by_lamps.items())


def plan_capture_positions(
    recipe: Recipe, cameras: Sequence[str], turntable_deg: float, rotator_deg: float
) -> list[CapturePosition]:
    """Plan one part, starting from the current positions `turntable_deg` and `rotator_deg`.

    A polariser has a period of 180 degrees, so each sweep starts where the previous one ended.
    """
    capture = recipe.capture
    view_targets = sorted(
        (compute_forward_target_deg(turntable_deg, view_deg, 360), view)
        for view, view_deg in enumerate(capture.views_deg)
    )
    stationary_view: list[tuple[float | None, int]] = [(None, 0)]
    positions = []
    for view_deg, view in [*view_targets] or stationary_view:
        sweep = sorted(
            (compute_forward_target_deg(rotator_deg, angle_deg, 180), angle_deg) for angle_deg in capture.angles_deg
        )
        for index, (target_deg, angle_deg) in enumerate(sweep or [(None, None)]):
            is_first = index == 0
            is_last = index >= len(sweep) - 1
            steps = _plan_lighting_steps(recipe, cameras, view, angle_deg, is_first)
            positions.append(
                CapturePosition(view_deg if is_first else None, target_deg, steps, view if is_last else None)
            )
        if sweep:
            rotator_deg = sweep[-1][0]
    if view_targets and (load_deg := recipe.load_at_deg) is not None:
        positions.append(CapturePosition(compute_forward_target_deg(view_targets[-1][0], load_deg, 360), None))
    return positions
