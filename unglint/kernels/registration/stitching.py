"""Stitching of overlapping tiles into one image. An uncertain registration raises an error."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import cv2
import numpy as np

from unglint.core.arrays import Array, Mask
from unglint.core.errors import CaptureError, InputError
from unglint.kernels.fusion import describe_frame, validate_frames
from unglint.kernels.registration.tile_links import (
    Tile,
    TileLink,
    correlate_overlap,
    count_strong_matches,
    create_translation,
    link_by_correlation,
    link_by_features,
    transform_points,
)

MAX_STITCHED_PIXELS = 400_000_000
MAX_TILES_WITHOUT_POSITIONS = 100
_SEARCH_SIZE_PX = 640
_MIN_OVERLAP_CORRELATION = 0.15
_POSITION_TOLERANCE = 0.05  # as a fraction of the tile size; a registration further from nominal is rejected

TileLinks = dict[tuple[int, int], TileLink]


@dataclass(frozen=True, eq=False)
class StitchedImage:
    """The result of `stitch`."""

    image: Array
    """In the tiles' dtype. Each pixel comes from a single tile without blending, so a defect retains its contrast."""
    transforms: tuple[Array, ...]
    """For each tile, the 3x3 matrix from its pixels to those of `image`."""
    source: Array
    """The index of the tile that each pixel came from, or -1."""
    matched: tuple[bool, ...]
    """For each tile, whether it was registered by its texture and not only by its nominal position."""

    def stitch_layers(self, layers: Sequence[Array]) -> Array:
        """Stitch another image of each tile with the same transforms."""
        return _composite_layers(layers, self.transforms, self.source)

    def stitch_masks(self, masks: Sequence[Mask]) -> Mask:
        """Stitch a mask of each tile with the same transforms."""
        return self.stitch_layers([mask.view(np.uint8) * np.uint8(255) for mask in masks]) > 0


def _chain_transforms(links: TileLinks) -> dict[int, Array]:
    """Return the matrix into tile 0 of each tile that is connected to it, along a maximum spanning tree."""
    matrices = {0: np.eye(3)}
    while frontier := [pair for pair in links if (pair[0] in matrices) != (pair[1] in matrices)]:
        a, b = max(frontier, key=lambda pair: links[pair].strength)
        if a in matrices:
            matrices[b] = matrices[a] @ links[a, b].matrix
        else:
            matrices[a] = matrices[b] @ np.linalg.inv(links[a, b].matrix)
    return matrices


def _is_translation(matrix: Array) -> bool:
    return bool(np.allclose(matrix[:, :2], np.eye(3)[:, :2], rtol=0, atol=1e-9))


def _adjust_translations(links: TileLinks, priors: Array) -> list[Array]:
    """Solve for all positions by least squares, so that errors do not accumulate along a chain of tiles.

    The `priors` are weighted so weakly that they matter only where there are no links.
    """
    normal = np.eye(len(priors)) * 1e-4
    right_side = priors * 1e-4
    for (a, b), link in links.items():
        normal[np.ix_([a, b], [a, b])] += [[1, -1], [-1, 1]]
        right_side[[a, b]] += np.outer([-1, 1], link.matrix[:2, 2])
    positions = np.linalg.solve(normal, right_side)
    # Round to integer pixels, because resampling would blur and would gain less than the fit's uncertainty.
    # Rounding relative to the top left corner makes the result independent of the tiles' order.
    positions = np.round(positions - positions.min(axis=0))
    return [create_translation(*position) for position in positions]


def _require_matching_overlaps(
    tiles: list[Tile], matrices: list[Array], pairs: Iterable[tuple[int, int]], names: Sequence[str]
) -> None:
    for a, b in pairs:
        correlation = correlate_overlap(tiles[a], tiles[b], np.linalg.inv(matrices[a]) @ matrices[b])
        if correlation is not None and correlation < _MIN_OVERLAP_CORRELATION:
            raise CaptureError(
                f"{names[a]} and {names[b]} would overlap but differ there, so their positions are uncertain. "
                "Check that the part did not move, and the nominal positions."
            )


