"""Rate-limited logging of events that a remote host can cause at any rate."""

import time
from collections.abc import Callable

import structlog

log = structlog.get_logger()
INTERVAL_S = 60.0
MAX_HOST_COUNT = 10


class PeerLog:
    """Logs one event at most once per host in each `INTERVAL_S`, for at most `MAX_HOST_COUNT` hosts."""

    def __init__(self, event: str, level: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._event = event
        self._level = level
        self._clock = clock
        self._logged_hosts: set[str] = set()
        self._interval_end_time = float("-inf")
        self._suppressed_count = 0

    def log_event(self, host: str, **details: object) -> None:
        """Log the event with `suppressed_count`, the number of occurrences omitted since its previous line."""
        now = self._clock()
        if now >= self._interval_end_time:
            self._logged_hosts.clear()
            self._interval_end_time = now + INTERVAL_S
        if host in self._logged_hosts or len(self._logged_hosts) >= MAX_HOST_COUNT:
            self._suppressed_count += 1
            return
        self._logged_hosts.add(host)
        log.log(self._level, self._event, peer=host, **details, suppressed_count=self._suppressed_count)
        self._suppressed_count = 0
