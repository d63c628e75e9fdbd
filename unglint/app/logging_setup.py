"""The format of the station's log."""

import logging
import sys

import structlog
from structlog.typing import EventDict, Processor

from unglint.core.text import escape_text


def _escape_event(_logger: object, _method: str, event: EventDict) -> EventDict:
    return {key: escape_text(value) if isinstance(value, str) else value for key, value in event.items()}


def configure_logging(level: int = logging.INFO) -> None:
    """Log to standard error, as text on a terminal and as JSON lines otherwise."""
    renderers: list[Processor] = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    if sys.stderr.isatty():
        renderers = [_escape_event, structlog.processors.format_exc_info, structlog.dev.ConsoleRenderer()]
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            *renderers,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
