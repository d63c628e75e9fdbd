"""The pages that show the station's current state, and the monitoring endpoints."""

import time
from collections import Counter
from dataclasses import dataclass

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from unglint.inspection.recipe import Recipe
from unglint.runtime.messages.codes import ErrorCode, StationState
from unglint.runtime.messages.registers import ControlBit, StatusBit
from unglint.runtime.messages.station_api import StationApi, StationSnapshot
from unglint.runtime.records.part_record import PartRecord
from unglint.runtime.telemetry import trends
from unglint.runtime.telemetry.subscriber import StationTelemetry, TelemetrySnapshot
from unglint.runtime.web.conditions import Condition, get_error_message, list_conditions
from unglint.runtime.web.rendering import list_image_names, render_fragment, render_page
from unglint.runtime.web.setup import get_default_exposures_us

_MAX_LOOP_AGE_S = 1.0
_TELEMETRY_TIMEOUT_S = 1.0  # less than POLL_TIMEOUT_MS in screen.js
_REJECT_COUNT = 5


@dataclass(frozen=True)
class _CurrentState:
    """All that one request knows of the station."""

    station: StationSnapshot
    telemetry: TelemetrySnapshot
    recipe: Recipe
    loop_age_s: float

    @property
    def is_loop_stalled(self) -> bool:
        return self.loop_age_s > _MAX_LOOP_AGE_S


class LivePages:
    """The routes that show the station's and the telemetry's snapshots."""

    def __init__(self, station: StationApi, telemetry: StationTelemetry) -> None:
        self._station = station
        self._telemetry = telemetry
        self._views_key: object = None
        self._views_html = ""
        self.routes = [
            Route("/", self._get_page),
            Route("/now", self._get_fragments),
            Route("/trends", self._get_trends),
            Route("/health", self._get_health),
            Route("/metrics", self._get_metrics),
        ]

    async def _get_current_state(self) -> _CurrentState:
        snapshot = self._station.get_snapshot()
        loop_age_s = time.monotonic() - snapshot.taken_at
        telemetry = await run_in_threadpool(self._telemetry.wait_for_snapshot, snapshot, _TELEMETRY_TIMEOUT_S)
        recipe = self._station.description.get_recipe(snapshot.status.recipe)
        return _CurrentState(snapshot, telemetry, recipe, loop_age_s)

    async def _get_page(self, request: Request) -> Response:
        return render_page("live")

    def _render_views(self, record: PartRecord | None) -> str:
        image_names = list_image_names(self._station.description.config.data, record["serial"]) if record else set()
        if self._views_key != (record, image_names):  # cached, because many defects are slow to render
            self._views_key = (record, image_names)
            self._views_html = render_fragment("views", record=record, image_names=image_names)
        return self._views_html

    def _render_live_fragments(self, telemetry: TelemetrySnapshot, condition: Condition | None) -> dict[str, str]:
        rejects = [part for part in reversed(telemetry.recent_parts) if part.verdict != "accept"]
        return {
            "verdict": render_fragment("verdict", record=telemetry.latest_record, condition=condition),
            "views": self._render_views(telemetry.latest_record),
            "rejects": render_fragment("rejects", parts=rejects[:_REJECT_COUNT]),
        }

    def _render_setup_fragments(self, state: _CurrentState) -> dict[str, str]:
        status = state.station.status
        record = None if state.telemetry.records_error else state.telemetry.latest_record
        exposures_us = get_default_exposures_us(state.recipe, self._station.description.config.cameras)
        return {
            "bits": render_fragment(
                "bits", control_bits=ControlBit, status_bits=StatusBit, status=status, command=state.station.command
            ),
            "result": render_fragment("result", record=record, is_busy=status.bits & StatusBit.BUSY),
            "defaults": render_fragment("defaults", recipe=state.recipe, exposures_us=exposures_us),
        }

    def _render_header_fragments(self, state: _CurrentState, conditions: list[Condition]) -> dict[str, str]:
        status = state.station.status
        is_recipe_unknown = status.error == ErrorCode.UNKNOWN_RECIPE
        return {
            "status": render_fragment(
                "status",
                state="Fault" if is_recipe_unknown else StationState(status.state).name.capitalize(),
                recipe=state.recipe,
                is_online=status.bits & StatusBit.ONLINE,
                origin=self._station.description.frame_origin,
            ),
            "notices": render_fragment(
                "notices",
                error=ErrorCode(status.error),
                message=get_error_message(state.station),
                can_clear=not is_recipe_unknown,
                conditions=conditions,
                alarms=state.telemetry.alarms,
                is_challenge_due=status.bits & StatusBit.CHALLENGE_DUE and not state.station.accept_inhibit,
            ),
        }

    async def _get_fragments(self, request: Request) -> Response:
        """Return the HTML of the elements that change on the page named by the query, by element ID."""
        state = await self._get_current_state()
        if state.is_loop_stalled:
            return Response("The station's loop has stopped.", 503)
        conditions = list_conditions(state.station, state.telemetry.records_error)
        page_name = request.query_params.get("page")
        fragments = {}
        if page_name == "setup":
            fragments = self._render_setup_fragments(state)
        elif page_name == "live":
            # The most urgent condition replaces the verdict, and so needs no banner.
            fragments = self._render_live_fragments(state.telemetry, conditions.pop(0) if conditions else None)
        return JSONResponse(fragments | self._render_header_fragments(state, conditions))

    async def _get_trends(self, request: Request) -> Response:
        state = await self._get_current_state()
        telemetry = state.telemetry
        if telemetry.records_error:
            return render_page("error", 503, message=telemetry.records_error)
        parts = telemetry.active_parts
        return render_page(
            "trends",
            recipe=state.recipe,
            parts=parts,
            excluded_count=len(telemetry.recent_parts) - len(parts),
            verdicts=Counter(part.verdict for part in parts),
            sections=trends.build_charts(parts, telemetry.baseline),
            class_counts=trends.count_defects_by_class(parts),
            cell_counts=trends.count_defects_by_cell(parts),
            grid=trends.POSITION_GRID,
        )

    async def _get_health(self, request: Request) -> Response:
        state = await self._get_current_state()
        status = state.station.status
        is_running = status.state in (StationState.IDLE, StationState.CAPTURING) and not state.is_loop_stalled
        is_healthy = is_running and not (status.error or state.station.accept_inhibit or state.telemetry.records_error)
        body = {
            "healthy": is_healthy,
            "state": "HUNG" if state.is_loop_stalled else StationState(status.state).name,
            "error": ErrorCode(status.error).name,
            "accept_inhibit": state.station.accept_inhibit,
            "records_error": state.telemetry.records_error,
            "plc_online": bool(status.bits & StatusBit.ONLINE),
            "alarms": list(state.telemetry.alarms.values()),
        }
        return JSONResponse(body, 200 if is_healthy else 503)

    async def _get_metrics(self, request: Request) -> Response:
        state = await self._get_current_state()
        exposition = self._telemetry.metrics.generate_exposition(state.station, state.loop_age_s)
        return Response(exposition, media_type=CONTENT_TYPE_LATEST)
