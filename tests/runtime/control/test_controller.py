import pytest

from tests.support.controller_harness import (
    ACK,
    ENABLE,
    GOOD_CHALLENGE_ID,
    PIT_FINDING,
    TIME_LIMIT_S,
    TRIGGER,
    ControllerHarness,
)
from unglint.inspection.result import InspectionResult, Verdict
from unglint.runtime.config import ChallengeSchedule
from unglint.runtime.messages.codes import ErrorCode
from unglint.runtime.messages.events import FaultRaised, RejectDetected
from unglint.runtime.messages.registers import ControlBit, StatusBit
from unglint.runtime.messages.requests import ClearError, ManualTrigger, SelectRecipe
from unglint.runtime.messages.state import PersistentState

CHALLENGE = ControlBit.CHALLENGE_PART


@pytest.fixture
def harness():
    return ControllerHarness()


def test_result_fills_its_registers_and_they_read_zero_once_acknowledged(harness):
    status = harness.process_part(Verdict.REJECT, part_id=0x00010002)
    assert status.to_registers()[5:14] == [1, 1, 2, 1, 2, 1, 3, 0, 800]
    assert harness.run_plc_scan(bits=ENABLE | ACK).to_registers()[6:16] == [0] * 10


def test_acquisition_id_wraps_past_zero():
    assert ControllerHarness(PersistentState(acquisition_id=65535)).trigger_part().acquisition_id == 1


def test_eight_parts_are_held_and_the_ninth_is_missed(harness):
    for number in range(8):
        harness.process_part(Verdict.ACCEPT, number)
    assert harness.trigger_part(99).bits & StatusBit.MISSED_TRIGGER
    assert [harness.acknowledge_result().part_id for _ in range(9)] == [*range(8), 0]
    assert harness.status.bits & StatusBit.TRIGGER_READY


@pytest.mark.parametrize(
    ("early_reject", "expected_code"), [(None, 4), (InspectionResult(Verdict.REJECT, "pit", (PIT_FINDING,)), 2)]
)
def test_time_limit_brings_a_verdict_and_a_late_accept_does_not_change_it(harness, early_reject, expected_code):
    harness.trigger_part()
    harness.finish_capture()
    if early_reject:
        harness.apply_event(RejectDetected(1, early_reject))
    for _ in range(1000):
        harness.now += TIME_LIMIT_S / 1000
        status = harness.run_plc_scan()
    assert (status.verdict, status.elapsed_ms <= 1000 * TIME_LIMIT_S) == (expected_code, True)
    harness.finish_inspection(Verdict.ACCEPT)
    assert harness.complete_pending_effects().verdict == expected_code


@pytest.mark.parametrize(("verdict", "expected_code"), [(Verdict.ACCEPT, 4), (Verdict.REWORK, 4), (Verdict.REJECT, 2)])
def test_losing_trigger_enable_before_part_free_gives_no_decision_unless_rejected(harness, verdict, expected_code):
    harness.trigger_part()
    harness.run_plc_scan(bits=0)
    harness.finish_capture()
    harness.finish_inspection(verdict)
    assert (harness.complete_pending_effects().verdict, harness.aborted_serials) == (expected_code, {1})


@pytest.mark.parametrize(("verdict", "expected_code"), [(Verdict.ACCEPT, 4), (Verdict.REJECT, 2)])
def test_only_an_accept_needs_the_disk(harness, verdict, expected_code):
    harness.trigger_part()
    harness.finish_capture()
    harness.complete_pending_effects()
    harness.finish_inspection(verdict)
    harness.finish_save("disk full")
    assert (harness.status.verdict, harness.status.error) == (expected_code, ErrorCode.RECORD_NOT_WRITTEN)
    harness.now += 1.5
    assert not harness.run_plc_scan().bits & StatusBit.TRIGGER_READY
    assert harness.records[1].plc_result.verdict is (Verdict.REJECT if expected_code == 2 else Verdict.NO_DECISION)


def test_crash_keeps_ids_recipe_and_results_and_gives_the_current_part_no_decision(harness):
    harness.complete_pending_effects()
    harness.run_plc_scan(recipe=2)
    harness.process_part(Verdict.ACCEPT, 11)
    harness.trigger_part(12)
    harness.restart_controller()
    assert not harness.run_plc_scan(bits=ENABLE | ACK, recipe=0).bits & StatusBit.RESULTS_VALID
    harness.run_plc_scan(bits=ENABLE)
    statuses = [harness.acknowledge_result() for _ in range(2)]
    assert [(status.result_id, status.part_id, status.verdict, status.recipe) for status in statuses] == [
        (1, 11, 1, 2),
        (2, 12, 4, 2),
    ]
    assert harness.trigger_part().acquisition_id == 3


