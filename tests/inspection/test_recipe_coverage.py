"""Complete recipes on images of a model that reports every bright 8 px cell as a pit."""

import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.marker_model import create_marked_image, write_marker_model
from unglint.core.errors import InputError
from unglint.files.capture import Capture, Frame, Shot
from unglint.inspection.blind_patches import compute_hidden_length_mm
from unglint.inspection.geometry import SurfaceGeometry, partition_box
from unglint.inspection.inspector import Inspector
from unglint.inspection.preprocessing import PreprocessedImage
from unglint.kernels.backend import CpuBackend

PIT_BOX = (40, 16, 48, 24)
TWO_VIEWS = "[capture]\nviews_deg = [0, 90]\n"
STITCH = TWO_VIEWS + "[stitch]\npositions_px = [[0, 0], [112, 0]]\n"
PIT_SEARCH = 'model = "bundled"\nmm_per_px = 0.1\nregion = [66, 0, 350, 288]\nsearches = [{ classes = ["pit"] }]\n'
OTHER_CLASSES = 'classes = ["bulge", "crack", "scratch"]'


@pytest.fixture
def load_inspector(tmp_path):
    write_marker_model(tmp_path / "pits.onnx")
    write_marker_model(tmp_path / "dents.onnx", "dent")

    def load_from_text(text):
        header = "" if text.startswith("model") else 'model = "pits.onnx"\nmm_per_px = 0.1\n'
        (tmp_path / "part.toml").write_text(header + text)
        return Inspector.from_file(tmp_path / "part.toml", CpuBackend())

    return load_from_text


def create_shot(boxes=(), view=0, camera="top", shape=(96, 128)):
    image = create_marked_image(boxes, shape)
    image[0, view] = 59  # identical frames would indicate a frozen camera
    return Shot(view, camera, (Frame(image, 253),))


def get_verdict(inspector, *shots, origin="file"):
    return inspector.inspect_capture(Capture(shots, origin)).verdict.value


@pytest.mark.parametrize(
    ("areas", "region", "expected"),
    [
        ([[0, 0, 64, 96]], None, "accept"),
        ([[0, 0, 42, 96]], None, "reject"),
        ([[0, 0, 44, 96], [44, 0, 128, 96]], None, "accept"),
        ([[0, 0, 42, 96], [46, 0, 128, 96]], None, "reject"),
        ([[0, 0, 44, 96]], [0, 0, 44, 96], "accept"),
        ([[0, 0, 10**9, 96]], None, "accept"),
    ],
)
def test_accept_zones_must_contain_the_entire_defect(load_inspector, areas, region, expected):
    text = f"region = {region}\n" if region else ""
    for index, area in enumerate(areas):
        text += f'[[zones]]\nname = "z{index}"\narea = {area}\n[[rules]]\nverdict = "accept"\nzone = "z{index}"\n'
    assert get_verdict(load_inspector(text), create_shot([PIT_BOX])) == expected


