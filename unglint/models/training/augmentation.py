"""Training augmentation: random affine crops, flips, mosaics, and variation of brightness, blur, haze and noise."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from unglint.core.arrays import Array
from unglint.inference.boxes import compute_areas
from unglint.inference.metadata import Encoding
from unglint.models.networks.network import Targets
from unglint.models.training.dataset_cache import QUANTISATION_SCALE, CachedImage

_ZOOM_BASE = 1.3
_MAX_ROTATION_DEG = 2.0
_MOSAIC_PROBABILITY = 0.25
_DEFECT_CROP_PROBABILITY = 0.5
_FALSE_POSITIVE_CROP_PROBABILITY = 0.25
_MIN_VISIBLE_FRACTION = 0.25
# The valid range cannot distinguish slight blur or haze from a smoother part, so the network must tolerate both.
_DEGRADATION_PROBABILITY = 0.12
_MAX_BLUR_SIGMA_PX = 0.9
_MAX_HAZE_FRACTION = 0.4


@dataclass(frozen=True)
class CropOrigin:
    """The source of a crop."""

    image_index: int
    image_to_crop: Array  # (2, 3) affine transform


class CropSampler:
    """A seeded source of augmented square crops.

    Half of the crops are positioned on a defect, and a quarter on a recorded false positive (hard negative mining).
    """

    def __init__(
        self, images: Sequence[CachedImage], encoding: Encoding, crop_size_px: int, seed: Sequence[int]
    ) -> None:
        self.crop_size_px = crop_size_px
        self._images = images
        self._encoding = encoding
        self._rng = np.random.default_rng(seed)
        self._defective_indices = [index for index, image in enumerate(images) if len(image.boxes)]
        self._false_positives: deque[tuple[int, Array]] = deque(maxlen=500)
        # The remainder of the current permutation of all images (False) and of the defective images (True).
        self._pending_indices: dict[bool, list[int]] = {False: [], True: []}
        self._noise_pool = self._rng.standard_normal(4 * crop_size_px**2 * encoding.channel_count, np.float32)

    def _draw_image_index(self, defective_only: bool) -> int:
        if not self._pending_indices[defective_only]:
            self._pending_indices[defective_only] = self._rng.permutation(
                self._defective_indices if defective_only else len(self._images)
            ).tolist()
        return self._pending_indices[defective_only].pop()

    def _draw_crop_source(self) -> tuple[int, Array | None]:
        """Return an image index and the (x, y) that the crop should contain, or None for a random position."""
        random_value = self._rng.random()
        if random_value < _DEFECT_CROP_PROBABILITY and self._defective_indices:
            image_index = self._draw_image_index(defective_only=True)
            box = self._rng.choice(self._images[image_index].boxes)
            return image_index, (box[:2] + box[2:4]) / 2
        if random_value > 1 - _FALSE_POSITIVE_CROP_PROBABILITY and len(self._false_positives) > 20:
            return self._false_positives[self._rng.integers(len(self._false_positives))]
        return self._draw_image_index(defective_only=False), None

    def record_false_positive(self, origin: CropOrigin, point: Array) -> None:
        """Record a false positive at `point`, the (x, y) in the crop from `origin`, for later crops to contain."""
        image = self._images[origin.image_index]
        if max(image.pixels.shape) > 1.5 * self.crop_size_px:  # any crop of a smaller image covers most of it
            image_point = cv2.invertAffineTransform(origin.image_to_crop) @ [*point, 1]
            self._false_positives.append((origin.image_index, image_point))

    def _sample_crop(self, crop_size: Array, strength: float) -> tuple[Array, Array, CropOrigin]:
        """Return the pixels, the (n, 5) boxes and the origin of a crop of `crop_size` (width, height)."""
        rng = self._rng
        image_index, target_point = self._draw_crop_source()
        image = self._images[image_index]
        image_size = np.array(image.pixels.shape[1::-1])
        zoom = _ZOOM_BASE ** (strength * (rng.uniform(-1, 1) + rng.uniform(-0.4, 0.4, 2)))
        # Flips would change the sign of the polarisation channels.
        flips = np.ones(2) if self._encoding.extra_channels else rng.choice([-1, 1], 2)
        angle_rad = math.radians(rng.uniform(-_MAX_ROTATION_DEG, _MAX_ROTATION_DEG))
        if rng.random() >= 0.3 * strength:
            angle_rad = 0.0
        rotation = np.array([[math.cos(angle_rad), -math.sin(angle_rad)], [math.sin(angle_rad), math.cos(angle_rad)]])
        linear_transform = rotation * zoom * flips
        half_size = crop_size / zoom / 2
        image_centre = image_size / 2
        # The crop may extend slightly beyond the image, as the padded input does at inference.
        max_offset = np.abs(image_centre - half_size) + 0.08 * half_size * strength
        crop_centre = image_centre + rng.uniform(-max_offset, max_offset)
        if target_point is not None:
            jittered_point = target_point + rng.uniform(-0.75, 0.75, 2) * half_size
            target_centre = np.clip(jittered_point, image_centre - max_offset, image_centre + max_offset)
            crop_centre = np.where(image_size > 3 * half_size, target_centre, crop_centre)
        image_to_crop = np.column_stack([linear_transform, crop_size / 2 - linear_transform @ crop_centre])
        # In OpenCV, integer coordinates are pixel centres, not pixel corners.
        opencv_transform = np.column_stack([linear_transform, image_to_crop @ [0.5, 0.5, 1] - 0.5])
        channel_groups = [image.pixels[..., start : start + 3] for start in range(0, image.pixels.shape[2], 3)]
        pixels = np.dstack([cv2.warpAffine(group, opencv_transform, crop_size.tolist()) for group in channel_groups])
        box_centres = (image.boxes[:, :2] + image.boxes[:, 2:4]) / 2 @ linear_transform.T + image_to_crop[:, 2]
        box_half_sizes = (image.boxes[:, 2:4] - image.boxes[:, :2]) / 2 * zoom
        boxes = np.hstack([box_centres - box_half_sizes, box_centres + box_half_sizes])
        clipped_boxes = np.clip(boxes, 0, np.tile(crop_size, 2))
        shorter_sides = (clipped_boxes[:, 2:] - clipped_boxes[:, :2]).min(axis=1)
        visible_mask = (compute_areas(clipped_boxes) > _MIN_VISIBLE_FRACTION * compute_areas(boxes)) | (
            shorter_sides > 24
        )
        pixels = pixels.astype(np.float32) * np.float32(1 / QUANTISATION_SCALE)
        self._augment_photometry(pixels, strength)
        visible_boxes = np.column_stack([clipped_boxes, image.boxes[:, 4]])[visible_mask]
        return pixels, visible_boxes, CropOrigin(image_index, image_to_crop)

    def _augment_photometry(self, pixels: Array, strength: float) -> None:
        """Vary the saturation, blur, haze, gain, offset and noise of the colour channels of `pixels`, in place."""
        rng = self._rng
        colour_count = self._encoding.colours
        amplitude = strength * (0.5 if self._encoding.knee else 1)
        log_gain = rng.uniform(-0.3, 0.3)
        colour_log_gains = rng.uniform(-0.1, 0.1, colour_count)
        if colour_count == 1:
            colour_log_gains[:] = 0
        gain = np.exp(amplitude * (log_gain + colour_log_gains))
        planes = pixels[..., :colour_count]
        padding_mask = planes == 0
        mean_level = float(planes[::4, ::4].mean())
        if colour_count == 3 and rng.random() < 0.3 * strength:
            planes += np.float32(rng.random()) * (planes[..., 1:2] - planes)
        if rng.random() < _DEGRADATION_PROBABILITY:
            planes[:] = cv2.GaussianBlur(planes, (5, 5), rng.uniform(0.3, _MAX_BLUR_SIGMA_PX)).reshape(planes.shape)
        if rng.random() < _DEGRADATION_PROBABILITY:
            haze = cv2.blur(planes, (31, 31)).reshape(planes.shape)
            planes += np.float32(rng.uniform(0.1, _MAX_HAZE_FRACTION)) * (haze - planes)
        planes *= gain.astype(np.float32)
        planes += np.float32(mean_level * (1 - gain.mean() + amplitude * rng.uniform(-0.25, 0.25)))
        if rng.random() < 0.3 * strength:
            start = rng.integers(len(self._noise_pool) - planes.size)
            noise = self._noise_pool[start : start + planes.size].reshape(planes.shape)
            planes += noise * np.float32(0.02 * amplitude * rng.random())
        np.maximum(planes, 0, out=planes)
        planes[padding_mask] = 0

    def _fill_mosaic(self, output: Array, strength: float) -> Array:
        """Fill `output` with four crops that meet at a random point, and return their (n, 5) boxes."""
        x, y = self._rng.integers(self.crop_size_px // 4, 3 * self.crop_size_px // 4, 2)
        boxes_by_tile = []
        for left, right in ((0, x), (x, self.crop_size_px)):
            for top, bottom in ((0, y), (y, self.crop_size_px)):
                pixels, boxes, _ = self._sample_crop(np.array([right - left, bottom - top]), strength)
                output[top:bottom, left:right] = pixels
                boxes_by_tile.append(boxes + np.array([left, top, left, top, 0]))
        return np.concatenate(boxes_by_tile)

    def sample_batch(self, batch_size: int, progress: float) -> tuple[Tensor, Targets, list[CropOrigin | None]]:
        """Sample a batch of crops.

        Args:
            batch_size: The number of crops.
            progress: The completed fraction of the run. The last fifth uses weaker augmentation and no mosaics, so
                that the crops resemble real images more closely.

        Returns:
            The (batch, channels, height, width) crops, their labels, and the origin of each crop (None for a mosaic).
        """
        is_final_phase = progress > 0.8
        strength = 0.5 if is_final_phase else 1.0
        crops = np.empty((batch_size, self.crop_size_px, self.crop_size_px, self._encoding.channel_count), np.float32)
        boxes_by_crop = []
        origins: list[CropOrigin | None] = []
        for pixels in crops:
            origin = None
            if not is_final_phase and self._rng.random() < _MOSAIC_PROBABILITY:
                boxes = self._fill_mosaic(pixels, strength)
            else:
                pixels[:], boxes, origin = self._sample_crop(np.array([self.crop_size_px, self.crop_size_px]), strength)
            boxes_by_crop.append(boxes)
            origins.append(origin)
        padded_boxes = np.full((batch_size, max(1, *map(len, boxes_by_crop)), 5), -1, np.float32)
        for row, boxes in zip(padded_boxes, boxes_by_crop, strict=True):
            row[: len(boxes)] = boxes
        labels = torch.from_numpy(padded_boxes)
        return torch.from_numpy(crops).permute(0, 3, 1, 2), Targets(labels[..., :4], labels[..., 4].long()), origins
