"""Fusion on the CPU. Every frame is read once: each row is merged into a cache-resident buffer and solved there."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from unglint.core.arrays import Array
from unglint.kernels import scalar as s
from unglint.kernels.cpu.merge import (
    FrameSource,
    get_frame_triple,
    get_row_pointer,
    merge_linear_row,
    merge_response_row,
    merge_triple,
    merge_triple_capped,
    sum_exposures,
)
from unglint.kernels.cpu.mosaic import (
    BayerSource,
    StageArguments,
    debayer_band,
    debayer_sample_row,
    fuse_mosaic_band,
    fuse_single_mosaic_band,
)
from unglint.kernels.cpu.solve import ROW_SOLVERS, store_merged, store_solution
from unglint.kernels.fused import Fused
from unglint.kernels.jit import Table, compile_driver, compile_stage, run_in_row_bands
from unglint.kernels.plan import FusionPlan

# Empty arrays that give `compile_stage` its argument types.
_FLOATS_1D = np.empty(0, np.float32)
_FLOATS_2D = np.empty((0, 0), np.float32)
_FLOATS_3D = np.empty((0, 0, 0), np.float32)


@compile_driver
def _fuse_four_frames(
    source: FrameSource, quad: Table, levels: Array, out: Table, start_row: int, end_row: int
) -> None:
    """Fuse four integer frames in one loop. This common case is limited by memory bandwidth.

    `quad` is True for the `QUAD` solver and None for `SQUARE`, so that Numba prunes the other branch.
    """
    settings, black = s.unpack_count_levels(levels)
    constants = s.load_quad_constants(source.constants)
    for y in range(start_row, end_row):
        rows = (
            get_row_pointer(source, 0, y),
            get_row_pointer(source, 1, y),
            get_row_pointer(source, 2, y),
            get_row_pointer(source, 3, y),
        )
        for x in range(out[0].shape[1]):
            a = np.float32(rows[0][x])
            b = np.float32(rows[1][x])
            c = np.float32(rows[2][x])
            d = np.float32(rows[3][x])
            solution, second_largest = s.solve_square_unsigned(a, b, c, d)
            if quad is not None:
                solution = s.solve_quad(a, b, c, d, (a, b, c, d), constants)
            store_solution(
                s.subtract_black(solution, black), second_largest >= settings[s.WHITE], settings, y, x, out, None
            )


@compile_driver
def _fuse_twelve_frames(
    source: FrameSource, quad: Table, levels: Array, out: Table, start_row: int, end_row: int
) -> None:
    """Fuse the default recipe's four angles at three exposures in one loop. `quad` is as in `_fuse_four_frames`."""
    dark = levels[0]
    white = levels[1]
    constants = s.load_quad_constants(source.constants)
    _, _, ratio, noise_floor = s.load_four(source.constants, 0)
    settings = s.ZERO, s.ZERO, ratio, noise_floor
    ceilings = s.load_four(source.angle_table[:, s.CEILING], 0)
    for y in range(start_row, end_row):
        triple_a = get_frame_triple(source, 0, 3, y, white)
        triple_b = get_frame_triple(source, 3, 6, y, white)
        triple_c = get_frame_triple(source, 6, 9, y, white)
        triple_d = get_frame_triple(source, 9, 12, y, white)
        for x in range(out[0].shape[1]):
            if quad is None:
                a = merge_triple_capped(triple_a, x, dark, ceilings[0])
                b = merge_triple_capped(triple_b, x, dark, ceilings[0])
                c = merge_triple_capped(triple_c, x, dark, ceilings[0])
                d = merge_triple_capped(triple_d, x, dark, ceilings[0])
                solution, second_largest = s.solve_square_unsigned(a, b, c, d)
                undetermined = second_largest >= ceilings[0]
            else:
                a = merge_triple(triple_a, x, dark, s.ONE, ceilings[0])
                b = merge_triple(triple_b, x, dark, s.ONE, ceilings[1])
                c = merge_triple(triple_c, x, dark, s.ONE, ceilings[2])
                d = merge_triple(triple_d, x, dark, s.ONE, ceilings[3])
                solution = s.solve_quad(a, b, c, d, s.compute_ranks(a, b, c, d), constants)
                undetermined = s.has_two_clipped(a, b, c, d)
            store_solution(solution, undetermined, settings, y, x, out, None)


