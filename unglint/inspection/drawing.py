"""Rendering of images for display."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from unglint.core.arrays import Array
from unglint.files.capture import Frame
from unglint.kernels.tone import convert_for_display, tone_map

Colour = tuple[int, int, int]
DETECTION_COLOUR: Colour = (255, 120, 0)
GROUND_TRUTH_COLOUR: Colour = (0, 200, 80)
_CAPTION_HEIGHT_PX = 26
_COLUMN_GAP_PX = 4


def convert_to_8_bit(image: Array) -> Array:
    """Return `image` as uint8. Any other type is tone-mapped with a log curve fitted to its range."""
    return image if image.dtype == np.uint8 else convert_for_display(tone_map(image), linear=False)


def convert_to_display_rgb(image: Array) -> Array:
    """Return a new 8-bit RGB image, which the caller can draw on."""
    converted = convert_to_8_bit(image)
    return cv2.cvtColor(converted, cv2.COLOR_GRAY2RGB) if converted.ndim == 2 else converted.copy()


def draw_box(image: Array, box: Sequence[float] | Array, colour: Colour = DETECTION_COLOUR, text: str = "") -> None:
    """Draw a rectangle just outside `box`, with `text` above it. This modifies `image`."""
    left, top, right, bottom = (round(float(side)) for side in box)
    cv2.rectangle(image, (left - 2, top - 2), (right + 1, bottom + 1), colour, 1)
    cv2.putText(image, text, (left - 2, top - 7), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 1, cv2.LINE_AA)


def render_raw_frame(frame: Frame) -> Array:
    """Return `frame` as uint8. Integer pixels are scaled linearly, so that saturated pixels are white."""
    if frame.pixels.dtype.kind == "f":
        return convert_to_8_bit(frame.pixels)
    if frame.pixels.dtype == np.uint8:
        return frame.pixels
    return cv2.convertScaleAbs(frame.pixels, alpha=255 / frame.white)


def encode_for_file(name: str, image: Array) -> bytes:
    """Encode a grey or RGB image in the format of the suffix of `name`."""
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    return cv2.imencode(name[name.rindex(".") :], bgr)[1].tobytes()


def crop_defect(image: Array, box: Sequence[float]) -> Array:
    """Return an RGB crop of `box` with a margin, with the box drawn on it. A small crop is enlarged."""
    margin = 16 + max(box[2] - box[0], box[3] - box[1]) / 4
    left = max(0, int(box[0] - margin))
    top = max(0, int(box[1] - margin))
    crop = convert_to_display_rgb(image[top : int(box[3] + margin), left : int(box[2] + margin)])
    zoom = max(1, 256 // max(crop.shape[:2]))
    crop = cv2.resize(crop, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    draw_box(crop, (np.array(box) - (left, top, left, top)) * zoom)
    return crop


def compose_image_grid(panels: Sequence[tuple[str, Array]], panel_px: int = 640, columns: int = 4) -> Array:
    """Arrange (caption, RGB image) pairs of equal size in a grid, each reduced to at most `panel_px` per side."""
    image_shape = panels[0][1].shape[:2]
    scale = min(1.0, panel_px / max(image_shape))
    height, width = (max(1, round(side * scale)) for side in image_shape)
    column_count = min(columns, len(panels))
    row_count = math.ceil(len(panels) / column_count)
    row_pitch = height + _CAPTION_HEIGHT_PX
    column_pitch = width + _COLUMN_GAP_PX
    grid = np.full((row_count * row_pitch, column_count * column_pitch - _COLUMN_GAP_PX, 3), 24, np.uint8)
    for index, (caption, image) in enumerate(panels):
        top = index // column_count * row_pitch
        left = index % column_count * column_pitch
        panel = grid[top : top + row_pitch, left : left + width]
        panel[_CAPTION_HEIGHT_PX:] = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
        cv2.putText(panel, caption, (6, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (235, 235, 235), 1, cv2.LINE_AA)
    return grid
