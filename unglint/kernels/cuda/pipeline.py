"""The buffers and kernel launches that execute one fusion plan on the GPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unglint.core.arrays import Array
from unglint.kernels.cuda import pixel_kernels, strip_kernels
from unglint.kernels.cuda.gpu import Buffer, Gpu
from unglint.kernels.cuda.memory import LANE_COUNT
from unglint.kernels.demosaic import QUARTERS_PER_COUNT
from unglint.kernels.fused import Fused
from unglint.kernels.jit import map_in_threads
from unglint.kernels.plan import FusionPlan
from unglint.kernels.scalar import SQUARE

_ALIGNMENT = 128  # in values, so that every frame starts on a cache line


@dataclass(frozen=True)
class KernelLaunch:
    """The arguments of one `Gpu.launch_kernel` call."""

    kernel: pixel_kernels.Kernel
    column_count: int
    row_count: int
    arguments: tuple[int, ...]


def _compute_stride(shape: tuple[int, ...]) -> int:
    """Return the number of values in an image of `shape`, padded to the alignment."""
    return -(-math.prod(shape) // _ALIGNMENT) * _ALIGNMENT


def _view_images(buffer: Buffer, dtype: np.dtype[np.generic] | type, shape: tuple[int, ...], count: int) -> Array:
    """View the buffer's host memory as `count` images of `shape`, skipping the padding after each."""
    values = buffer.host.view(dtype)[: count * _compute_stride(shape)].reshape(count, -1)
    return values[:, : math.prod(shape)].reshape(count, *shape)


