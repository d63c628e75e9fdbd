import json
import unicodedata
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from unglint.core.errors import InputError
from unglint.datasets.reader import read_dataset
from unglint.files.capture import Capture, Frame, Shot, format_image_stem, save_capture
from unglint.files.images import write_image

WIDTH = 80
HEIGHT = 40
BOX = (10, 8, 30, 20)
YOLO_LINE = "0 0.25 0.35 0.25 0.3\n"


def write_text_file(path, text="", encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))


def write_grey_image(path):
    write_image(path, np.full((HEIGHT, WIDTH), 120, np.uint8))


def create_mask(value=255):
    pixels = np.zeros((HEIGHT, WIDTH), np.uint8)
    pixels[8:20, 10:30] = value
    return pixels


def format_labelme(name, points=((30, 20), (10, 8)), shape_type="rectangle", **extra_fields):
    shape = {"label": name, "points": points, "shape_type": shape_type}
    return json.dumps(
        {"shapes": [shape], "imageWidth": WIDTH, "imageHeight": HEIGHT, **extra_fields}, ensure_ascii=False
    )


def format_voc(name, width=WIDTH):
    box = "<xmin>11</xmin><ymin>9</ymin>\n<xmax> 30 </xmax><ymax>20.0</ymax>"
    size = f"<size><width>{width}</width><height>{HEIGHT}</height></size>"
    element = f"<object><name>{name}</name><difficult>1</difficult><bndbox>{box}</bndbox></object>"
    return f'<?xml version="1.0"?>\n<annotation>{size}\n{element}</annotation>\n'


def format_coco(name, file, **overrides):
    instance = {"image_id": 7, "category_id": 3, "bbox": [10, 8, 20, 12], **overrides}
    content = {
        "images": [{"id": 7, "file_name": file}],
        "annotations": [instance],
        "categories": [{"id": 3, "name": name}],
    }
    return json.dumps(content, indent=1, ensure_ascii=False)


def create_label_files(label_format, name, stem):
    return {
        "yolo": {f"labels/{stem}.txt": YOLO_LINE, "classes.txt": f"{name}\nother\n"},
        "yolo-yaml": {f"labels/{stem}.txt": YOLO_LINE, "my set.yaml": f"nc: 1\nnames:\n  0: {name}\n"},
        "yolo-polygon": {f"labels/{stem}.txt": "0 .125 .2 .375 .3 .2 .5\n", "obj.names": name},
        "voc": {f"Annotations/{stem}.xml": format_voc(name)},
        "labelme": {f"images/{stem}.json": format_labelme(name)},
        "labelme-renamed": {"json/x.json": format_labelme(name, imagePath=f"..\\images\\{stem}.png")},
        "coco": {"annotations/all.json": format_coco(name, f"images/{stem}.png")},
        "coco-polygon": {"all.json": format_coco(name, stem + ".png", bbox=[], segmentation=[[10, 8, 30, 9, 20, 20]])},
    }[label_format]


def get_labels_by_file(dataset):
    return {
        sample.path.name: [(label.name, pytest.approx(label.box)) for label in sample.labels]
        for sample in dataset.samples
    }


@pytest.mark.parametrize("variant", ["clean", "bom", "crlf", "spaces", "capitals", "decomposed"])
@pytest.mark.parametrize(
    "label_format", ["yolo", "yolo-yaml", "yolo-polygon", "voc", "labelme", "labelme-renamed", "coco", "coco-polygon"]
)
def test_every_format_gives_the_same_box_however_it_was_saved(tmp_path, label_format, variant):
    write_grey_image(tmp_path / "images/pièce 1.png")
    name = "piqûre"
    stem = "pièce 1"
    if variant == "decomposed":
        name = unicodedata.normalize("NFD", name)
        stem = unicodedata.normalize("NFD", stem)
    elif variant == "spaces":
        name = f" {name}  "
        stem += " "
    elif variant == "capitals":
        stem = stem.upper()
    for file, text in create_label_files(label_format, name, stem).items():
        texts = {"bom": "\ufeff" + text, "crlf": text.replace("\n", "\r\n"), "spaces": f"\n{text} \n\n"}
        write_text_file(tmp_path / (file.upper() if variant == "capitals" else file), texts.get(variant, text))
    dataset = read_dataset(tmp_path)
    assert (get_labels_by_file(dataset), dataset.error_messages) == ({"pièce 1.png": [("piqûre", BOX)]}, ())


@pytest.mark.parametrize(
    ("image", "label", "value", "name"),
    [
        ("images/a.jpg", "masks/a.png", 255, "defect"),
        ("images/a.jpg", "labels/a.png", 255, "defect"),
        ("a.jpg", "a.png", 40, "defect"),
        ("a.png", "a_GT.bmp", 2, "class2"),
        ("test/crack/a.png", "ground_truth/crack/a_mask.png", 1, "crack"),
        ("images/a.png", "masks/a.jpg", 255, "defect"),
    ],
)
def test_masks_are_found_by_directory_or_name(tmp_path, image, label, value, name):
    write_grey_image(tmp_path / image)
    write_image(tmp_path / label, create_mask(value))
    assert list(get_labels_by_file(read_dataset(tmp_path)).values()) == [[(name, BOX)]]


