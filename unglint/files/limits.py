"""Input limits that are checked from headers, before any pixel is decoded."""

import os

from unglint.core.errors import InputError

MAX_IMAGE_COUNT = 20_000
"""Shots of a capture, pages of a file, or tiles. A recipe has at most 360 views per camera."""


def check_memory_capacity(byte_count: int, source: object) -> None:
    """Raise InputError if `byte_count` bytes of decoded data from `source` exceed the physical memory."""
    capacity_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if byte_count > capacity_bytes:
        raise InputError(
            f"{source}: the decoded data take at least {byte_count / 1e9:.1f} GB; the limit is this computer's memory, "
            f"{capacity_bytes / 1e9:.1f} GB. Use fewer or smaller images."
        )
