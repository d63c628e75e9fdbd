"""The history pages. Each request has its own database connection and thread, so that it blocks no other."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime, timezone
from itertools import chain, islice
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from unglint.core.choices import ReviewMark
from unglint.core.errors import InputError
from unglint.files.settings import Settings
from unglint.runtime.records.database import format_timestamp
from unglint.runtime.records.export import generate_csv_lines
from unglint.runtime.records.image_store import get_image_directory
from unglint.runtime.records.marks import MarkNote, mark_part
from unglint.runtime.records.part_record import PartRecord
from unglint.runtime.records.reader import RecordQuery, open_records
from unglint.runtime.web.forms import read_form, validate_form
from unglint.runtime.web.rendering import list_image_names, render_fragment, render_page

_PAGE_SIZE = 50
_MAX_MATCH_COUNT = 1000
_CSV_CHUNK_LINE_COUNT = 200


class _MarkForm(Settings):
    """A field that is None keeps its stored value."""

    mark: ReviewMark | None = None
    note: MarkNote | None = None


def _get_filters(request: Request) -> dict[str, str]:
    return {key: value for key, value in request.query_params.items() if value.strip() and key != "older_than"}


def _get_serial(request: Request) -> int:
    text = request.path_params["serial"]
    if not re.fullmatch("[0-9]{1,18}", text):
        raise HTTPException(404, f"There is no record number {text:.40}.")
    return int(text)


def _list_instants(local_time: datetime) -> list[datetime]:
    """Return both UTC instants of a local time. They differ in the hour that the end of summer time repeats."""
    return [local_time.replace(fold=fold).astimezone(timezone.utc) for fold in (0, 1)]


def _parse_query(values: Mapping[str, str]) -> RecordQuery:
    """Validate a search. An ambiguous local time is resolved so that the search covers both instants."""
    query = validate_form(RecordQuery, values)
    since = query.since and min(_list_instants(query.since))
    before = query.before and max(_list_instants(query.before))
    return query.model_copy(update={"since": since, "before": before})


def _format_page_url(filters: Mapping[str, str], cursors: list[str]) -> str:
    return "/history?" + urlencode({**filters, "older_than": cursors}, doseq=True)


def _format_csv_name(filters: Mapping[str, str]) -> str:
    terms = [datetime.now().strftime("%Y%m%d-%H%M%S"), *(f"{key}-{value}" for key, value in filters.items())]
    return re.sub("[^A-Za-z0-9_-]", "", "_".join(["records", *terms]))[:150] + ".csv"


class HistoryPages:
    """The routes of the search, a part's page and its images."""

    def __init__(self, data_directory: Path) -> None:
        self._data_directory = data_directory
        self.routes = [
            Route("/history", self._get_search_page),
            Route("/history.csv", self._get_csv),
            Route("/parts/{serial}", self._get_part_page),
            Route("/parts/{serial}/pictures/{name}", self._get_image),
            Route("/parts/{serial}/mark", self._post_mark, methods=["POST"]),
        ]

    def _get_search_page(self, request: Request) -> Response:
        filters = _get_filters(request)
        # Each Older link appends a cursor, and the last one applies. Newer removes it.
        cursors = [cursor for cursor in request.query_params.getlist("older_than") if cursor]
        values: dict[str, Any] = {"filters": filters, "csv_query": urlencode(filters), "now": format_timestamp()}
        with open_records(self._data_directory) as reader:
            values["class_names"] = reader.list_class_names()
            try:
                match_count = reader.count_matches(_parse_query(filters), _MAX_MATCH_COUNT + 1)
                query = _parse_query({**filters, "older_than": cursors[-1]} if cursors else filters)
                records = list(reader.search_parts(query, _PAGE_SIZE + 1))
            except InputError as error:
                return render_page("history", 400, error_message=str(error), **values)
        older_url = None
        if len(records) > _PAGE_SIZE:
            older_url = _format_page_url(filters, [*cursors, str(records[_PAGE_SIZE - 1]["serial"])])
        return render_page(
            "history",
            error_message="",
            records=records[:_PAGE_SIZE],
            match_count=match_count,
            max_match_count=_MAX_MATCH_COUNT,
            older_url=older_url,
            newer_url=_format_page_url(filters, cursors[:-1]) if cursors else None,
            **values,
        )

    def _generate_csv_chunks(self, query: RecordQuery) -> Iterator[str]:
        with open_records(self._data_directory) as reader:
            lines = generate_csv_lines(reader.search_parts(query))
            while chunk := "".join(islice(lines, _CSV_CHUNK_LINE_COUNT)):
                yield chunk

    def _get_csv(self, request: Request) -> Response:
        query = _parse_query({key: value for key, value in request.query_params.items() if value.strip()})
        chunks = self._generate_csv_chunks(query)
        first_chunk = next(chunks)  # raises before the status line is sent, if the database is unreadable
        headers = {"Content-Disposition": f'attachment; filename="{_format_csv_name(_get_filters(request))}"'}
        return StreamingResponse(chain([first_chunk], chunks), headers=headers, media_type="text/csv")

    def _get_part_page(self, request: Request) -> Response:
        serial = _get_serial(request)
        with open_records(self._data_directory) as reader:
            record = reader.get_part(serial)
        return render_page("part", record=record, image_names=list_image_names(self._data_directory, serial))

    def _get_image(self, request: Request) -> Response:
        serial = _get_serial(request)
        name = request.path_params["name"]
        if name not in list_image_names(self._data_directory, serial):  # so `name` is never a path
            raise HTTPException(404)
        content = (get_image_directory(self._data_directory, serial, "pictures") / name).read_bytes()
        return Response(content, media_type="image/png" if name.endswith(".png") else "image/jpeg")

    def _save_mark(self, serial: int, form: _MarkForm) -> PartRecord:
        with open_records(self._data_directory) as reader:
            mark = form.mark or reader.get_part(serial)["mark"]
            if mark is None:
                raise InputError("The note is not saved yet. Press “Verdict is right” or “Verdict is wrong”.")
            mark_part(self._data_directory, serial, mark, form.note)
            return reader.get_part(serial)

    async def _post_mark(self, request: Request) -> Response:
        form = await read_form(request, _MarkForm)
        record = await run_in_threadpool(self._save_mark, _get_serial(request), form)
        return JSONResponse({"mark": render_fragment("mark", record=record)})
