"""Validated settings from TOML and JSON files, with error messages that name the file, key and value."""

import difflib
import json
import re
import sys
import typing
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from unglint.core.errors import InputError
from unglint.core.filesystem import write_atomically

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Model = TypeVar("Model", bound=BaseModel)
MAX_SETTINGS_BYTES = 4_000_000


class Settings(BaseModel):
    """A frozen model that rejects unknown keys. A field with an alias is read and written by that alias."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True, serialize_by_alias=True
    )

    @model_validator(mode="before")
    @classmethod
    def _normalise_input(cls, values: Any) -> Any:
        """Reject unknown keys, strip strings, and convert the values of Literal fields to lower case."""
        if not isinstance(values, dict):
            return values
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        normalised_values = dict(values)
        for key, value in values.items():
            if key not in fields:
                similar_keys = difflib.get_close_matches(key.lower(), fields, n=1, cutoff=0.5)
                hint = f"Did you mean {similar_keys[0]}?" if similar_keys else f"The keys here are {', '.join(fields)}."
                raise ValueError(f"has the unknown key {key}. {hint}")
            if isinstance(value, str):
                is_literal = typing.get_origin(fields[key].annotation) is typing.Literal
                normalised_values[key] = value.strip().lower() if is_literal else value.strip()
        return normalised_values


def _reject_blank_path(path: object) -> object:
    if not str(path).strip():
        raise ValueError("is empty. Give a path.")
    return path


def _resolve_relative_path(path: Path, info: ValidationInfo) -> Path:
    base_directory: Path = (info.context or {}).get("base_directory", Path())
    return base_directory / Path(str(path).strip().replace("\\", "/")).expanduser()


def _validate_format_version(version: int) -> int:
    if version != 1:
        raise ValueError(f"is {version}, and this release reads version 1. Upgrade unglint.")
    return version


RelativePath = Annotated[Path, BeforeValidator(_reject_blank_path), AfterValidator(_resolve_relative_path)]
"""A path relative to the directory of the file that contains it."""
FormatVersion = Annotated[int, AfterValidator(_validate_format_version)]


def read_text(path: Path) -> str:
    """Read UTF-8 text, with or without a byte order mark, raising InputError on failure."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error


def read_json(path: Path) -> Any:
    """Parse a JSON file, raising InputError on failure."""
    try:
        return json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error


def write_json(path: Path, model: Settings) -> None:
    """Write `model` as JSON, atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(model.model_dump_json(indent=1), encoding="utf-8")


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file of at most `MAX_SETTINGS_BYTES`, raising InputError on failure."""
    if path.is_file() and path.stat().st_size > MAX_SETTINGS_BYTES:
        raise InputError(f"{path} is over {MAX_SETTINGS_BYTES // 10**6} MB, too large for a settings file.")
    text = read_text(path)
    try:
        return dict(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        # The line is quoted as ASCII, which makes a typographic quote or a no-break space visible.
        lines = text.split("\n")
        line_numbers = re.findall(r"at line (\d+)", str(error))
        quotation = "".join(f": {lines[int(number) - 1]!a:.100}" for number in line_numbers)
        raise InputError(f"{path} is not valid TOML: {error}{quotation}.") from error


def validate_model(model: type[Model], values: Any, source: str | Path) -> Model:
    """Validate `values` against `model`.

    Args:
        model: The class to instantiate.
        values: The parsed input.
        source: The file that `values` came from, or a description such as "The search". Relative paths in `values`
            are resolved against the file's directory, or against the working directory for a description.

    Raises:
        InputError: A value is invalid. The message names `source` and the first invalid key.
    """
    base_directory = source.parent if isinstance(source, Path) else Path()
    try:
        return model.model_validate(values, context={"base_directory": base_directory})
    except ValidationError as errors:
        error = errors.errors()[0]
        key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in error["loc"]).lstrip(".")
        if error["type"] == "value_error":
            message = str(error["ctx"]["error"])
        elif error["type"] == "missing":
            message = "is missing. Add it."
        else:
            message = f"is {error['input']!r:.60}. {error['msg']}."
        raise InputError(f"{source}: {key} {message}" if key else f"{source} {message}") from None
