"""The web server. It has its own thread and event loop, so that no browser can delay the PLC."""

import asyncio
import threading
from functools import partial

from starlette.applications import Starlette
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from unglint.core.sockets import create_listening_socket
from unglint.runtime.messages.station_api import StationApi
from unglint.runtime.telemetry.subscriber import StationTelemetry
from unglint.runtime.web.connections import LimitedServer
from unglint.runtime.web.errors import create_exception_handlers
from unglint.runtime.web.history import HistoryPages
from unglint.runtime.web.live import LivePages
from unglint.runtime.web.login import handle_login
from unglint.runtime.web.middleware import AccessMiddleware
from unglint.runtime.web.setup import SetupPages

_CLOSE_TIMEOUT_S = 3.0


def _create_app(station: StationApi, telemetry: StationTelemetry) -> AccessMiddleware:
    config = station.description.config
    routes = [
        *LivePages(station, telemetry).routes,
        *HistoryPages(config.data).routes,
        *SetupPages(station).routes,
        Route("/login", partial(handle_login, config.screen), methods=["GET", "POST"]),
        Mount("/static", StaticFiles(packages=[(__package__, "static")])),
    ]
    return AccessMiddleware(Starlette(routes=routes, exception_handlers=create_exception_handlers()), config.screen)


class WebServer:
    """The operator's web server. It binds its port at once, and serves from `start_serving` on.

    Attributes:
        address: The base URL, with the port that was bound.
    """

    def __init__(self, station: StationApi, telemetry: StationTelemetry) -> None:
        """Bind the port. `telemetry` must be a subscriber of `station`."""
        settings = station.description.config.screen
        self._socket = create_listening_socket(settings.host, settings.port, "screen")
        url_host = f"[{settings.host}]" if settings.host.version == 6 else settings.host
        self.address = f"http://{url_host}:{self._socket.getsockname()[1]}"
        self._server = LimitedServer(_create_app(station, telemetry))
        self._thread = threading.Thread(name="screen", target=self._serve_requests, daemon=True)

    def start_serving(self) -> None:
        """Start serving. Call it once the station has opened its records."""
        self._thread.start()

    def close(self) -> None:
        """Stop serving, and release the port."""
        self._server.should_exit = True
        if self._thread.is_alive():
            self._thread.join(_CLOSE_TIMEOUT_S)
        self._socket.close()

    def _serve_requests(self) -> None:
        asyncio.run(self._server.serve([self._socket]))
