"""Terminal output: results go to standard output, and progress and messages to standard error."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from unglint.app.reporter import ProgressCallback, Reporter
from unglint.core.text import escape_text

_LOG_INTERVAL_S = 20


def print_lines(*lines: str) -> None:
    """Print each of `lines` to standard output, escaped."""
    for line in lines:
        print(escape_text(line), flush=True)


def print_json(value: object) -> None:
    """Print `value` to standard output as one line of JSON."""
    print_lines(json.dumps(value))


def print_message(text: str) -> None:
    """Print one escaped line to standard error."""
    print(escape_text(text), file=sys.stderr, flush=True)


def print_error(error: Exception | str) -> None:
    """Print the reason that the program is exiting."""
    print_message(f"unglint: {error}")


@contextmanager
def _show_progress_bar(title: str) -> Iterator[ProgressCallback]:
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    columns = TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:]
    # Result lines pass through this console while the bar is shown, and must not be wrapped or interpreted.
    console = Console(stderr=True, soft_wrap=True, markup=False, emoji=False)
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(escape_text(title), total=1)
        yield lambda fraction, text: bar.update(task, completed=fraction, description=escape_text(f"{title} {text}"))


@contextmanager
def _log_progress(title: str) -> Iterator[ProgressCallback]:
    last_log_time_s = time.monotonic()

    def report_progress(fraction: float | None, text: str) -> None:
        nonlocal last_log_time_s
        if time.monotonic() - last_log_time_s > _LOG_INTERVAL_S:
            last_log_time_s = time.monotonic()
            print_message(f"{title}: {text}" if fraction is None else f"{title}: {fraction:.0%} {text}")

    yield report_progress


def show_progress(title: str) -> AbstractContextManager[ProgressCallback]:
    """Display progress as a bar on a terminal, and as occasional lines otherwise."""
    return _show_progress_bar(title) if sys.stderr.isatty() else _log_progress(title)


CONSOLE_REPORTER = Reporter(print_message, show_progress)
