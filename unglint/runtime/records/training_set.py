"""Export of marked records to a training set, whose labels follow each record's latest mark."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from unglint.datasets.names import fold_name, get_folded_stem
from unglint.datasets.review import REVIEW_SUFFIX, Review, read_review, write_review
from unglint.datasets.sample import Label
from unglint.files.capture import format_image_stem, format_shot_name, is_capture, load_capture, read_first_frame_paths
from unglint.files.images import read_image
from unglint.inspection.labelling import add_to_dataset, index_set_files, withdraw_model_label, write_model_label
from unglint.inspection.preprocessing import Preprocessor
from unglint.inspection.recipe import Recipe, load_recipe
from unglint.kernels.backend import CpuBackend
from unglint.runtime.records.archive import Archive
from unglint.runtime.records.image_store import get_image_directory
from unglint.runtime.records.part_record import PartRecord


def _compute_record_id(record: PartRecord) -> str:
    identity = f"{record['serial']} {record['part_id']} {record['triggered_at']}"
    return hashlib.sha256(identity.encode()).hexdigest()[:12]


def _is_known_bad(record: PartRecord, recipe: Recipe) -> bool:
    return bool(record["challenge"]) and record["part_id"] not in recipe.good_challenge_ids


def _is_defective(record: PartRecord, recipe: Recipe) -> bool:
    """Return whether the mark, or the part's role as a known bad challenge part, implies a defect."""
    if _is_known_bad(record, recipe):
        return True
    if record["judged"] == "accept":
        return bool(record["mark"] == "wrong")
    return bool(record["mark"] == "right" and record["judged"] != "no_decision")


def _are_boxes_confirmed(record: PartRecord, recipe: Recipe) -> bool:
    """Return whether the recorded boxes are the part's complete labels."""
    if record["mark"] != "right" or "no_decision" in (record["verdict"], record["judged"]):
        return False
    # A challenge part's verdict is always reject, so "right" does not confirm a misjudgement by the model.
    if record["challenge"] and _is_known_bad(record, recipe) == (record["judged"] == "accept"):
        return False
    # A defect in two views is recorded once, and a stitched image's boxes fit none of its tiles.
    cameras = {view["camera"] for view in [*record["details"].get("views", ()), *record["defects"]]} or {""}
    settings = [recipe.get_camera_settings(camera) for camera in cameras]
    return not any(setting.stitch or (setting.surface and record["defects"]) for setting in settings)


def _get_model_labels(record: PartRecord, name: str) -> dict[str, list[Label]]:
    """Return the recorded boxes by case-folded image stem."""
    labels = defaultdict(list)
    for defect in record["defects"]:
        stem = fold_name(format_image_stem(name, format_shot_name(defect["view"], defect["camera"])))
        left, top, right, bottom = defect["box"]
        labels[stem].append(Label(defect["class"], (left, top, right, bottom)))
    return labels


def _have_different_frames(first_directory: Path, second_directory: Path) -> bool:
    """Return whether both captures exist and their first frames differ."""
    directories = (first_directory, second_directory)
    if not all(map(is_capture, directories)):
        return False
    frames = [read_image(next(iter(read_first_frame_paths(directory).values()))) for directory in directories]
    return not np.array_equal(frames[0], frames[1])


def _get_review_path(set_directory: Path, name: str) -> Path:
    return set_directory / "images" / f"{name}{REVIEW_SUFFIX}"


def _select_name(set_directory: Path, record: PartRecord, source_directory: Path) -> tuple[str, Review | None]:
    """Return the record's name in the set and its existing review.

    The name has the record ID appended if another station's record has the same number.
    """
    record_id = _compute_record_id(record)
    short_name = f"record{record['serial']}"
    long_name = f"{short_name}-{record_id}"
    if (path := _get_review_path(set_directory, long_name)).exists():
        return long_name, read_review(path)
    path = _get_review_path(set_directory, short_name)
    review = read_review(path) if path.exists() else None
    if review and review.record_id:
        is_name_taken = review.record_id != record_id
    else:
        is_name_taken = _have_different_frames(source_directory, set_directory / "captures" / short_name)
    return (long_name, None) if is_name_taken else (short_name, review)


