"""The manual says what the code does."""

import csv
import re
from pathlib import Path
from typing import get_args

import pytest

from unglint.files.settings import Settings
from unglint.inspection.recipe import Recipe
from unglint.runtime.config import StationConfig
from unglint.runtime.messages.registers import CommandBlock, StatusBlock
from unglint.runtime.plc.tables import format_error_table, format_register_table, format_tag_csv

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def test_the_plc_tables_are_those_that_the_code_generates():
    for table in (format_register_table(CommandBlock), format_register_table(StatusBlock), format_error_table()):
        assert table in PAGES[ROOT / "docs" / "plc.md"], f"docs/plc.md should have:\n{table}"


def test_the_tag_list_has_the_addresses_of_the_contract():
    tags = {
        row["tag"]: (row["plc_address"], row["bit"], row["type"])
        for row in csv.DictReader(format_tag_csv().splitlines())
    }
    assert (tags["cmd_clear_error"], tags["cmd_part_id"]) == (("40001", "8", "BOOL"), ("40004", "", "UDINT"))
    assert (tags["sts_results_valid"], tags["sts_result_recipe"]) == (("40101", "11", "BOOL"), ("40122", "", "UINT"))


def collect_setting_keys(annotation):
    """Return the TOML keys of a settings class and of all those nested in it."""
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        fields = annotation.model_fields
        nested_keys = (collect_setting_keys(field.annotation) for field in fields.values())
        return {field.alias or name for name, field in fields.items()}.union(*nested_keys)
    return set().union(*map(collect_setting_keys, get_args(annotation)))


@pytest.mark.parametrize(
    ("settings_class", "page_names"),
    [(StationConfig, ["station.md"]), (Recipe, ["recipes.md", "imaging.md", "detectors.md"])],
)
def test_every_setting_is_documented_as_code_on_its_pages(settings_class, page_names):
    text = "".join(PAGES[ROOT / "docs" / name] for name in page_names)
    code_spans = re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL)
    keys = collect_setting_keys(settings_class)
    assert len(keys) > 40
    assert keys - set(re.findall(r"\w+", " ".join(code_spans))) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / file).resolve() if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
