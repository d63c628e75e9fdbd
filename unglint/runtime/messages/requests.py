"""Manual actions, and who asks for them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Actor:
    """The origin of a request."""

    interface: str
    """Such as "web"."""
    address: str = ""
    """The client's network address, if it has one."""


@dataclass(frozen=True)
class ManualTrigger:
    """Inspect one part. The PLC never sees its result."""

    part_id: int


@dataclass(frozen=True)
class SelectRecipe:
    """Make a recipe the active one."""

    number: int


@dataclass(frozen=True)
class ClearError:
    """Clear the error and recover the devices. The axes may home."""


Request = ManualTrigger | SelectRecipe | ClearError


class RequestRejectedError(Exception):
    """The station does not allow a request in its current state. The message is for the operator."""
