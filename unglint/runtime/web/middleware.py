"""Access control and security headers. Every request passes through here."""

import hashlib
import hmac
from ipaddress import ip_address
from urllib.parse import urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from unglint.runtime.config import ScreenSettings
from unglint.runtime.web.rendering import is_navigation

MAX_BODY_BYTES = 16_384
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; form-action 'self'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_PUBLIC_PATHS = ("/login", "/static/screen.css")


def _compare_secrets(received: str, expected: str) -> bool:
    return hmac.compare_digest(received.encode(errors="replace"), expected.encode())


def is_valid_token(settings: ScreenSettings, token: str) -> bool:
    """Compare `token` with `screen.token`, in constant time."""
    return _compare_secrets(token, settings.token or "")


def create_session_cookie(settings: ScreenSettings) -> tuple[str, str]:
    """Return the cookie's name and value. Browsers share cookies among a host's ports, so the name has the port."""
    return f"unglint{settings.port}", hashlib.sha256(f"screen {settings.token}".encode()).hexdigest()


def _is_allowed_host(settings: ScreenSettings, host_header: str) -> bool:
    """Allow the configured names only, to prevent DNS rebinding. An IP address cannot be rebound."""
    try:
        name = urlsplit(f"//{host_header}").hostname or ""
        return name in ("localhost", *map(str.lower, settings.names)) or ip_address(name) is not None
    except ValueError:
        return False


class AccessMiddleware:
    """Checks the host name, the origin, the body size and the token, and adds the security headers."""

    def __init__(self, app: ASGIApp, settings: ScreenSettings) -> None:
        self._app = app
        self._settings = settings

    def _is_authenticated(self, request: Request) -> bool:
        cookie_name, cookie_value = create_session_cookie(self._settings)
        has_cookie = _compare_secrets(request.cookies.get(cookie_name, ""), cookie_value)
        bearer_token = request.headers.get("authorization", "").removeprefix("Bearer ")
        return has_cookie or is_valid_token(self._settings, bearer_token)

    def _create_rejection(self, request: Request) -> Response | None:
        """Return the response to a request that is not allowed, or None."""
        headers = request.headers
        host = headers.get("host", "")
        if not _is_allowed_host(self._settings, host):
            return PlainTextResponse("Unknown host name. Add it to names under [screen].", 421)
        if request.method not in ("GET", "HEAD"):
            if headers.get("origin", f"http://{host}").partition("://")[2] != host:
                return PlainTextResponse("Another site may not act on this station.", 403)
            if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
                return PlainTextResponse(f"Send at most {MAX_BODY_BYTES} bytes, with a Content-Length header.", 413)
        if self._settings.token and request.scope["path"] not in _PUBLIC_PATHS and not self._is_authenticated(request):
            if is_navigation(request):
                target = request.scope["raw_path"] + b"?" + request.scope["query_string"]
                return RedirectResponse("/login?" + urlencode({"next": target.rstrip(b"?")}), 303)
            return PlainTextResponse("This station needs its token.", 401, {"WWW-Authenticate": "Bearer"})
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass the request to the application, or reject it."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        handler = self._create_rejection(Request(scope)) or self._app
        await handler(scope, receive, send_with_headers)
