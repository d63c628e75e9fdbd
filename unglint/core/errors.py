"""The errors that users see. Each message is one line that names the object, the cause and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """An argument, a setting or an input file is invalid. Commands exit with status 2."""


class CaptureError(InputError):
    """The frames cannot be trusted. The station answers no decision."""


class Fault(RuntimeError):  # noqa: N818 - the name is public API
    """The machine, a device or the installation failed. Commands exit with status 1."""


def describe_error(error: Exception) -> str:
    """Return the message of `error`, with its type unless it is one of the errors above."""
    message = str(error).rstrip(".")
    if isinstance(error, InputError | Fault):
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


@contextmanager
def prefix_errors(path: Path) -> Iterator[None]:
    """Prefix the message of any `InputError` in the block with the file that it concerns."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
