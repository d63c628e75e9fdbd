"""Review files, which state what a station's mark implies about a part in a training set."""

from pathlib import Path

from pydantic import Field

from unglint.files.settings import FormatVersion, Settings, read_json, validate_model, write_json

REVIEW_SUFFIX = ".review"
"""The content is JSON, but labelling tools would open a `.json` file as a label."""


class Review(Settings):
    """The state of one exported record. The aliases are the stored keys."""

    format_version: FormatVersion = Field(default=1, alias="format_version")
    record_id: str = Field(alias="record_id")
    """Distinguishes records of different stations that have the same number. Empty if it could not be verified."""
    defective: bool = Field(alias="defective")
    """If True, no image of the part is clean until a defect is labelled in one of them."""
    model_labelled: bool = Field(alias="model_labelled")


def read_review(path: Path) -> Review:
    """Read a review file, raising InputError if it is invalid."""
    return validate_model(Review, read_json(path), path)


def write_review(path: Path, review: Review) -> None:
    """Write a review file atomically."""
    write_json(path, review)


def get_capture_name(image_stem: str) -> str:
    """Return the capture name in a stem such as `record5_view0_top`."""
    return image_stem.partition("_view")[0]
