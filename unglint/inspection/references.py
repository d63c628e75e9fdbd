"""The reference images by which a part is located."""

from collections import defaultdict
from pathlib import Path

from unglint.core.errors import InputError
from unglint.files.capture import Shot, is_capture, load_capture
from unglint.inspection.preprocessing import Preprocessor
from unglint.kernels.registration.locate import Reference


class ReferenceSet:
    """The contents of a `locate.reference` file. Only the constructor reads the file."""

    def __init__(self, path: Path, preprocessor: Preprocessor, view_count: int, camera: str | None) -> None:
        """Load the references of `camera`, or of every camera in the file if `camera` is None."""
        self._path = path
        self._view_count = view_count
        self._is_capture = is_capture(path)
        shots_by_key: dict[str | None, list[Shot]] = defaultdict(list)
        for shot in load_capture(path).shots:
            if not self._is_capture or camera in (None, shot.camera):
                shots_by_key[self._get_key(shot.camera)].append(shot)
        self._references: dict[str | None, list[Reference]] = {}
        self._errors: dict[str | None, InputError] = {}
        for key, shots in shots_by_key.items():
            try:
                self._references[key] = [self._create_reference(shot, preprocessor) for shot in shots]
            except InputError as error:
                # The recipe may never use this camera, so `get_references` raises the error if it does.
                self._errors[key] = error.with_traceback(None)

    def _get_key(self, camera: str) -> str | None:
        """Return None for an image file, whose pages apply to every camera."""
        return camera if self._is_capture else None

    def _create_reference(self, shot: Shot, preprocessor: Preprocessor) -> Reference:
        return Reference(preprocessor.fuse_shot_linear(shot).intensity if self._is_capture else shot.frames[0].pixels)

    def get_references(self, camera: str) -> list[Reference]:
        """Return the references of `camera`: one for all views, or one per view.

        Raises:
            InputError: The file has another number of views from `camera`, or one of them is unusable.
        """
        key = self._get_key(camera)
        if key in self._errors:
            raise self._errors[key].with_traceback(None)
        references = self._references.get(key, [])
        if len(references) not in (1, self._view_count):
            raise InputError(
                f'locate.reference {self._path} has {len(references)} views from camera "{camera}", but the recipe '
                f"has {self._view_count}. Give one view, or one for each of capture.views_deg."
            )
        return references
