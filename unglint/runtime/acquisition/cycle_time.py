"""The predicted cycle time of a recipe, from the trigger to Part Free."""

import math
import re

from unglint.inspection.recipe import Recipe
from unglint.runtime.acquisition.capture_plan import CapturePosition, plan_capture_positions
from unglint.runtime.config import CameraConfig, StationConfig

DEFAULT_WINDOW = (0, 0, 2448, 2048)
DEFAULT_EXPOSURE_S = 0.01


def compute_transfer_time_s(camera: CameraConfig) -> float:
    """Return the time to transfer one frame, assuming `DEFAULT_WINDOW` for a camera without a window."""
    if camera.bandwidth_mb_s is None:
        return 0.0
    left, top, right, bottom = camera.window or DEFAULT_WINDOW
    bit_depth = int(next(iter(re.findall(r"\d+", camera.pixel_format)), 8))
    if not camera.pixel_format.endswith(("p", "Packed")):
        bit_depth = 8 * math.ceil(bit_depth / 8)
    channel_count = 3 if camera.pixel_format.startswith(("RGB", "BGR")) else 1
    return (right - left) * (bottom - top) * channel_count * bit_depth / 8e6 / camera.bandwidth_mb_s


def _simulate_cycle(
    config: StationConfig, positions: list[CapturePosition], axis_positions_deg: dict[str, float]
) -> dict[str, float]:
    """Return the seconds by cause, and advance `axis_positions_deg` to the end of the cycle."""
    durations_s = dict.fromkeys(("turntable", "rotator", "lamps", "exposure", "transfer"), 0.0)
    active_lamps: set[str] = set()
    for position in positions:
        moves = [(0.0, "turntable")]
        for name, axis, target_deg in (
            ("turntable", config.turntable, position.turntable_deg),
            ("rotator", config.rotator, position.rotator_deg),
        ):
            if axis and target_deg is not None:
                moves.append((axis.compute_travel_time_s(target_deg - axis_positions_deg[name]), name))
                axis_positions_deg[name] = target_deg
        travel_s, slowest_axis = max(moves)
        durations_s[slowest_axis] += travel_s
        for step in position.lighting_steps:
            switched_lamps = active_lamps ^ set(step.lamps)
            durations_s["lamps"] += max((config.lamps[name].settle_ms / 1000 for name in switched_lamps), default=0)
            active_lamps = set(step.lamps)
            for requests in step.request_groups:
                frame_times_s = [
                    (request.exposure_s or DEFAULT_EXPOSURE_S, compute_transfer_time_s(config.cameras[name]))
                    for name, request in requests.items()
                ]
                exposure_s, transfer_s = max(frame_times_s, key=sum)
                durations_s["exposure"] += exposure_s
                durations_s["transfer"] += transfer_s
    return durations_s


def predict_cycle_time(config: StationConfig, recipe: Recipe) -> dict[str, float]:
    """Return the seconds by cause, for a part that follows another. Of concurrent actions, the slowest counts."""
    cameras = list(recipe.cameras or config.cameras)
    positions_deg = {"turntable": 0.0, "rotator": 0.0}
    _simulate_cycle(config, plan_capture_positions(recipe, cameras, 0, 0), positions_deg)
    if config.has_plc_turntable:
        positions_deg["turntable"] = 0
    plan = plan_capture_positions(recipe, cameras, positions_deg["turntable"], positions_deg["rotator"])
    return _simulate_cycle(config, plan, positions_deg)
