import pytest

from unglint.inference.defect import Defect
from unglint.inspection.recipe import Rule
from unglint.inspection.result import DefectSize, Finding
from unglint.inspection.rules import deduplicate_findings, evaluate_rules


def create_finding(label="pit", length=1.0, position_mm=(0, 0), view=0, zones=(), score=0.9, camera="top"):
    size = DefectSize(length, length / 2, length**2 / 2, 3 * length, "mm")
    return Finding(Defect(label, score, (0, 0, 9, 9)), view, camera, size, frozenset(zones), position_mm)


def get_verdict(rule, *findings, failures=()):
    return evaluate_rules([Rule(**rule)], findings, failures).verdict.value


@pytest.mark.parametrize(
    ("rule", "passing_findings", "failing_findings"),
    [
        ({"min_length_mm": 2}, [create_finding(length=1.9)], [create_finding(length=2)]),
        ({"min_width_mm": 1}, [create_finding(length=1.9)], [create_finding(length=2)]),
        ({"min_area_mm2": 2}, [create_finding(length=1.9)], [create_finding(length=2)]),
        (
            {"zone": "seal", "min_length_mm": 2},
            [create_finding(zones=["seal"])],
            [create_finding(length=2, zones=["seal"])],
        ),
        ({"classes": ["pit"], "min_count": 3}, [create_finding()] * 2, [create_finding()] * 3),
        ({"classes": ["pit"], "min_total_area_mm2": 1.2}, [create_finding()] * 2, [create_finding()] * 3),
        (
            {"classes": ["pit"], "closer_than_mm": 2},
            [create_finding(), create_finding(position_mm=(3.1, 0))],
            [create_finding(), create_finding(position_mm=(0, 2.9))],
        ),
        ({"classes": ["pit"], "min_length_mm": 5}, [create_finding()], [create_finding("crack", 0.1)]),
    ],
)
def test_rule_fires_at_its_limit(rule, passing_findings, failing_findings):
    assert (get_verdict(rule, *passing_findings), get_verdict(rule, *failing_findings)) == ("accept", "reject")


def test_verdict_precedence_is_reject_then_no_decision_then_rework():
    assert get_verdict({}, create_finding(), failures=["view 1 is dark"]) == "reject"
    assert get_verdict({"verdict": "rework"}, create_finding(), failures=["view 1 is dark"]) == "no_decision"
    assert get_verdict({"verdict": "rework"}, create_finding()) == "rework"
    assert get_verdict({}, failures=["view 1 is dark"]) == "no_decision"


def test_reason_names_the_defect_that_fired_and_lists_it_first():
    result = evaluate_rules(
        [Rule(zone="seal"), Rule(verdict="accept")],
        [create_finding(length=3), create_finding(length=0.8, zones=["seal"])],
        [],
    )
    assert (result.reason, [finding.size.length for finding in result.findings]) == (
        "pit 0.8 mm in zone seal",
        [0.8, 3],
    )


def test_defect_in_two_views_counts_once_at_its_larger_size():
    first = create_finding(position_mm=(10, 0, 5), zones=["a"])
    second = create_finding("pit", 1.4, (10.3, 0, 5), 1, ["b"], score=0.5)
    (merged,) = deduplicate_findings([second, first])
    assert (merged.view, merged.size.length, merged.zones) == (0, 1.4, {"a", "b"})
    assert get_verdict({"classes": ["pit"], "min_count": 2}, first, second) == "accept"


@pytest.mark.parametrize(
    "other",
    [
        create_finding(position_mm=(10.2, 0, 5)),
        create_finding(position_mm=(10, 3, 5), view=1),
        create_finding("crack", position_mm=(10, 0, 5), view=1),
        create_finding(position_mm=(10, 0, 5), view=1, camera="side"),
    ],
)
def test_distinct_defects_are_never_merged(other):
    assert len(deduplicate_findings([create_finding(position_mm=(10, 0, 5)), other])) == 2


def test_views_are_not_compared_without_the_parts_surface():
    rule = {"classes": ["pit"], "closer_than_mm": 2}
    assert len(deduplicate_findings([create_finding(), create_finding(view=1)])) == 2
    assert get_verdict(rule, create_finding(), create_finding(view=1)) == "accept"
    assert (
        get_verdict(rule, create_finding(position_mm=(0, 0, 0)), create_finding(position_mm=(2, 0, 0), view=1))
        == "reject"
    )
