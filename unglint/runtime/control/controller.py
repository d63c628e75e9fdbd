"""The station's decisions: events in, effects and the status block out. No I/O and no clock.

The PLC never sees a state before it is on disk: `status` is refreshed only while the write buffer allows it. So a
restarted station continues from a state that is at least as recent as any that the PLC has seen.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, replace

from unglint.inspection.result import InspectionResult, Verdict
from unglint.runtime.config import ChallengeSchedule
from unglint.runtime.control.challenges import ChallengeTracker, explain_misjudgement
from unglint.runtime.control.fault_latch import FaultLatch
from unglint.runtime.control.part_queue import PartQueue, QueuedPart
from unglint.runtime.control.plc_handshake import PlcHandshake
from unglint.runtime.control.plc_results import RecipeSummary, apply_plc_result, create_plc_result
from unglint.runtime.control.state_machines import (
    PartEvent,
    PartStage,
    StationEvent,
    compute_next_part_stage,
    compute_next_station_state,
)
from unglint.runtime.control.write_buffer import WriteBuffer
from unglint.runtime.messages import events
from unglint.runtime.messages.codes import ErrorCode, StationState
from unglint.runtime.messages.effects import AbortCapture, Effect, RecoverDevices, SaveState, StartCapture
from unglint.runtime.messages.registers import CommandBlock, ControlBit, StatusBit, StatusBlock
from unglint.runtime.messages.requests import ClearError, ManualTrigger, Request, RequestRejectedError, SelectRecipe
from unglint.runtime.messages.state import LogEntry, PartContext, PendingRecord, PersistentState
from unglint.runtime.messages.trigger_state import TriggerState, invalidate_trigger_state

WORKER_TIMEOUT_S = 5.0
"""After a part's time limit. A worker that is still busy with the part by then is taken to be hung."""
RECOVERY_TIMEOUT_S = 900.0  # two axes may each take 288 s to home
_DECISION_MARGIN_S = 0.05  # leaves time to record the verdict within the time limit
_TURNTABLE_STOP_FAILURES = (ErrorCode.TURNTABLE_SILENT, ErrorCode.TURNTABLE_BAD_CRC)
_UNSTORED_LOG_EVENTS = frozenset({"verdict", "trigger_missed", "manual_request"})
_REMOVED_RECIPE = RecipeSummary(time_limit_s=0.0)
_UNWRITTEN_RECORD_REASON = "the record could not be written"


