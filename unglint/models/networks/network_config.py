"""The configuration of a network: its architecture, size and optional improvements."""

import math

from pydantic import Field

from unglint.core.errors import InputError
from unglint.files.settings import Settings

# Architecture name: (family, default improvements).
ARCHITECTURES = {
    "swift": ("swift", ()),
    "yolov5": ("yolov5", ()),
    "yolov5-w": ("yolov5", ("dc3", "cbam", "carafe", "eiou")),
    "yolov5-ca": ("yolov5", ("ca", "clustered-anchors")),
    "yolo11": ("yolo11", ()),
    "mf-yolo11": ("yolo11", ("msis", "focal-modulation")),
}
_IMPROVEMENTS_BY_FAMILY = {
    "swift": (),
    "yolov5": ("dc3", "cbam", "carafe", "eiou", "ca", "clustered-anchors"),
    "yolo11": ("msis", "focal-modulation", "eiou"),
}


class NetworkConfig(Settings):
    """The parameters from which a network is built. `width` and `depth` multiply its channel and block counts."""

    architecture: str = "swift"
    improvements: tuple[str, ...] = ()
    width: float = Field(0.25, gt=0)
    depth: float = Field(0.33, gt=0)
    channel_count: int = 1
    """The number of input channels."""
    class_count: int = 1
    anchors: tuple[tuple[float, float], ...] = ()

    @property
    def family(self) -> str:
        """The baseline architecture: swift, yolov5 or yolo11."""
        return ARCHITECTURES[self.architecture][0]

    def scale_width(self, full_width: int) -> int:
        """Multiply a channel count by `width`, rounding up to a multiple of 8."""
        return math.ceil(full_width * self.width / 8) * 8

    def scale_depth(self, full_depth: int) -> int:
        """Multiply a block count by `depth`, keeping at least one block."""
        return max(1, round(full_depth * self.depth))


def create_network_config(
    architecture: str,
    width: float | None = None,
    depth: float | None = None,
    added_improvements: tuple[str, ...] = (),
    removed_improvements: tuple[str, ...] = (),
) -> NetworkConfig:
    """Create the configuration of `architecture`. `width` and `depth` default to the smallest published size, n.

    Raises:
        InputError: The architecture is unknown, or does not support the size or an improvement.
    """
    if architecture not in ARCHITECTURES:
        raise InputError(f"--arch is {architecture}, which is unknown. Choose from {', '.join(ARCHITECTURES)}.")
    family, default_improvements = ARCHITECTURES[architecture]
    if family == "swift" and width:
        raise InputError(f"--width is {width:g}, but swift has the width of its pretrained backbone. Omit --width.")
    if family == "swift" and depth and depth > 1:
        raise InputError(f"--depth is {depth:g}, but swift cannot exceed its pretrained backbone. Use at most 1.")
    supported_improvements = _IMPROVEMENTS_BY_FAMILY[family]
    for name in (*added_improvements, *removed_improvements):
        if name not in supported_improvements:
            raise InputError(
                f"{architecture} does not support the improvement {name}. "
                f"Valid values for --with and --without: {', '.join(supported_improvements) or 'none'}."
            )
    enabled_names = {*default_improvements, *added_improvements} - set(removed_improvements)
    improvements = tuple(name for name in supported_improvements if name in enabled_names)
    depth = depth or (0.33 if family == "yolov5" else 0.5)
    return NetworkConfig(architecture=architecture, improvements=improvements, width=width or 0.25, depth=depth)
