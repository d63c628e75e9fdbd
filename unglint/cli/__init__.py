"""The `unglint` command. Each subcommand parses its options, calls a use case in `unglint.app` and prints the result.

The docstring of a command function is its `--help` text. Every command and option is named explicitly, so that
renaming a Python identifier does not change the interface.
"""

import io
import os
import sqlite3
import sys
from typing import Any, NoReturn

import typer
from typer.core import TyperGroup

from unglint.cli import commissioning, diagnostics, images, records, station, training
from unglint.cli.console import print_error
from unglint.core.errors import Fault, InputError
from unglint.core.text import escape_text

_EXTRAS_BY_MODULE = {
    "pypylon": "basler",
    **dict.fromkeys(("torch", "timm", "onnx", "onnxscript", "scipy", "matplotlib"), "train"),
}
_PATH_ERRORS = (FileNotFoundError, NotADirectoryError, IsADirectoryError, FileExistsError, PermissionError)


class _EscapingGroup(TyperGroup):
    """Escapes usage errors, which quote arguments. Typer itself passes bidirectional controls through."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:
            error.message = "\n".join(map(escape_text, error.message.split("\n")))
            raise


app = typer.Typer(
    cls=_EscapingGroup,
    help="An inspection station for shiny metal parts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command(name="demo")(station.run_demo)
app.command(name="init")(station.initialise_station)
app.command(name="run")(station.run_station)
app.command(name="plc")(station.simulate_plc)
app.command(name="calibrate")(commissioning.calibrate_camera)
app.command(name="cycle")(commissioning.predict_cycles)
app.command(name="capture")(commissioning.collect_parts)
app.command(name="fuse")(images.fuse_frames)
app.command(name="stitch")(images.stitch_tiles)
app.command(name="inspect")(images.inspect_parts)
app.command(name="train")(training.train_model)
app.command(name="evaluate")(training.evaluate_model)
app.command(name="export")(training.export_model)
app.command(name="doctor")(diagnostics.run_diagnostics)
app.command(name="gpu")(diagnostics.benchmark_gpu)
app.command(name="backup")(records.create_backup)
app.command(name="restore")(records.restore_backup)
app.command(name="import")(training.import_model)
app.add_typer(records.command_group, name="records")


def _exit_with_error(error: Exception | str, exit_status: int) -> NoReturn:
    print_error(error)
    sys.exit(exit_status)


def main() -> None:
    """Run the command. An expected error prints one line, and exits with 2 for invalid input or 1 for a fault."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for characters that the locale's encoding lacks
    try:
        app()
    except InputError as error:
        _exit_with_error(error, 2)
    except Fault as error:
        _exit_with_error(error, 1)
    except ModuleNotFoundError as error:
        extra = _EXTRAS_BY_MODULE.get(error.name or "")
        if extra is None:
            raise
        _exit_with_error(
            f"This needs {error.name}. Install the {extra} extra: pip install '.[{extra}]' in the source.", 1
        )
    except BrokenPipeError:  # for example when the output is piped to `head`
        os._exit(1)
    except OSError as error:
        path_prefix = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        _exit_with_error(f"{path_prefix}{error.strerror or error}.", 2 if isinstance(error, _PATH_ERRORS) else 1)
    except sqlite3.Error as error:
        _exit_with_error(f"The records cannot be read or written: {error}. Check the data directory's disk.", 1)
    except MemoryError:
        _exit_with_error("Out of memory. Use smaller images, or fewer at once.", 1)
