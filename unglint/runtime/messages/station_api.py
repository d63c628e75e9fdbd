"""What the web pages and the subscribers know of a running station."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from unglint.files.capture import Frame
from unglint.files.manifest import Origin
from unglint.inspection.recipe import Recipe
from unglint.runtime.config import StationConfig
from unglint.runtime.messages.registers import CommandBlock, StatusBlock
from unglint.runtime.messages.requests import Actor, Request
from unglint.runtime.messages.state import Provenance


@dataclass(frozen=True)
class StationDescription:
    """What does not change while the station runs. The mappings are by recipe number."""

    config: StationConfig
    frame_origin: Origin
    recipes: Mapping[int, Recipe]
    provenances: Mapping[int, Provenance]

    def get_recipe(self, number: int) -> Recipe:
        """Return a recipe, or an empty one named "missing" if it has no file."""
        return self.recipes.get(number) or Recipe.model_construct(number=number, name="missing")


@dataclass(frozen=True)
class StationSnapshot:
    """The state of the station at one moment."""

    status: StatusBlock
    command: CommandBlock
    message: str
    """The cause of the error, or empty."""
    taken_at: float
    """On the monotonic clock. It stops advancing when the event loop does."""
    accept_inhibit: str = ""
    """Why no part can be accepted although there may be no error code; otherwise empty."""


class StationApi(Protocol):
    """The station, for any thread and any event loop."""

    @property
    def description(self) -> StationDescription:
        """The configuration and the recipes."""

    def get_snapshot(self) -> StationSnapshot:
        """Return the latest state, without waiting."""

    async def submit_request(self, request: Request, actor: Actor) -> None:
        """Perform a manual action. Raises `RequestRejectedError` if it is not allowed now."""

    async def capture_preview(self, camera: str, exposure_s: float | None) -> Frame:
        """Take one frame without moving anything. Raises `RequestRejectedError` if that is not allowed, or fails."""
