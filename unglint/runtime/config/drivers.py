"""Parsing and serialising a device's table, whose `driver` key selects its configuration class."""

from collections.abc import Sequence
from typing import Any

from pydantic import BeforeValidator, SerializerFunctionWrapHandler, ValidationInfo, WrapSerializer

from unglint.files.settings import Settings


def require_value(remedy: str) -> BeforeValidator:
    """Return a validator that rejects None and the empty string, with `remedy` in its message."""

    def validate_value(value: object) -> object:
        if value in (None, ""):
            raise ValueError(f"is missing. {remedy}")
        return value

    return BeforeValidator(validate_value)


def create_driver_validator(base_class: type[Settings], driver_classes: Sequence[type[Settings]]) -> BeforeValidator:
    """Return a validator that parses a table as the class whose default `driver` it names.

    Keys that belong to another driver are ignored, so that changing `driver` alone switches a device. A table without
    a known driver is parsed as `base_class`, which reports the error. Unlike pydantic's discriminator, this ignores
    letter case and adds no tag to an error's key path.
    """
    class_by_driver = {cls.model_fields["driver"].default: cls for cls in driver_classes}
    known_keys = {key for cls in driver_classes for key in cls.model_fields}

    def parse_table(table: Any, info: ValidationInfo) -> Settings:
        if not isinstance(table, dict):
            return base_class.model_validate(table)
        config_class = class_by_driver.get(str(table.get("driver")).strip().lower(), base_class)
        ignored_keys = known_keys - config_class.model_fields.keys()
        values = {key: value for key, value in table.items() if key not in ignored_keys}
        return config_class.model_validate(values, context=info.context)

    return BeforeValidator(parse_table)


def create_driver_serialiser(driver_classes: Sequence[type[Settings]], keys: Sequence[str]) -> WrapSerializer:
    """Return a serialiser that writes all of `keys` in order, with the default for a key of another driver.

    The change log stores this form, and compares its text with that of the last start.
    """
    defaults = {key: field.default for cls in driver_classes for key, field in cls.model_fields.items()}

    def serialise_table(config: Settings, handler: SerializerFunctionWrapHandler) -> Any:
        return {key: defaults[key] for key in keys} | handler(config)

    return WrapSerializer(serialise_table)
