"""The rules against an independent implementation of docs/recipes.md, which works on plain dictionaries."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unglint.inference.defect import Defect
from unglint.inspection.recipe import Rule
from unglint.inspection.result import DefectSize, Finding
from unglint.inspection.rules import compute_tolerated_length_mm, evaluate_rules

CLASSES = ["crack", "pit"]
ZONES = ["seal", "rim"]
SIZE_KEYS = ["length_mm", "width_mm", "area_mm2"]
SEVERITY = ["accept", "rework", "no_decision", "reject"]

limits = st.sampled_from([0.5, 1.0, 2.0])
scope = {"classes": st.lists(st.sampled_from(CLASSES), min_size=1, unique=True), "zone": st.sampled_from(ZONES)}


@st.composite
def draw_rule(draw):
    verdict = draw(st.sampled_from(["reject", "rework", "accept"]))
    rule = draw(st.fixed_dictionaries({"verdict": st.just(verdict)}, optional=scope))
    keys = [f"max_{key}" for key in SIZE_KEYS]
    if verdict != "accept":
        keys = [*(f"min_{key}" for key in SIZE_KEYS), "min_count", "min_total_area_mm2", "closer_than_mm"]
    for key in draw(st.lists(st.sampled_from(keys), max_size=2, unique=True)):
        rule[key] = draw(st.integers(1, 3) if key == "min_count" else limits)
    return rule


def create_defect(class_name="pit", length_mm=1.0, pieces=((),), x_mm=0.0):
    """`pieces` lists the zones of each piece of the defect."""
    sizes = {"length_mm": length_mm, "width_mm": length_mm / 2, "area_mm2": length_mm**2 / 2}
    return {"class": class_name, "pieces": pieces, "x_mm": x_mm, **sizes}


rule_lists = st.lists(draw_rule(), max_size=4)
defects = st.builds(
    create_defect,
    st.sampled_from(CLASSES),
    st.sampled_from([0.25, 0.5, 1.0, 2.0, 4.0]),
    st.lists(st.sets(st.sampled_from(ZONES)), min_size=1, max_size=2),
    st.sampled_from([0.0, 1.0, 3.0, 20.0]),
)


def get_actual_verdict(rules, part, has_failure=False):
    findings = []
    for defect in part:
        partition = frozenset(map(frozenset, defect["pieces"]))
        size = DefectSize(defect["length_mm"], defect["width_mm"], defect["area_mm2"], 1.0, "mm")
        detection = Defect(defect["class"], 0.9, (0, 0, 9, 9))
        zones = frozenset().union(*partition)
        findings.append(Finding(detection, 0, "top", size, zones, (defect["x_mm"], 0.0), partition))
    failures = ["view 1 is dark"] if has_failure else []
    return evaluate_rules([Rule(**rule) for rule in rules], findings, failures).verdict.value


def is_in_scope(rule, defect, zones):
    return defect["class"] in rule.get("classes", CLASSES) and ("zone" not in rule or rule["zone"] in zones)


def does_fire(rule, part):
    selected = [
        defect
        for defect in part
        if any(is_in_scope(rule, defect, zones) for zones in defect["pieces"])
        and all(defect[key] >= rule.get(f"min_{key}", 0) for key in SIZE_KEYS)
    ]
    if "closer_than_mm" in rule:
        selected = [
            first
            for first in selected
            if any(
                abs(first["x_mm"] - second["x_mm"]) - (first["length_mm"] + second["length_mm"]) / 2
                < rule["closer_than_mm"]
                for second in selected
                if second is not first
            )
        ]
    total_area_mm2 = sum(defect["area_mm2"] for defect in selected)
    return len(selected) >= rule.get("min_count", 1) and total_area_mm2 >= rule.get("min_total_area_mm2", 0)


def is_piece_covered(rules, defect, zones):
    in_scope = [rule for rule in rules if is_in_scope(rule, defect, zones)]
    has_accept_rule = any(rule["verdict"] == "accept" for rule in in_scope)
    for rule in in_scope:
        is_about_several = rule.get("min_count", 1) > 1 or "min_total_area_mm2" in rule or "closer_than_mm" in rule
        if rule["verdict"] == "accept":
            is_covered = all(defect[key] <= rule.get(f"max_{key}", math.inf) for key in SIZE_KEYS)
        elif has_accept_rule:
            is_covered = not is_about_several and does_fire(rule, [defect])
        else:
            is_covered = "classes" in rule or not is_about_several
        if is_covered:
            return True
    return False


def get_expected_verdict(rules, part, has_failure):
    verdicts = {"no_decision" if has_failure else "accept"}
    verdicts |= {rule["verdict"] for rule in rules if does_fire(rule, part)}
    if not all(is_piece_covered(rules, defect, zones) for defect in part for zones in defect["pieces"]):
        verdicts.add("reject")
    return max(verdicts, key=SEVERITY.index)


@settings(max_examples=600)
@given(rule_lists, st.lists(defects, max_size=4), st.booleans())
def test_verdict_follows_the_documented_semantics(rules, part, has_failure):
    assert get_actual_verdict(rules, part, has_failure) == get_expected_verdict(rules, part, has_failure)


@settings(max_examples=200)
@given(rule_lists, st.lists(defects, max_size=3), defects)
def test_another_defect_never_improves_the_verdict(rules, part, defect):
    before = SEVERITY.index(get_actual_verdict(rules, part))
    assert SEVERITY.index(get_actual_verdict(rules, [*part, defect])) >= before


@settings(max_examples=300)
@given(rule_lists, st.lists(defects, max_size=3), defects)
def test_defect_below_the_tolerated_length_never_changes_the_verdict(rules, part, defect):
    tolerated_mm = compute_tolerated_length_mm([Rule(**rule) for rule in rules], [defect["class"]])
    if defect["length_mm"] < tolerated_mm:
        assert get_actual_verdict(rules, [*part, defect]) == get_actual_verdict(rules, part)


ACCEPT_SMALL = {"verdict": "accept", "max_length_mm": 1}
ACCEPT_IN_RIM = {"verdict": "accept", "zone": "rim"}


@pytest.mark.parametrize(
    ("rules", "defect", "expected"),
    [
        ([{"min_count": 5}], {}, "reject"),
        ([{"min_total_area_mm2": 50}], {}, "reject"),
        ([{"closer_than_mm": 1}], {}, "reject"),
        ([{"min_count": 5, "min_length_mm": 2}], {}, "reject"),
        ([{"min_count": 5}, {"verdict": "accept"}], {}, "accept"),
        ([{"min_count": 5, "classes": ["pit"]}], {}, "accept"),
        ([{"min_length_mm": 2}], {}, "accept"),
        ([{"zone": "seal"}], {}, "reject"),
        ([{"zone": "seal", "classes": ["pit"]}], {}, "reject"),
        ([{"zone": "seal", "verdict": "rework"}], {"pieces": [["seal"], []]}, "reject"),
        ([ACCEPT_IN_RIM], {"pieces": [["rim"]]}, "accept"),
        ([ACCEPT_IN_RIM], {"pieces": [["rim"], []]}, "reject"),
        ([ACCEPT_IN_RIM, {"zone": "seal", "min_length_mm": 2}], {"pieces": [["rim"], ["seal"]]}, "accept"),
        ([{"verdict": "accept"}, {"min_length_mm": 1}], {}, "reject"),
        ([{"verdict": "accept"}, {"verdict": "rework"}], {}, "rework"),
        ([ACCEPT_SMALL], {}, "accept"),
        ([ACCEPT_SMALL], {"length_mm": 1.1}, "reject"),
        ([ACCEPT_SMALL, {"classes": ["pit"], "min_count": 5}], {"length_mm": 3}, "reject"),
        ([ACCEPT_SMALL, {"verdict": "rework", "min_length_mm": 2}], {"length_mm": 3}, "rework"),
    ],
)
def test_defect_passes_only_where_a_rule_says_so(rules, defect, expected):
    assert get_actual_verdict(rules, [create_defect(**defect)]) == expected
