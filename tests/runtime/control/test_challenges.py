import pytest

from tests.support.controller_harness import ENABLE, GOOD_CHALLENGE_ID, ControllerHarness
from unglint.inspection.result import Verdict
from unglint.runtime.config import ChallengeSchedule
from unglint.runtime.messages.codes import ErrorCode
from unglint.runtime.messages.registers import VERDICTS_BY_CODE, ControlBit, StatusBit

BAD_CHALLENGE = 1


def run_challenge(harness, part_id, verdict):
    harness.process_part(verdict, part_id, ControlBit.CHALLENGE_PART)
    return harness.acknowledge_result()


def run_product(harness, verdict=Verdict.ACCEPT):
    harness.process_part(verdict)
    return VERDICTS_BY_CODE[harness.acknowledge_result().verdict]


def pass_check(harness):
    run_challenge(harness, BAD_CHALLENGE, Verdict.REJECT)
    run_challenge(harness, GOOD_CHALLENGE_ID, Verdict.ACCEPT)


def fail_check_and_clear_error(harness):
    assert run_challenge(harness, BAD_CHALLENGE, Verdict.ACCEPT).error == ErrorCode.CHALLENGE_FAILED
    assert harness.run_plc_scan(bits=ENABLE | ControlBit.CLEAR_ERROR).error == ErrorCode.NONE


def test_nothing_is_accepted_after_a_failed_check_until_a_complete_check_passes():
    harness = ControllerHarness()
    fail_check_and_clear_error(harness)
    harness.restart_controller()
    assert harness.run_plc_scan().bits & StatusBit.CHALLENGE_DUE
    verdicts = [run_product(harness, verdict) for verdict in (Verdict.ACCEPT, Verdict.REWORK, Verdict.REJECT)]
    assert verdicts == [Verdict.NO_DECISION, Verdict.NO_DECISION, Verdict.REJECT]
    run_challenge(harness, BAD_CHALLENGE, Verdict.REJECT)
    assert run_product(harness) is Verdict.NO_DECISION
    run_challenge(harness, GOOD_CHALLENGE_ID, Verdict.ACCEPT)
    assert (run_product(harness), harness.controller.accept_inhibit) == (Verdict.ACCEPT, "")
    assert not harness.status.bits & StatusBit.CHALLENGE_DUE


def test_check_under_another_recipe_releases_only_that_recipe():
    harness = ControllerHarness()
    fail_check_and_clear_error(harness)
    harness.run_plc_scan(recipe=2)
    assert run_product(harness) is Verdict.NO_DECISION
    pass_check(harness)
    assert run_product(harness) is Verdict.ACCEPT
    harness.run_plc_scan(recipe=1)
    assert run_product(harness) is Verdict.NO_DECISION


def test_check_under_the_failed_recipe_releases_every_recipe():
    harness = ControllerHarness()
    fail_check_and_clear_error(harness)
    pass_check(harness)
    harness.run_plc_scan(recipe=2)
    assert run_product(harness) is Verdict.ACCEPT


def test_schedule_counts_recipes_separately():
    harness = ControllerHarness(schedule=ChallengeSchedule(every_parts=2, grace_parts=0))
    pass_check(harness)
    assert run_product(harness) is Verdict.ACCEPT
    assert harness.run_plc_scan(recipe=2).bits & StatusBit.CHALLENGE_DUE
    pass_check(harness)
    harness.run_plc_scan(recipe=1)
    assert [run_product(harness), run_product(harness)] == [Verdict.ACCEPT, Verdict.NO_DECISION]


def test_challenge_parts_triggered_before_a_failure_do_not_repair_it():
    harness = ControllerHarness()
    for part_id in (BAD_CHALLENGE, BAD_CHALLENGE, GOOD_CHALLENGE_ID):
        harness.trigger_part(part_id, ControlBit.CHALLENGE_PART)
        harness.finish_capture()
    for verdict in (Verdict.ACCEPT, Verdict.REJECT, Verdict.ACCEPT):
        harness.finish_inspection(verdict)
    harness.run_plc_scan(bits=ENABLE | ControlBit.CLEAR_ERROR)
    assert "misjudged under recipe 1" in harness.controller.accept_inhibit


@pytest.mark.parametrize(("part_id", "expected_text"), [(2, "no crack was found"), (3, "bad_challenge_parts")])
def test_reject_for_another_defect_or_of_an_unlisted_part_fails_the_check(part_id, expected_text):
    harness = ControllerHarness(
        bad_challenge_ids=frozenset({2}), explain_challenge_miss=lambda *_: "no crack was found"
    )
    assert run_challenge(harness, part_id, Verdict.REJECT).error == ErrorCode.CHALLENGE_FAILED
    assert expected_text in harness.controller.error_message


def test_check_needs_every_listed_bad_part():
    harness = ControllerHarness(
        schedule=ChallengeSchedule(at_changeover=True), bad_challenge_ids=frozenset({BAD_CHALLENGE, 2})
    )
    pass_check(harness)
    assert harness.status.bits & StatusBit.CHALLENGE_DUE
    run_challenge(harness, 2, Verdict.REWORK)
    assert not harness.status.bits & StatusBit.CHALLENGE_DUE
