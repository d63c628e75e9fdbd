"""One part's raw frames, its images, and the image metrics that reveal drift."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median
from typing import Any

import numpy as np

from unglint.core.arrays import Array
from unglint.files.capture import Capture, Frame, Shot, format_shot_name
from unglint.files.manifest import Origin
from unglint.inspection.drawing import convert_to_8_bit, render_raw_frame
from unglint.inspection.image_metrics import measure_brightness, measure_extinction_ratio, measure_sharpness
from unglint.inspection.preprocessing import PreprocessedImage

_MAX_FRAME_BYTES = 1500 * 10**6
_MAX_UNCONVERTED_BYTES = 200 * 10**6


class PartImages:
    """Filled by the inspection worker, which only copies and measures. The image store renders the images later."""

    def __init__(self, origin: Origin, retain_frames: bool) -> None:
        self._origin = origin
        self.retains_frames = retain_frames
        self._shots: list[Shot] = []
        self._brightest_frames: dict[str, Frame] = {}
        self._view_images: dict[tuple[int, str], PreprocessedImage] = {}
        self._metrics: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add_shot(self, shot: Shot) -> None:
        """Add a shot. All of the part's frames are dropped once they exceed `_MAX_FRAME_BYTES`."""
        self._brightest_frames[shot.name] = max(shot.frames, key=lambda frame: measure_brightness(frame.pixels))
        if self.retains_frames:
            self._shots.append(shot)
        if self.capture_bytes > _MAX_FRAME_BYTES:
            self.drop_frames()
        if (ratio := measure_extinction_ratio(shot)) is not None:
            self._metrics[shot.camera]["extinction"].append(ratio)

    def add_view_image(self, view: int, camera: str, linear: PreprocessedImage) -> None:
        """Copy and measure a fused image. Past `_MAX_UNCONVERTED_BYTES` it is converted to 8 bits at once."""
        intensity = linear.intensity
        is_over_limit = self.retained_bytes - self.capture_bytes > _MAX_UNCONVERTED_BYTES
        pixels = convert_to_8_bit(intensity) if is_over_limit else intensity
        self._view_images[view, camera] = PreprocessedImage(pixels.copy(), linear.blind.copy())
        self._metrics[camera]["brightness"].append(measure_brightness(intensity))
        self._metrics[camera]["sharpness"].append(measure_sharpness(intensity))

    def get_details(self) -> dict[str, Any]:
        """Return the image sizes and each camera's median metrics, with the keys of `PartDetails`."""
        views = [
            {"view": view, "camera": camera, "width": image.blind.shape[1], "height": image.blind.shape[0]}
            for (view, camera), image in sorted(self._view_images.items())
        ]
        medians = {
            camera: {name: float(f"{median(values):.4g}") for name, values in camera_metrics.items()}
            for camera, camera_metrics in self._metrics.items()
        }
        return {"views": views, "figures": medians}

    @property
    def capture(self) -> Capture:
        """The retained shots."""
        return Capture(tuple(self._shots), self._origin)

    @property
    def capture_bytes(self) -> int:
        """The memory that the retained shots use."""
        return sum(frame.pixels.nbytes for shot in self._shots for frame in shot.frames)

    @property
    def retained_bytes(self) -> int:
        """The memory that the frames and images use."""
        frame_bytes = self.capture_bytes or sum(frame.pixels.nbytes for frame in self._brightest_frames.values())
        return frame_bytes + sum(image.image.nbytes + image.blind.nbytes for image in self._view_images.values())

    def drop_frames(self) -> None:
        """Release the shots, and retain no later ones. The brightest frame of each stays, for the raw image."""
        self._shots = []
        self.retains_frames = False

    def render_images(self) -> Iterator[tuple[str, Array]]:
        """Yield the file name and pixels of each view's fused image, blind mask and raw image."""
        for (view, camera), view_image in self._view_images.items():
            name = format_shot_name(view, camera)
            yield f"{name}.jpg", convert_to_8_bit(view_image.image)
            if view_image.blind.any():
                yield f"{name}.blind.png", view_image.blind.view(np.uint8) * np.uint8(255)
            if (frame := self._brightest_frames.get(name)) and frame.pixels.shape[:2] == view_image.blind.shape:
                yield f"{name}.raw.jpg", render_raw_frame(frame)
