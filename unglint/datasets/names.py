"""Name normalisation, so that letter case, extra whitespace and Unicode composition do not affect matching."""

import unicodedata
from pathlib import Path

from unglint.files.images import IMAGE_SUFFIXES

LABEL_SUFFIXES = frozenset({".txt", ".xml", ".json"})


def normalise_text(text: str) -> str:
    """Convert `text` to NFC, strip it, and collapse each run of whitespace to one space."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def fold_name(text: str) -> str:
    """Return the normalised, case-folded form of `text`, for comparison."""
    return normalise_text(text).casefold()


def get_folded_stem(name: str) -> str:
    """Return the case-folded stem without label and image suffixes: `a` for a.jpg, labels/a.txt and a.jpg.txt."""
    stem = fold_name(name.replace("\\", "/").rpartition("/")[2])
    for suffixes in (LABEL_SUFFIXES, IMAGE_SUFFIXES):
        head, dot, tail = stem.rpartition(".")
        if dot + tail in suffixes:
            stem = head
    return stem.strip()


def get_directory_names(path: Path, root: Path) -> set[str]:
    """Return the case-folded names of the directories between `root` and the file `path`."""
    return {fold_name(name) for name in path.parent.parts[len(root.parts) :]}
