"""The table of calibration steps, and the revisions of a camera's calibration."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from unglint.core.errors import InputError
from unglint.core.filesystem import write_atomically
from unglint.files.calibration import Calibration, CalibrationValues, load_calibration
from unglint.inspection.image_metrics import measure_sharpness
from unglint.runtime.calibration.board import measure_image_shift, measure_scale
from unglint.runtime.calibration.lighting import measure_exposure_bracket, measure_polariser_zero
from unglint.runtime.calibration.rig import CalibrationRig, CalibrationSubject, Chessboard
from unglint.runtime.calibration.sensor import measure_dark_frame, measure_flat_field, measure_flicker, measure_levels
from unglint.runtime.config import StationConfig
from unglint.runtime.records.archive import Archive
from unglint.runtime.records.database import format_timestamp

StepFunction = Callable[[CalibrationRig], None]

# The names are the arguments of `unglint calibrate`, in the order of execution.
STEP_NAMES = ("focus", "dark", "levels", "flat", "flicker", "scale", "shift", "polariser", "bracket")
_PLAIN_STEPS: dict[str, tuple[CalibrationSubject, StepFunction]] = {
    "dark": ("cap", measure_dark_frame),
    "levels": ("card", measure_levels),
    "flat": ("card", measure_flat_field),
    "flicker": ("card", measure_flicker),
    "polariser": ("part", measure_polariser_zero),
    "bracket": ("part", measure_exposure_bracket),
}
_BOARD_STEPS = {"scale": measure_scale, "shift": measure_image_shift}
STEPS_REQUIRING_BOARD = tuple(_BOARD_STEPS)
STEPS_REQUIRING_ROTATOR = ("shift", "polariser")
_INSTRUCTIONS = {
    "cap": "Cap the lens.",
    "card": "Uncap the lens, and fill the view with a plain matt card under the lamp.",
    "part": "Put a good part in the fixture, with its glare in view.",
}


@dataclass(frozen=True)
class CalibrationStep:
    """One measurement, and the subject that it needs in view."""

    name: str
    subject: CalibrationSubject
    run: StepFunction

    @property
    def instruction(self) -> str:
        """The prompt to put the subject in view."""
        if not isinstance(self.subject, Chessboard):
            return _INSTRUCTIONS[self.subject]
        if self.subject.on_cylinder:
            return "Put the chessboard round the part, rows level."
        return "Put the chessboard flat, at the height of the part's face."


def stream_sharpness(rig: CalibrationRig) -> Iterator[float]:
    """Yield the sharpness of each new frame indefinitely, for manual focusing. The last value stays recorded."""
    exposure_s = rig.find_exposure_s(0.4, 50)
    while True:
        sharpness = measure_sharpness(rig.capture_frame(exposure_s).pixels)
        rig.record_values(sharpness=sharpness)
        yield sharpness


def _create_step(name: str, board: Chessboard | None, focus: StepFunction) -> CalibrationStep:
    if name == "focus":
        return CalibrationStep(name, "part", focus)
    if name in _PLAIN_STEPS:
        return CalibrationStep(name, *_PLAIN_STEPS[name])
    if board is None:
        raise InputError(f"The calibration step {name} needs a chessboard. Give --board and --square-mm.")
    return CalibrationStep(name, board, lambda rig: _BOARD_STEPS[name](rig, board))


def select_steps(names: Sequence[str], board: Chessboard | None, focus: StepFunction) -> list[CalibrationStep]:
    """Return the steps with these names, in the order of `STEP_NAMES`.

    Args:
        names: The steps to run.
        board: The chessboard for `STEPS_REQUIRING_BOARD`.
        focus: The step "focus", which is interactive and therefore supplied by the caller.

    Raises:
        InputError: A name is unknown, or a step needs a chessboard and `board` is None.
    """
    unknown_names = [name for name in names if name not in STEP_NAMES]
    if unknown_names:
        raise InputError(f"There is no calibration step {unknown_names[0]}. Use one of {', '.join(STEP_NAMES)}.")
    return [_create_step(name, board, focus) for name in STEP_NAMES if name in names]


def create_next_revision(config: StationConfig, camera: str) -> Calibration:
    """Return the camera's next revision. It inherits the stored values unless `optical_identity` has changed."""
    identity = config.cameras[camera].optical_identity
    path = config.get_calibration_path(camera)
    previous = load_calibration(path) if path.exists() else Calibration(CalibrationValues())
    update = {"revision": previous.values.revision + 1, "taken_at": format_timestamp(), "camera_settings": identity}
    inherited = previous if previous.values.camera_settings == identity else Calibration(CalibrationValues())
    return Calibration(inherited.values.model_copy(update=update), inherited.dark, inherited.flat)


def save_camera_calibration(config: StationConfig, camera: str, calibration: Calibration) -> None:
    """Write the camera's calibration atomically, after archiving a stored one of another revision."""
    path = config.get_calibration_path(camera)
    if path.exists() and load_calibration(path).values.revision != calibration.values.revision:
        Archive(config.data).add_content(path.read_bytes(), ".npz")
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(calibration.content)
