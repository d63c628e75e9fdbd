"""Pure functions that derive a verdict from findings."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unglint.core.arrays import Array
from unglint.inspection.recipe import Recipe, Rule
from unglint.inspection.result import DefectSize, Finding, InspectionResult, Verdict

_MIN_MERGE_DISTANCE_MM = 0.5


def _group_by_coordinate_system(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Group findings whose positions are comparable: by camera if they are on the part, and otherwise by image.

    A finding without a position forms a group by itself.
    """
    groups: dict[object, list[Finding]] = defaultdict(list)
    for index, finding in enumerate(findings):
        key: object = index
        if finding.position_mm:
            is_on_part = len(finding.position_mm) == 3
            key = (finding.camera, None if is_on_part else finding.view)
        groups[key].append(finding)
    return list(groups.values())


def _compute_distances(positions: Array, position: Array) -> Array:
    """Return the distance from each of (axes, n) `positions` to `position`."""
    return np.asarray(np.sqrt(np.square(positions - position[:, None]).sum(axis=0)))


def _stack_positions_and_lengths(findings: Sequence[Finding]) -> tuple[Array, Array]:
    """Return (axes, n) positions and (n,) lengths."""
    positions = np.array([finding.position_mm for finding in findings]).T.copy()
    return positions, np.array([finding.size.length for finding in findings])


def _merge_findings(original: Finding, duplicate: Finding) -> Finding:
    size = DefectSize(
        max(original.size.length, duplicate.size.length),
        max(original.size.width, duplicate.size.width),
        max(original.size.area, duplicate.size.area),
        max(original.size.perimeter, duplicate.size.perimeter),
        "mm",
    )
    zone_partition = original.get_zone_partition() | duplicate.get_zone_partition()
    return replace(original, size=size, zones=original.zones | duplicate.zones, zone_partition=zone_partition)


def _deduplicate_group(findings: list[Finding]) -> list[Finding]:
    """Merge each finding into the nearest earlier finding of its class that is close and is from other views."""
    if len({finding.view for finding in findings}) == 1:
        return findings
    positions, lengths = _stack_positions_and_lengths(findings)
    unique_findings: dict[int, Finding] = {}
    merged_views: dict[int, set[int]] = {}
    for index, finding in enumerate(findings):
        distances = _compute_distances(positions[:, :index], positions[:, index])
        max_distances = np.maximum(_MIN_MERGE_DISTANCE_MM, np.minimum(lengths[:index], lengths[index]) / 2)
        neighbour_indices = np.flatnonzero(distances <= max_distances)
        for neighbour_index in neighbour_indices[np.argsort(distances[neighbour_indices])].tolist():
            if (
                neighbour_index in unique_findings
                and finding.view not in merged_views[neighbour_index]
                and unique_findings[neighbour_index].defect.label == finding.defect.label
            ):
                unique_findings[neighbour_index] = _merge_findings(unique_findings[neighbour_index], finding)
                merged_views[neighbour_index].add(finding.view)
                break
        else:
            unique_findings[index] = finding
            merged_views[index] = {finding.view}
    return list(unique_findings.values())


def deduplicate_findings(findings: Sequence[Finding]) -> list[Finding]:
    """Merge the findings of one defect in several views, retaining the maximum of each size and every zone."""
    sorted_findings = sorted(findings, key=lambda finding: -finding.defect.score)
    return [finding for group in _group_by_coordinate_system(sorted_findings) for finding in _deduplicate_group(group)]


def _is_selected(rule: Rule, finding: Finding) -> bool:
    size = finding.size
    return (
        rule.applies_to_class(finding.defect.label)
        and (rule.zone is None or rule.zone in finding.zones)
        and size.length >= (rule.min_length_mm or 0)
        and size.width >= (rule.min_width_mm or 0)
        and size.area >= (rule.min_area_mm2 or 0)
    )


def _select_clustered_findings(findings: list[Finding], gap_mm: float) -> list[Finding]:
    """Return the findings that have a neighbour closer than `gap_mm`.

    Each is modelled as a disc whose diameter is its length, which underestimates the gap.
    """
    clustered_findings = []
    for group in _group_by_coordinate_system(findings):
        if len(group) == 1:
            continue
        positions, lengths = _stack_positions_and_lengths(group)
        for finding, position, length in zip(group, positions.T, lengths, strict=True):
            gaps_mm = _compute_distances(positions, position) - (lengths + length) / 2
            if np.count_nonzero(gaps_mm < gap_mm) > 1:  # the count includes the finding itself
                clustered_findings.append(finding)
    return clustered_findings


def _describe_finding(finding: Finding) -> str:
    size = finding.size
    length = f"{size.length:.2f}".removesuffix("0") if size.unit == "mm" else f"{size.length:.0f}"
    return f"{finding.defect.label} {length} {size.unit}"


def _fire_rule(rule: Rule, findings: Sequence[Finding]) -> tuple[Finding, str] | None:
    """Return the longest finding that fires `rule` and the reason, or None if it does not fire."""
    selected_findings = [finding for finding in findings if _is_selected(rule, finding)]
    if rule.closer_than_mm:
        selected_findings = _select_clustered_findings(selected_findings, rule.closer_than_mm)
    total_area = sum(finding.size.area for finding in selected_findings)
    if len(selected_findings) < rule.min_count or total_area < (rule.min_total_area_mm2 or 0):
        return None
    worst_finding = max(selected_findings, key=lambda finding: finding.size.length)
    reason = _describe_finding(worst_finding)
    if rule.zone:
        reason += f" in zone {rule.zone}"
    if rule.min_count > 1:
        reason += f", one of {len(selected_findings)}"
    if rule.min_total_area_mm2:
        reason += f", {total_area:.2f} mm2 in all"
    if rule.closer_than_mm:
        reason += f", within {rule.closer_than_mm:g} mm of another"
    return worst_finding, reason


