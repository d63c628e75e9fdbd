import pytest

from unglint.core.errors import InputError
from unglint.inspection.inspector import Inspector
from unglint.kernels.backend import CpuBackend

ZONE = 'name = "seal", area = [0, 0, 9, 9]'


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("capture.views_deg = [0, 90, 90]", "capture.views_deg", "90"),
        ("cameras.side.exposures_us = [500, 500]", "cameras.side.exposures_us", "500"),
        ("capture.angles_deg = [10, 70, 190]", "capture.angles_deg", "190"),
        ("capture.angles_deg = [10, 70]", "capture.angles_deg", "[10, 70]"),
        ("region = [1, 2, 3]", "region", "[1, 2, 3]"),
        ("region = [5, 0, 5, 9]", "region", "[5, 0, 5, 9]"),
        ("region = [[0, 0], [7, 7]]", "region", "[7.0, 7.0]"),
        ('mm_per_px = 1\nsurface = { shape = "cylinder", axis_px = [0, 0] }', "radius_mm", "cylinder"),
        ("rules = [{}, { min_length_mm = 1 }]", "rules[2]", "mm_per_px"),
        ("cameras.side.max_blind_mm = 1", "max_blind_mm", '"side"'),
        ("mm_per_px = 0.25\nscale_from_calibration = true", "scale_from_calibration", "0.25"),
        ("rules = [{ max_length_mm = 1.5 }]", "rules[1]", "max_length_mm = 1.5"),
        ('capture = { hardware_trigger = "Line1", views_deg = [0, 1, 2] }', "capture.hardware_trigger", "3 frames"),
        ("capture.views_deg = [0, 1, 2]\nstitch.positions_px = [[0, 0], [9, 0]]", "capture.views_deg", "2 stitch"),
        (f"zones = [{{ {ZONE}, views = [0, 4] }}]", "seal", "views = [0, 4]"),
        (f'zones = [{{ {ZONE}, cameras = ["side"] }}]', "seal", "[cameras.side]"),
        ("[cameras.side]", "model", '"side"'),
        ('model = "bundled"\nimaging.steps = ["median"]', "[imaging]", "log+median"),
        ('model = "bundled"\nsearches = [{ classes = ["rust"] }]', "searches.classes", "rust"),
        ('model = "bundled"\nrules = [{}, { classes = ["rust"] }]', "rules[2].classes", "rust"),
        ('model = "bundled"\nclass_numbers = { rust = 1 }', "class_numbers", "rust"),
    ],
)
def test_invalid_recipe_error_names_file_key_and_value(tmp_path, text, key, value):
    path = tmp_path / "part.toml"
    path.write_text(text)
    with pytest.raises(InputError) as error:
        Inspector.from_file(path, CpuBackend())
    assert str(error.value).startswith(str(path))
    message = str(error.value).removeprefix(str(path))
    assert key in message
    assert value in message