def test_recipe_changes_between_parts_and_an_unknown_recipe_blocks(harness):
    harness.trigger_part()
    assert harness.run_plc_scan(recipe=2).recipe == 1
    harness.finish_capture()
    harness.finish_inspection(Verdict.ACCEPT)
    assert (harness.complete_pending_effects().recipe, harness.status.result_recipe) == (2, 1)
    status = harness.run_plc_scan(recipe=9)
    assert (status.recipe, status.error, status.bits & StatusBit.TRIGGER_READY) == (2, ErrorCode.UNKNOWN_RECIPE, 0)
    assert harness.run_plc_scan(recipe=0).bits & StatusBit.TRIGGER_READY


def test_manual_trigger_needs_enable_low_and_never_reaches_the_plc(harness):
    harness.run_plc_scan(bits=ENABLE)
    assert "Trigger Enable" in harness.submit_request(ManualTrigger(1))
    harness.run_plc_scan(bits=0)
    assert harness.submit_request(ManualTrigger(1)) is None
    harness.complete_pending_effects()
    harness.finish_capture()
    harness.finish_inspection(Verdict.ACCEPT)
    assert (harness.run_plc_scan().result_id, harness.status.acquisition_id, len(harness.records)) == (0, 0, 1)


def test_trigger_while_offline_is_missed(harness):
    harness.run_plc_scan(bits=ENABLE)
    harness.now += 3.1
    harness.write_command(advance_heartbeat=False)
    harness.write_command(advance_heartbeat=False, bits=ENABLE | TRIGGER)
    assert (
        harness.complete_pending_effects().bits & (StatusBit.MISSED_TRIGGER | StatusBit.ONLINE)
        == StatusBit.MISSED_TRIGGER
    )


@pytest.mark.parametrize(
    ("part_id", "verdict", "is_misjudged"),
    [
        (GOOD_CHALLENGE_ID, Verdict.ACCEPT, False),
        (GOOD_CHALLENGE_ID, Verdict.REJECT, True),
        (1, Verdict.REJECT, False),
        (1, Verdict.ACCEPT, True),
        (1, Verdict.NO_DECISION, True),
    ],
)
def test_challenge_part_is_never_accepted_and_a_misjudgement_stops_the_station(harness, part_id, verdict, is_misjudged):
    assert harness.process_part(verdict, part_id, CHALLENGE).verdict in (2, 4)
    harness.acknowledge_result()
    harness.restart_controller()  # a restart does not clear it
    assert (harness.run_plc_scan().error == ErrorCode.CHALLENGE_FAILED) == is_misjudged
    assert bool(harness.status.bits & StatusBit.TRIGGER_READY) != is_misjudged
    assert harness.run_plc_scan(bits=ENABLE | ControlBit.CLEAR_ERROR).bits & StatusBit.TRIGGER_READY


def test_overdue_challenge_parts_stop_accepts_until_good_and_bad_parts_are_run():
    harness = ControllerHarness(schedule=ChallengeSchedule(every_parts=3, at_changeover=True, grace_parts=1))

    def process_good_parts(count):
        verdict_codes = []
        for _ in range(count):
            verdict_codes.append(harness.process_part(Verdict.ACCEPT).verdict)
            harness.acknowledge_result()
        return verdict_codes

    def pass_check():
        for part_id, verdict in ((1, Verdict.REJECT), (GOOD_CHALLENGE_ID, Verdict.ACCEPT)):
            assert harness.run_plc_scan().bits & StatusBit.CHALLENGE_DUE
            harness.process_part(verdict, part_id, CHALLENGE)
            harness.acknowledge_result()
        assert not harness.status.bits & StatusBit.CHALLENGE_DUE

    assert process_good_parts(2) == [1, 4]
    pass_check()
    assert process_good_parts(5) == [1, 1, 1, 1, 4]
    pass_check()
    assert harness.run_plc_scan(recipe=2).bits & StatusBit.CHALLENGE_DUE


def test_part_is_not_free_on_a_table_that_could_not_be_stopped(harness):
    harness.trigger_part()
    harness.apply_event(FaultRaised(ErrorCode.TURNTABLE_SILENT, "silent"))
    harness.finish_capture()
    assert not harness.complete_pending_effects().bits & StatusBit.PART_FREE
    assert harness.run_plc_scan(bits=ControlBit.CLEAR_ERROR).bits & StatusBit.PART_FREE


