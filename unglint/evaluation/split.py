"""Stratified splitting into training and held-out samples, with all images of a part on the same side."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

from unglint.datasets.sample import Sample

_DEFAULT_HELD_OUT_FRACTION = 0.2
_SUFFICIENT_HELD_OUT_COUNT = 120


def _count_images_by_class(samples: Sequence[Sample]) -> Counter[str | None]:
    """Count the images that contain each class. The key None counts clean images."""
    return Counter(name for sample in samples for name in {label.name for label in sample.labels} or [None])


def split_by_part(
    samples: Sequence[Sample], seed: int = 0, held_out_fraction: float | None = None
) -> tuple[list[Sample], list[Sample]]:
    """Split `samples` into (training, held out).

    About `held_out_fraction` of the clean images and of each class is held out. The default is 0.2, falling to 0.1
    for large datasets. At least half of the images of every class remain in training.
    """
    if held_out_fraction is None:
        sufficient_fraction = _SUFFICIENT_HELD_OUT_COUNT / len(samples)
        held_out_fraction = min(_DEFAULT_HELD_OUT_FRACTION, max(_DEFAULT_HELD_OUT_FRACTION / 2, sufficient_fraction))
    samples_by_part: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        samples_by_part[sample.part].append(sample)
    total_counts = _count_images_by_class(samples)
    counts_by_part = {part: _count_images_by_class(part_samples) for part, part_samples in samples_by_part.items()}
    held_out_counts = Counter[str | None]()
    held_out_parts = set()
    parts = sorted(samples_by_part, key=lambda part: hashlib.sha256(f"{seed} {part}".encode(errors="replace")).digest())
    # Parts with both clean and defective images go first. Taken last, they would add defects to a full quota.
    parts.sort(key=lambda part: not (None in counts_by_part[part] and len(counts_by_part[part]) > 1))
    for part in parts:
        part_counts = counts_by_part[part]
        leaves_half_for_training = all(
            held_out_counts[name] + count <= total_counts[name] / 2 for name, count in part_counts.items()
        )
        remaining_quota = sum(
            max(held_out_fraction * total_counts[name], 1) - held_out_counts[name] - count / 2
            for name, count in part_counts.items()
        )
        if held_out_fraction > 0 and leaves_half_for_training and remaining_quota > 0:
            held_out_parts.add(part)
            held_out_counts += part_counts
    return (
        [sample for sample in samples if sample.part not in held_out_parts],
        [sample for sample in samples if sample.part in held_out_parts],
    )
