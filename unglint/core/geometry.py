"""Geometric types that labels and detections share."""

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels. Pixel corners have integer coordinates."""
