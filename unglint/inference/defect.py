"""The public result type of a detector."""

from dataclasses import dataclass

from unglint.core.geometry import Box


@dataclass(frozen=True)
class Defect:
    """One detected defect: its class name, its score from 0 to 1, and its box."""

    label: str
    score: float
    box: Box
    """Left, top, right and bottom, in pixels of the input image."""
