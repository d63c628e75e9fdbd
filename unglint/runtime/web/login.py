"""The login page, which exchanges the station's token for a cookie."""

import re

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from unglint.runtime.config import ScreenSettings
from unglint.runtime.web.middleware import create_session_cookie, is_valid_token
from unglint.runtime.web.rendering import render_page

_COOKIE_MAX_AGE_S = 365 * 86400
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")  # browsers read //host and /\host as another site


async def _read_token(request: Request) -> str:
    # Only the login form's own encoding is parsed: the multipart parser would log every malformed body.
    if not request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded"):
        return ""
    form = await request.form()
    return str(form.get("token", "")).strip()


async def handle_login(settings: ScreenSettings, request: Request) -> Response:
    """Show the form, or set the cookie and redirect to the path in the query parameter `next`."""
    token = await _read_token(request)
    if request.method != "POST" or not is_valid_token(settings, token):
        return render_page("login", 403 if token else 200, is_rejected=bool(token), host=request.headers["host"])
    next_path = request.query_params.get("next", "")
    response = RedirectResponse(next_path if _LOCAL_PATH.fullmatch(next_path) else "/", 303)
    # With "lax", a link from another site opens a page. Every action is a POST, which "lax" sends without the cookie.
    response.set_cookie(*create_session_cookie(settings), max_age=_COOKIE_MAX_AGE_S, httponly=True, samesite="lax")
    return response
