"""The callbacks through which a long use case reports to its caller."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")
ProgressCallback = Callable[[float | None, str], None]
"""Receives the completed fraction, or None if the total is unknown, and a short status text."""


@dataclass(frozen=True)
class Reporter:
    """The destination of a use case's messages and progress."""

    report_message: Callable[[str], None]
    show_progress: Callable[[str], AbstractContextManager[ProgressCallback]]
    """Receives the title of a stage. The stage lasts as long as the returned context."""

    def track_fraction(self, items: Sequence[Item], title: str) -> Iterator[Item]:
        """Yield `items`, and report the fraction that the caller has processed."""
        with self.show_progress(title) as report_progress:
            for count, item in enumerate(items, 1):
                yield item
                report_progress(count / len(items), "")

    def track_count(self, items: Iterable[Item], title: str, unit: str) -> Iterator[Item]:
        """Yield `items`, whose total is unknown, and report how many the caller has processed."""
        with self.show_progress(title) as report_progress:
            for count, item in enumerate(items, 1):
                yield item
                report_progress(None, f"{count} {unit}")