class Controller:
    """Coordinates the handshake, the part queue, the fault latch, the challenge checks and the write buffer.

    Attributes:
        state: The current state, which the PLC may not see yet.
        status: The published status block, without the heartbeat and the move registers.
        worker_timed_out: A worker is hung, and the process must exit.
    """

    def __init__(
        self,
        stored_state: PersistentState,
        recipes: Mapping[int, RecipeSummary],
        heartbeat_timeout_s: float,
        schedule: ChallengeSchedule,
        is_simulated: bool,
    ) -> None:
        self._recipes = recipes
        self._is_simulated = is_simulated
        self._now = events.Timestamps(0.0, 0.0)
        self._effects: list[Effect] = []
        # These wait until the PLC can see that the part is not free.
        self._motion_effects: list[Effect] = [RecoverDevices()]
        self._recovery_deadline_s = math.inf
        self._handshake = PlcHandshake(stored_state.trigger, heartbeat_timeout_s)
        self._queue = PartQueue(stored_state)
        self._fault = FaultLatch()
        self._challenges = ChallengeTracker(stored_state.checks, stored_state.challenge_error, schedule)
        self.write_buffer = WriteBuffer(stored_state)
        self.state = StationState.STARTING
        self.worker_timed_out = False
        # If the stored recipe has been removed, no other may silently replace it.
        self._recipe_number = stored_state.recipe or min(recipes)
        if stored_state.identity != self._get_recipe(self._recipe_number).identity:
            self._challenges.record_changeover(self._recipe_number)
        if self._challenges.has_error:
            self._raise_fault(ErrorCode.CHALLENGE_FAILED, "a challenge part was misjudged before the restart")
        for part in self._queue.parts:
            self._decide_verdict(part, InspectionResult(Verdict.NO_DECISION, "the station restarted in mid-cycle"))
        self.status = self._build_status()

    @property
    def command(self) -> CommandBlock:
        """The last command block."""
        return self._handshake.command

    @property
    def error_message(self) -> str:
        """The cause of the error, or an empty string."""
        return self._fault.message

    @property
    def accept_inhibit(self) -> str:
        """Why the next product part cannot be accepted, or an empty string."""
        return (
            self._challenges.explain_failure_inhibit(self._recipe_number)
            or self._challenges.explain_overdue_inhibit(self._recipe_number, self._now.wall_clock_s)
            or ""
        )

    @property
    def is_finished(self) -> bool:
        """Whether the station is stopping or hung, and every part has a verdict that is on disk if it can be."""
        is_ending = self.state is StationState.STOPPING or self.worker_timed_out
        return is_ending and not self._queue.is_busy and self.write_buffer.can_publish

    def handle_event(self, event: events.Event, now: events.Timestamps) -> list[Effect]:
        """Process one event, and return the effects to perform.

        Raises:
            RequestRejectedError: If the event is a request that is not allowed now.
        """
        self._now = now
        if self._handshake.detect_link_loss(now.monotonic_s):
            self._log_event("plc_lost")
            if self._queue.capturing and not self._queue.capturing.context.is_manual:
                self._abort_capture("the PLC link was lost before the part was free")
        self._dispatch_event(event)
        self._check_timeouts()
        self._select_recipe(self.command.recipe)
        return self._collect_effects()

    def begin_final_save(self) -> SaveState | None:
        """Return what is still not in the database, for a last attempt after the event loop has ended."""
        return self.write_buffer.begin_save(self._build_persistent_state(), self._now.monotonic_s, is_final=True)

    def require_manual_mode(self, must_be_idle: bool = True) -> None:
        """Raise `RequestRejectedError` unless a person may use the devices."""
        if self._handshake.is_trigger_enabled:
            if self._handshake.is_online:
                raise RequestRejectedError("The PLC has Trigger Enable up. Put the line in manual first.")
            raise RequestRejectedError(
                "The PLC's heartbeat has stopped with Trigger Enable up. Start the PLC, or drop Trigger Enable."
            )
        if must_be_idle and not self._is_idle():
            raise RequestRejectedError(f"The station is not free; it is {self.state.name}.")

    # --- Events ---

    def _dispatch_event(self, event: events.Event) -> None:
        match event:
            case events.CommandReceived():
                self._handle_command(event)
            case events.RequestReceived(request, actor):
                self._handle_request(request)
                self._log_event("manual_request", request=type(request).__name__, **asdict(request), **asdict(actor))
            case events.StopRequested():
                self._advance_state(StationEvent.STOP)
                self._abort_capture("the station is stopping")
            case events.DevicesReady():
                self._recovery_deadline_s = math.inf
                if self._is_recovering():
                    self._fault.reset_error()
                self._advance_state(StationEvent.DEVICES_READY)
            case events.FaultRaised(code, message):
                self._recovery_deadline_s = math.inf
                self._raise_fault(code, message)
            case events.CaptureFinished(serial, source):
                self._queue.capturing = None
                self._advance_state(StationEvent.CAPTURE_ENDED)
                if part := self._queue.find_part(serial):
                    part.stage = compute_next_part_stage(part.stage, PartEvent.CAPTURED)
                    part.source = source
            case events.RejectDetected(serial, result):
                if part := self._queue.find_part(serial):
                    part.early_reject = result
            case events.InspectionFinished(serial, result):
                self._queue.release_deadline(serial)
                if part := self._queue.find_part(serial):
                    self._decide_verdict(part, result, part.abort_reason)
            case events.SaveFinished(outcome):
                for record in self.write_buffer.finish_save(outcome):
                    self._finalise_verdict(record)
                if outcome.error:
                    self._raise_storage_fault(outcome.error)
            case events.StorageFailed(message):
                self._raise_storage_fault(message)

    def _handle_command(self, event: events.CommandReceived) -> None:
        handshake = self._handshake
        was_online = handshake.is_online
        handshake.receive_command(event.command, self._now.monotonic_s)
        if handshake.is_online and not was_online:
            self._log_event("plc_online")
        self._select_recipe(event.command.recipe)
        capturing = self._queue.capturing
        if capturing and capturing.context.is_manual == handshake.is_trigger_enabled:
            edge = "rose" if handshake.is_trigger_enabled else "fell"
            self._abort_capture(f"Trigger Enable {edge} before the part was free")
        if not event.control_word_written:
            return
        if handshake.read_clear_error():
            self._clear_error()
        if handshake.read_results_ack():
            self._queue.acknowledge_result(self.status.result_id)
        trigger_state = handshake.read_trigger(self._is_ready())
        if trigger_state is TriggerState.ACKNOWLEDGED:
            self._start_part(event.command.part_id, is_challenge=handshake.is_bit_set(ControlBit.CHALLENGE_PART))
        elif trigger_state is TriggerState.MISSED:
            self._log_missed_trigger(event.command.part_id)

    def _handle_request(self, request: Request) -> None:
        match request:
            case ManualTrigger(part_id):
                self.require_manual_mode()
                if self._recipe_number not in self._recipes:
                    raise RequestRejectedError("Choose a recipe first.")
                self._start_part(part_id, is_manual=True)
            case SelectRecipe(number):
                if number not in self._recipes:
                    raise RequestRejectedError(f"There is no recipe {number}.")
                if self.command.recipe not in (0, number):
                    raise RequestRejectedError(f"The PLC asks for recipe {self.command.recipe}.")
                self.require_manual_mode()
                self._select_recipe(number)
            case ClearError():
                self.require_manual_mode(must_be_idle=False)  # the axes may home
                if self.state is not StationState.FAULT and self.status.error == ErrorCode.UNKNOWN_RECIPE:
                    number = self.command.recipe or self._recipe_number
                    raise RequestRejectedError(
                        f"Recipe {number} has no file. This error clears once an existing recipe is requested."
                    )
                self._clear_error()

    def _check_timeouts(self) -> None:
        now_s = self._now.monotonic_s
        if self.write_buffer.detect_timeout(now_s):
            self._raise_storage_fault("the disk does not answer")
        if not self.write_buffer.is_writable:
            self._withdraw_unsaved_trigger()
        for part in self._queue.list_overdue_parts(now_s):
            reason = f"the time limit of {self._get_recipe(part.context.recipe).time_limit_s:g} s ran out"
            self._emit_abort(part.context)
            self._decide_verdict(part, InspectionResult(Verdict.NO_DECISION, reason))
        if not self.worker_timed_out and self._is_worker_overdue(WORKER_TIMEOUT_S):
            self.worker_timed_out = True
            self._raise_fault(ErrorCode.WORKER_HUNG, "a camera, an axis or the detector hangs")
        if self.state is StationState.FAULT and self._fault.is_reconnection_due(now_s):
            self._recover_devices()

    def _collect_effects(self) -> list[Effect]:
        if self.write_buffer.error:
            self._finalise_verdicts_without_database()
        self._queue.remove_finished_manual_parts()
        if save := self.write_buffer.begin_save(self._build_persistent_state(), self._now.monotonic_s):
            self._effects.append(save)
        if self.write_buffer.can_publish:
            self.status = self._build_status()
            if RecoverDevices() in self._motion_effects:
                self._recovery_deadline_s = self._now.monotonic_s + RECOVERY_TIMEOUT_S
            self._effects += self._motion_effects
            self._motion_effects = []
        effects = self._effects
        self._effects = []
        return effects

    # --- State, faults and recipes ---

    def _advance_state(self, event: StationEvent) -> None:
        self.state = compute_next_station_state(self.state, event)

    def _log_event(self, event: str, **details: object) -> None:
        entry = LogEntry(event, details)
        self._effects.append(entry)
        if event not in _UNSTORED_LOG_EVENTS:
            self.write_buffer.append_log_entry(entry)

    def _log_missed_trigger(self, part_id: int) -> None:
        self._log_event("trigger_missed", part_id=part_id, state=self.state.name, online=self._handshake.is_online)

    def _raise_fault(self, code: ErrorCode, message: str) -> None:
        if self._fault.raise_fault(code, message, self._now.monotonic_s, self._queue.capturing is not None):
            self._log_event("fault", code=int(code), name=code.name, message=message)
        self._advance_state(StationEvent.FAILED)
        if code.is_device_fault:  # a health check between parts may report just after the next part has started
            self._abort_capture(message)

    def _raise_storage_fault(self, message: str) -> None:
        if not self.write_buffer.error:
            self.write_buffer.error = message
            self._raise_fault(ErrorCode.RECORD_NOT_WRITTEN, message)

    def _recover_devices(self) -> None:
        self._advance_state(StationEvent.CLEARED)
        self._motion_effects.append(RecoverDevices())

    def _clear_error(self) -> None:
        if self.state is StationState.FAULT and not self.worker_timed_out:
            self._log_event("error_cleared", name=self._fault.code.name)
            self._challenges.has_error = False
            self._fault.release_latch()
            self.write_buffer.clear_error()
            self._recover_devices()

    def _get_recipe(self, number: int) -> RecipeSummary:
        return self._recipes.get(number, _REMOVED_RECIPE)

    def _select_recipe(self, number: int) -> None:
        if number != self._recipe_number and number in self._recipes and self._queue.capturing is None:
            self._recipe_number = number
            self._challenges.record_changeover(number)
            self._log_event("recipe_changed", recipe=number)

    def _is_recovering(self) -> bool:
        return self.state in (StationState.STARTING, StationState.RECOVERING)

    def _is_worker_overdue(self, margin_s: float = 0.0) -> bool:
        return self._now.monotonic_s > min(self._queue.earliest_deadline_s, self._recovery_deadline_s) + margin_s

    def _is_idle(self) -> bool:
        # A worker that is past its deadline may be hung, and the station about to exit.
        return self.state is StationState.IDLE and self._queue.has_capacity and not self._is_worker_overdue()

    def _is_ready(self) -> bool:
        has_recipe = self._recipe_number in self._recipes and self.command.recipe in (0, self._recipe_number)
        return self._is_idle() and self._handshake.is_trigger_enabled and self._handshake.is_online and has_recipe

    # --- Parts ---

    def _start_part(self, part_id: int, is_manual: bool = False, is_challenge: bool = False) -> None:
        now = self._now
        serial, acquisition_id = self._queue.allocate_ids(is_manual)
        context = PartContext(
            serial=serial,
            acquisition_id=acquisition_id,
            part_id=part_id,
            lot=self.command.lot,
            recipe=self._recipe_number,
            challenge=is_challenge,
            triggered_at=now.wall_clock_s,
        )
        part = QueuedPart(context, start_time_s=now.monotonic_s)
        if not (is_challenge or is_manual):
            part.accept_inhibit = self._challenges.explain_overdue_inhibit(context.recipe, now.wall_clock_s)
            self._challenges.count_product(context.recipe, now.wall_clock_s)
        time_limit_s = self._get_recipe(context.recipe).time_limit_s
        self._queue.start_part(part, now.monotonic_s + time_limit_s - _DECISION_MARGIN_S)
        self._advance_state(StationEvent.TRIGGERED)
        self._motion_effects.append(StartCapture(context))

    def _withdraw_unsaved_trigger(self) -> None:
        """Answer Missed Trigger if a trigger cannot be stored. After a crash its IDs would be given again."""
        part = self._queue.capturing
        if part is None or part.context.serial <= self.write_buffer.durable_serial:
            return
        self._motion_effects.remove(StartCapture(part.context))
        self._queue.withdraw_part(part)
        self.write_buffer.pending_records.pop(part.context.serial, None)
        self._advance_state(StationEvent.CAPTURE_ENDED)
        if not part.context.is_manual:
            self._handshake.withdraw_acknowledgement()
        self._log_missed_trigger(part.context.part_id)

    def _emit_abort(self, context: PartContext) -> None:
        """Queue the abort behind the part's start, if that is still waiting."""
        effects = self._motion_effects if StartCapture(context) in self._motion_effects else self._effects
        effects.append(AbortCapture(context.serial))

    def _abort_capture(self, reason: str) -> None:
        part = self._queue.capturing
        if part and part.abort_reason is None:
            part.abort_reason = reason
            self._emit_abort(part.context)

    def _evaluate_challenge(self, context: PartContext, result: InspectionResult) -> None:
        if self._challenges.has_error:
            return  # it was triggered before the failure, and the check must start again
        recipe = self._get_recipe(context.recipe)
        if misjudgement := explain_misjudgement(context.part_id, result, recipe):
            since_serial = self._challenges.get_state(context.recipe).passed_serial
            self._challenges.record_failure(context)
            suspects = f"parts of recipe {context.recipe} after record {since_serial} are suspect"
            self._raise_fault(ErrorCode.CHALLENGE_FAILED, f"{misjudgement}; {suspects}")
            self._log_event("challenge_failed", serial=context.serial, since_serial=since_serial, recipe=context.recipe)
            for part in self._queue.parts:
                part.accept_inhibit = part.accept_inhibit or "a challenge part was misjudged"
        elif self._challenges.record_success(context, recipe):
            self._log_event("challenge_passed", serial=context.serial, recipe=context.recipe)

    def _restrict_result(
        self, part: QueuedPart, result: InspectionResult, abort_reason: str | None
    ) -> InspectionResult:
        """Return `result`, corrected for what inspection does not know. A reject always stays a reject."""
        if result.verdict is Verdict.REJECT:
            return result
        if part.early_reject:
            return part.early_reject
        reason = abort_reason
        if result.verdict is not Verdict.NO_DECISION:
            reason = reason or part.accept_inhibit
            if not part.context.challenge:
                reason = reason or self._challenges.explain_failure_inhibit(part.context.recipe)
        return replace(result, verdict=Verdict.NO_DECISION, reason=reason) if reason else result

    def _decide_verdict(self, part: QueuedPart, result: InspectionResult, abort_reason: str | None = None) -> None:
        next_stage = compute_next_part_stage(part.stage, PartEvent.JUDGED)
        if next_stage is part.stage:
            return  # it already has its verdict
        part.stage = next_stage
        context = part.context
        result = self._restrict_result(part, result, abort_reason)
        verdict = result.verdict
        if context.challenge:
            self._evaluate_challenge(context, result)
            if verdict is not Verdict.NO_DECISION:
                verdict = Verdict.REJECT  # it is not product
        elapsed_s = self._now.monotonic_s - part.start_time_s
        part.plc_result = create_plc_result(verdict, result.findings, self._get_recipe(context.recipe), elapsed_s)
        self.write_buffer.pending_records[context.serial] = PendingRecord(context, result, part.plc_result, part.source)

    def _finalise_verdict(self, record: PendingRecord) -> None:
        context = record.context
        part = self._queue.find_part(context.serial)
        if part and part.stage is PartStage.RECORDING:
            part.stage = compute_next_part_stage(part.stage, PartEvent.RECORDED)
            part.plc_result = record.plc_result
            self._log_event(
                "verdict",
                serial=context.serial,
                acquisition_id=context.acquisition_id,
                part_id=context.part_id,
                verdict=record.plc_result.verdict.value,
                reason=record.result.reason,
                ms=record.plc_result.elapsed_ms,
            )

    def _finalise_verdicts_without_database(self) -> None:
        """Turn accepts into no decision. The records wait in the emergency journal, or in memory."""
        pending_records = self.write_buffer.pending_records
        for serial, record in pending_records.items():
            if record.plc_result.verdict is Verdict.ACCEPT:
                pending_records[serial] = replace(
                    record,
                    result=replace(record.result, verdict=Verdict.NO_DECISION, reason=_UNWRITTEN_RECORD_REASON),
                    plc_result=record.plc_result.model_copy(update={"verdict": Verdict.NO_DECISION}),
                )
            self._finalise_verdict(pending_records[serial])

    # --- What the disk and the PLC see ---

    def _build_persistent_state(self) -> PersistentState:
        return PersistentState(
            serial=self._queue.serial,
            acquisition_id=self._queue.acquisition_id,
            recipe=self._recipe_number,
            identity=self._get_recipe(self._recipe_number).identity,
            trigger=invalidate_trigger_state(self._handshake.trigger_state),
            checks=self._challenges.states_by_recipe,
            challenge_error=self._challenges.has_error,
            parts=tuple((part.context, part.plc_result) for part in self._queue.parts),
        )

    def _build_status(self) -> StatusBlock:
        trigger_state = self._handshake.trigger_state
        shown_part = self._queue.get_next_result() if self._handshake.can_show_result else None
        error = self._fault.code
        if not error and (self.command.recipe or self._recipe_number) not in self._recipes:
            error = ErrorCode.UNKNOWN_RECIPE
        may_move = self._queue.capturing or self._is_recovering() or error in _TURNTABLE_STOP_FAILURES
        bit_values = {
            StatusBit.TRIGGER_READY: trigger_state is TriggerState.ARMED and self._is_ready(),
            StatusBit.TRIGGER_ACK: trigger_state is TriggerState.ACKNOWLEDGED,
            StatusBit.PART_FREE: not may_move,
            StatusBit.MISSED_TRIGGER: trigger_state is TriggerState.MISSED,
            StatusBit.ONLINE: self._handshake.is_online,
            StatusBit.BUSY: self._queue.is_busy,
            StatusBit.RESULTS_VALID: shown_part is not None,
            StatusBit.CHALLENGE_DUE: self._challenges.is_due(self._recipe_number, self._now.wall_clock_s),
            StatusBit.SIMULATED: self._is_simulated,
            StatusBit.ERROR: bool(error),
        }
        status = StatusBlock(
            bits=sum(bit for bit, is_high in bit_values.items() if is_high),
            state=int(self.state),
            error=int(error),
            recipe=self._recipe_number,
            acquisition_id=self._queue.acquisition_id,
        )
        if shown_part and shown_part.plc_result:
            return apply_plc_result(status, shown_part.context, shown_part.plc_result)
        return status
