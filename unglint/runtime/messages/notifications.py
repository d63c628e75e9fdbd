"""What the station tells its optional components. None of them can delay or change a verdict."""

from dataclasses import dataclass
from typing import Protocol

from unglint.runtime.messages.station_api import StationSnapshot


@dataclass(frozen=True)
class PartRecorded:
    """A part's record is in the database."""

    serial: int


@dataclass(frozen=True)
class StatusChanged:
    """The status block, apart from its heartbeat, or a message has changed. The database is open by the first."""

    snapshot: StationSnapshot


Notification = PartRecorded | StatusChanged


class StationSubscriber(Protocol):
    """A consumer of notifications."""

    def handle_notification(self, notification: Notification) -> None:
        """Process one notification, on the subscriber's own thread. If it falls behind, the oldest are dropped."""
