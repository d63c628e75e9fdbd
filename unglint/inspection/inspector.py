"""The single path from a capture to a verdict, for the live station, files, replay and evaluation."""

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from unglint.core.errors import CaptureError, InputError, prefix_errors
from unglint.files.capture import DEFAULT_CAMERA, Capture, Shot
from unglint.inference.detector import Detector
from unglint.inspection.camera_pipeline import CameraPipeline, CameraResources, load_camera_resources
from unglint.inspection.coverage import is_single_tile, validate_dropped_classes, validate_frame_size, validate_region
from unglint.inspection.part_inspection import ImageObserver, PartInspection
from unglint.inspection.recipe import ImagingSettings, Recipe, is_archived_recipe, load_recipe
from unglint.inspection.result import InspectionResult
from unglint.kernels.backend import ComputeBackend


def _validate_class_names(key: str, names: Iterable[str], known_names: Iterable[str]) -> None:
    """Raise `InputError` if `names`, the value of the recipe's `key`, has a class that is not in `known_names`."""
    unique_names = list(dict.fromkeys(known_names))
    if unknown_names := [name for name in names if name not in unique_names]:
        similar_names = difflib.get_close_matches(unknown_names[0], unique_names, n=1)
        hint = f"Did you mean {similar_names[0]}?" if similar_names else f"Use one of: {', '.join(unique_names)}."
        raise InputError(f"{key} names the class {unknown_names[0]}, which no search reports. {hint}")


