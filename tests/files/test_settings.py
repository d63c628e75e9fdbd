from pathlib import Path

import pytest
from pydantic import Field

from unglint.app.examples import write_example
from unglint.core.errors import InputError
from unglint.files.settings import RelativePath, Settings, validate_model
from unglint.inspection.recipe import load_recipe
from unglint.runtime.config import load_config

TEXT_VARIANTS = {
    "byte order mark": lambda text: "\ufeff" + text,
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "accents": lambda text: "# Pièce à contrôler, 2 µm\n" + text,
    "stray spaces": lambda text: text.replace('= "', '=   " ').replace("\n", " \t\n"),
    "letter case": lambda text: (
        text.replace('"simulated', '"Simulated').replace('"rework', '"REWORK').replace('"bundled', '"Bundled')
    ),
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_encoding_whitespace_and_case_variants_load_equally(tmp_path, variant):
    write_example(tmp_path)
    for load_settings, path in (
        (load_config, tmp_path / "station.toml"),
        (load_recipe, tmp_path / "recipes" / "cylinder.toml"),
    ):
        expected = load_settings(path)
        text = path.read_text()
        path.write_bytes(TEXT_VARIANTS[variant](text).encode())
        assert path.read_bytes() != text.encode() and load_settings(path) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('name = "pièce"'.encode("cp1252"), "not UTF-8"),
        ("number = 1".encode("utf-16"), "not UTF-8"),
        ("\nnumber =\xa01".encode(), r"line 2.*number =\\xa01"),
        (b"Number = 1", "Did you mean number"),
        (b'model = " "', "model is empty"),
        (b"format_version = 2", "Upgrade unglint"),
        (b"mm_per_px = nan", "mm_per_px"),
        (b"[[rules]]\nmin_length_mm = 1", "no scale"),
        (b'[[rules]]\nzone = "seal"', "names the zone seal"),
        (b'[capture]\nhardware_trigger = "line 1"\nexposures_us = [1, 2]', "takes one frame"),
        (b"#" * 4_000_001, "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_is_reported_with_its_path_and_cause(tmp_path, content, message):
    (path := tmp_path / "part.toml").write_bytes(content)
    with pytest.raises(InputError, match=f"part.toml.*{message}"):
        load_recipe(path)


class AliasedSettings(Settings):
    output_path: RelativePath = Field(alias="output")


def test_alias_is_the_only_external_key():
    assert validate_model(AliasedSettings, {"output": "a"}, "The form").model_dump() == {"output": Path("a")}
    with pytest.raises(InputError, match=r"The form has the unknown key output_path. Did you mean output\?"):
        validate_model(AliasedSettings, {"output_path": "a"}, "The form")


@pytest.mark.parametrize(("source", "expected"), [(Path("cell/a.toml"), "cell/b"), ("The host/port pair", "b")])
def test_relative_paths_resolve_only_against_a_file_source(source, expected):
    assert validate_model(AliasedSettings, {"output": "b"}, source).output_path == Path(expected)