class FusionPipeline:
    """One plan's buffers, allocated once, and its launches. Create and use it inside `Gpu.run_in_context`.

    The private methods take device addresses. A Stokes address of 0 means that no Stokes planes are written.
    """

    def __init__(self, device: Gpu, plan: FusionPlan) -> None:
        self._device = device
        self._plan = plan
        self._buffers: list[Buffer] = []
        self.launches: list[KernelLaunch] = []
        self._frame_bytes = _compute_stride(plan.shape) * plan.dtype.itemsize
        self._frame_buffer = self._allocate_buffer(plan.frame_count * self._frame_bytes, host_visible=True)
        self._frame_buffer.host.fill(0)
        self.image_buffer = self._allocate_buffer(4 * _compute_stride(plan.image_shape), host_visible=True)
        blind_buffer = self._allocate_buffer(_compute_stride(plan.shape[:2]), host_visible=True)
        self._output_buffers = [self.image_buffer, blind_buffer]
        stokes = None
        stokes_address = 0
        if plan.stokes_shape:
            stokes_buffer = self._allocate_buffer(12 * _compute_stride(plan.stokes_shape[1:]), host_visible=True)
            self._output_buffers.append(stokes_buffer)
            stokes = _view_images(stokes_buffer, np.float32, plan.stokes_shape[1:], 3)
            stokes_address = stokes_buffer.address
        self._add_plan(self._frame_buffer.address, self.image_buffer.address, blind_buffer.address, stokes_address)
        image = _view_images(self.image_buffer, np.float32, plan.image_shape, 1)[0]
        # The detector reads the device's copy, which a write to this one would not update.
        image.flags.writeable = False
        self._result = Fused(image, _view_images(blind_buffer, np.bool_, plan.shape[:2], 1)[0], stokes)

    def _allocate_buffer(self, size_bytes: int, host_visible: bool = False) -> Buffer:
        self._buffers.append(self._device.allocate_buffer(size_bytes, host_visible))
        return self._buffers[-1]

    def _upload_table(self, values: Array) -> int:
        buffer = self._allocate_buffer(4 * _compute_stride((max(values.size, 1),)), host_visible=True)
        floats = buffer.host.view(np.float32)
        floats[: values.size] = values.ravel()
        floats[values.size :] = 0
        self._device.upload_bytes(buffer, 0, buffer.size_bytes)
        return buffer.address

    def _add_launch(self, kernel: pixel_kernels.Kernel, column_count: int, row_count: int, *arguments: int) -> None:
        self.launches.append(KernelLaunch(kernel, column_count, row_count, arguments))

    def _add_fusion(self, plan: FusionPlan, frames: int, image: int, blind: int, stokes: int) -> None:
        """Add the launches of all of `plan` except debayering."""
        height, width = plan.shape[:2]
        channel_masks = blind if plan.channels == 1 else self._allocate_buffer(_compute_stride(plan.shape)).address
        if plan.is_single_mosaic:
            kernel = strip_kernels.create_single_mosaic_kernel(plan.dtype.name, plan.channels)
            arguments = (
                frames,
                height,
                width,
                self._upload_table(plan.compute_count_levels(QUARTERS_PER_COUNT)),
                image,
                channel_masks,
            )
            self._add_launch(kernel, width * plan.channels, strip_kernels.count_strips(height), *arguments)
        else:
            self._add_merge_and_solve(plan, frames, image, channel_masks, stokes)
        if plan.channels > 1:
            self._add_launch(pixel_kernels.COMBINE_MASKS_KERNEL, height * width, 1, channel_masks, blind)

    def _add_merge_and_solve(self, plan: FusionPlan, frames: int, image: int, channel_masks: int, stokes: int) -> None:
        solver = plan.solver
        stride = _compute_stride(plan.shape)
        height, width = plan.shape[:2]
        row_length = width * plan.channels
        is_mosaic = len(solver.sites) > 0
        solver_tables = self._upload_table(solver.angle_table), self._upload_table(solver.constants)
        corrections = [
            self._upload_table(np.broadcast_to(table, (height, row_length)) if plan.corrected else table[0, :1])
            for table in (plan.dark, plan.gain)
        ]
        merged = self._allocate_buffer(4 * stride).address if is_mosaic else image
        method = pixel_kernels.METHOD_SAMPLES_ONLY if is_mosaic else solver.method
        if plan.is_direct and plan.frame_count == 12 and method == SQUARE:
            method = pixel_kernels.METHOD_CAPPED_SQUARE
        starts = tuple(solver.angle_starts.tolist())
        kernel = pixel_kernels.create_fusion_kernel(
            plan.dtype.name, method, starts, plan.corrected, len(plan.response), plan.stokes and not is_mosaic
        )
        tables = self._upload_table(solver.exposures_s), *solver_tables, *corrections, self._upload_table(plan.response)
        self._add_launch(kernel, stride // LANE_COUNT, 1, frames, stride, *tables, merged, channel_masks, stokes)
        if is_mosaic:
            sites = tuple(solver.sites.tolist())
            kernel = strip_kernels.create_mosaic_kernel(
                solver.method, sites, plan.is_unsorted, plan.channels, plan.stokes
            )
            arguments = merged, height, width, stride, *solver_tables, image, channel_masks, stokes
            self._add_launch(kernel, row_length, strip_kernels.count_strips(height), *arguments)

    def _add_plan(self, frames: int, image: int, blind: int, stokes: int) -> None:
        plan = self._plan
        if plan.red_site is None:
            self._add_fusion(plan, frames, image, blind, stokes)
            return
        raw = self._allocate_buffer(4 * _compute_stride(plan.shape)).address
        raw_blind = self._allocate_buffer(_compute_stride(plan.shape)).address
        colour = self._allocate_buffer(4 * _compute_stride(plan.image_shape)).address if plan.second_pass else image
        self._add_fusion(plan, frames, raw, raw_blind, stokes)
        height, width, cell_size, red_site, clipped_level = plan.bayer_layout
        kernel = strip_kernels.create_debayer_kernel(cell_size)
        arguments = raw, raw_blind, height, width, red_site, int(clipped_level.view(np.int32)), colour, blind
        self._add_launch(kernel, width, strip_kernels.count_strips(height), *arguments)
        if plan.second_pass:
            self._add_fusion(plan.second_pass, colour, image, blind, stokes)

    def _upload_frames(self, frames: Sequence[Array]) -> None:
        """Copy the frames into pinned memory in parallel, and queue each one's transfer as soon as it is there."""
        plan = self._plan
        staged = _view_images(self._frame_buffer, plan.dtype, plan.shape, plan.frame_count)
        copies = map_in_threads(
            lambda slot: np.copyto(staged[slot], frames[plan.solver.frame_order[slot]]), plan.frame_count
        )
        for slot, _ in enumerate(copies):
            self._device.upload_bytes(self._frame_buffer, slot * self._frame_bytes, (slot + 1) * self._frame_bytes)

    def launch_kernels(self) -> None:
        """Queue the plan's kernels, on the frames that were uploaded last."""
        for launch in self.launches:
            self._device.launch_kernel(launch.kernel, launch.column_count, launch.row_count, *launch.arguments)

    def fuse_frames(self, frames: Sequence[Array]) -> Fused:
        """Upload, fuse and download. The result is in pinned memory that the next call overwrites."""
        self._upload_frames(frames)
        self.launch_kernels()
        for buffer in self._output_buffers:
            self._device.download_bytes(buffer, buffer.size_bytes)
        self._device.synchronise_stream()
        return self._result