@pytest.mark.parametrize(("view", "camera", "expected"), [(0, "a", "accept"), (1, "a", "reject"), (0, "b", "reject")])
def test_zone_tolerates_only_in_its_listed_views_and_cameras(load_inspector, view, camera, expected):
    inspector = load_inspector(
        'zones = [{ name = "z", area = [0, 0, 128, 96], views = [0], cameras = ["a"] }]\n'
        'rules = [{ classes = ["pit"], zone = "z", min_length_mm = 5 }]\n'
        f"{TWO_VIEWS}[cameras.a]\n[cameras.b]\n"
    )
    shots = [
        create_shot([PIT_BOX] if (index, name) == (view, camera) else [], index, name)
        for index in (0, 1)
        for name in "ab"
    ]
    assert get_verdict(inspector, *shots) == expected


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=3, max_size=7), st.data())
def test_zone_membership_matches_opencv(vertices, data):
    polygon = np.array(vertices, float)
    x = data.draw(st.integers(0, 11))
    y = data.draw(st.integers(0, 11))
    distance = cv2.pointPolygonTest(polygon.astype(np.float32), (x + 0.5, y + 0.5), True)
    if abs(distance) > 1e-3:
        expected = {frozenset(["z"] if distance > 0 else [])}
        assert partition_box((x, y, x + 1, y + 1), [("z", polygon)], None) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("region = [0, 0, 1, 1]", "too small"),
        ("region = [0, 0, 128, 2]", "too small"),
        ("region = [[0, 0], [90, 90], [88, 90]]", "too small"),
        ("[cameras.top]\n[cameras.side]\nregion = [0, 0, 1, 1]", "camera side"),
        ('region = [0, 0, 64, 96]\nzones = [{ name = "z", area = [64, 0, 128, 96] }]', "zone z lies outside"),
        ('region = [[0, 0], [90, 0], [0, 90]]\nzones = [{ name = "z", area = [60, 60, 90, 90] }]', "zone z lies"),
        ('searches = [{ model = "dents.onnx" }]', "class pit of pits.onnx"),
        (PIT_SEARCH, "leave out the class bulge"),
        (PIT_SEARCH + "rules = [{ min_length_mm = 5 }]", "leave out"),
        (PIT_SEARCH + 'rules = [{ verdict = "accept", classes = ["bulge", "scratch"] }]', "class crack"),
        (PIT_SEARCH + 'rules = [{ verdict = "accept", max_length_mm = 1 }]', "leave out"),
        (PIT_SEARCH + 'rules = [{ verdict = "accept" }, { classes = ["crack"] }]', "could never fire"),
        (
            PIT_SEARCH
            + 'zones = [{ name = "z", area = [0, 0, 416, 70] }]\nrules = [{ verdict = "accept", zone = "z" }]',
            "leave out",
        ),
        ('model = "bundled"\n[cameras.top]\n[cameras.side]\nsearches = [{ classes = ["pit"] }]', "camera side"),
        ('rules = [{ verdict = "accept", min_length_mm = 1 }]', r"rules\[1\] has min_length_mm"),
        ('rules = [{ verdict = "accept", min_count = 2 }]', "has min_count"),
        ("rules = [{ max_length_mm = 1 }]", "has max_length_mm"),
        ('rules = [{ verdict = "accept", classes = ["pot"] }]', "Did you mean pit"),
        ('model = "pits.onnx"\nrules = [{ verdict = "accept", max_length_mm = 1 }]', "no scale"),
    ],
)
def test_recipe_with_an_unstated_gap_is_refused(load_inspector, text, expected):
    with pytest.raises(InputError, match=expected):
        load_inspector(text)


@pytest.mark.parametrize(
    ("text", "expected_classes"),
    [
        (PIT_SEARCH + f'rules = [{{ verdict = "accept", {OTHER_CLASSES} }}]', {"pit"}),
        ('searches = [{}, { model = "dents.onnx" }]', {"pit", "dent"}),
        ('[cameras.top]\n[cameras.side]\nsearches = [{ model = "dents.onnx" }]', {"pit", "dent"}),
        (
            PIT_SEARCH + 'zones = [{ name = "side", area = [0, 0, 416, 288], cameras = ["side"] }]\n'
            f'rules = [{{ verdict = "accept", zone = "side", {OTHER_CLASSES} }}]\n'
            "[cameras.side]\n[cameras.top]\nsearches = []",
            {"pit", "bulge", "crack", "scratch"},
        ),
    ],
)
def test_searches_load_when_every_class_is_searched_or_accepted(load_inspector, text, expected_classes):
    assert set(load_inspector(text).classes) == expected_classes


def test_archived_recipe_opens_although_it_would_be_refused_today(tmp_path):
    values = {
        "model": "bundled",
        "region": [0, 0, 1, 1],
        "searches": [{"classes": ["pit"]}],
        "zones": [{"name": "z", "area": [500, 0, 900, 288]}],
    }
    (tmp_path / "archived.json").write_text(json.dumps(values))
    assert Inspector.from_file(tmp_path / "archived.json", CpuBackend()).classes == ["pit"]