def _register_by_features(tiles: list[Tile], downscales: list[int], names: Sequence[str]) -> list[Array]:
    if len(tiles) > MAX_TILES_WITHOUT_POSITIONS:
        raise InputError(
            f"There are {len(tiles)} tiles. Over {MAX_TILES_WITHOUT_POSITIONS} tiles need nominal positions, "
            "to determine which overlap."
        )
    links: TileLinks = {}
    pairs = list(combinations(range(len(tiles)), 2))
    component_ids = np.arange(len(tiles))
    # Try the most probable pairs first, and a higher resolution only while a tile remains unconnected.
    for downscale in downscales:
        match_counts = {(a, b): count_strong_matches(tiles[a], tiles[b], downscale) for a, b in pairs}
        for a, b in sorted(pairs, key=match_counts.__getitem__, reverse=True):
            if component_ids[a] != component_ids[b] and (link := link_by_features(tiles[a], tiles[b], downscale)):
                links[a, b] = link
                component_ids[component_ids == component_ids[b]] = component_ids[a]
        chained = _chain_transforms(links)
        if len(chained) == len(tiles):
            break
    else:
        unconnected_index = next(index for index in range(len(tiles)) if index not in chained)
        raise CaptureError(
            f"{names[unconnected_index]} has too little texture in common with {names[0]} or the tiles joined to it. "
            "Give the tiles' nominal positions, or increase their overlap."
        )
    matrices = [chained[index] for index in range(len(tiles))]
    if all(_is_translation(link.matrix) for link in links.values()):
        for a, b in set(pairs) - set(links):  # the remaining overlaps prevent errors from accumulating
            link = link_by_features(tiles[a], tiles[b], downscale, np.linalg.inv(chained[a]) @ chained[b])
            if link and _is_translation(link.matrix):
                links[a, b] = link
        matrices = _adjust_translations(links, np.array([matrix[:2, 2] for matrix in matrices]))
    _require_matching_overlaps(tiles, matrices, pairs, names)
    return matrices


def _register_by_positions(
    tiles: list[Tile], downscale: int, positions: Array, names: Sequence[str]
) -> tuple[list[Array], TileLinks]:
    links: TileLinks = {}
    translation_links: TileLinks = {}
    for a, b in combinations(range(len(tiles)), 2):
        nominal = positions[b] - positions[a]
        tolerance_px = _POSITION_TOLERANCE * tiles[a].size.max()
        if not ((-tiles[b].size < nominal) & (nominal < tiles[a].size)).all():
            continue
        link = link_by_features(tiles[a], tiles[b], downscale, create_translation(*nominal))
        if link is None:
            link = link_by_correlation(tiles[a], tiles[b], nominal, tolerance_px)
        if link is None:
            continue
        overlap_centre = (np.maximum(nominal, 0) + np.minimum(tiles[a].size, nominal + tiles[b].size)) / 2 - nominal
        shift = transform_points(link.matrix, overlap_centre[None])[0] - overlap_centre
        if not link.strength or np.abs(shift - nominal).max() > tolerance_px:
            raise CaptureError(
                f"{names[b]} is not at its nominal place beside {names[a]}. Check the positions and the tiles' order."
            )
        links[a, b] = link
        translation_links[a, b] = TileLink(create_translation(*shift), link.strength)
    chained = _chain_transforms(links)
    if len(chained) == len(tiles) and not all(_is_translation(link.matrix) for link in links.values()):
        matrices = [chained[index] for index in range(len(tiles))]
    else:
        matrices = _adjust_translations(translation_links, positions)
    _require_matching_overlaps(tiles, matrices, links, names)
    return matrices, links


def _compute_window(
    matrix: Array, tile_shape: tuple[int, ...], canvas_shape: tuple[int, ...]
) -> tuple[tuple[slice, slice], Array, list[int]]:
    """Return the slices of the canvas that a tile covers, the tile's matrix into them, and their (width, height)."""
    corners = transform_points(matrix, np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (np.array(tile_shape[1::-1]) - 1.0))
    start = np.maximum(np.floor(corners.min(axis=0) + 1e-6), 0).astype(int)
    end = np.minimum(np.ceil(corners.max(axis=0) - 1e-6) + 1, canvas_shape[1::-1]).astype(int)
    return np.s_[start[1] : end[1], start[0] : end[0]], create_translation(*-start) @ matrix, (end - start).tolist()


def _warp_image(image: Array, matrix: Array, size: list[int], border_mode: int) -> Array:
    if np.allclose(matrix, np.eye(3), rtol=0, atol=1e-9):
        return image
    return cv2.warpPerspective(image, matrix, size, borderMode=border_mode)


