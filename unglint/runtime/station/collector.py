"""Collecting a training set: the station's cycle, with an output directory in place of a model."""

import threading
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

from unglint.core.errors import InputError
from unglint.files.capture import Capture, Shot
from unglint.inspection.labelling import add_to_dataset
from unglint.inspection.part_inspection import ImageObserver
from unglint.inspection.preprocessing import Preprocessor
from unglint.inspection.recipe import Recipe
from unglint.inspection.result import InspectionResult, Verdict
from unglint.kernels.backend import CpuBackend
from unglint.runtime.acquisition.sequence import acquire_shots, get_camera_names, initialise_devices, stop_devices
from unglint.runtime.devices.protocols import Devices
from unglint.runtime.station.processor import PartSession


class _CollectionSession:
    def __init__(self, store_part: Callable[[Sequence[Shot], Sequence[str]], str]) -> None:
        self._store_part = store_part
        self._shots: list[Shot] = []

    def add_shot(self, shot: Shot) -> None:
        self._shots.append(shot)

    def build_result(self, *failures: str) -> InspectionResult:
        return InspectionResult(Verdict.NO_DECISION, self._store_part(self._shots, failures))


class DatasetCollector:
    """A `PartProcessor` whose verdict is always no decision, since no model has seen the part."""

    def __init__(
        self, recipe: Recipe, devices: Devices, output_directory: Path, report_message: Callable[[str], None]
    ) -> None:
        self.recipe = recipe
        self.cameras = get_camera_names(recipe, devices)
        self.output_directory = output_directory
        self._origin = devices.origin
        self._report_message = report_message
        self._preprocessors = {
            camera: Preprocessor(recipe.get_camera_settings(camera).imaging, CpuBackend()) for camera in self.cameras
        }

    def warm_up(self, example: Shot) -> None:
        """Compile the fusion kernels."""
        self._preprocessors[example.camera].warm_up_kernels(example, self.recipe.list_frame_settings(example.camera))

    def begin_part(self, image_observer: ImageObserver | None) -> PartSession:
        """Start collecting a part. Its images are fused only when it is stored, so none is observed."""
        return _CollectionSession(self._store_part)

    def _store_part(self, shots: Sequence[Shot], failures: Sequence[str]) -> str:
        """Add a complete part to the training set, and return the outcome as text."""
        name = datetime.now().strftime("%Y%m%d-%H%M%S-%f")[:-3]
        message = f"collected as {name}"
        if failures:
            message = f"not collected: {failures[0]}"
        else:
            try:
                add_to_dataset(self.output_directory, name, Capture(tuple(shots), self._origin), self._preprocessors)
            except InputError as error:
                message = f"not collected: {error}"
        self._report_message(message)
        return message


def collect_manually(collector: DatasetCollector, devices: Devices, wait_for_part: Callable[[int], bool]) -> None:
    """Collect parts without a PLC.

    Args:
        collector: Stores the parts.
        devices: Not yet connected.
        wait_for_part: Receives the number of parts so far. It returns True once the next is loaded, or False to stop.
    """
    abort = threading.Event()
    existing_count = len(list(collector.output_directory.glob("captures/[!.]*")))
    part_count = 0
    initialise_devices(devices, abort)
    while wait_for_part(part_count):
        part_count += 1
        session = collector.begin_part(None)
        try:
            for camera in collector.cameras:
                devices.cameras[camera].begin_part(existing_count + part_count)
            for shot in acquire_shots(collector.recipe, devices, abort):
                session.add_shot(shot)
        finally:
            stop_devices(devices)
        session.build_result()
