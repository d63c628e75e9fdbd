"""Validation of form fields, with error messages for an operator."""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import ValidationError
from starlette.requests import Request

from unglint.core.errors import InputError
from unglint.files.settings import Settings

Form = TypeVar("Form", bound=Settings)
_UINT32_REMEDY = f"Enter a whole number from 0 to {2**32 - 1}."
_TIME_REMEDY = "Enter a date and time, such as 2026-03-01T06:00."
_LABELS_AND_REMEDIES = {
    "part_id": ("The Part ID", _UINT32_REMEDY),
    "lot": ("The lot", _UINT32_REMEDY),
    "recipe": ("The recipe", "Choose one from the list."),
    "camera": ("The camera", "Choose one from the list."),
    "exposure_us": ("The exposure", "Enter up to 2000000 µs, without commas, such as 2500 or 2.5."),
    "verdict": ("The verdict", "Choose accept, reject, rework or no decision."),
    "since": ("The time since", _TIME_REMEDY),
    "before": ("The time before", _TIME_REMEDY),
    "mark": ("The mark", "Choose right or wrong."),
    "note": ("The note", "Enter text of at most 1000 characters."),
}


def validate_form(model: type[Form], values: Mapping[str, object]) -> Form:
    """Return `values` as a `model`.

    Raises:
        InputError: Names the first invalid field, its value and what to enter.
    """
    try:
        return model.model_validate(dict(values))
    except ValidationError as errors:
        error = errors.errors()[0]
    if not error["loc"]:
        raise InputError(f"The request has an unknown field. Its fields are {', '.join(model.model_fields)}.")
    key = str(error["loc"][0])
    label, remedy = _LABELS_AND_REMEDIES.get(key, (f"The field {key}", "Reload the page."))
    if error["type"] == "missing":
        raise InputError(f"{label} is empty. {remedy}")
    raise InputError(f"{label} cannot be {error['input']!r:.40}. {remedy}")


async def read_form(request: Request, model: type[Form]) -> Form:
    """Return the request's JSON body as a `model`. Raises `InputError` if it is invalid."""
    try:
        values = await request.json()
    except (ValueError, RecursionError) as error:
        raise InputError(f"The request body is not valid JSON: {error}.") from None
    if not isinstance(values, dict):
        raise InputError("The request body must be a JSON object.")
    return validate_form(model, values)
