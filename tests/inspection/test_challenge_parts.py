import json

import pytest

from unglint.core.errors import InputError
from unglint.inference.defect import Defect
from unglint.inspection.inspector import Inspector
from unglint.inspection.recipe import load_recipe
from unglint.inspection.result import DefectSize, Finding
from unglint.inspection.rules import explain_challenge_miss
from unglint.kernels.backend import CpuBackend
from unglint.runtime.records.archive import Archive

RECIPE = """
model = "bundled"
mm_per_px = 0.1
good_challenge_ids = [1]
zones = [{ name = "notch", area = [0, 0, 50, 50] }, { name = "rim", area = [50, 0, 99, 50] }]
rules = [{ classes = ["crack"], min_length_mm = 1 }, { classes = ["pit"], verdict = "rework" }]
bad_challenge_parts = [
  { part_id = 7, class = "crack", zone = "notch" },
  { part_id = 8, class = "crack", zone = "notch" },
  { part_id = 8, class = "pit", zone = "rim" },
  { part_id = 9, class = "pit", zone = "rim" },
]
"""


def write_recipe(directory, text=RECIPE):
    path = directory / "part.toml"
    path.write_text(text)
    return path


def create_finding(class_name, zone, length_mm=2.0):
    size = DefectSize(length_mm, 0.1, 0.1 * length_mm, 2 * length_mm, "mm")
    return Finding(Defect(class_name, 0.9, (0, 0, 5, 5)), 0, "top", size, frozenset([zone]))


@pytest.mark.parametrize(
    ("part_id", "defects", "expected"),
    [
        (7, [("crack", "notch")], None),
        (9, [("pit", "rim")], None),
        (8, [("crack", "notch"), ("pit", "rim")], None),
        (99, [], None),
        (7, [], "no crack was found in zone notch"),
        (7, [("crack", "rim"), ("pit", "notch")], "no crack was found in zone notch"),
        (8, [("crack", "notch")], "no pit was found in zone rim"),
        (7, [("crack", "notch", 0.5), ("crack", "rim", 5)], "no rule fired on the crack in zone notch"),
    ],
)
def test_only_the_known_defects_pass_a_challenge(tmp_path, part_id, defects, expected):
    recipe = load_recipe(write_recipe(tmp_path))
    assert explain_challenge_miss(recipe, part_id, [create_finding(*defect) for defect in defects]) == expected


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('part_id = 7, class = "crak", zone = "notch"', r"bad_challenge_parts\[1\] .* crak"),
        ('part_id = 7, class = "crack", zone = "nothc"', "bad_challenge_parts .* nothc"),
        ('part_id = 7, class = "crack"', r"bad_challenge_parts\[1\].zone"),
        ('part_id = 7, class_name = "crack", zone = "notch"', r"bad_challenge_parts\[1\] .* class_name"),
        ('part_id = 7, class = "crack", zone = "notch", view = 1', r"bad_challenge_parts\[1\] .* view"),
        ('part_id = 1, class = "crack", zone = "notch"', "good_challenge_ids"),
        ('part_id = -1, class = "crack", zone = "notch"', "part_id is -1"),
        ('part_id = 4294967296, class = "crack", zone = "notch"', "part_id is 4294967296"),
    ],
)
def test_invalid_challenge_table_is_refused(tmp_path, table, expected):
    path = write_recipe(tmp_path, RECIPE.replace('part_id = 7, class = "crack", zone = "notch"', table))
    with pytest.raises(InputError, match=expected):
        Inspector.from_file(path, CpuBackend())


def test_archived_recipe_keeps_its_challenge_tables(tmp_path):
    recipe = load_recipe(write_recipe(tmp_path))
    archive = Archive(tmp_path)
    path = archive.get_recipe_path(archive.add_recipe(recipe))
    assert json.loads(path.read_text())["bad_challenge_parts"][0] == {"part_id": 7, "class": "crack", "zone": "notch"}
    assert load_recipe(path).bad_challenge_parts == recipe.bad_challenge_parts