def test_palette_mask_numbers_its_classes_and_drops_the_void_outline(tmp_path):
    write_grey_image(tmp_path / "a.png")
    pixels = create_mask(2)
    pixels[20, 10:30] = 255
    pixels[30:34, 50:55] = 1
    image = Image.fromarray(pixels)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0] + [224] * 759)
    image.save(tmp_path / "a_mask.png")
    assert get_labels_by_file(read_dataset(tmp_path)) == {"a.png": [("class1", (50, 30, 55, 34)), ("class2", BOX)]}


def test_mask_painted_black_on_a_transparent_layer_is_not_clean(tmp_path):
    write_grey_image(tmp_path / "a.png")
    Image.fromarray(np.dstack([create_mask(0)] * 3 + [create_mask()])).save(tmp_path / "a_mask.png")
    assert get_labels_by_file(read_dataset(tmp_path)) == {"a.png": [("defect", BOX)]}


def test_faint_patch_of_a_mask_is_retained_beside_a_bright_patch(tmp_path):
    write_grey_image(tmp_path / "a.png")
    pixels = create_mask(50)
    pixels[30:34, 50:55] = 255
    write_image(tmp_path / "a_mask.png", pixels)
    assert len(read_dataset(tmp_path).samples[0].labels) == 2


def test_inverted_mask_is_reported(tmp_path):
    write_grey_image(tmp_path / "a.png")
    write_image(tmp_path / "a_mask.png", 255 - create_mask())
    dataset = read_dataset(tmp_path)
    assert not dataset.samples
    assert "black where there is no defect" in dataset.error_messages[0]


@pytest.mark.parametrize(
    ("shape_type", "points", "box"),
    [("circle", [[20, 20], [23, 24]], (15, 15, 25, 25)), ("linestrip", [[5, 10], [40, 10]], (5, 8.5, 40, 11.5))],
)
def test_labelme_circles_and_lines_become_boxes(tmp_path, shape_type, points, box):
    write_grey_image(tmp_path / "a.png")
    write_text_file(tmp_path / "a.json", format_labelme("pit", points, shape_type))
    assert get_labels_by_file(read_dataset(tmp_path)) == {"a.png": [("pit", box)]}


@pytest.mark.parametrize(
    ("file", "text", "expected_message"),
    [
        ("a.txt", YOLO_LINE + "0 20 14 20 12\n", "line 2 has coordinates outside 0 to 1"),
        ("a.txt", "0 0,25 0,35 0,25 0,3\n", "line 1 is not a class number"),
        ("a.txt", "0 0.5 0.5 0.1\n", "3 coordinates"),
        ("a.txt", "0 nan 0.5 0.1 0.1\n", "outside 0 to 1"),
        ("a.txt", "0 0.5 0.5 0 0.1\n", "empty"),
        ("a.xml", format_voc("pit", width=160), "drawn on a 160x40 image"),
        ("a.xml", format_voc("pit")[:-20], "not valid XML"),
        ("a.xml", format_voc(""), "no class name"),
        ("a.json", format_labelme("pit", [[5, 5]], "point"), "is a point"),
        ("a.json", format_labelme("pit", [[100, 5], [120, 9]]), "outside the 80x40 image"),
        ("a.json", format_labelme("pit")[:-9], "not valid JSON"),
        ("all.json", format_coco("pit", "a.png", category_id=4), "category 4"),
    ],
)
def test_unusable_label_is_reported_and_its_image_is_excluded(tmp_path, file, text, expected_message):
    write_grey_image(tmp_path / "a.png")
    write_text_file(tmp_path / file, text)
    dataset = read_dataset(tmp_path, unlabelled_are_clean=True)
    (error_message,) = dataset.error_messages
    assert file in error_message
    assert expected_message in error_message
    assert not dataset.samples


def test_label_in_a_windows_code_page_reports_the_required_encoding(tmp_path):
    write_grey_image(tmp_path / "a.png")
    write_text_file(tmp_path / "a.json", format_labelme("piqûre"), "cp1252")
    assert "save it as UTF-8" in read_dataset(tmp_path).error_messages[0]


def test_damaged_coco_file_cannot_make_its_images_clean(tmp_path):
    write_grey_image(tmp_path / "a.png")
    write_text_file(tmp_path / "all.json", format_coco("pit", "a.png")[:-9])
    with pytest.raises(InputError, match=r"all\.json.*treated as clean"):
        read_dataset(tmp_path, unlabelled_are_clean=True)


