"""A worker thread with a job queue, and thread priorities."""

import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress

import structlog

log = structlog.get_logger()
_NICE_INCREMENT = 5  # the systemd unit raises the whole service by as much


def log_unexpected_error(error: Exception) -> None:
    """Log `error` with its traceback and the name of the current thread."""
    log.error("unexpected_error", worker=threading.current_thread().name, exc_info=error)


def lower_thread_priority(thread_id: int) -> None:
    """Schedule a thread, and those that it starts, behind the event loop, the disk and the cameras.

    Otherwise each step of a trigger waits for a core.
    """
    with suppress(ProcessLookupError):
        os.setpriority(os.PRIO_PROCESS, thread_id, os.getpriority(os.PRIO_PROCESS, os.getpid()) + _NICE_INCREMENT)


class WorkerThread:
    """Runs jobs in order. It is a daemon, unlike an executor's threads, so a hung job cannot block the exit."""

    def __init__(self, name: str, report_error: Callable[[Exception], object], high_priority: bool = True) -> None:
        """`report_error` receives any exception that a job raises. The thread then continues with the next job."""
        self._report_error = report_error
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._waiting_unique_jobs: set[Callable[[], None]] = set()
        self._thread = threading.Thread(target=self._run_jobs, name=name, daemon=True)
        self._thread.start()
        if not high_priority:
            self.submit_job(lambda: lower_thread_priority(threading.get_native_id()))

    def _run_jobs(self) -> None:
        while job := self._jobs.get():
            self._waiting_unique_jobs.discard(job)
            try:
                job()
            except Exception as error:
                self._report_error(error)
            del job  # it may hold a part's frames

    def submit_job(self, job: Callable[[], None]) -> None:
        """Queue `job`, without waiting."""
        self._jobs.put(job)

    def submit_unique_job(self, job: Callable[[], None]) -> None:
        """Queue `job` unless it is already waiting, so that a periodic job cannot accumulate behind a slow one."""
        if job not in self._waiting_unique_jobs:
            self._waiting_unique_jobs.add(job)
            self._jobs.put(job)

    def shut_down(self, timeout_s: float) -> bool:
        """Finish the queued jobs, and return whether the thread ended within `timeout_s`."""
        self._jobs.put(None)
        self._thread.join(timeout_s)
        return not self._thread.is_alive()
