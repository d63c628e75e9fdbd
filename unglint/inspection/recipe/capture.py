"""The `[capture]` table: the views, polariser angles and exposures of a part."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat

from unglint.files.settings import Settings
from unglint.inspection.recipe.fields import ExposureTimes, reject_duplicates
from unglint.kernels.plan import group_angles

IoLineName = Annotated[
    str, BeforeValidator(lambda name: str(name).replace(" ", "").capitalize()), Field(pattern=r"^Line\d$")
]
"""The name of a camera's input or output line."""


def _validate_polariser_angles(angles_deg: tuple[float, ...]) -> tuple[float, ...]:
    groups = group_angles(angles_deg)
    for first_index, *duplicate_indices in groups:
        if duplicate_indices:
            raise ValueError(
                f"contains {angles_deg[first_index]:g} and {angles_deg[duplicate_indices[0]]:g}, "
                "which are the same polariser angle modulo 180 degrees. Remove one."
            )
    if len(groups) == 2:
        raise ValueError(
            f"is [{angles_deg[0]:g}, {angles_deg[1]:g}], but two angles do not determine the polarisation. "
            "Give three or more, or one for crossed polarisers."
        )
    return angles_deg


class CaptureSettings(Settings):
    """The frames to capture of each part."""

    views_deg: Annotated[tuple[float, ...], AfterValidator(reject_duplicates)] = Field((), max_length=360)
    """The turntable's positions. Empty means one view and no turntable."""
    angles_deg: Annotated[tuple[float, ...], AfterValidator(_validate_polariser_angles)] = Field((), max_length=36)
    """The rotator's positions. Empty means no rotator."""
    exposures_us: ExposureTimes = Field((), max_length=28)
    """Empty means one frame at the camera's current exposure time."""
    load_at_deg: float | None = None
    """The turntable's position after the last view. See `Recipe.load_at_deg`."""
    slip_check: bool = True
    hardware_trigger: IoLineName | None = None
    hardware_wait_s: PositiveFloat = 5.0

    @property
    def view_count(self) -> int:
        """The number of views, which is 1 without a turntable."""
        return max(1, len(self.views_deg))