def _withdraw_labels(paths: Sequence[Path], labels: dict[str, list[Label]]) -> str:
    """Withdraw the model's labels among one part's files, and describe the result."""
    label_paths = [path for path in paths if path.suffix.lower() != ".png"]
    retained_paths = [
        path for path in label_paths if not withdraw_model_label(path, labels[get_folded_stem(path.name)])
    ]
    outcome = "labels withdrawn; to label" if len(retained_paths) < len(label_paths) else "to label"
    if retained_paths:
        outcome += f"; kept the manual labels in {', '.join(path.name for path in retained_paths)}"
    return outcome


def _write_labels(paths: Sequence[Path], labels: dict[str, list[Label]], stems: set[str]) -> str:
    """Write the model's labels beside one part's images, unless the part has label files or masks already."""
    image_paths = {get_folded_stem(path.name): path for path in paths if path.suffix.lower() == ".png"}
    if len(image_paths) < len(paths) or (stems and not image_paths.keys() <= stems):
        return "kept its existing labels"
    for stem, path in image_paths.items():
        write_model_label(path, labels[stem])
    return "model-labelled"


def _export_record(
    record: PartRecord, recipe: Recipe, source_directory: Path, set_directory: Path, set_files: dict[str, list[Path]]
) -> str:
    name, previous_review = _select_name(set_directory, record, source_directory)
    capture_directory = set_directory / "captures" / name
    has_frames = is_capture(source_directory)
    paths = set_files.get(name, [])
    # A set without review files does not say which station a record came from, and only the frames can tell.
    # Without them labels are still withdrawn, which is safe for any part, but never confirmed.
    is_verified = has_frames or bool(previous_review and previous_review.record_id)
    is_confirmed = _are_boxes_confirmed(record, recipe)
    if not is_verified and (is_confirmed or not (paths or capture_directory.exists())):
        return "its frames were not kept"
    review = Review(
        record_id=_compute_record_id(record) if is_verified else "",
        defective=_is_defective(record, recipe),
        model_labelled=is_confirmed,
    )
    labels = _get_model_labels(record, name)
    needs_frames = has_frames and not capture_directory.exists()
    if review == previous_review and not needs_frames:
        return "exported before" if is_confirmed else _withdraw_labels(paths, labels)
    # If the export is interrupted, this review keeps the part from training as clean.
    review_path = _get_review_path(set_directory, name)
    write_review(review_path, review.model_copy(update={"defective": True, "model_labelled": False}))
    if needs_frames:
        capture = load_capture(source_directory)
        cameras = {shot.camera for shot in capture.shots}
        preprocessors = {
            camera: Preprocessor(recipe.get_camera_settings(camera).imaging, CpuBackend()) for camera in cameras
        }
        paths = sorted({*paths, *add_to_dataset(set_directory, name, capture, preprocessors)})
    if is_confirmed:
        shots = read_first_frame_paths(capture_directory) if is_capture(capture_directory) else {}
        outcome = _write_labels(paths, labels, {fold_name(format_image_stem(name, shot)) for shot in shots})
    else:
        outcome = _withdraw_labels(paths, labels)
    write_review(review_path, review)
    return outcome


def export_training(
    data_directory: Path, records: Iterable[PartRecord], set_directory: Path
) -> Iterator[tuple[PartRecord, str]]:
    """Add or update each marked record in a training set, and yield it with a description of the outcome.

    A confirmed verdict brings the model's boxes. Any other record is left to label, and boxes that an earlier
    export wrote for it are withdrawn. Manual labels are never changed.
    """
    get_recipe = cache(lambda digest: load_recipe(Archive(data_directory).get_recipe_path(digest)))
    set_files = index_set_files(set_directory)
    for record in records:
        source_directory = get_image_directory(data_directory, record["serial"], "capture")
        if not record["recipe_sha256"]:  # `unglint capture --plc` records parts without archiving a recipe
            yield record, "it was collected, not inspected"
            continue
        recipe = get_recipe(record["recipe_sha256"])
        yield record, _export_record(record, recipe, source_directory, set_directory, set_files)