def test_image_is_clean_only_when_declared_so(tmp_path):
    for name in ("empty.png", "listed.png", "Good/in_good.png", "unlabelled.png", "bad.png"):
        write_grey_image(tmp_path / name)
    write_text_file(tmp_path / "empty.txt")
    write_text_file(tmp_path / "groups.csv", "file,clean\nlisted.png,yes\nbad.png,no\n")
    dataset = read_dataset(tmp_path)
    assert get_labels_by_file(dataset) == {"empty.png": [], "listed.png": [], "in_good.png": []}
    assert dataset.unlabelled_paths == (str(tmp_path / "unlabelled.png"),)
    assert set(get_labels_by_file(read_dataset(tmp_path, True))) == {
        "empty.png",
        "listed.png",
        "in_good.png",
        "unlabelled.png",
    }


def test_defect_labelled_in_the_good_directory_is_a_contradiction(tmp_path):
    write_grey_image(tmp_path / "good/a.png")
    write_text_file(tmp_path / "good/a.txt", YOLO_LINE)
    dataset = read_dataset(tmp_path)
    assert not dataset.samples
    assert "declared clean" in dataset.error_messages[0]


def test_same_names_in_several_directories_get_separate_labels(tmp_path):
    for split, text in (("train", YOLO_LINE), ("val", "")):
        write_grey_image(tmp_path / f"images/{split}/1.png")
        write_text_file(tmp_path / f"labels/{split}/1.txt", text)
    assert {sample.path.parent.name: len(sample.labels) for sample in read_dataset(tmp_path).samples} == {
        "train": 1,
        "val": 0,
    }


def test_label_that_fits_two_images_excludes_both(tmp_path):
    for name in ("a.bmp", "a.png"):
        write_grey_image(tmp_path / name)
    write_text_file(tmp_path / "a.txt", YOLO_LINE)
    dataset = read_dataset(tmp_path, unlabelled_are_clean=True)
    assert not dataset.samples
    assert "could be for" in dataset.error_messages[0]


def test_same_box_exported_in_two_formats_and_spellings_counts_once(tmp_path):
    write_grey_image(tmp_path / "a.png")
    write_text_file(tmp_path / "a.json", format_labelme("Pit"))
    write_text_file(tmp_path / "a.xml", format_voc("pit"))
    assert get_labels_by_file(read_dataset(tmp_path)) == {"a.png": [("Pit", BOX)]}


@pytest.mark.parametrize(
    "text",
    [
        "file,part\na.png,Shaft 1\nb.png,shaft 1\nc.png,2\n",
        '\ufeffParts of May\r\n\r\nFile; Part \r\n"A.PNG"; shaft 1\r\nb;shaft 1\r\n;\r\nc.png;2\r\n',
    ],
)
def test_groups_file_joins_the_images_of_a_part(tmp_path, text):
    for name in "abc":
        write_grey_image(tmp_path / f"{name}.png")
    write_text_file(tmp_path / "groups.csv", text)
    assert [sample.part for sample in read_dataset(tmp_path, True).samples] == ["shaft 1", "shaft 1", "2"]


def write_capture_with_images(directory, name):
    frames = (Frame(np.zeros((HEIGHT, WIDTH), np.uint16), 4095),)
    save_capture(Capture((Shot(0, "top", frames), Shot(1, "top", frames)), "camera"), directory / "captures" / name)
    image_paths = [directory / "images" / f"{format_image_stem(name, f'view{view}_top')}.png" for view in (0, 1)]
    for path in image_paths:
        write_grey_image(path)
    return image_paths


def test_labels_drawn_on_exported_images_map_back_to_the_raw_frames(tmp_path):
    first_path, second_path = write_capture_with_images(tmp_path, "001")
    write_text_file(first_path.with_suffix(".json"), format_labelme("pit"))
    (tmp_path / "good").mkdir()
    second_path.rename(tmp_path / "good" / second_path.name)
    write_capture_with_images(tmp_path, "002")
    dataset = read_dataset(tmp_path)
    label_counts = {(sample.path, sample.shot): len(sample.labels) for sample in dataset.samples}
    assert label_counts == {(tmp_path / "captures/001", "view0_top"): 1, (tmp_path / "captures/001", "view1_top"): 0}
    assert len({sample.part for sample in dataset.samples}) == 1
    assert (len(dataset.unlabelled_paths), dataset.error_messages) == (2, ())


def test_separately_collected_sets_may_use_the_same_names(tmp_path):
    write_capture_with_images(tmp_path / "monday", "001")
    write_text_file(write_capture_with_images(tmp_path / "tuesday", "001")[0].with_suffix(".txt"), YOLO_LINE)
    assert [sample.path for sample in read_dataset(tmp_path).samples] == [tmp_path / "tuesday/captures/001"]


@pytest.mark.parametrize(
    ("name", "expected_counts"), [("neu-det", (1440, 0)), ("bsdata", (276, 306)), ("aluminium", (100, 0))]
)
def test_public_sets_are_read_completely(data_directory, name, expected_counts):
    dataset = read_dataset(data_directory / "labelled" / name)
    counts_by_cleanliness = Counter(not sample.labels for sample in dataset.samples)
    assert (
        (counts_by_cleanliness[False], counts_by_cleanliness[True]),
        dataset.error_messages,
        dataset.unlabelled_paths,
    ) == (
        expected_counts,
        (),
        (),
    )
