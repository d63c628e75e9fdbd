"""Static analysis of the shipped unit by systemd-analyze. `make test-systemd` runs the unit."""

import re
import subprocess
from pathlib import Path

import pytest

UNIT_PATH = Path(__file__).parents[2] / "systemd" / "unglint.service"


@pytest.fixture
def analyse_unit(tmp_path, find_program):
    def run_systemd_analyze(unit_text, *arguments):
        path = tmp_path / UNIT_PATH.name
        path.write_text(unit_text.replace("/opt/unglint/bin/unglint", find_program("true")))
        return subprocess.run([find_program("systemd-analyze"), *arguments, path], capture_output=True, text=True)

    return run_systemd_analyze


def test_unit_passes_verification_and_fails_it_with_a_misspelt_key(analyse_unit):
    process = analyse_unit(UNIT_PATH.read_text(), "verify", "--recursive-errors=no")
    assert process.returncode == 0, process.stderr
    misspelt_text = UNIT_PATH.read_text().replace("WatchdogSec", "WatchdogSecs")
    assert analyse_unit(misspelt_text, "verify", "--recursive-errors=no").returncode != 0


def test_exposure_score_does_not_exceed_three(analyse_unit):
    report = analyse_unit(UNIT_PATH.read_text(), "security", "--offline=true").stdout
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 3.0
