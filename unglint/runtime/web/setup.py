"""The set-up page and the manual actions. The controller decides whether each is allowed."""

import asyncio
import base64
from collections.abc import Awaitable, Iterable
from typing import TypeVar

import cv2
import numpy as np
from pydantic import Field
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from unglint.core.errors import InputError
from unglint.files.capture import Frame
from unglint.files.settings import Settings
from unglint.inspection.drawing import encode_for_file, render_raw_frame
from unglint.inspection.image_metrics import measure_sharpness, subsample_image
from unglint.inspection.recipe import Recipe
from unglint.runtime.messages.codes import StationState
from unglint.runtime.messages.registers import ControlBit, StatusBit
from unglint.runtime.messages.requests import Actor, ClearError, ManualTrigger, RequestRejectedError, SelectRecipe
from unglint.runtime.messages.station_api import StationApi
from unglint.runtime.web.forms import read_form
from unglint.runtime.web.rendering import render_fragment, render_page

Result = TypeVar("Result")
_REQUEST_TIMEOUT_S = 5.0
_MAX_PREVIEW_WIDTH_PX = 1024
_HISTOGRAM_BIN_COUNT = 64
_DEFAULT_EXPOSURE_US = 5000


class _TriggerForm(Settings):
    part_id: int = Field(ge=0, lt=2**32)


class _RecipeForm(Settings):
    recipe: int


class _PreviewForm(Settings):
    camera: str
    exposure_us: float | None = Field(None, gt=0, le=2e6)


def get_default_exposures_us(recipe: Recipe, cameras: Iterable[str]) -> dict[str, float]:
    """Return each camera's longest exposure in `recipe`."""
    return {
        camera: max(recipe.get_camera_settings(camera).exposures_us or (), default=_DEFAULT_EXPOSURE_US)
        for camera in cameras
    }


def _get_actor(request: Request) -> Actor:
    return Actor("web", request.client.host if request.client else "")


async def _wait_for_result(operation: Awaitable[Result]) -> Result:
    """Return the result of a request to the station. A rejection raises status 409, and a timeout 503."""
    try:
        return await asyncio.wait_for(operation, _REQUEST_TIMEOUT_S)
    except asyncio.TimeoutError:
        raise HTTPException(503, "The station does not answer.") from None
    except RequestRejectedError as error:
        raise HTTPException(409, str(error)) from error


def _render_viewfinder(frame: Frame) -> str:
    image = render_raw_frame(frame)
    scale = min(1.0, _MAX_PREVIEW_WIDTH_PX / image.shape[1])
    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    sample = np.nan_to_num(subsample_image(frame.pixels))
    max_value = frame.white if sample.dtype.kind == "u" else max(float(sample.max()), 1e-9)
    counts = np.histogram(np.minimum(sample, max_value), _HISTOGRAM_BIN_COUNT, (0, max_value))[0]
    return render_fragment(
        "viewfinder",
        jpeg=base64.b64encode(encode_for_file(".jpg", image)).decode(),
        heights=np.sqrt(counts / max(1, int(counts.max()))).round(3).tolist(),
        sharpness=measure_sharpness(frame.pixels),
        clipped_fraction=float(np.mean(sample >= frame.white)),
    )


class SetupPages:
    """The routes of the set-up page and of Clear Error."""

    def __init__(self, station: StationApi) -> None:
        self._station = station
        self.routes = [
            Route("/setup", self._get_page),
            Route("/actions/frame", self._post_frame, methods=["POST"]),
            Route("/actions/trigger", self._post_trigger, methods=["POST"]),
            Route("/actions/recipe", self._post_recipe, methods=["POST"]),
            Route("/actions/clear", self._post_clear, methods=["POST"]),
        ]

    async def _get_page(self, request: Request) -> Response:
        description = self._station.description
        recipes = dict(sorted(description.recipes.items()))
        recipe = description.get_recipe(self._station.get_snapshot().status.recipe)
        exposures_us = get_default_exposures_us(recipe, description.config.cameras)
        return render_page("setup", recipes=recipes, recipe=recipe, exposures_us=exposures_us)

    def _is_in_manual_mode(self) -> bool:
        snapshot = self._station.get_snapshot()
        is_automatic = snapshot.status.bits & StatusBit.ONLINE and snapshot.command.bits & ControlBit.TRIGGER_ENABLE
        return not is_automatic and snapshot.status.state in (StationState.IDLE, StationState.CAPTURING)

    async def _post_frame(self, request: Request) -> Response:
        form = await read_form(request, _PreviewForm)
        cameras = self._station.description.config.cameras
        if form.camera not in cameras:
            raise InputError(f"There is no camera {form.camera!r:.40}. Choose one of: {', '.join(cameras)}.")
        exposure_s = form.exposure_us / 1e6 if form.exposure_us else None
        try:
            frame = await _wait_for_result(self._station.capture_preview(form.camera, exposure_s))
        except HTTPException as error:
            if self._is_in_manual_mode():  # as during a manual trigger: the page retries on a 423
                raise HTTPException(423, error.detail) from error
            raise
        return JSONResponse({"viewfinder": await run_in_threadpool(_render_viewfinder, frame)})

    async def _post_trigger(self, request: Request) -> Response:
        form = await read_form(request, _TriggerForm)
        await _wait_for_result(self._station.submit_request(ManualTrigger(form.part_id), _get_actor(request)))
        return Response(status_code=204)

    async def _post_recipe(self, request: Request) -> Response:
        form = await read_form(request, _RecipeForm)
        await _wait_for_result(self._station.submit_request(SelectRecipe(form.recipe), _get_actor(request)))
        return Response(status_code=204)

    async def _post_clear(self, request: Request) -> Response:
        await _wait_for_result(self._station.submit_request(ClearError(), _get_actor(request)))
        return Response(status_code=204)
