"""The result of a diagnostic check, and the helpers that checks share."""

import getpass
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from unglint.core.errors import Fault, InputError


@dataclass(frozen=True)
class CheckResult:
    """One line of the report."""

    severity: Literal["ok", "note", "FAIL"]
    subject: str
    message: str
    """For a failure, the cause and the remedy."""

    @property
    def failed(self) -> bool:
        """Whether the severity is FAIL."""
        return self.severity == "FAIL"


def run_check(subject: str, check: Callable[[], str]) -> CheckResult:
    """Call `check`, which returns its finding or raises `Fault`, `InputError` or `OSError`."""
    try:
        return CheckResult("ok", subject, check())
    except (Fault, InputError, OSError) as error:
        return CheckResult("FAIL", subject, " ".join(str(error).splitlines()))


def require_writable_directory(directory: Path) -> Path:
    """Return `directory` or its nearest existing ancestor, or raise `Fault` if that is not a writable directory.

    Nothing is created, since a directory created by root would not be writable by the station's user.
    """
    existing_path = next(path for path in (directory.absolute(), *directory.absolute().parents) if path.exists())
    if not existing_path.is_dir():
        raise Fault(f"{existing_path} is a file, but must be a directory. Move it, or choose another path.")
    if not os.access(existing_path, os.W_OK | os.X_OK):
        raise Fault(f"{getpass.getuser()} cannot write to {existing_path}. Change its owner, or choose another path.")
    return existing_path
