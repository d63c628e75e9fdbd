"""What an image file's header states about each page."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PageHeader:
    """The upright size of a page in pixels, and the memory that it takes once decoded."""

    width: int
    height: int
    byte_count: int


def create_page_header(stored_width: int, stored_height: int, byte_count: int, orientation: int) -> PageHeader:
    """Create the header of a page with an EXIF `orientation`. Values 5 to 8 transpose the page."""
    if orientation in (5, 6, 7, 8):
        return PageHeader(stored_height, stored_width, byte_count)
    return PageHeader(stored_width, stored_height, byte_count)
