"""The PLC's side of the handshake, as the station has read it: its heartbeat and the edges of its control bits."""

from unglint.runtime.messages.registers import CommandBlock, ControlBit
from unglint.runtime.messages.trigger_state import TriggerState, compute_next_trigger_state, invalidate_trigger_state


class PlcHandshake:
    """Tracks the command block over time.

    Attributes:
        command: The last command block.
        is_online: The heartbeat has changed within the timeout, or the timeout is 0.
        trigger_state: The answer to Trigger.
        can_show_result: Results Ack was low at the last write, and the link has not been lost since.
    """

    def __init__(self, trigger_state: TriggerState, heartbeat_timeout_s: float) -> None:
        self._heartbeat_timeout_s = heartbeat_timeout_s
        self._last_heartbeat_time = 0.0
        self._is_command_stale = False
        self._was_clear_error_low = False
        self.command = CommandBlock()
        self.is_online = not heartbeat_timeout_s
        self.trigger_state = invalidate_trigger_state(trigger_state)
        self.can_show_result = False

    def is_bit_set(self, bit: ControlBit) -> bool:
        """Return whether `bit` is high in the last command block."""
        return bool(self.command.bits & bit)

    @property
    def is_trigger_enabled(self) -> bool:
        """Whether Trigger Enable is high. It lapses with the link, until the PLC writes again."""
        return self.is_bit_set(ControlBit.TRIGGER_ENABLE) and not self._is_command_stale

    def detect_link_loss(self, now_s: float) -> bool:
        """Return True once, when the heartbeat times out."""
        timeout_s = self._heartbeat_timeout_s
        if not (self.is_online and timeout_s and now_s > self._last_heartbeat_time + timeout_s):
            return False
        self.is_online = False
        self.can_show_result = False
        self.trigger_state = invalidate_trigger_state(self.trigger_state)
        self._is_command_stale = True
        return True

    def receive_command(self, command: CommandBlock, now_s: float) -> None:
        """Store `command`. A changed heartbeat brings the link online."""
        if command.heartbeat != self.command.heartbeat:
            self._last_heartbeat_time = now_s
            self.is_online = True
        self.command = command
        self._is_command_stale = False

    def read_clear_error(self) -> bool:
        """Return whether Clear Error has risen. Call it once for each write of the control word."""
        is_high = self.is_bit_set(ControlBit.CLEAR_ERROR)
        has_risen = is_high and self._was_clear_error_low
        self._was_clear_error_low = not is_high
        return has_risen

    def read_results_ack(self) -> bool:
        """Return whether Results Ack has risen. Call it once for each write of the control word."""
        is_high = self.is_bit_set(ControlBit.RESULTS_ACK)
        has_risen = is_high and self.can_show_result
        self.can_show_result = not is_high
        return has_risen

    def read_trigger(self, is_ready: bool) -> TriggerState | None:
        """Return the new trigger state, or None if it is unchanged. Call it once for each write of the control word."""
        previous_state = self.trigger_state
        self.trigger_state = compute_next_trigger_state(previous_state, self.is_bit_set(ControlBit.TRIGGER), is_ready)
        return None if self.trigger_state is previous_state else self.trigger_state

    def withdraw_acknowledgement(self) -> None:
        """Change a Trigger Ack that the PLC has not seen into Missed Trigger."""
        if self.trigger_state is TriggerState.ACKNOWLEDGED:
            self.trigger_state = TriggerState.MISSED
