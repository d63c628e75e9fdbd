"""The example stations of `unglint init`. Each is a common file, a devices file and a recipe."""

from pathlib import Path
from typing import Literal

from unglint.core.errors import InputError

ExampleName = Literal["cylinder", "four-angles", "three-cameras", "bracket", "inserts", "mosaic"]
_TEMPLATE_DIRECTORY = Path(__file__).with_name("template")


def write_example(output_directory: Path, example: ExampleName = "cylinder") -> Path:
    """Write a station file and its recipe, and return the path of the station file.

    Raises:
        InputError: One of the files exists. Nothing is written.
    """
    station_file = output_directory / "station.toml"
    templates_by_path = {
        station_file: ("station.toml", f"devices/{example}.toml"),
        output_directory / "recipes" / f"{example}.toml": (f"recipes/{example}.toml",),
    }
    for path in templates_by_path:
        if path.exists():
            raise InputError(f"{path} exists already. Choose another directory.")
    for path, template_names in templates_by_path.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"\n".join((_TEMPLATE_DIRECTORY / name).read_bytes() for name in template_names))
    return station_file
