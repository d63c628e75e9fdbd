"""Stitching of image files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unglint.app.image_files import parse_imaging_options, read_named_pages, validate_output_paths
from unglint.core.arrays import Array
from unglint.core.errors import InputError
from unglint.files.images import check_input_limits, write_image
from unglint.files.limits import MAX_IMAGE_COUNT
from unglint.kernels.enhance import EnhancementStep, enhance
from unglint.kernels.registration.stitching import MAX_TILES_WITHOUT_POSITIONS, stitch


@dataclass(frozen=True)
class TilePlacement:
    """The position of one tile in the stitched image."""

    name: str
    transform: Array
    """The 3x3 homography from tile pixels to stitched pixels."""
    matched: bool
    """False if the tile was placed by its nominal position."""

    @property
    def origin_px(self) -> tuple[float, float]:
        """The x and y of the tile's top left corner."""
        x, y = self.transform[:2, 2] / self.transform[2, 2]
        return float(x), float(y)

    @property
    def method(self) -> str:
        """What determined the placement."""
        return "features" if self.matched else "position"

    def to_json_dict(self) -> dict[str, object]:
        """Return the keys of `unglint stitch --json`."""
        x, y = self.origin_px
        return {"source": self.name, "x": x, "y": y, "placed_by": self.method, "transform": self.transform.tolist()}


@dataclass(frozen=True)
class StitchResult:
    """The size of a stitched image, and its tiles in input order."""

    width: int
    height: int
    placements: Sequence[TilePlacement]


def _enhance_in_original_dtype(image: Array, steps: Sequence[EnhancementStep]) -> Array:
    enhanced_image = enhance(image, steps)
    if image.dtype.kind != "u":
        return enhanced_image
    max_level = np.iinfo(image.dtype).max
    gain = max_level if "stretch" in steps else 1  # stretch maps to the range 0 to 1
    return np.asarray(np.rint(np.clip(enhanced_image * gain, 0, max_level)), image.dtype)


def stitch_tile_files(
    tile_paths: Sequence[Path], output_path: Path, coordinates_px: Sequence[float] | None, steps: str
) -> StitchResult:
    """Stitch overlapping tiles, and write the result in their data type.

    Args:
        tile_paths: Image files. Every page is a tile.
        output_path: The image file to write.
        coordinates_px: The nominal x and y of each tile in turn, if they are known.
        steps: Enhancement steps, separated by commas.
    """
    validate_output_paths(tile_paths, output_path)
    enhancement_steps = parse_imaging_options(steps).steps
    if coordinates_px is None:
        check_input_limits(tile_paths, MAX_TILES_WITHOUT_POSITIONS, "stitching without --positions")
    else:
        check_input_limits(tile_paths, MAX_IMAGE_COUNT, "stitching")
    tiles, names = read_named_pages(tile_paths)
    if coordinates_px is not None and len(coordinates_px) != 2 * len(tiles):
        raise InputError(
            f"--positions has {len(coordinates_px)} numbers for {len(tiles)} tiles. Give an x and a y for each."
        )
    stitched = stitch(tiles, None if coordinates_px is None else np.reshape(coordinates_px, (-1, 2)).tolist(), names)
    image = _enhance_in_original_dtype(stitched.image, enhancement_steps) if enhancement_steps else stitched.image
    write_image(output_path, image)
    placements = [TilePlacement(*tile) for tile in zip(names, stitched.transforms, stitched.matched, strict=True)]
    return StitchResult(image.shape[1], image.shape[0], placements)
