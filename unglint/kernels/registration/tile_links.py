"""Pairwise tile registration: SIFT and RANSAC on downscaled copies, then refinement and verification at full size."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from unglint.core.arrays import Array
from unglint.kernels.response import subsample_frames
from unglint.kernels.tone import compute_luminance

Features = tuple[Array, Array]
"""The (x, y) positions of keypoints, and their descriptors."""

_MIN_MATCH_COUNT = 10
_MIN_CORRELATION = 0.5
_MIN_TEXTURE_CORRELATION = 0.35


def transform_points(matrix: Array, points: Array) -> Array:
    """Apply a 3x3 homography to (n, 2) points."""
    return np.asarray(cv2.perspectiveTransform(np.asarray(points, np.float64)[None], matrix)[0])


def create_translation(x: float, y: float) -> Array:
    """Return the 3x3 matrix of a translation."""
    return np.array([[1.0, 0, x], [0, 1, y], [0, 0, 1]])


class Tile:
    """An image to stitch, with its cached features."""

    def __init__(self, image: Array) -> None:
        self.image = image
        self.size = np.array(image.shape[1::-1])
        """(width, height)."""
        self.corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (self.size - 1.0)
        self._features: dict[int, Features] = {}

    @cached_property
    def grey(self) -> Array:
        """A uint8 copy for registration only, contrast-stretched so that dim 16-bit data retains its texture."""
        image = self.image
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 and image.dtype.kind == "u" else image
        if grey.dtype.kind == "f":
            grey = np.nan_to_num(compute_luminance(grey))
        low, high = np.percentile(subsample_frames([grey], 20_000), [0.2, 99.8])
        gain = 255 / max(high - low, 1e-12)
        return cv2.addWeighted(grey, gain, grey, 0, -low * gain, dtype=cv2.CV_8U)

    def detect_features(self, downscale: int) -> Features:
        """Return the features of a copy reduced by `downscale`, strongest first, with positions at full size."""
        if downscale not in self._features:
            width, height = np.maximum(self.size // downscale, 1).tolist()
            cropped = self.grey[: height * downscale, : width * downscale]
            reduced = cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA)
            keypoints, descriptors = cv2.SIFT.create(nfeatures=3000).detectAndCompute(reduced, None)
            indices = np.argsort([-keypoint.response for keypoint in keypoints])
            positions = (np.array([keypoint.pt for keypoint in keypoints]).reshape(-1, 2) + 0.5) * downscale - 0.5
            self._features[downscale] = (
                positions[indices],
                descriptors[indices] if len(keypoints) else np.empty((0, 128), np.float32),
            )
        return self._features[downscale]


@dataclass(frozen=True, eq=False)
class TileLink:
    """The registration of two overlapping tiles."""

    matrix: Array
    """Maps the second tile's pixels to the first's."""
    strength: int
    """The number of inlier matches, or 0 or 1 from `link_by_correlation`."""


def _fit_simplest_transform(source: Array, target: Array, tolerance_px: float) -> TileLink | None:
    """Fit a translation, a similarity and a homography, and return the first that is about as accurate as the last.

    A homography fitted to a narrow overlap would displace the far side of the tile by many pixels.
    """
    if len(source) < _MIN_MATCH_COUNT:
        return None
    homography, inliers = cv2.findHomography(source, target, cv2.RANSAC, tolerance_px, maxIters=2000, confidence=0.999)
    if homography is None or inliers.sum() < _MIN_MATCH_COUNT:
        return None
    source = source[inliers.ravel() > 0]
    target = target[inliers.ravel() > 0]
    similarity = cv2.estimateAffinePartial2D(source, target, method=cv2.LMEDS)[0]
    models = [create_translation(*np.median(target - source, axis=0))]
    if similarity is not None:
        models.append(np.vstack([similarity, [0, 0, 1]]))
    errors_px = [
        np.percentile(np.hypot(*(transform_points(model, source) - target).T), 80) for model in (*models, homography)
    ]
    max_error_px = errors_px[-1] + tolerance_px * 0.7
    accurate_models = (model for model, error_px in zip(models, errors_px, strict=False) if error_px < max_error_px)
    return TileLink(next(accurate_models, homography), len(source))


def _extract_overlap(first: Tile, second: Tile, matrix: Array) -> tuple[Array, Array, Array, Array] | None:
    """Return (first's pixels, second's pixels, mask, top left corner) of the overlap, in the first's coordinates."""
    outline = transform_points(matrix, second.corners)
    top_left = np.maximum(np.floor(outline.min(axis=0)), 0)
    bottom_right = np.minimum(np.ceil(outline.max(axis=0)), first.size)
    if (bottom_right - top_left).min() < 12:
        return None
    left, top = top_left.astype(int)
    right, bottom = bottom_right.astype(int)
    size = int(right - left), int(bottom - top)
    to_window = create_translation(-left, -top) @ matrix
    mask = cv2.fillConvexPoly(np.zeros(size[::-1], np.uint8), np.round(outline - top_left).astype(np.int32), 1)
    warped = cv2.warpPerspective(second.grey, to_window, size, borderMode=cv2.BORDER_REPLICATE)
    return first.grey[top:bottom, left:right], warped, mask, top_left


