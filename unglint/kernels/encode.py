"""Conversion of an image to a network's input: resizing, intensity scaling, channel split and padding, in one pass."""

import math
from dataclasses import dataclass

import numpy as np

from unglint.core.arrays import Array, Floats
from unglint.kernels import scalar as s
from unglint.kernels.jit import Real, Table, compile_loop, make_pointer, run_in_row_bands

LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True, eq=False)
class Encoder:
    """The mapping from an image's channels to a network's input channels."""

    table: Floats
    """One row per output channel: the scale, the log gain (0 for linear), and a weight for each input channel."""

    @classmethod
    def from_weights(cls, weights: Array, white: float, knee: float | None, scaled_channel_count: int) -> "Encoder":
        """Create an encoder that maps `white` to 1 in the first `scaled_channel_count` output channels.

        Args:
            weights: (output channels, input channels): the channel mixing matrix.
            white: The input value that maps to 1.
            knee: The value below which the log curve is approximately linear, or None for a linear mapping.
            scaled_channel_count: The output channels after these are not scaled.
        """
        curve = (1 / white, 0.0) if knee is None else (1 / knee, 1 / math.log2(1 + white / knee))
        rows = [(*(curve if index < scaled_channel_count else (1.0, 0.0)), *row) for index, row in enumerate(weights)]
        return cls(np.array(rows, np.float32))


def compute_resized_shape(shape: tuple[int, ...], scale: float) -> tuple[int, int]:
    """Return the (height, width) of an image of this `shape` after resizing by `scale`, at least 1x1."""
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


@compile_loop
def _accumulate_row(source: Table, weight: Real, is_first: bool, line: Array) -> None:
    for x in range(len(line)):
        line[x] = (s.ZERO if is_first else line[x]) + weight * np.float32(source[x])


@compile_loop
def _mix_row(line: Array, weights: Array, out: Array) -> None:
    if len(weights) == 3:  # a constant stride vectorises
        red, green, blue = s.load_three(weights, 0)
        for x in range(len(out)):
            out[x] = red * line[3 * x] + green * line[3 * x + 1] + blue * line[3 * x + 2]
    else:
        for x in range(len(out)):
            out[x] = s.mix_channels(line, x * len(weights), weights, 0, len(weights))


@compile_loop
def _resize_row(line: Array, first_columns: Array, weights: Array, out: Array) -> None:
    out.fill(0)
    for tap in range(len(weights)):
        tap_line = line[tap:]
        tap_weights = weights[tap]
        for x in range(len(out)):
            out[x] += tap_weights[x] * tap_line[first_columns[x]]


@compile_loop
def _apply_curve(line: Array, scale: Real, log_gain: Real, out: Array) -> None:
    if log_gain > 0:
        for x in range(len(out)):
            out[x] = s.encode_value(line[x], scale, log_gain)
    else:
        for x in range(len(out)):
            out[x] = s.encode_value(line[x], scale, s.ZERO)


@compile_loop
def _encode_band(
    prototype: Array, source: Table, table: Array, size: Table, out: Array, start_row: int, end_row: int
) -> None:
    address, stride, height, width = source
    channel_count = table.shape[1] - 2
    step_y = np.float32(height / size[0])
    step_x = np.float32(width / size[1])
    tap_count = math.ceil(step_x) + 1
    first_columns = np.empty(size[1], np.uint32)
    weights = np.empty((tap_count, size[1]), np.float32)
    for x in range(size[1]):
        start, end, first_columns[x], _ = s.compute_footprint(x, step_x, width)
        for tap in range(tap_count):
            weights[tap, x] = s.compute_footprint_weight(first_columns[x] + tap, start, end)
    line = np.zeros(width * channel_count + tap_count, np.float32)
    mixed = np.zeros(width + tap_count, np.float32)
    resized = np.empty(size[1], np.float32)
    for y in range(start_row, end_row):
        start, end, top, bottom = s.compute_footprint(y, step_y, height)
        for row in range(top, bottom + 1):
            weight = s.compute_footprint_weight(row, start, end)
            if weight > 0 or row == top:
                _accumulate_row(
                    make_pointer(address + row * stride, prototype), weight, row == top, line[: width * channel_count]
                )
        for channel in range(len(table)):
            values = line
            if channel_count > 1:
                _mix_row(line, table[channel, 2:], mixed[:width])
                values = mixed
            if width != size[1]:
                _resize_row(values, first_columns, weights, resized)
                values = resized
            _apply_curve(values, table[channel, 0], table[channel, 1], out[channel, y, : size[1]])


def encode_image(image: Array, encoder: Encoder, size: tuple[int, int], out: Floats | None = None) -> Floats:
    """Return `image` resized and encoded, as (channels, height, width).

    Args:
        image: uint8, uint16 or float32, with contiguous rows.
        encoder: The channel weights and intensity curves.
        size: The output's (height, width). Downscaling averages by area, and upscaling is bilinear.
        out: The buffer to fill. Any part beyond `size` is set to zero.
    """
    if out is None:
        out = np.empty((len(encoder.table), *size), np.float32)
    out[:, size[0] :] = 0
    out[:, :, size[1] :] = 0
    source = image.ctypes.data, image.strides[0], image.shape[0], image.shape[1]
    workload_shape = size[0], image[0].size // 2
    run_in_row_bands(_encode_band, workload_shape, np.empty(0, image.dtype), source, encoder.table, size, out)
    return out
