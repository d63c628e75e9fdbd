"""The controller, with its clock, workers and disk under a test's control."""

from dataclasses import replace

from unglint.inference.defect import Defect
from unglint.inspection.result import DefectSize, Finding, InspectionResult, Verdict
from unglint.runtime.config import ChallengeSchedule
from unglint.runtime.control.controller import Controller
from unglint.runtime.control.plc_results import RecipeSummary
from unglint.runtime.messages import events
from unglint.runtime.messages.effects import AbortCapture, RecoverDevices, SaveOutcome, SaveState, StartCapture
from unglint.runtime.messages.registers import CommandBlock, ControlBit, StatusBit
from unglint.runtime.messages.requests import Actor, RequestRejectedError
from unglint.runtime.messages.state import PersistentState

ENABLE = ControlBit.TRIGGER_ENABLE
TRIGGER = ControlBit.TRIGGER
ACK = ControlBit.RESULTS_ACK
TIME_LIMIT_S = 10.0
HEARTBEAT_TIMEOUT_S = 3.0
GOOD_CHALLENGE_ID = 7
PIT_FINDING = Finding(Defect("pit", 0.9, (0, 0, 8, 8)), 0, "top", DefectSize(0.8, 0.8, 0.5, 2.5, "mm"))


class ControllerHarness:
    def __init__(self, state=None, schedule=None, **recipe_fields):
        self.recipe_fields = recipe_fields
        self.stored_state = state or PersistentState()
        self.schedule = schedule or ChallengeSchedule()
        self.records = {}
        self.now = 100.0
        self.command = CommandBlock()
        self.contexts = []
        self.aborted_serials = set()
        self.restart_controller()

    def restart_controller(self, recipes=(1, 2), identity=""):
        summary = RecipeSummary(
            TIME_LIMIT_S, lambda _class_name: 3, frozenset({GOOD_CHALLENGE_ID}), identity, **self.recipe_fields
        )
        self.controller = Controller(
            self.stored_state, dict.fromkeys(recipes, summary), HEARTBEAT_TIMEOUT_S, self.schedule, is_simulated=False
        )
        self.capturing_context = None
        self.inspecting_contexts = []
        self.pending_save = None
        self.is_recovering = False
        self.apply_event(events.TimerElapsed())

    @property
    def status(self):
        return self.controller.status

    @property
    def current_context(self):
        """The part between its trigger and the end of its capture, whether or not its motion has started."""
        part = self.controller._queue.capturing
        return part and part.context

    def apply_event(self, event):
        for effect in self.controller.handle_event(event, events.Timestamps(self.now, 1.8e9 + self.now)):
            match effect:
                case StartCapture(context):
                    assert self.capturing_context is None
                    assert not self.status.bits & StatusBit.PART_FREE, "nothing moves while the PLC reads Part Free"
                    self.capturing_context = context
                case SaveState():
                    assert self.pending_save is None
                    self.pending_save = effect
                case AbortCapture(serial):
                    self.aborted_serials.add(serial)
                case RecoverDevices():
                    self.is_recovering = True
        if self.current_context not in (None, *self.contexts):
            self.contexts.append(self.current_context)

    def submit_request(self, request):
        """Return the rejection reason, or None if the request is performed."""
        try:
            self.apply_event(events.RequestReceived(request, Actor("test")))
        except RequestRejectedError as error:
            return str(error)
        return None

    def write_command(self, advance_heartbeat=True, **changes):
        self.command = replace(self.command, **changes, heartbeat=(self.command.heartbeat + advance_heartbeat) % 65536)
        self.apply_event(events.CommandReceived(self.command))

    def commit_save(self):
        self.stored_state = self.pending_save.state
        self.records |= {record.context.serial: record for record in self.pending_save.records}

    def finish_save(self, error=None, is_journaled=False):
        if not error or is_journaled:
            self.commit_save()
        self.pending_save = None
        self.apply_event(events.SaveFinished(SaveOutcome(error, is_journaled)))

    def finish_capture(self):
        context = self.capturing_context
        self.capturing_context = None
        self.inspecting_contexts.append(context)
        self.apply_event(events.CaptureFinished(context.serial))

    def finish_inspection(self, verdict):
        findings = (PIT_FINDING,) if verdict in (Verdict.REJECT, Verdict.REWORK) else ()
        result = InspectionResult(verdict, "test reason", findings)
        self.apply_event(events.InspectionFinished(self.inspecting_contexts.pop(0).serial, result))

    def complete_pending_effects(self):
        while self.pending_save or self.is_recovering:
            if self.is_recovering:
                self.is_recovering = False
                self.apply_event(events.DevicesReady())
            if self.pending_save:
                self.finish_save()
        return self.status

    def run_plc_scan(self, **changes):
        self.write_command(**changes)
        return self.complete_pending_effects()

    def trigger_part(self, part_id=5, bits=0):
        self.run_plc_scan(bits=ENABLE)
        status = self.run_plc_scan(bits=ENABLE | TRIGGER | bits, part_id=part_id)
        self.run_plc_scan(bits=ENABLE)
        return status

    def process_part(self, verdict, part_id=5, bits=0):
        self.trigger_part(part_id, bits)
        self.finish_capture()
        self.finish_inspection(verdict)
        return self.complete_pending_effects()

    def acknowledge_result(self):
        shown_status = self.status
        self.run_plc_scan(bits=ENABLE | ACK)
        self.run_plc_scan(bits=ENABLE)
        return shown_status