class Inspector:
    """A recipe with its files loaded. It inspects one part at a time, from one thread."""

    def __init__(
        self,
        recipe: Recipe,
        backend: ComputeBackend,
        cameras: Sequence[str] = (),
        min_score: float | None = None,
        loaded_detectors: Mapping[Path, Detector] | None = None,
        is_archived: bool = False,
    ) -> None:
        """Read every file of the recipe, and refuse a recipe that would pass a defect without an explicit rule.

        Args:
            recipe: The recipe.
            backend: Where images are fused and models run.
            cameras: The cameras that must each supply every view, if the recipe lists none. If both are empty, they
                are the cameras that appear in each capture.
            min_score: Replaces every threshold of the recipe and its models.
            loaded_detectors: Models that are already loaded, by path.
            is_archived: If True, the recipe's searches, region and zones are not validated. An archived recipe
                cannot be corrected, and its records must still replay.

        Raises:
            MissingModelError: The recipe names no model.
            InputError: A file or setting is invalid. The message does not name the recipe's file.
        """
        self.recipe = recipe
        self.backend = backend
        self.min_score = min_score
        self.cameras = list(recipe.cameras or cameras)
        self.detectors: dict[Path, Detector] = {}
        self._loaded_detectors = loaded_detectors or {}
        self._resources: dict[str | None, CameraResources] = {}
        self._pipelines: dict[tuple[str, float | None], CameraPipeline] = {}
        pipelines = {camera: self.get_pipeline(camera) for camera in self.cameras or [self.file_camera]}
        self.classes = list(dict.fromkeys(name for pipeline in pipelines.values() for name in pipeline.classes))
        dropped_classes = [name for pipeline in pipelines.values() for name in pipeline.dropped_classes]
        for number, rule in enumerate(recipe.rules, start=1):
            _validate_class_names(f"rules[{number}].classes", rule.classes, [*self.classes, *dropped_classes])
        if not is_archived:
            for camera, pipeline in pipelines.items():
                validate_dropped_classes(recipe, camera, pipeline.dropped_classes)
                validate_region(recipe, camera, pipeline.smallest_defect_px)
        for number, part in enumerate(recipe.bad_challenge_parts, start=1):
            _validate_class_names(f"bad_challenge_parts[{number}]", [part.class_name], self.classes)
        _validate_class_names("class_numbers", recipe.class_numbers, self.classes)

    @classmethod
    def from_file(
        cls, path: Path, backend: ComputeBackend, cameras: Sequence[str] = (), min_score: float | None = None
    ) -> "Inspector":
        """Create the inspector of a TOML or archived recipe. An `InputError` names `path`."""
        recipe = load_recipe(path)
        with prefix_errors(path):
            return cls(recipe, backend, cameras, min_score, is_archived=is_archived_recipe(path))

    @classmethod
    def from_model(cls, path: Path, backend: ComputeBackend, min_score: float | None = None) -> "Inspector":
        """Create an inspector that uses the imaging that the model was trained on, and rejects any defect."""
        detector = Detector(path, backend=backend)
        recipe = Recipe.model_construct(
            model=path, imaging=ImagingSettings.from_signature(detector.metadata.encoding.imaging)
        )
        return cls(recipe, backend, min_score=min_score, loaded_detectors={path: detector})

    def _load_detector(self, path: Path) -> Detector:
        if path not in self.detectors:
            self.detectors[path] = self._loaded_detectors.get(path) or Detector(path, backend=self.backend)
        return self.detectors[path]

    def _get_resources(self, camera: str) -> CameraResources:
        # All unlisted cameras have the top-level settings, so one entry serves them whatever their names.
        key = camera if camera in self.recipe.cameras else None
        if key not in self._resources:
            self._resources[key] = load_camera_resources(self.recipe, camera, self.backend, self._load_detector)
        return self._resources[key]

    def get_pipeline(self, camera: str, mm_per_px: float | None = None) -> CameraPipeline:
        """Return the pipeline of `camera`. `mm_per_px` replaces the recipe's scale.

        No file is read, unless the recipe lists cameras and `camera` is not among them. Parts ignore such cameras.
        """
        if (camera, mm_per_px) not in self._pipelines:
            resources = self._get_resources(camera)
            self._pipelines[camera, mm_per_px] = CameraPipeline(self.recipe, camera, resources, mm_per_px)
        return self._pipelines[camera, mm_per_px]

    def get_pipeline_for_shot(self, shot: Shot) -> CameraPipeline:
        """Return the pipeline of the shot's camera, with the scale of the shot's calibration if the recipe uses it.

        Raises:
            CaptureError: The recipe has `scale_from_calibration`, and the shot has no calibrated scale.
        """
        pipeline = self.get_pipeline(shot.camera)
        if not pipeline.settings.scale_from_calibration:
            return pipeline
        if not (shot.calibration and shot.calibration.values.mm_per_px):
            raise CaptureError(
                f'The recipe has scale_from_calibration = true, but the frames of camera "{shot.camera}" have no '
                "calibrated scale. Capture them after `unglint calibrate`, or set mm_per_px."
            )
        return self.get_pipeline(shot.camera, shot.calibration.values.mm_per_px)

    def get_class_number(self, name: str) -> int:
        """Return the number of a class in `class_numbers` (0 if absent), or its 1-based index if that is empty."""
        return self.recipe.class_numbers.get(name, 0) if self.recipe.class_numbers else self.classes.index(name) + 1

    @property
    def file_camera(self) -> str:
        """The camera to which image files are assigned."""
        return (self.cameras or [DEFAULT_CAMERA])[0]

    def warm_up(self, example: Shot) -> None:
        """Compile the kernels and run the models once, given one frame from a camera.

        Raises:
            InputError: The recipe's region or one of its zones does not fit that frame.
        """
        height, width = example.frames[0].pixels.shape[:2]
        try:
            validate_frame_size(self.recipe, example.camera, (width, height))
        except InputError as error:
            raise InputError(f"recipe {self.recipe.number}, {self.recipe.name}: {error}") from error
        pipeline = self.get_pipeline_for_shot(example)
        preprocessed = pipeline.preprocessor.warm_up_kernels(example, self.recipe.list_frame_settings(example.camera))
        pipeline.detect_defects(preprocessed.image, None)

    def begin_inspection(
        self,
        require_all_frames: bool = True,
        previous_frame_hashes: frozenset[object] = frozenset(),
        image_observer: ImageObserver | None = None,
    ) -> PartInspection:
        """Start the inspection of one part. The arguments are those of `PartInspection`."""
        return PartInspection(
            self.recipe,
            self.cameras,
            self.get_pipeline_for_shot,
            min_score=self.min_score,
            require_all_frames=require_all_frames,
            previous_frame_hashes=previous_frame_hashes,
            image_observer=image_observer,
        )

    def inspect_capture(self, capture: Capture) -> InspectionResult:
        """Return the verdict on one part. Whatever its origin, it needs every view and camera of the recipe."""
        is_file = capture.origin == "file"
        frame_counts = Counter(shot.camera for shot in capture.shots for _ in shot.frames)
        inspection = self.begin_inspection(require_all_frames=not is_file)
        failures = []
        for shot in capture.shots:
            stitch = self.recipe.get_camera_settings(shot.camera).stitch
            is_stitched = stitch is not None and is_file and frame_counts[shot.camera] == 1
            inspection.add_shot(shot, is_stitched)
            height, width = shot.frames[0].pixels.shape[:2]
            if is_stitched and stitch and stitch.positions_px and is_single_tile(stitch.positions_px, (width, height)):
                failures.append(f"the {width}x{height} image is too small to contain every tile of stitch.positions_px")
        return inspection.build_result(*failures)

    def inspect_shot(self, shot: Shot, image_observer: ImageObserver | None = None) -> InspectionResult:
        """Return the verdict on one labelled image, for evaluation. The part's other shots are not required."""
        inspection = self.begin_inspection(require_all_frames=False, image_observer=image_observer)
        inspection.add_shot(shot, is_stitched=True)
        return inspection.build_result(require_all_shots=False)
