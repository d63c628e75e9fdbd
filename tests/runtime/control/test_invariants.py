"""Random PLC writes, repeats, link losses, faults and crashes, against the invariants of docs/plc.md."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.support.controller_harness import ACK, ENABLE, TRIGGER, ControllerHarness
from unglint.inspection.result import Verdict
from unglint.runtime.messages.codes import ErrorCode
from unglint.runtime.messages.events import FaultRaised, TimerElapsed
from unglint.runtime.messages.registers import ControlBit, StatusBit
from unglint.runtime.messages.requests import ManualTrigger

VERDICT = st.sampled_from([Verdict.ACCEPT, *Verdict])


class HandshakeMachine(RuleBasedStateMachine):
    @initialize()
    def create_harness(self):
        self.harness = ControllerHarness()
        self.acknowledged_parts = {}
        self.verdicts = {}
        self.accepted_parts = set()
        self.aborted_parts = set()
        self.was_trigger_low = self.was_ack_low = self.has_received_command = self.was_disk_unwritable = False
        self.last_heartbeat_time = 0.0
        self.part_id = 100
        self.harness.complete_pending_effects()
        self.write_command(ENABLE)

    def write_command(self, bits, advance_heartbeat=True, **changes):
        harness = self.harness
        previous_command = harness.controller.command
        part_count = len(harness.contexts)
        context = harness.current_context
        if context and not context.is_manual and not bits & ENABLE:
            self.aborted_parts.add(context)
        harness.write_command(advance_heartbeat, bits=bits, **changes)
        if len(harness.contexts) > part_count:
            assert bits & TRIGGER and bits & ENABLE and self.was_trigger_low, "only a rising edge starts a cycle"
            assert (harness.contexts[-1].part_id, harness.command.recipe or harness.contexts[-1].recipe) == (
                harness.command.part_id,
                harness.contexts[-1].recipe,
            )
        self.last_heartbeat_time = (
            harness.now if harness.command.heartbeat != previous_command.heartbeat else self.last_heartbeat_time
        )
        self.was_trigger_low = not bits & TRIGGER
        self.has_received_command = True
        self.was_ack_low |= not bits & ACK
        self.assert_invariants()

    @rule(bit=st.sampled_from([TRIGGER, TRIGGER, ACK, ACK, ENABLE, ControlBit.CLEAR_ERROR, ControlBit.CHALLENGE_PART]))
    def toggle_bit(self, bit):
        self.part_id += 1
        self.write_command(self.harness.command.bits ^ bit, part_id=self.part_id)

    @rule()
    def trigger_correctly(self):
        self.part_id += 1
        self.write_command(ENABLE, recipe=0)
        self.write_command(ENABLE | TRIGGER, part_id=self.part_id)

    @rule()
    def repeat_last_write(self):
        self.write_command(self.harness.command.bits, advance_heartbeat=False)

    @rule(recipe=st.sampled_from([0, 1, 2, 9]))
    def request_recipe(self, recipe):
        self.write_command(self.harness.command.bits, recipe=recipe)

    @rule(seconds=st.sampled_from([0.01, 1.2, 3.5]))
    def advance_time(self, seconds):
        harness = self.harness
        harness.now += seconds
        if harness.now - seconds <= self.last_heartbeat_time + 3 < harness.now:
            self.was_trigger_low = self.was_ack_low = False
            self.aborted_parts.add(harness.current_context)
        harness.apply_event(TimerElapsed())
        if harness.controller.worker_timed_out:
            self.crash_station(False)

    @precondition(lambda self: self.harness.pending_save)
    @rule(error=st.sampled_from([None, None, None, "full"]), is_journaled=st.booleans())
    def finish_save(self, error, is_journaled):
        self.harness.finish_save(error, is_journaled)

    @rule(verdict=VERDICT, step_count=st.integers(1, 3))
    def advance_workers(self, verdict, step_count):
        harness = self.harness
        for _ in range(step_count):
            if harness.capturing_context:
                harness.finish_capture()
            elif harness.inspecting_contexts:
                self.accepted_parts |= {harness.inspecting_contexts[0]} if verdict is Verdict.ACCEPT else set()
                harness.finish_inspection(verdict)
            else:
                harness.complete_pending_effects()
            self.assert_invariants()

    @rule()
    def fail_device(self):
        self.aborted_parts.add(self.harness.current_context)
        self.harness.apply_event(FaultRaised(ErrorCode.ROTATOR_ALARM, "alarm"))

    @rule()
    def trigger_manually(self):
        rejection_reason = self.harness.submit_request(ManualTrigger(1))
        is_link_lost = self.harness.now > self.last_heartbeat_time + 3
        assert rejection_reason or is_link_lost or not self.harness.controller.command.bits & ENABLE

    @rule(is_last_save_committed=st.booleans())
    def crash_station(self, is_last_save_committed):
        harness = self.harness
        if harness.pending_save and is_last_save_committed:
            harness.commit_save()
        if self.was_disk_unwritable:  # a verdict that could not be written anywhere is repeated as no decision
            repeated_ids = {context.acquisition_id for context, _ in harness.stored_state.parts}
            self.verdicts = {key: code for key, code in self.verdicts.items() if code == 1 or key not in repeated_ids}
        harness.contexts = [context for context in harness.contexts if context.serial <= harness.stored_state.serial]
        self.was_trigger_low = self.was_ack_low = self.has_received_command = self.was_disk_unwritable = False
        self.last_heartbeat_time = 0.0
        harness.restart_controller()

    def find_context(self, acquisition_id):
        """A trigger that was missed because it could not be stored leaves its ID to the next."""
        return next(context for context in reversed(self.harness.contexts) if context.acquisition_id == acquisition_id)

    def check_result(self, status):
        harness = self.harness
        context = self.find_context(status.result_id)
        assert status.result_id and (status.part_id, status.result_recipe) == (context.part_id, context.recipe)
        assert self.verdicts.setdefault(status.result_id, status.verdict) == status.verdict, "one verdict each"
        assert status.verdict in (1, 2, 3, 4)
        if status.verdict == 1:
            assert context in self.accepted_parts and not context.challenge and context not in self.aborted_parts
            assert harness.records[context.serial].plc_result.verdict is Verdict.ACCEPT, "no accept without its record"

            # No known good part is ever fed, so no check passes after a failure.
            assert not any(
                record.context.challenge and record.result.verdict is Verdict.ACCEPT and serial < context.serial
                for serial, record in harness.records.items()
            ), "no accept after a failed check"

    @invariant()
    def assert_invariants(self):
        harness = self.harness
        status = harness.status
        self.was_disk_unwritable |= not harness.controller.write_buffer.is_writable
        if status.bits & StatusBit.TRIGGER_ACK:
            context = self.find_context(status.acquisition_id)
            assert self.acknowledged_parts.setdefault(status.acquisition_id, context) == context, "an ID is given once"
            assert harness.stored_state.serial >= context.serial, "it is stored before it is acknowledged"
        if status.bits & StatusBit.RESULTS_VALID:
            self.check_result(status)
        else:
            assert not any(status.to_registers()[6:16]) and not status.result_recipe
        if status.bits & (StatusBit.TRIGGER_ACK | StatusBit.MISSED_TRIGGER | StatusBit.ERROR):
            assert not status.bits & StatusBit.TRIGGER_READY
        assert len(harness.stored_state.parts) <= 8
        if harness.pending_save is None:  # the registers are up to date
            is_answered = bool(status.bits & (StatusBit.TRIGGER_ACK | StatusBit.MISSED_TRIGGER))
            assert not self.has_received_command or is_answered == bool(harness.command.bits & TRIGGER)
            assert not (harness.capturing_context and status.bits & StatusBit.PART_FREE)
            assert self.was_ack_low or not status.bits & StatusBit.RESULTS_VALID
            assert self.was_trigger_low or not status.bits & StatusBit.TRIGGER_READY

    def teardown(self):
        """A well-behaved PLC now collects the remaining results."""
        if not hasattr(self, "harness"):
            return
        result_ids = []
        for _ in range(10):
            self.advance_workers(Verdict.REJECT, 3)
            self.write_command(ENABLE)
            result_ids += [self.harness.complete_pending_effects().result_id]
            self.assert_invariants()
            self.write_command(ENABLE | ACK)
        result_ids = [result_id for result_id in result_ids if result_id]
        assert result_ids == sorted(set(result_ids)), "in order, and once"
        assert not self.harness.complete_pending_effects().bits & StatusBit.BUSY
        assert self.acknowledged_parts.keys() <= self.verdicts.keys(), "every acknowledged trigger gets a verdict"


TestHandshakeInvariants = HandshakeMachine.TestCase
TestHandshakeInvariants.settings = settings(max_examples=250, stateful_step_count=60)