def test_removed_active_recipe_is_not_replaced_by_another(harness):
    harness.run_plc_scan(recipe=2)
    harness.restart_controller(recipes=[1])
    status = harness.run_plc_scan(bits=ENABLE, recipe=0)
    assert (status.error, status.bits & StatusBit.TRIGGER_READY) == (ErrorCode.UNKNOWN_RECIPE, 0)
    harness.run_plc_scan(bits=0)
    assert harness.submit_request(ManualTrigger(1)) == "Choose a recipe first."
    assert harness.run_plc_scan(bits=ENABLE, recipe=1).bits & StatusBit.TRIGGER_READY


def test_restart_makes_no_edge_of_a_clear_error_that_is_held_high(harness):
    harness.process_part(Verdict.ACCEPT, 1, CHALLENGE)
    harness.restart_controller()
    assert harness.run_plc_scan(bits=ENABLE | ControlBit.CLEAR_ERROR).error == ErrorCode.CHALLENGE_FAILED


def test_check_holds_only_for_the_recipe_that_it_was_made_under():
    harness = ControllerHarness(schedule=ChallengeSchedule(at_changeover=True))
    harness.process_part(Verdict.REJECT, 1, CHALLENGE)
    harness.process_part(Verdict.ACCEPT, GOOD_CHALLENGE_ID, CHALLENGE)
    for identity, is_due in (("", False), ("edited", True)):
        harness.restart_controller(identity=identity)
        assert bool(harness.run_plc_scan().bits & StatusBit.CHALLENGE_DUE) == is_due
    for part_id in (1, GOOD_CHALLENGE_ID):
        harness.trigger_part(part_id, CHALLENGE)
        harness.finish_capture()
    harness.run_plc_scan(recipe=2)
    harness.finish_inspection(Verdict.REJECT)
    harness.finish_inspection(Verdict.ACCEPT)
    assert harness.complete_pending_effects().bits & StatusBit.CHALLENGE_DUE


def test_no_trigger_is_taken_while_a_worker_is_past_its_deadline(harness):
    harness.trigger_part()
    harness.finish_capture()
    for _ in range(11):
        harness.now += TIME_LIMIT_S / 10
        harness.run_plc_scan()
    assert (harness.status.verdict, harness.status.bits & StatusBit.TRIGGER_READY) == (4, 0)
    harness.finish_inspection(Verdict.ACCEPT)
    assert harness.complete_pending_effects().bits & StatusBit.TRIGGER_READY


def test_trigger_that_cannot_be_stored_anywhere_is_missed_and_nothing_moves(harness):
    harness.run_plc_scan(bits=ENABLE)
    harness.write_command(bits=ENABLE | TRIGGER)
    harness.finish_save("the disk is gone")
    status = harness.status
    assert status.bits & (StatusBit.TRIGGER_ACK | StatusBit.MISSED_TRIGGER | StatusBit.BUSY) == StatusBit.MISSED_TRIGGER
    assert (status.acquisition_id, status.error, harness.capturing_context) == (0, ErrorCode.RECORD_NOT_WRITTEN, None)


def test_reject_is_journaled_before_the_plc_sees_it_and_survives_a_crash(harness):
    harness.run_plc_scan(bits=ENABLE)
    harness.write_command(bits=ENABLE | TRIGGER)
    while harness.pending_save:
        harness.finish_save("locked", is_journaled=True)
    assert harness.status.bits & StatusBit.TRIGGER_ACK
    harness.finish_capture()
    harness.finish_inspection(Verdict.REJECT)
    assert not harness.status.bits & StatusBit.RESULTS_VALID
    harness.finish_save("locked", is_journaled=True)
    assert harness.status.verdict == 2
    harness.restart_controller()
    assert harness.run_plc_scan(bits=ENABLE).verdict == 2


def test_failure_after_a_rejecting_defect_does_not_undo_the_reject(harness):
    harness.trigger_part()
    harness.finish_capture()
    harness.apply_event(RejectDetected(1, InspectionResult(Verdict.REJECT, "pit", (PIT_FINDING,))))
    harness.finish_inspection(Verdict.NO_DECISION)
    assert harness.complete_pending_effects().verdict == 2


def test_trigger_enable_of_a_lost_plc_blocks_manual_actions_only_while_it_is_written(harness):
    harness.run_plc_scan(bits=ENABLE)
    harness.now += 3.1
    assert harness.submit_request(SelectRecipe(1)) is None
    harness.write_command(advance_heartbeat=False)
    assert "heartbeat has stopped" in harness.submit_request(SelectRecipe(1))


def test_manual_clear_of_an_unknown_recipe_is_refused(harness):
    harness.run_plc_scan(recipe=9)
    assert "Recipe 9" in harness.submit_request(ClearError())