def _composite_layers(layers: Sequence[Array], matrices: Sequence[Array], source_indices: Array) -> Array:
    out = np.zeros(source_indices.shape + layers[0].shape[2:], layers[0].dtype)
    for index, (layer, matrix) in enumerate(zip(layers, matrices, strict=True)):
        window, to_window, size = _compute_window(matrix, layer.shape, source_indices.shape)
        mask = (source_indices[window] == index).view(np.uint8)
        cv2.copyTo(_warp_image(layer, to_window, size, cv2.BORDER_REPLICATE), mask, out[window])
    return out


def _composite_tiles(tiles: list[Tile], matrices: list[Array]) -> tuple[Array, list[Array], Array]:
    """Return the `image`, `transforms` and `source` of a `StitchedImage`."""
    corners = np.concatenate(
        [transform_points(matrix, tile.corners) for tile, matrix in zip(tiles, matrices, strict=True)]
    )
    origin = np.floor(corners.min(axis=0) + 1e-6)
    width, height = np.ceil(corners.max(axis=0) - 1e-6) - origin + 1
    if not width * height <= MAX_STITCHED_PIXELS:
        raise InputError(
            f"The stitched image would be {width:.0f}x{height:.0f}; the limit is {MAX_STITCHED_PIXELS // 10**6} MP."
        )
    matrices = [create_translation(*-origin) @ matrix for matrix in matrices]
    shape = int(height), int(width)
    source_indices = np.full(shape, -1, np.int16)
    max_edge_distance = np.zeros(shape, np.uint16)
    # Each pixel comes from the tile whose edge is furthest from it.
    for index, (tile, matrix) in enumerate(zip(tiles, matrices, strict=True)):
        x, y = (np.minimum(np.arange(side) + 1, np.arange(side, 0, -1)).astype(np.uint16) for side in tile.size)
        window, to_window, size = _compute_window(matrix, tile.image.shape, shape)
        edge_distance = _warp_image(np.minimum(y[:, None], x), to_window, size, cv2.BORDER_CONSTANT)
        np.copyto(source_indices[window], index, where=edge_distance > max_edge_distance[window])
        np.maximum(max_edge_distance[window], edge_distance, out=max_edge_distance[window])
    return _composite_layers([tile.image for tile in tiles], matrices, source_indices), matrices, source_indices


def stitch(
    images: Sequence[Array], positions_px: Sequence[Sequence[float]] | None = None, names: Sequence[str] | None = None
) -> StitchedImage:
    """Stitch tiles, given in any order, in the orientation and scale of the first.

    Args:
        images: Grey or RGB, all of one type: uint8, uint16 or float.
        positions_px: The nominal (x, y) of each tile's top left corner, which is refined where there is texture.
        names: The name of each tile in error messages.

    Raises:
        CaptureError: A tile's position is uncertain.
        InputError: The tiles or the positions are invalid, or a size limit is exceeded.
    """
    names = names or [f"tile {index}" for index in range(len(images))]
    tiles = [Tile(np.ascontiguousarray(validate_frames([image])[0])) for image in images]
    if len(tiles) < 2:
        raise InputError(f"Stitching needs at least two tiles, but received {len(tiles)}.")
    for name, tile in zip(names, tiles, strict=True):
        if (tile.image.dtype, tile.image.ndim) != (tiles[0].image.dtype, tiles[0].image.ndim):
            raise InputError(
                f"{name} is {describe_frame(tile.image)} but {names[0]} is {describe_frame(tiles[0].image)}. "
                "Use one type for all tiles."
            )
    downscale = max(1, round(min(tile.size.max() for tile in tiles) / _SEARCH_SIZE_PX))
    matched = [True] * len(tiles)
    if positions_px is None:
        matrices = _register_by_features(tiles, sorted({downscale, max(1, downscale // 2)}, reverse=True), names)
    else:
        positions = np.array(positions_px, float)
        if positions.shape != (len(tiles), 2) or not np.isfinite(positions).all():
            raise InputError(f"There are {len(tiles)} tiles. Give one (x, y) position for each, in finite numbers.")
        matrices, links = _register_by_positions(tiles, downscale, positions, names)
        linked_indices = {index for pair in links for index in pair}
        matched = [index in linked_indices for index in range(len(tiles))]
    image, matrices, source_indices = _composite_tiles(tiles, matrices)
    return StitchedImage(image, tuple(matrices), source_indices, tuple(matched))
