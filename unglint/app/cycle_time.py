"""Prediction of the cycle time of a station's recipes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from unglint.core.errors import prefix_errors
from unglint.inspection.camera_pipeline import MissingModelError
from unglint.inspection.recipe import Recipe
from unglint.kernels.backend import CpuBackend
from unglint.runtime.acquisition.cycle_time import predict_cycle_time
from unglint.runtime.acquisition.validation import validate_recipe_for_station
from unglint.runtime.config import load_config
from unglint.runtime.config.recipe_files import select_recipes


@dataclass(frozen=True)
class CyclePrediction:
    """The predicted time from trigger to Part Free under one recipe."""

    recipe: Recipe
    durations_s: Mapping[str, float]
    """By cause."""
    missing_model_message: str | None
    """Set if the recipe names no model. A cycle is timed before the images for its model are collected."""

    @property
    def total_s(self) -> float:
        """The sum of the durations."""
        return sum(self.durations_s.values())


def predict_recipe_cycles(station_file: Path, recipe_number: int | None) -> Iterator[CyclePrediction]:
    """Yield a prediction for the recipe with `recipe_number`, or for every recipe if it is None.

    Raises:
        InputError: The station cannot run a recipe, for a reason other than a missing model.
    """
    config = load_config(station_file)
    for path, recipe in select_recipes(config.recipes, recipe_number):
        missing_model_message = None
        with prefix_errors(path):
            try:
                validate_recipe_for_station(recipe, config, CpuBackend())
            except MissingModelError as error:
                missing_model_message = f"{path}: {error}"
        yield CyclePrediction(recipe, predict_cycle_time(config, recipe), missing_model_message)