def test_zone_outside_the_image_prevents_an_accept(load_inspector):
    inspector = load_inspector('zones = [{ name = "z", area = [128, 0, 200, 96] }]')
    result = inspector.inspect_capture(Capture((create_shot(),), "file"))
    assert result.verdict == "no_decision" and "zone z" in result.reason
    assert get_verdict(inspector, create_shot([PIT_BOX])) == "reject"
    with pytest.raises(InputError, match="recipe 1, part: the zone z lies outside the 128x96 image"):
        inspector.warm_up(create_shot())


@pytest.mark.parametrize("origin", ["file", "camera", "simulated", "replayed"])
@pytest.mark.parametrize(
    ("text", "second_shot"), [(TWO_VIEWS, {"view": 1}), ("[cameras.top]\n[cameras.side]", {"camera": "side"})]
)
def test_part_needs_every_view_and_camera(load_inspector, origin, text, second_shot):
    inspector = load_inspector(text)
    assert get_verdict(inspector, create_shot(), origin=origin) == "no_decision"
    assert get_verdict(inspector, create_shot([PIT_BOX]), origin=origin) == "reject"
    assert get_verdict(inspector, create_shot(), create_shot(**second_shot), origin=origin) == "accept"
    assert inspector.inspect_shot(create_shot()).verdict == "accept"


def test_stitched_image_is_a_complete_part_but_a_single_tile_is_not(load_inspector):
    inspector = load_inspector(STITCH)
    assert get_verdict(inspector, create_shot(shape=(96, 240))) == "accept"
    assert get_verdict(inspector, create_shot()) == "no_decision"
    assert get_verdict(inspector, create_shot(shape=(96, 240)), origin="camera") == "no_decision"


def test_pages_of_a_file_are_stitched_before_the_zones_apply(load_inspector):
    rules = 'zones = [{ name = "z", area = [0, 0, 128, 96] }]\nrules = [{ verdict = "accept", zone = "z" }]\n'
    image = create_marked_image([(160, 16, 168, 24)], (96, 240))
    shots = [Shot(view, "top", (Frame(image[:, left : left + 128], 253),)) for view, left in enumerate((0, 112))]
    result = load_inspector(rules + STITCH).inspect_capture(Capture(tuple(shots), "file"))
    assert result.verdict == "reject"
    assert result.findings[0].defect.box[0] == pytest.approx(160, abs=2)


@pytest.mark.parametrize(
    ("text", "side_px", "boxes", "is_refused"),
    [
        ("", 10, [], True),
        ("rules = [{ min_length_mm = 2 }]", 10, [], False),
        ("rules = [{ min_length_mm = 2 }]", 16, [], True),  # its diagonal is 2.3 mm
        ("rules = [{ min_length_mm = 2 }]", 10, [PIT_BOX], True),  # the pit may continue under the patch
        ("rules = [{ min_length_mm = 2 }]\nmax_blind_mm = 1.7", 16, [], False),
        ("rules = [{ min_length_mm = 2, min_count = 2 }]", 10, [], True),
        ('rules = [{ verdict = "accept", max_length_mm = 2 }]', 10, [], False),
        ('rules = [{ verdict = "accept", max_length_mm = 1 }, { min_length_mm = 5 }]', 10, [], True),
        ('zones = [{ name = "z", area = [0, 0, 9, 9] }]\nrules = [{ zone = "z", min_length_mm = 2 }]', 10, [], True),
    ],
)
def test_blind_patch_must_not_hide_a_defect_that_would_not_pass(load_inspector, text, side_px, boxes, is_refused):
    blind = np.zeros((96, 128), bool)
    blind[16 : 16 + side_px, 48 : 48 + side_px] = True
    _, failure = (
        load_inspector(text)
        .get_pipeline("top")
        .inspect_image(0, PreprocessedImage(create_marked_image(boxes), blind), None)
    )
    assert (failure is not None) == is_refused
    assert failure is None or "blind patch" in failure


def test_blind_patch_hides_more_where_a_cylinder_curves_away():
    surface = SurfaceGeometry(shape="cylinder", axis_px=(0, 0), radius_mm=10)
    patch = (50, 0, 100, 0)  # from 30 to 90 degrees
    assert compute_hidden_length_mm(patch, [], 0.1, surface) == pytest.approx(10 * np.pi / 3)
