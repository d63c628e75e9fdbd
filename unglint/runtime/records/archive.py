"""Recipes, models and calibrations, stored under their hashes so that any verdict can be reproduced."""

import hashlib
import json
from pathlib import Path

from unglint.core.errors import InputError
from unglint.core.filesystem import write_atomically
from unglint.files.capture import is_capture, load_capture, save_capture
from unglint.inspection.recipe import Recipe

ARCHIVE_DIRECTORY_NAME = "archive"


class Archive:
    """The content-addressed store of one data directory. Adding the same content again changes nothing."""

    def __init__(self, data_directory: Path) -> None:
        self.directory = data_directory / ARCHIVE_DIRECTORY_NAME

    def add_content(self, content: bytes, suffix: str) -> str:
        """Store `content`, and return its SHA-256 digest."""
        digest = hashlib.sha256(content).hexdigest()
        if not (path := self.directory / f"{digest}{suffix}").exists():
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)
        return digest

    def _add_path(self, path: Path) -> str:
        """Store a file or a capture directory, and return its name in the archive."""
        if not is_capture(path):
            return self.add_content(path.read_bytes(), path.suffix.lower()) + path.suffix.lower()
        digest = hashlib.sha256()
        for file_path in sorted(filter(Path.is_file, path.rglob("*"))):
            digest.update(file_path.read_bytes())
        if not (archived_path := self.directory / digest.hexdigest()).exists():
            save_capture(load_capture(path), archived_path, self.directory)
        return archived_path.name

    def add_recipe(self, recipe: Recipe) -> str:
        """Store `recipe` as JSON, and return its digest.

        The JSON names the archived copy of every file that the recipe uses, so the digest covers those too.
        """
        text = json.dumps(recipe.model_dump(exclude_unset=True), default=self._add_path, indent=1)
        return self.add_content(text.encode(), ".json")

    def get_recipe_path(self, digest: str) -> Path:
        """Return the path of an archived recipe. Raises `InputError` if it is missing."""
        if not (path := self.directory / f"{digest}.json").is_file():
            raise InputError(f"{path}: the archived recipe is missing. Restore it, or give another recipe.")
        return path
