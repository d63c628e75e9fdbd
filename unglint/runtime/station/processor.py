"""What the station does with a part's shots: inspect them, or collect them for training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from unglint.files.capture import Shot
from unglint.inspection.inspector import Inspector
from unglint.inspection.part_inspection import ImageObserver, PartInspection
from unglint.inspection.recipe import Recipe
from unglint.inspection.result import InspectionResult, Verdict
from unglint.runtime.messages.codes import DeviceFault, ErrorCode


class PartSession(Protocol):
    """The processing of one part."""

    def add_shot(self, shot: Shot) -> InspectionResult | None:
        """Process one shot. Return a reject if the shots so far are enough for one, and otherwise None."""

    def build_result(self, *failures: str) -> InspectionResult:
        """Return the verdict. Any of `failures` prevents an accept."""


class PartProcessor(Protocol):
    """Processes the parts of one recipe. Only the inspection worker calls its methods."""

    @property
    def recipe(self) -> Recipe:
        """The recipe that is captured."""

    @property
    def cameras(self) -> Sequence[str]:
        """The names of the cameras that the recipe uses."""

    def warm_up(self, example: Shot) -> None:
        """Compile and load all that a part will need, given one frame from a camera."""

    def begin_part(self, image_observer: ImageObserver | None) -> PartSession:
        """Start a part. `image_observer` receives each fused image."""


@dataclass
class FrameHistory:
    """The frame hashes of the previous part, under any recipe. A repeated one indicates a frozen camera."""

    frame_hashes: frozenset[object] = frozenset()


class _InspectionSession:
    def __init__(self, inspection: PartInspection, frame_history: FrameHistory | None) -> None:
        self._inspection = inspection
        self._frame_history = frame_history

    def add_shot(self, shot: Shot) -> InspectionResult | None:
        inspection = self._inspection
        previous_finding_count = len(inspection.findings)
        inspection.add_shot(shot)
        if inspection.camera_frozen and self._frame_history:
            raise DeviceFault(ErrorCode.CAMERA_STALE_FRAME, f"the camera {shot.camera} is frozen: it repeats a frame")
        if len(inspection.findings) == previous_finding_count:
            return None
        result = inspection.build_result()
        return result if result.verdict is Verdict.REJECT else None

    def build_result(self, *failures: str) -> InspectionResult:
        if self._frame_history and self._inspection.frame_hashes:
            self._frame_history.frame_hashes = frozenset(self._inspection.frame_hashes)
        return self._inspection.build_result(*failures)


class InspectionProcessor:
    """The `PartProcessor` that judges parts."""

    def __init__(self, inspector: Inspector, frame_history: FrameHistory | None) -> None:
        """`frame_history` is None for replayed files, where a repeated frame is not a camera fault."""
        self.inspector = inspector
        self.recipe = inspector.recipe
        self.cameras = inspector.cameras
        self._frame_history = frame_history

    def warm_up(self, example: Shot) -> None:
        """Run the kernels and the models once."""
        self.inspector.warm_up(example)

    def begin_part(self, image_observer: ImageObserver | None) -> PartSession:
        """Start an inspection that requires every planned frame."""
        inspection = self.inspector.begin_inspection(
            require_all_frames=True,
            previous_frame_hashes=self._frame_history.frame_hashes if self._frame_history else frozenset(),
            image_observer=image_observer,
        )
        return _InspectionSession(inspection, self._frame_history)
