"""Collection of a training set with a station's devices. No model is needed."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from unglint.app.device_factory import create_devices
from unglint.app.logging_setup import configure_logging
from unglint.app.service import serve_station
from unglint.app.station_factory import create_transport
from unglint.core.errors import InputError, prefix_errors
from unglint.runtime.acquisition.validation import validate_acquisition
from unglint.runtime.config import StationConfig, load_config
from unglint.runtime.config.recipe_files import select_recipes
from unglint.runtime.devices.protocols import Devices
from unglint.runtime.messages.state import Provenance
from unglint.runtime.records.lock import DataDirectoryLock
from unglint.runtime.station.collector import DatasetCollector, collect_manually
from unglint.runtime.station.event_loop import Station
from unglint.runtime.station.recipes import LoadedRecipe


@dataclass(frozen=True)
class CollectionOptions:
    """Where to collect, and under which recipe."""

    output_directory: Path
    recipe_number: int | None
    """None selects every recipe."""
    report_outcome: Callable[[str], None]
    """Receives one message for each part."""


def _create_collectors(config: StationConfig, devices: Devices, options: CollectionOptions) -> list[DatasetCollector]:
    options.output_directory.mkdir(parents=True, exist_ok=True)
    collectors = []
    for path, recipe in select_recipes(config.recipes, options.recipe_number):
        with prefix_errors(path):
            validate_acquisition(recipe, config)
            collectors.append(DatasetCollector(recipe, devices, options.output_directory, options.report_outcome))
    return collectors


def collect_with_plc(
    station_file: Path, options: CollectionOptions, report_fatal_error: Callable[[Exception], None]
) -> None:
    """Collect a part on each PLC trigger and answer no decision, for as long as `serve_station` runs."""
    config = load_config(station_file)
    devices = create_devices(config)
    recipes = {
        collector.recipe.number: LoadedRecipe(collector, Provenance(collector.recipe.name, origin=devices.origin))
        for collector in _create_collectors(config, devices, options)
    }
    configure_logging()
    serve_station(Station(config, devices, recipes, create_transport(config.plc)), report_fatal_error)


def collect_without_plc(station_file: Path, options: CollectionOptions, wait_for_part: Callable[[int], bool]) -> None:
    """Collect parts for as long as `wait_for_part`, which receives the number collected so far, returns True.

    Raises:
        InputError: The PLC drives the turntable, or more than one recipe is selected.
    """
    config = load_config(station_file)
    devices = create_devices(config)
    collectors = _create_collectors(config, devices, options)
    if config.has_plc_turntable:
        raise InputError(f"{station_file}: the PLC drives the turntable, so it must also trigger. Add --plc.")
    if len(collectors) > 1:
        recipe_numbers = ", ".join(str(collector.recipe.number) for collector in collectors)
        raise InputError(f"{config.recipes} has several recipes. Give --recipe with one of {recipe_numbers}.")
    with closing(DataDirectoryLock(config.data)), closing(devices):
        collect_manually(collectors[0], devices, wait_for_part)
