"""A short fault campaign, and tests that its checker detects each violation."""

from contextlib import closing

import pytest

from bench.faults.campaign import FAULT_WEIGHTS, Campaign
from bench.faults.invariants import BAD_SEEDS, GOOD_SEEDS, InvariantChecker, Loss, TrackedPart, Violation

pytest.importorskip("pypylon")
GOOD_PART_ID = 1000 + GOOD_SEEDS[0]
BAD_PART_ID = 2000 + BAD_SEEDS[0]
CRACK = {"box": [10, 10, 40, 20]}


def create_record(part_id, verdict, defects=()):
    return {"part_id": part_id, "verdict": verdict, "judged": verdict, "defects": defects}


def feed_part(checker, part, verdict):
    checker.parts[part.part_id] = part
    checker.handle_acknowledgement(part, len(checker.parts))
    if verdict:
        checker.handle_result(len(checker.parts), part.part_id, verdict)


def test_no_fault_violates_an_invariant(tmp_path):
    pairs = [
        ("locked database", "SIGTERM"),
        ("read-only database", "kill -9"),
        ("database replaced", "unwritable disk"),
        ("database replaced", "kill -9"),
    ]
    with closing(Campaign(tmp_path, seed=1)) as campaign:
        campaign.run_injections([*([fault] for fault in FAULT_WEIGHTS), *pairs])
    assert not campaign.checker.violations
    assert campaign.totals.keys() == {"injections", "accept", "reject", "no_decision"}


@pytest.mark.parametrize(
    ("part", "verdict", "recorded_verdict", "expected"),
    [
        (TrackedPart(BAD_PART_ID), "accept", "accept", Violation.BAD_ACCEPT),
        (TrackedPart(GOOD_PART_ID, is_accept_inhibited=True), "accept", "accept", Violation.INHIBITED_ACCEPT),
        (TrackedPart(GOOD_PART_ID), None, "accept", Violation.UNANSWERED),
        (TrackedPart(GOOD_PART_ID), "accept", None, Violation.UNRECORDED),
        (TrackedPart(BAD_PART_ID), "reject", "no_decision", Violation.UNRECORDED),
    ],
)
def test_checker_detects_a_violation(part, verdict, recorded_verdict, expected):
    checker = InvariantChecker()
    feed_part(checker, part, verdict)
    checker.verify_records({1: create_record(part.part_id, recorded_verdict)} if recorded_verdict else {})
    assert checker.violations == {expected: 1}


def test_checker_detects_wrong_ids_and_overwritten_records():
    checker = InvariantChecker()
    feed_part(checker, TrackedPart(GOOD_PART_ID), "accept")
    checker.handle_result(9, GOOD_PART_ID, "accept")
    checker.verify_records({1: create_record(GOOD_PART_ID, "accept")})
    checker.verify_records({1: create_record(BAD_PART_ID, "reject")}, Loss.UNWRITABLE)
    assert checker.violations == {Violation.WRONG_PART: 1, Violation.LOST_RECORD: 1}


@pytest.mark.parametrize(("defect", "is_misattributed"), [(CRACK, True), ({"box": [90, 90, 99, 99]}, False)])
def test_checker_tells_a_false_reject_from_another_parts_defect(defect, is_misattributed):
    checker = InvariantChecker()
    for part_id in (BAD_PART_ID, GOOD_PART_ID):
        feed_part(checker, TrackedPart(part_id), "reject")
    checker.verify_records(
        {1: create_record(BAD_PART_ID, "reject", [CRACK]), 2: create_record(GOOD_PART_ID, "reject", [defect])}
    )
    assert checker.violations[Violation.WRONG_PART] == is_misattributed != checker.losses[Loss.FALSE_REJECT]