def _is_within_limits(rule: Rule, size: DefectSize) -> bool:
    return (
        size.length <= (rule.max_length_mm or math.inf)
        and size.width <= (rule.max_width_mm or math.inf)
        and size.area <= (rule.max_area_mm2 or math.inf)
    )


def _lifts_default_reject(rule: Rule) -> bool:
    """Return whether `rule` lets single defects pass. An aggregate rule does so only for the classes that it names."""
    return bool(rule.classes) or not rule.is_aggregate


def _is_covered(rules: Sequence[Rule], finding: Finding, zones: frozenset[str]) -> bool:
    """Return whether the rules, and not the default reject, decide on the piece of `finding` that lies in `zones`."""
    applicable_rules = [
        rule
        for rule in rules
        if rule.applies_to_class(finding.defect.label) and (rule.zone is None or rule.zone in zones)
    ]
    accept_rules = [rule for rule in applicable_rules if rule.verdict == "accept"]
    if not accept_rules:
        return any(map(_lifts_default_reject, applicable_rules))
    if any(_is_within_limits(rule, finding.size) for rule in accept_rules):
        return True
    # The defect exceeds what the recipe accepts here, so only a rule that fires on it alone can decide.
    return any(
        rule.verdict != "accept" and not rule.is_aggregate and _is_selected(rule, finding) for rule in applicable_rules
    )


def _fire_default_reject(rules: Sequence[Rule], findings: Sequence[Finding]) -> tuple[Finding, str] | None:
    """Return the first finding that the rules do not cover entirely, and the reason."""
    for finding in findings:
        if all(_is_covered(rules, finding, zones) for zones in finding.get_zone_partition()):
            continue
        if any(rule.applies_to_class(finding.defect.label) for rule in rules):
            return finding, f"{_describe_finding(finding)}, which no rule allows"
        return finding, _describe_finding(finding)
    return None


def evaluate_rules(rules: Sequence[Rule], findings: Sequence[Finding], failures: Sequence[str]) -> InspectionResult:
    """Return the verdict on one part. A defect that no rule covers rejects.

    Any of `failures` gives no decision, unless a defect rejects. No decision takes precedence over rework, because a
    surface that was not inspected may have a worse defect.
    """
    findings = sorted(deduplicate_findings(findings), key=lambda finding: -finding.size.length)
    for verdict in (Verdict.REJECT, Verdict.REWORK):
        if verdict is Verdict.REWORK and failures:
            break
        fired = [hit for rule in rules if rule.verdict == verdict and (hit := _fire_rule(rule, findings))]
        if verdict is Verdict.REJECT and (default_hit := _fire_default_reject(rules, findings)):
            fired.append(default_hit)
        if fired:
            worst_finding, reason = max(fired, key=lambda hit: hit[0].size.length)
            return InspectionResult(
                verdict, reason, (worst_finding, *(finding for finding in findings if finding is not worst_finding))
            )
    if failures:
        return InspectionResult(Verdict.NO_DECISION, failures[0], tuple(findings))
    return InspectionResult(Verdict.ACCEPT, "no rule fired" if findings else "no defect found", tuple(findings))


def explain_challenge_miss(recipe: Recipe, part_id: int, findings: Sequence[Finding]) -> str | None:
    """Return why `findings` do not show the known defects of a bad challenge part, or None if they do.

    Each `bad_challenge_parts` table of `part_id` needs a finding of its class in its zone. Together, and without any
    other finding, those must give reject or rework: a false alarm elsewhere on the part proves nothing.
    A `part_id` without tables has no known defect to miss, and gives None.
    """
    known_defects = [(part.class_name, part.zone) for part in recipe.bad_challenge_parts if part.part_id == part_id]
    if not known_defects:
        return None
    matched_indices: set[int] = set()
    for class_name, zone in known_defects:
        indices = {
            index
            for index, finding in enumerate(findings)
            if finding.defect.label == class_name and zone in finding.zones
        }
        if not indices:
            return f"no {class_name} was found in zone {zone}"
        matched_indices |= indices
    matched_findings = [findings[index] for index in sorted(matched_indices)]
    if evaluate_rules(recipe.rules, matched_findings, ()).verdict is Verdict.ACCEPT:
        description = " and ".join(f"the {class_name} in zone {zone}" for class_name, zone in known_defects)
        return f"no rule fired on {description}"
    return None


def _compute_limit_length_mm(rule: Rule) -> float:
    """Return a length below which no defect fires `rule`, or exceeds the limits of an accept rule."""
    if rule.verdict == "accept":
        area_limit_mm = math.sqrt(rule.max_area_mm2 or math.inf)
        return min(rule.max_length_mm or math.inf, rule.max_width_mm or math.inf, area_limit_mm)
    return max(rule.min_length_mm or 0, rule.min_width_mm or 0, math.sqrt(rule.min_area_mm2 or 0))


def compute_tolerated_length_mm(rules: Sequence[Rule], classes: Sequence[str]) -> float:
    """Return a length below which no defect of `classes`, wherever it lies, can change a verdict."""
    tolerated_mm = math.inf
    for class_name in classes:
        class_rules = [rule for rule in rules if rule.applies_to_class(class_name)]
        if not any(rule.zone is None and _lifts_default_reject(rule) for rule in class_rules):
            return 0.0
        tolerated_mm = min(tolerated_mm, *map(_compute_limit_length_mm, class_rules))
    return tolerated_mm