@compile_driver
def _merge_short_bracket(
    source: FrameSource, frames: Table, levels: Array, out: Table, start_row: int, end_row: int
) -> None:
    """Merge a bracket without angles in one loop. `frames` is a tuple of (address, stride, exposure_s)."""
    dark = levels[0]
    white = levels[1]
    settings = s.load_four(source.constants, 0)
    ceiling = source.angle_table[0, s.CEILING]
    for y in range(start_row, end_row):
        for x in range(out[0].shape[1]):
            total, total_s = sum_exposures(frames, source.prototype, y, x, dark, white)
            store_merged(s.compute_merged_sample(np.float32(total), total_s, s.ONE, ceiling), settings, y, x, out)


@compile_driver
def _run_stages(
    source: Table,
    merge_row: Any,
    solve_row: Any,
    out: Table,
    stokes: Table,
    buffers: Table,
    start_row: int,
    end_row: int,
) -> None:
    samples, sums = buffers
    for y in range(start_row, end_row):
        for angle_index in range(len(samples)):
            merge_row(source, angle_index, y, sums, samples[angle_index])
        solve_row(samples, source.angle_table, source.constants, y, out, stokes)


@compile_driver
def _combine_channel_masks(channel_blind: Array, blind: Array, start_row: int, end_row: int) -> None:
    for y in range(start_row, end_row):
        input_row = channel_blind[y]
        output_row = blind[y]
        for x in range(len(output_row)):
            output_row[x] = input_row[3 * x] | input_row[3 * x + 1] | input_row[3 * x + 2]


@cache
def _compile_merge_stage(dtype: np.dtype[np.generic], has_response: bool) -> Any:
    source = FrameSource(
        prototype=np.empty(0, dtype),
        addresses=np.empty(0, np.int64),
        strides=np.empty(0, np.int64),
        angle_starts=np.empty(0, np.int32),
        exposures_s=_FLOATS_1D,
        angle_table=_FLOATS_2D,
        constants=_FLOATS_1D,
        dark=_FLOATS_2D,
        gain=_FLOATS_2D,
        response=_FLOATS_3D,
    )
    return compile_stage(merge_response_row if has_response else merge_linear_row, source, 0, 0, _FLOATS_2D, _FLOATS_1D)


@cache
def _compile_debayer_stage() -> Any:
    source = BayerSource(_FLOATS_1D, np.empty(0, np.bool_), (0, 0, 0, 0, s.ZERO), _FLOATS_2D, _FLOATS_1D)
    return compile_stage(debayer_sample_row, source, 0, 0, _FLOATS_2D, _FLOATS_1D)


@cache
def _compile_solve_stage(method: int, with_stokes: bool) -> Any:
    out = _FLOATS_2D, np.empty((0, 0), np.bool_)
    stokes = _FLOATS_3D if with_stokes else None
    return compile_stage(ROW_SOLVERS[method], _FLOATS_2D, _FLOATS_2D, _FLOATS_1D, 0, out, stokes)


def _fuse_band(plan: FusionPlan, arguments: StageArguments, start_row: int, end_row: int) -> None:
    """Run the merge and solve stages on a band, with work buffers that no other thread uses."""
    width = plan.dark.shape[1]
    buffers = np.empty((len(plan.solver.angle_table), width), np.float32), np.zeros((2, width), np.float32)
    if len(plan.solver.sites):
        fuse_mosaic_band(plan, arguments, buffers, start_row, end_row)
    else:
        _run_stages(*arguments, buffers, start_row, end_row)


