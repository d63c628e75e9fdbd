"""`unglint.fuse`, with the validation of its frames and the allocation of its result."""

from collections.abc import Sequence

import numpy as np

from unglint.core.arrays import Array
from unglint.core.errors import InputError
from unglint.kernels.cpu.fusion import fuse_on_cpu
from unglint.kernels.fused import Fused
from unglint.kernels.plan import FusionPlan, plan_fusion

Frames = Array | Sequence[Array]


def describe_frame(frame: Array) -> str:
    """Return a frame's size and dtype, for use in messages."""
    size = f"{frame.shape[1]}x{frame.shape[0]}" if frame.ndim > 1 else f"shape {frame.shape}"
    return f"{size}{' colour' if frame.ndim == 3 else ''} {frame.dtype}"


def make_rows_contiguous(frame: Array) -> Array:
    """Return `frame` with contiguous, aligned rows in native byte order, and floats as float32. Copy only if needed."""
    dtype = np.dtype(np.float32) if frame.dtype.kind == "f" else frame.dtype.newbyteorder("=")
    is_readable = frame.dtype == dtype and frame[0].flags.c_contiguous and frame.flags.aligned
    return frame if is_readable else np.array(frame, dtype, order="C")


def validate_frames(frames: Frames, names: Sequence[str] | None = None) -> list[Array]:
    """Return the frames in a memory layout that the kernels can read, copying only where necessary.

    Raises:
        InputError: There are no frames, or their shape or dtype is unsupported or differs between them.
    """
    if isinstance(frames, np.ndarray) and frames.ndim == 2:
        frames = frames[None]
    arrays = [np.asarray(frame) for frame in frames]
    if not arrays:
        raise InputError("There are no frames to fuse.")
    first = arrays[0]
    if first.size == 0 or first.ndim < 2 or first.shape[2:] not in ((), (3,)):
        raise InputError(f"A frame has shape {first.shape}. Give (height, width), or (height, width, 3) for colour.")
    if not (first.dtype.kind == "f" or (first.dtype.kind == "u" and first.itemsize <= 2)):
        raise InputError(f"The frames are {first.dtype}. Give uint8, uint16 or float frames.")
    for index, frame in enumerate(arrays):
        if frame.shape != first.shape or frame.dtype != first.dtype:
            names = names or [f"frame {number}" for number in range(len(arrays))]
            raise InputError(
                f"{names[index]} is {describe_frame(frame)} but {names[0]} is {describe_frame(first)}. "
                "All frames must have the same size and type."
            )
    return [make_rows_contiguous(frame) for frame in arrays]


def allocate_buffers(image_shape: tuple[int, ...], stokes_shape: tuple[int, ...] | None) -> Fused:
    """Return an uninitialised result, without Stokes planes if `stokes_shape` is None."""
    stokes = np.empty(stokes_shape, np.float32) if stokes_shape else None
    return Fused(np.empty(image_shape, np.float32), np.empty(image_shape[:2], np.bool_), stokes)


def prepare_buffers(plan: FusionPlan, out: Fused | None = None) -> Fused:
    """Return `out` if it is given, and otherwise new buffers for the result of `plan`.

    Raises:
        InputError: `out` does not match `plan`.
    """
    if out is None:
        return allocate_buffers(plan.image_shape, plan.stokes_shape)
    requirements = [
        ("image", out.image, plan.image_shape, "float32"),
        ("blind", out.blind, plan.shape[:2], "bool"),
        ("stokes", out.stokes, plan.stokes_shape, "float32"),
    ]
    for name, array, shape, dtype in requirements:
        if array is None and shape is None:
            continue
        if array is None or array.shape != shape or array.dtype != dtype or not array.flags.carray:
            expected = "None" if shape is None else f"a writable, contiguous {dtype} array of shape {shape}"
            raise InputError(
                f"`out` does not fit these frames: `out.{name}` must be {expected}. "
                "Pass the result of an earlier call with the same options."
            )
    return out


def fuse(
    frames: Frames,
    angles_deg: Sequence[float] | None = None,
    exposures_s: Sequence[float] | None = None,
    *,
    white: float | None = None,
    black: float = 0.0,
    out: Fused | None = None,
    threshold: float | None = None,
    exposure_ratio: float = 1.0,
    mosaic: bool | Sequence[float] = False,
    bayer: str | None = None,
    dark: Array | None = None,
    flat: Array | None = None,
    response: Array | None = None,
    stokes: bool = False,
) -> Fused:
    """Merge each angle's exposures and remove the polarised light, in one pass.

    Args:
        frames: (n, height, width), or (n, height, width, 3) for RGB; an array or a list; uint8, uint16 or float.
        angles_deg: The polariser angle of each frame. At least three must differ modulo 180.
        exposures_s: The exposure time of each frame.
        white: Counts at or above this level are clipped. The default is 99% of an integer type's range.
        black: The count at zero intensity.
        out: An earlier result, whose buffers are filled and returned.
        threshold: K. Where unpolarised light exceeds K times the polarised light, the pixel is not filtered.
        exposure_ratio: A factor that scales the result.
        mosaic: True for Sony's 2x2 polariser cell (90, 45 over 135, 0), or the cell's four angles.
        bayer: The colour pattern of raw frames, such as "RGGB". The result is RGB.
        dark: A frame captured without light, which replaces `black`.
        flat: A frame of an evenly lit target.
        response: The linear intensity of each code, from `unglint.recover_response`, for a non-linear camera.
        stokes: Also return the Stokes vector, for the degree and angle of polarisation.

    Raises:
        InputError: The frames or the options are invalid.
    """
    arrays = validate_frames(frames)
    plan = plan_fusion(
        len(arrays),
        arrays[0].shape,
        arrays[0].dtype,
        angles_deg=angles_deg,
        exposures_s=exposures_s,
        white=white,
        black=black,
        threshold=threshold,
        exposure_ratio=exposure_ratio,
        mosaic=mosaic,
        bayer=bayer,
        dark=dark,
        flat=flat,
        response=response,
        stokes=stokes,
    )
    result = prepare_buffers(plan, out)
    fuse_on_cpu(plan, arrays, result)
    return result
