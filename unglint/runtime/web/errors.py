"""Responses to failed requests: a page for a browser's navigation, and plain text for scripts."""

import logging
import sqlite3

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ExceptionHandler

from unglint.core.errors import Fault, InputError
from unglint.runtime.plc.peer_log import PeerLog
from unglint.runtime.web.rendering import is_navigation, render_page


def _create_response(request: Request, status_code: int, message: str) -> Response:
    if is_navigation(request):
        return render_page("error", status_code, message=message)
    return PlainTextResponse(message, status_code)


async def _handle_expected_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = _create_response(request, error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response
    return _create_response(request, 400 if isinstance(error, InputError | ClientDisconnect) else 503, str(error))


def create_exception_handlers() -> dict[type[Exception], ExceptionHandler]:
    """Return Starlette's `exception_handlers`. Only unexpected exceptions are logged."""
    error_log = PeerLog("screen_request_failed", logging.ERROR)

    async def handle_unexpected_error(request: Request, error: Exception) -> Response:
        host = request.client.host if request.client else ""
        error_log.log_event(host, path=request.scope["path"][:200], exc_info=error)
        return _create_response(request, 500, "The request failed. The station's log has the cause.")

    expected_types = (HTTPException, InputError, ClientDisconnect, Fault, sqlite3.Error, OSError)
    return {**dict.fromkeys(expected_types, _handle_expected_error), Exception: handle_unexpected_error}
