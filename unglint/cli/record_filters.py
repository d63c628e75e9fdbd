"""The filter options that the commands on records share."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, get_args

from typer import Option

from unglint.core.choices import VerdictName

RecordFilters = dict[str, object]
"""Unvalidated values, keyed by the fields of `RecordQuery`."""

_VERDICT_HELP = f"{', '.join(get_args(VerdictName)[:-1])} or {get_args(VerdictName)[-1]}."
_TIME_HELP = "Local time, such as 2027-01-04 or 2027-01-04T14:30."


def _collect_filters(
    part_id: Annotated[int | None, Option("--part-id", min=0)] = None,
    lot: Annotated[int | None, Option("--lot", min=0)] = None,
    verdict: Annotated[str | None, Option("--verdict", help=_VERDICT_HELP)] = None,
    class_name: Annotated[str | None, Option("--class", help="Parts with a defect of this class.")] = None,
    start_time: Annotated[str | None, Option("--since", help=_TIME_HELP)] = None,
    end_time: Annotated[str | None, Option("--before", help=_TIME_HELP)] = None,
) -> RecordFilters:
    return {
        "part_id": part_id,
        "lot": lot,
        "verdict": verdict,
        "defect_class": class_name,
        "since": start_time,
        "before": end_time,
    }


def add_filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the `RecordFilters` parameter of `command` with one option per filter. Typer has no option groups."""
    filter_parameters = inspect.signature(_collect_filters).parameters
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        if parameter.annotation is RecordFilters:
            filters_name = parameter.name
            parameters += filter_parameters.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        arguments[filters_name] = _collect_filters(*(arguments.pop(name) for name in filter_parameters))
        command(**arguments)

    keyword_parameters = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    run_command.__signature__ = inspect.Signature(keyword_parameters)  # type: ignore[attr-defined]
    return run_command
