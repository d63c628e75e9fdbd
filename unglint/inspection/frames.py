"""Properties of raw frames that preprocessing, validation and metrics have in common."""

from unglint.files.capture import Frame, Shot

_MAX_EQUAL_EXPOSURE_RATIO = 1.01


def get_cell_size_px(shot: Shot) -> int:
    """Return the period of the sensor's polariser and colour filter pattern: 1, 2 or 4 pixels."""
    return (2 if shot.mosaic else 1) * (2 if shot.bayer else 1)


def list_exposures_s(shot: Shot) -> list[float]:
    """Return the exposure time of each frame, or 1 where it is unknown."""
    return [frame.exposure_s or 1.0 for frame in shot.frames]


def is_equal_exposure(first_s: float, second_s: float) -> bool:
    """Return whether two exposure times are close enough to be the same step of a bracket."""
    return max(first_s, second_s) <= _MAX_EQUAL_EXPOSURE_RATIO * min(first_s, second_s)


def format_frame_name(frame: Frame) -> str:
    """Return a name for messages, such as "the frame at 45 deg and 2000 us"."""
    conditions = []
    if frame.angle_deg is not None:
        conditions.append(f"{frame.angle_deg:g} deg")
    if frame.exposure_s is not None:
        conditions.append(f"{frame.exposure_s * 1e6:g} us")
    return f"the frame at {' and '.join(conditions)}" if conditions else "the frame"
