"""Commands that create, run or test a station."""

from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from unglint import app
from unglint.app.examples import ExampleName, write_example
from unglint.cli.console import print_error, print_json, print_lines, print_message
from unglint.cli.options import JsonOption, StationArgument

_MAX_UINT32 = 2**32 - 1
_DEMO_PAUSE_S = 2.0


def run_demo(
    part_count: Annotated[int, Option("--parts", min=1, max=1_000_000)] = 12,
    as_json: JsonOption = False,
    first_part_id: Annotated[
        int, Option("--first", min=0, max=2**31, help="The first Part ID, which is its seed.")
    ] = 1,
    keep_running: Annotated[bool, Option("--keep-running", help="Go on at a pace to watch, until Ctrl-C.")] = False,
    screen_port: Annotated[int, Option("--port", min=0, max=65535, help="The screen's port; 0 takes a free one.")] = 0,
) -> None:
    """Run a simulated line over real Modbus on loopback, and show each verdict beside the truth."""
    print_message(
        "Simulated parts, light and motion; real Modbus. The first run compiles the kernels, which takes a moment."
    )
    part_ids = range(first_part_id, _MAX_UINT32 if keep_running else first_part_id + part_count)
    events = app.demo.run_demo(part_ids, _DEMO_PAUSE_S if keep_running else 0, screen_port)
    inspected_count = 0
    correct_count = 0
    escape_count = 0
    with suppress(KeyboardInterrupt), closing(events):
        for event in events:
            if isinstance(event, app.demo.DemoStarted):
                hint = "" if keep_running else " (--keep-running keeps it up)"
                print_message(f"The operator's screen is at {event.screen_address}{hint}")
                if not as_json:
                    print_lines(f"{'part':>6}  {'verdict':12}{'truth':8}{'ms':>5}  reason")
                continue
            inspected_count += 1
            correct_count += event.verdict is event.true_verdict
            escape_count += event.is_escape
            if as_json:
                print_json(event.to_json_dict())
            else:
                verdicts = f"{event.verdict.value:12}{event.true_verdict.value:8}"
                print_lines(f"{event.part_id:6}  {verdicts}{event.elapsed_ms:5}  {event.reason}")
    print_message(
        f"{correct_count} of {inspected_count} parts got the true verdict; {escape_count} bad ones were accepted."
    )


def initialise_station(
    output_directory: Annotated[Path, Argument(metavar="DIR")],
    example: Annotated[ExampleName, Option("--example", help="The cell and the recipe to start from.")] = "cylinder",
) -> None:
    """Write a commented station.toml and a recipe that run as they are, on simulated devices."""
    path = write_example(output_directory, example)
    print_lines(f"Wrote {path} and its recipe. Start it with `unglint run {path}`, and trigger it with `unglint plc`.")


def run_station(station_file: StationArgument) -> None:
    """Run the station until it is stopped."""
    app.service.run_service(station_file, print_error)


def simulate_plc(
    host: Annotated[str, Option("--host")] = "127.0.0.1",
    port: Annotated[int, Option("--port", min=1, max=65535)] = 5020,
    part_count: Annotated[
        int, Option("--parts", min=0, help="How many parts to trigger. 0 only reads the status.")
    ] = 1,
    first_part_id: Annotated[int, Option("--part-id", min=0, max=_MAX_UINT32, help="The first Part ID.")] = 1,
    lot: Annotated[int, Option("--lot", min=0, max=_MAX_UINT32)] = 0,
    recipe_number: Annotated[int, Option("--recipe", min=0, max=65535, help="Ask for this recipe first.")] = 0,
    challenge: Annotated[bool, Option("--challenge", help="Trigger them as challenge parts.")] = False,
    clear_error: Annotated[bool, Option("--clear-error")] = False,
    serial_port: Annotated[
        Path | None, Option("--serial-port", help="Speak Modbus RTU on this port, to unit 1.")
    ] = None,
    baud: Annotated[int, Option("--baud", min=300)] = 19200,
    parity: Annotated[Literal["even", "odd", "none"], Option("--parity")] = "even",
    timeout_s: Annotated[float, Option("--timeout-s", min=0.1)] = 180.0,
    print_tags: Annotated[bool, Option("--tags", help="Print the register map as CSV, and do nothing else.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Act as a PLC: trigger parts on a running station and print its answers."""
    if print_tags:
        from unglint.runtime.plc.tables import format_tag_csv

        print(format_tag_csv(), end="")
        return
    link = app.plc_session.parse_link_settings(host, port, serial_port, baud, parity)
    part_ids = range(first_part_id, first_part_id + part_count)
    options = app.plc_session.PlcSessionOptions(part_ids, lot, recipe_number, challenge, clear_error, timeout_s)
    with closing(app.plc_session.run_plc_session(link, options)) as readings:
        for reading in readings:
            if as_json:
                print_json(reading.to_json_dict())
            else:
                print_lines(reading.format_summary())
