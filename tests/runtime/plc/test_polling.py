"""`PollingTransport`, with a scripted client in place of a protocol."""

import asyncio

import pytest
from structlog.testing import capture_logs

from unglint.runtime.config import PlcSettings
from unglint.runtime.messages.registers import CommandBlock, StatusBlock
from unglint.runtime.plc.polling import PollingTransport


class ScriptedPlc:
    """The client and the endpoint. Each read returns the next heartbeat, or raises the next error."""

    def __init__(self, script):
        self.script = list(script)
        self.calls = []
        self.heartbeats = []
        self.finished = asyncio.Event()

    async def connect_device(self):
        self.calls.append("connect")

    async def write_status_words(self, words):
        self.calls.append("write")

    async def read_command_words(self):
        self.calls.append("read")
        if not self.script:
            self.finished.set()
            try:
                await asyncio.sleep(60)
            except asyncio.CancelledError:
                raise ConnectionError("cancelled") from None  # as pymodbus does
        step = self.script.pop(0)
        if isinstance(step, OSError):
            raise step
        return CommandBlock(heartbeat=step).to_registers()

    def close(self):
        self.calls.append("close")

    def get_status_block(self):
        return StatusBlock()

    def submit_command_block(self, command, control_word_written):
        self.heartbeats.append(command.heartbeat)


def run_script(*script):
    async def poll_plc():
        plc = ScriptedPlc(script)
        transport = PollingTransport(plc, PlcSettings(role="client"))
        await transport.start_transport(plc)
        await plc.finished.wait()
        await transport.close()
        return plc

    return asyncio.run(asyncio.wait_for(poll_plc(), 30))


@pytest.mark.parametrize(
    ("script", "expected_heartbeats"),
    [((77, 77, 78, 77), [0, 0, 78, 77]), ((77, OSError(), 77), [0, 0]), ((0, 1), [0, 1])],
)
def test_heartbeat_is_zero_until_it_has_changed(script, expected_heartbeats):
    assert run_script(*script).heartbeats == expected_heartbeats


def test_every_connection_writes_the_status_first_and_is_closed():
    assert run_script(OSError()).calls == ["connect", "write", "read", "close"] * 2


def test_repeated_error_is_logged_again_only_after_a_success():
    error = OSError("timeout")
    with capture_logs() as logs:
        run_script(error, error, 1, error)
    assert [(entry["event"], entry["error"]) for entry in logs] == [("plc_not_answering", "timeout")] * 2
