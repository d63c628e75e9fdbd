"""Rendering the screen's templates. Jinja escapes every value."""

from datetime import datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse

from unglint.runtime.records.image_store import get_image_directory


def _format_size(defect: dict[str, Any], dimension: str = "length") -> str:
    key_suffix = "2" if dimension == "area" else ""
    unit_suffix = "²" if dimension == "area" else ""
    size_mm = defect.get(f"{dimension}_mm{key_suffix}")
    if size_mm is None:
        return f"{defect[f'{dimension}_px{key_suffix}']:.0f} px{unit_suffix}"
    return f"{size_mm:.2f} mm{unit_suffix}"


def _format_local_time(timestamp: str, pattern: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    """Format an ISO timestamp in the station's time zone, which need not be the browser's."""
    return datetime.fromisoformat(timestamp).astimezone().strftime(pattern)


def _format_name(identifier: str) -> str:
    return identifier.replace("_", " ")


_templates = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, auto_reload=False, trim_blocks=True
)
_templates.filters.update(local_time=_format_local_time, format_size=_format_size, format_name=_format_name)


def render_fragment(template: str, **values: Any) -> str:
    """Render `templates/<template>.html` with `values`."""
    return _templates.get_template(f"{template}.html").render(values)


def render_page(template: str, status_code: int = 200, /, **values: Any) -> HTMLResponse:
    """Render a complete page. The template also receives its name as `page`."""
    return HTMLResponse(render_fragment(template, page=template, **values), status_code)


def is_navigation(request: Request) -> bool:
    """Return whether a browser will show the response as a page."""
    return request.method == "GET" and "text/html" in request.headers.get("accept", "")


def list_image_names(data_directory: Path, serial: int) -> set[str]:
    """Return the file names of a part's stored images, without those that are still being written."""
    return {path.name for path in get_image_directory(data_directory, serial, "pictures").glob("[!.]*")}
