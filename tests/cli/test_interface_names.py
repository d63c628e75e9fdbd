import inspect
from typing import get_args

import pytest
from typer.models import ArgumentInfo

from unglint.cli import app, records

COMMANDS = [*app.registered_commands, *records.command_group.registered_commands]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.callback.__name__)
def test_no_command_or_option_name_is_derived_from_a_python_identifier(command):
    assert command.name
    for parameter in inspect.signature(command.callback).parameters.values():
        _, declaration = get_args(parameter.annotation)
        if not isinstance(declaration, ArgumentInfo):
            # Inside `Annotated`, Typer stores the first option string as `default`.
            assert str(declaration.default).startswith("--"), parameter.name
