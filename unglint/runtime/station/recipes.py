"""Loading a station's recipes: all of them before the first part, so that a changeover cannot fail half way."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from unglint.core.errors import prefix_errors
from unglint.inference.detector import Detector
from unglint.inspection.rules import explain_challenge_miss
from unglint.kernels.backend import ComputeBackend
from unglint.runtime.acquisition.validation import validate_recipe_for_station
from unglint.runtime.calibration.procedure import save_camera_calibration
from unglint.runtime.config import StationConfig
from unglint.runtime.config.recipe_files import read_recipes
from unglint.runtime.control.plc_results import RecipeSummary
from unglint.runtime.devices.protocols import Devices
from unglint.runtime.messages.state import Provenance
from unglint.runtime.records.archive import Archive
from unglint.runtime.station.processor import FrameHistory, InspectionProcessor, PartProcessor


@dataclass(frozen=True)
class LoadedRecipe:
    """A recipe that is ready to run."""

    processor: PartProcessor
    provenance: Provenance
    get_class_number: Callable[[str], int] = RecipeSummary.get_class_number

    def create_summary(self) -> RecipeSummary:
        """Return what the controller needs to know of the recipe."""
        recipe = self.processor.recipe
        return RecipeSummary(
            time_limit_s=recipe.time_limit_s,
            get_class_number=self.get_class_number,
            good_challenge_ids=frozenset(recipe.good_challenge_ids),
            identity=self.provenance.recipe_sha256 + self.provenance.calibration_sha256,
            bad_challenge_ids=frozenset(part.part_id for part in recipe.bad_challenge_parts),
            explain_challenge_miss=partial(explain_challenge_miss, recipe),
        )


def load_recipes(config: StationConfig, devices: Devices, backend: ComputeBackend) -> dict[int, LoadedRecipe]:
    """Validate and load every recipe, and archive each with its models and calibrations. The keys are their numbers."""
    archive = Archive(config.data)
    frame_history = None if devices.origin == "replayed" else FrameHistory()
    detectors: dict[Path, Detector] = {}
    loaded_recipes = {}
    for number, (path, recipe) in read_recipes(config.recipes).items():
        with prefix_errors(path):
            inspector = validate_recipe_for_station(recipe, config, backend, detectors)
        detectors |= inspector.detectors
        calibration_hashes = [
            archive.add_content(calibration.content, ".npz")
            for camera, calibration in devices.calibrations.items()
            if camera in inspector.cameras
        ]
        provenance = Provenance(
            recipe_name=recipe.name,
            recipe_sha256=archive.add_recipe(recipe),
            model_sha256=",".join(detector.sha256 for detector in inspector.detectors.values()),
            calibration_sha256=",".join(calibration_hashes),
            backend=backend.name,
            origin=devices.origin,
        )
        processor = InspectionProcessor(inspector, frame_history)
        loaded_recipes[number] = LoadedRecipe(processor, provenance, inspector.get_class_number)
    return loaded_recipes


def restore_archive(config: StationConfig, devices: Devices, loaded_recipes: Iterable[LoadedRecipe]) -> None:
    """Write the recipes and calibrations in use again, in case they were deleted with the database."""
    archive = Archive(config.data)
    for camera, calibration in devices.calibrations.items():
        archive.add_content(calibration.content, ".npz")
        if not config.get_calibration_path(camera).exists():
            save_camera_calibration(config, camera, calibration)
    for loaded_recipe in loaded_recipes:
        if loaded_recipe.provenance.recipe_sha256:
            archive.add_recipe(loaded_recipe.processor.recipe)
