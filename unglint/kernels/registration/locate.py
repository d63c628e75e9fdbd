"""Location of a part by registering its edges to those of a reference image."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from unglint.core.arrays import Array
from unglint.core.errors import CaptureError, InputError
from unglint.kernels.tone import compute_luminance

_MATCH_SIZE_PX = 256
_TURN_STEP_DEG = 3.0
_INVERSE_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
_MAX_CROPPED_FRACTION = 0.08
_SIZE_TOLERANCE = 0.03  # stitched images differ by a few pixels from part to part


@dataclass(frozen=True, eq=False)
class Pose:
    """The position and rotation of a part, relative to the reference."""

    matrix: Array
    """(2, 3): maps a point of the reference to the same point of the part in the image."""
    match: float
    """The similarity of the part's edges to the reference's, from 0 to 1."""

    @property
    def turn_deg(self) -> float:
        """The rotation from the reference to the image."""
        return math.degrees(math.atan2(self.matrix[1, 0], self.matrix[0, 0]))

    def transform_reference_points(self, points: Array) -> Array:
        """Map (x, y) points from the reference's pixels to the image's."""
        return np.asarray(points @ self.matrix[:, :2].T + self.matrix[:, 2])


def _compute_edges(image: Array, size: tuple[int, int]) -> Array:
    """Return the gradient magnitude of the log luminance at `size`, which is independent of the lamp's brightness."""
    grey = np.nan_to_num(cv2.resize(compute_luminance(image), size, interpolation=cv2.INTER_AREA), posinf=0)
    log = cv2.GaussianBlur(np.log(np.maximum(grey, 0) + np.float32(0.25 * grey.mean() + 1e-12)), (0, 0), 1.2)
    return cv2.magnitude(cv2.Sobel(log, cv2.CV_32F, 1, 0), cv2.Sobel(log, cv2.CV_32F, 0, 1))


def _compute_correlation(a: Array, b: Array) -> float:
    a = a - a.mean()
    b = b - b.mean()
    return float(np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-12))


class Reference:
    """An image of a good part in its nominal position. An image without edges raises `InputError`."""

    def __init__(self, image: Array) -> None:
        self.shape = image.shape[:2]
        scale = min(1.0, _MATCH_SIZE_PX / max(self.shape))
        self._size = max(8, round(self.shape[1] * scale)), max(8, round(self.shape[0] * scale))
        self._edges = _compute_edges(image, self._size)
        if self._edges.max() < 0.05:
            raise InputError("The reference shows no edges to locate a part by. Use an image that shows its outline.")

    def _estimate_coarse_pose(self, edges: Array, max_turn_deg: float) -> Array:
        """Return the best (2, 3) matrix over a grid of rotations, by cross-correlation at half size."""
        reference_edges = cv2.pyrDown(self._edges)
        image_edges = cv2.pyrDown(edges)
        height, width = image_edges.shape
        padded = np.pad(image_edges - image_edges.mean(), [(height // 3,) * 2, (width // 3,) * 2])
        step_count = math.ceil(max_turn_deg / _TURN_STEP_DEG)
        candidates = []
        for turn_deg in np.linspace(-max_turn_deg, max_turn_deg, 2 * step_count + 1):
            matrix = cv2.getRotationMatrix2D((width / 2, height / 2), turn_deg, 1)
            rotated = cv2.warpAffine(reference_edges - reference_edges.mean(), matrix, (width, height))
            _, score, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(padded, rotated, cv2.TM_CCORR))
            matrix[:, 2] = 2 * (matrix[:, 2] + (x - width // 3, y - height // 3))
            # A symmetric part matches at several rotations, of which the smallest is the most probable.
            candidates.append((score * (1 - 1e-4 * abs(turn_deg)), matrix))
        return np.asarray(max(candidates, key=lambda candidate: candidate[0])[1], np.float32)

    def find(self, image: Array, max_turn_deg: float = 10.0, min_match: float = 0.8) -> Pose:
        """Return the pose of the part in `image`.

        Raises:
            CaptureError: The part is missing or cropped, is turned more than `max_turn_deg`, or matches the reference
                less than `min_match`; or the image's size differs from the reference's.
        """
        size_difference = np.subtract(self.shape, image.shape[:2])
        if (np.abs(size_difference) > _SIZE_TOLERANCE * np.array(self.shape)).any():
            raise CaptureError(
                f"The image is {image.shape[1]}x{image.shape[0]}, but the reference is "
                f"{self.shape[1]}x{self.shape[0]}. Capture a new reference."
            )
        if size_difference.any():
            padded = np.pad(compute_luminance(image), [(0, max(0, side)) for side in size_difference], "edge")
            image = padded[: self.shape[0], : self.shape[1]]
        edges = _compute_edges(image, self._size)
        matrix = self._estimate_coarse_pose(edges, max_turn_deg)
        try:
            # The coarse pose is applied first, because OpenCV cannot refine a rotation of over 90 degrees.
            coarse_edges = cv2.warpAffine(edges, matrix, self._size, flags=_INVERSE_WARP_FLAGS)
            valid_mask = cv2.warpAffine(np.ones_like(edges, np.uint8), matrix, self._size, flags=_INVERSE_WARP_FLAGS)
            criteria = cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 30, 1e-4
            identity = np.eye(2, 3, dtype=np.float32)
            _, refinement = cv2.findTransformECC(
                self._edges, coarse_edges, identity, cv2.MOTION_EUCLIDEAN, criteria, valid_mask, 3
            )
            matrix = matrix @ np.vstack([refinement, [0, 0, 1]])
        except cv2.error:
            raise CaptureError("The part is missing: nothing in the image resembles the reference.") from None
        aligned_edges = cv2.warpAffine(edges, matrix, self._size, flags=_INVERSE_WARP_FLAGS, borderValue=(-1,))
        inside = aligned_edges >= 0
        weight = np.square(self._edges)
        # A part of another size still matches along most of its outline, so missing edges are penalised heavily.
        missing = inside & (cv2.dilate(aligned_edges, np.ones((3, 3), np.uint8)) < 0.4 * self._edges)
        match = _compute_correlation(self._edges[inside], aligned_edges[inside]) if inside.any() else 0.0
        match = max(0.0, min(match, 1 - 3 * float(weight[missing].sum() / weight.sum())))
        scale = np.array(self.shape[::-1]) / self._size
        linear = matrix[:, :2] * scale[:, None] / scale
        # OpenCV's origin is the centre of the first pixel, whereas that of boxes is its corner.
        pose = Pose(np.column_stack([linear, scale * (matrix[:, 2] + 0.5) - linear @ (scale / 2)]), match)
        if weight[~inside].sum() > _MAX_CROPPED_FRACTION * weight.sum() and match >= min_match:
            raise CaptureError("The part is cropped: it extends outside the image. Check the fixture.")
        if match < min_match:
            raise CaptureError(
                f"The part is missing, cropped or wrong: it matches the reference {match:.2f}, "
                f"below min_match ({min_match:g})."
            )
        if abs(pose.turn_deg) > max_turn_deg + 0.5:
            raise CaptureError(
                f"The part is turned {pose.turn_deg:.1f} degrees, above max_turn_deg ({max_turn_deg:g}). "
                "Check the fixture."
            )
        return pose