def _create_source(plan: FusionPlan, frames: Sequence[Array]) -> FrameSource:
    solver = plan.solver
    ordered_frames = [frames[index] for index in solver.frame_order]
    return FrameSource(
        prototype=np.empty(0, plan.dtype),
        addresses=np.array([frame.ctypes.data for frame in ordered_frames], np.int64),
        strides=np.array([frame.strides[0] for frame in ordered_frames], np.int64),
        angle_starts=solver.angle_starts,
        exposures_s=solver.exposures_s,
        angle_table=solver.angle_table,
        constants=solver.constants,
        dark=plan.dark,
        gain=plan.gain,
        response=plan.response,
    )


def _pack_levels(plan: FusionPlan) -> Array:
    """Return [black, white], as int32 if black is an integer, so that the counts need no conversion to float."""
    black = plan.dark[0, 0]
    white = np.ceil(plan.solver.constants[s.WHITE])
    return np.array([black, white], np.float32 if black % 1 else np.int32)


def _run_pass(plan: FusionPlan, source: Table, out: Fused) -> None:
    """Merge and solve `source` into `out` with the fastest applicable loop, ignoring `plan.red_site`."""
    solver = plan.solver
    height = plan.shape[0]
    image = out.image.reshape(height, -1)
    blind = out.blind if plan.channels == 1 else np.empty(image.shape, np.bool_)
    quad = True if solver.method == s.QUAD else None
    if plan.is_single_mosaic:
        run_in_row_bands(fuse_single_mosaic_band, image.shape, plan, source, (image, blind))
    elif plan.is_direct and plan.frame_count == 4:
        run_in_row_bands(_fuse_four_frames, image.shape, source, quad, plan.compute_count_levels(1), (image, blind))
    elif plan.is_direct:
        run_in_row_bands(_fuse_twelve_frames, image.shape, source, quad, _pack_levels(plan), (image, blind))
    elif plan.is_short_bracket:
        frames = tuple(zip(source.addresses, source.strides, source.exposures_s, strict=True))
        run_in_row_bands(_merge_short_bracket, image.shape, source, frames, _pack_levels(plan), (image, blind))
    else:
        stokes = None if out.stokes is None else out.stokes.reshape(3, height, -1)
        if isinstance(source, BayerSource):
            merge_row = _compile_debayer_stage()
        else:
            merge_row = _compile_merge_stage(plan.dtype, len(plan.response) > 0)
        solve_row = None if plan.is_unsorted else _compile_solve_stage(solver.method, stokes is not None)
        workload_shape = height, image.shape[1] * max(2, plan.frame_count) // 2
        run_in_row_bands(_fuse_band, workload_shape, plan, (source, merge_row, solve_row, (image, blind), stokes))
    if plan.channels > 1:
        run_in_row_bands(_combine_channel_masks, image.shape, blind, out.blind)


def fuse_on_cpu(plan: FusionPlan, frames: Sequence[Array], out: Fused) -> None:
    """Fuse `frames` into `out`. The frames must match `plan`, and each of their rows must be contiguous."""
    if plan.red_site is None:
        _run_pass(plan, _create_source(plan, frames), out)
        return
    raw = Fused(
        np.empty(plan.shape, np.float32), np.empty(plan.shape, np.bool_), None if plan.second_pass else out.stokes
    )
    _run_pass(plan, _create_source(plan, frames), raw)
    merged = raw.image.ravel(), raw.blind.ravel(), plan.bayer_layout
    if plan.second_pass:
        _run_pass(
            plan.second_pass,
            BayerSource(*merged, plan.second_pass.solver.angle_table, plan.second_pass.solver.constants),
            out,
        )
    else:
        image = out.image.reshape(len(out.image), -1)
        run_in_row_bands(debayer_band, plan.shape, *merged, image, out.blind.view(np.uint8))
