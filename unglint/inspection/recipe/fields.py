"""Field types and validators that several tables of a recipe use."""

from typing import Annotated

from pydantic import AfterValidator, Field, PositiveFloat

Name = Annotated[str, Field(min_length=1, max_length=100)]


def normalise_keyword(value: object) -> str:
    """Return `value` in lower case, without surrounding whitespace."""
    return str(value).strip().lower()


def reject_duplicates(values: tuple[float, ...]) -> tuple[float, ...]:
    """Return `values`, or raise `ValueError` if a value occurs more than once."""
    unique_values: set[float] = set()
    for value in values:
        if value in unique_values:
            raise ValueError(f"contains {value:g} more than once. Remove the duplicate.")
        unique_values.add(value)
    return values


ExposureTimes = Annotated[tuple[PositiveFloat, ...], AfterValidator(reject_duplicates)]
