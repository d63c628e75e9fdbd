"""The alarm thresholds, and the grid of defect positions."""

from collections import defaultdict

import pytest

from unglint.runtime.config import ScreenSettings
from unglint.runtime.telemetry.alarms import detect_alarms
from unglint.runtime.telemetry.trends import PartSummary, count_defects_by_cell

SETTINGS = ScreenSettings(alarm_run=3, alarm_drift=0.15)
BASELINE = {("top", "brightness"): 100.0}


def create_part(verdict="accept", brightness=100.0, boxes=()):
    details = {
        "views": [{"camera": "top", "view": 0, "width": 1200, "height": 800}],
        "figures": {"top": {"brightness": brightness}},
    }
    defects = [{"class": "crack", "camera": "top", "view": 0, "box": box} for box in boxes]
    return PartSummary.from_record(defaultdict(str, verdict=verdict, details=details, defects=defects))


@pytest.mark.parametrize(
    ("verdicts", "expected_names"),
    [
        (["reject", "reject"], []),
        (["accept", "reject", "rework", "no_decision"], ["run"]),
        (["reject", "reject", "reject", "accept"], []),
    ],
)
def test_run_alarm_needs_consecutive_parts_that_were_not_accepted(verdicts, expected_names):
    assert list(detect_alarms([create_part(verdict) for verdict in verdicts], {}, SETTINGS)) == expected_names


@pytest.mark.parametrize(
    ("brightnesses", "expected_names"),
    [
        ([84] * 10, ["brightness"]),
        ([86] * 10, []),
        ([116] * 10, ["brightness"]),
        ([100] * 6 + [10] * 4, []),
        ([10] * 20 + [100] * 10, []),
    ],
)
def test_drift_alarm_compares_the_median_of_the_last_ten_parts_with_the_baseline(brightnesses, expected_names):
    parts = [create_part(brightness=brightness) for brightness in brightnesses]
    assert list(detect_alarms(parts, BASELINE, SETTINGS)) == expected_names
    assert detect_alarms(parts, {}, SETTINGS) == {}


def test_defect_is_counted_in_the_cell_of_its_centre():
    part = create_part(boxes=[[0, 0, 500, 300], [240, 140, 260, 160], [1200, 800, 1200, 800]])
    assert count_defects_by_cell([part]) == {("top", 0): {(2, 1): 2, (11, 7): 1}}