def _apply_band_pass(grey: Array, downscale: int) -> Array:
    size = np.maximum(np.array(grey.shape[::-1]) // downscale, 1).tolist()
    reduced = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
    smoothed = cv2.GaussianBlur(reduced.astype(np.float32), (0, 0), 1.0)
    return np.asarray(smoothed - cv2.blur(smoothed, (11, 11)))


def correlate_overlap(first: Tile, second: Tile, matrix: Array) -> float | None:
    """Return the correlation of the band-passed tiles where `matrix` overlaps them, or None if that is too small."""
    if (overlap := _extract_overlap(first, second, matrix)) is None:
        return None
    first_pixels, second_pixels, mask, _ = overlap
    downscale = max(1, min(int(first.size.max()) // 800, min(first_pixels.shape) // 12))
    a = _apply_band_pass(first_pixels, downscale)
    b = _apply_band_pass(second_pixels, downscale)
    inside = cv2.erode(cv2.resize(mask, a.shape[::-1]), np.ones((5, 5), np.uint8)) > 0
    if inside.sum() < 400:
        return None
    a = a[inside]
    b = b[inside]
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-9))


def _refine_link(first: Tile, second: Tile, coarse: TileLink) -> TileLink | None:
    """Track a grid of windows across the overlap at full size, and fit the transform again."""
    if (overlap := _extract_overlap(first, second, coarse.matrix)) is None:
        return None
    a, b, mask, corner = overlap
    mean_a, deviation_a = np.ravel(cv2.meanStdDev(a, mask=mask))
    mean_b, deviation_b = np.ravel(cv2.meanStdDev(b, mask=mask))
    gain = float(deviation_a / max(deviation_b, 1e-6))
    b = cv2.addWeighted(b, gain, b, 0, float(mean_a - gain * mean_b))
    step = max(8, int((mask.size / 400) ** 0.5))
    interior = cv2.erode(mask, np.ones((17, 17), np.uint8), borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
    points = (np.argwhere(interior[step // 2 :: step, step // 2 :: step])[:, ::-1] * step + step // 2).astype(
        np.float32
    )
    if len(points) < _MIN_MATCH_COUNT:
        return coarse
    a = np.ascontiguousarray(a)
    tracked, status, _ = cv2.calcOpticalFlowPyrLK(a, b, points, points.copy(), winSize=(21, 21), maxLevel=1)
    points = points[status.ravel() > 0] + corner
    tracked = tracked[status.ravel() > 0] + corner
    if not len(points):
        return coarse
    refined = _fit_simplest_transform(transform_points(np.linalg.inv(coarse.matrix), tracked), points, 1.5)
    return TileLink(refined.matrix, coarse.strength) if refined and refined.strength > len(points) / 3 else coarse


def _is_plausible(tile: Tile, matrix: Array) -> bool:
    """Return False if `matrix` mirrors the tile, maps part of it to infinity, or scales it by more than three."""
    depth = np.c_[tile.corners, np.ones(4)] @ matrix[2]
    area = cv2.contourArea(transform_points(matrix, tile.corners).astype(np.float32), oriented=True)
    return bool((depth * depth[0] > 0).all() and 1 / 9 < area / tile.size.prod() < 9)


def _is_ambiguous(first: Tile, second: Tile, matrix: Array) -> bool:
    """Return whether the centre of the overlap matches nearly as well elsewhere, as on a screw thread or a knurl."""
    if (overlap := _extract_overlap(first, second, matrix)) is None:
        return True
    pixels = overlap[1]
    y, x = np.array(pixels.shape) // 2
    radius_y, radius_x = np.minimum(pixels.shape, first.size[::-1] // 2) // 4
    template = pixels[y - radius_y : y + radius_y + 1, x - radius_x : x + radius_x + 1]
    downscale = max(1, min(int(first.size.max()) // 400, min(template.shape) // 8))
    scores = cv2.matchTemplate(
        _apply_band_pass(first.grey, downscale), _apply_band_pass(template, downscale), cv2.TM_CCORR
    )
    peak_labels = cv2.connectedComponents((scores > 0.5 * scores.max()).view(np.uint8))[1]
    return len(np.unique(peak_labels[scores > 0.85 * scores.max()])) > 1


def _match_features(first: Features, second: Features) -> tuple[Array, Array]:
    """Return the positions of the matching features in `second` and in `first`."""
    positions_a, a = first
    positions_b, b = second
    if min(len(a), len(b)) < _MIN_MATCH_COUNT:
        return positions_b[:0], positions_a[:0]
    # Squared distances by one matrix product, omitting the squared norm of `b`, which is constant in each row.
    distances = b @ (-2 * a.T)
    distances += np.square(a).sum(axis=1)
    rows = np.arange(len(b))
    nearest = distances.argmin(axis=1)
    squared_norms = np.square(b).sum(axis=1)
    nearest_distances = distances[rows, nearest] + squared_norms
    distances[rows, nearest] = np.inf
    # Lowe's ratio test also discards every feature of a periodic pattern.
    distinct = rows[nearest_distances < 0.75**2 * (distances.min(axis=1) + squared_norms)]
    distinct = distinct[np.unique(nearest[distinct], return_index=True)[1]]
    return positions_b[distinct], positions_a[nearest[distinct]]


def count_strong_matches(first: Tile, second: Tile, downscale: int) -> int:
    """Count the matches among the tiles' 600 strongest features, as a fast estimate of whether they overlap."""
    a, b = (
        (positions[:600], descriptors[:600])
        for positions, descriptors in (first.detect_features(downscale), second.detect_features(downscale))
    )
    return len(_match_features(a, b)[0])


def _select_overlapping_features(tile: Tile, other: Tile, downscale: int, to_other: Array) -> Features:
    """Return the features of `tile` that `to_other` maps onto or near `other`."""
    positions, descriptors = tile.detect_features(downscale)
    if not len(positions):
        return positions, descriptors
    mapped_positions = transform_points(to_other, positions)
    margin = 0.1 * other.size.max()
    is_near = ((mapped_positions > -margin) & (mapped_positions < other.size + margin)).all(axis=1)
    return positions[is_near], descriptors[is_near]


def link_by_features(first: Tile, second: Tile, downscale: int, prior: Array | None = None) -> TileLink | None:
    """Register two tiles by their features, or return None unless their pixels confirm the result.

    `prior` is the approximate `TileLink.matrix`, if it is known.
    """
    a = first.detect_features(downscale)
    b = second.detect_features(downscale)
    if prior is not None:
        a = _select_overlapping_features(first, second, downscale, np.linalg.inv(prior))
        b = _select_overlapping_features(second, first, downscale, prior)
    coarse = _fit_simplest_transform(*_match_features(a, b), 2.0 * downscale)
    if coarse is None or not _is_plausible(second, coarse.matrix):
        return None
    if np.abs(transform_points(coarse.matrix, second.corners) - second.corners).max() < 2:
        return None  # stationary features are dust on the lens or a caption
    refined = _refine_link(first, second, coarse)
    if refined and refined.matrix[2, :2].any() and _is_plausible(second, refined.matrix):
        refined = _refine_link(first, second, refined)  # under perspective, rectified windows track more accurately
    if refined is None or not _is_plausible(second, refined.matrix):
        return None
    is_correlated = (correlate_overlap(first, second, refined.matrix) or 0) >= _MIN_CORRELATION
    return refined if is_correlated and not _is_ambiguous(first, second, refined.matrix) else None


def _extract_texture(grey: Array, downscale: int) -> Array | None:
    """Return the band-passed image, clamped so that an outline does not dominate, or None if it is only noise."""
    detail = _apply_band_pass(grey, downscale)
    amplitude = np.median(np.abs(subsample_frames([detail], 20_000)))
    noise = np.median(np.abs(subsample_frames([cv2.Laplacian(grey, cv2.CV_32F)], 20_000)))
    # For white noise, the gain of the band-pass is 0.27 and that of the Laplacian is 4.5.
    if amplitude > max(0.5, 0.11 * noise / downscale**0.5):
        return np.asarray(np.clip(detail, -2 * amplitude, 2 * amplitude))
    return None


def link_by_correlation(first: Tile, second: Tile, nominal_px: Array, search_radius_px: float) -> TileLink | None:
    """Register two tiles near the (x, y) offset `nominal_px`, for texture too faint or too periodic for features.

    Returns:
        None if there is no texture. A link of strength 0 if the texture matches nowhere within `search_radius_px`.
    """
    overlap = _extract_overlap(first, second, create_translation(*nominal_px))
    if overlap is None or min(overlap[0].shape) < 1.5 * search_radius_px:  # the tiles might not overlap at all
        return None
    downscale = max(1, int(first.size.max()) // 800)
    a = _extract_texture(overlap[0], downscale)
    b = _extract_texture(overlap[1], downscale)
    if a is None or b is None:
        return None
    radius = int(search_radius_px / downscale) + 1
    scores = cv2.matchTemplate(np.pad(a / np.linalg.norm(a), radius), b / np.linalg.norm(b), cv2.TM_CCORR)
    # The overlap decreases with the shift, so the nearest of a periodic pattern's matches scores highest.
    _, best_score, _, peak = cv2.minMaxLoc(scores)
    matrix = create_translation(*nominal_px + (np.array(peak) - radius) * downscale)
    coarse = TileLink(matrix, int(best_score > _MIN_TEXTURE_CORRELATION))
    return _refine_link(first, second, coarse) if coarse.strength and downscale > 1 else coarse
