"""A second host on the Modbus TCP server, over real sockets. 127.0.0.1 is the PLC and 127.0.0.2 is the other host."""

import asyncio
import json
import socket
import struct
import threading
import time
from contextlib import ExitStack, contextmanager, nullcontext

import pytest
from structlog.testing import capture_logs

from tests.support.station_harness import GOOD_PART_ID, find_free_port, run_service, wait_until, write_station
from unglint.runtime.config import PlcSettings
from unglint.runtime.messages.registers import CommandBlock, ControlBit, StatusBit, StatusBlock
from unglint.runtime.plc.modbus.tcp_server import MAX_CONNECTION_COUNT, TcpServer

PLC_HOST = "127.0.0.1"
OTHER_HOST = "127.0.0.2"
WRITTEN = bytes.fromhex("1000000008")
BUSY = bytes.fromhex("9006")
ENABLE = ControlBit.TRIGGER_ENABLE
ACKNOWLEDGE = ENABLE | ControlBit.RESULTS_ACK


class Client:
    """Reconnects for each request, except inside `keep_connection`."""

    def __init__(self, host, port, heartbeat_step=1):
        self.host = host
        self.port = port
        self.heartbeat_step = heartbeat_step
        self.heartbeat = 7
        self.connection = None

    def open_connection(self):
        return socket.create_connection(("127.0.0.1", self.port), 10, (self.host, 0))

    @contextmanager
    def keep_connection(self):
        with self.open_connection() as self.connection:
            yield
        self.connection = None

    def send_request(self, request):
        with nullcontext(self.connection) if self.connection else self.open_connection() as connection:
            connection.sendall(struct.pack(">HHHB", 1, 0, len(request) + 1, 1) + request)
            return connection.recv(300)[7:]

    def write_command(self, bits, **fields):
        self.heartbeat += self.heartbeat_step
        words = CommandBlock(bits=bits, heartbeat=self.heartbeat, **fields).to_registers()
        return self.send_request(struct.pack(">BHHB8H", 16, 0, 8, 16, *words))

    def read_status(self):
        return StatusBlock.from_registers(struct.unpack(">24H", self.send_request(struct.pack(">BHH", 3, 100, 24))[2:]))

    def scan_until(self, flag, bits, **fields):
        def run_scan():
            assert self.write_command(bits, **fields) == WRITTEN
            status = self.read_status()
            return status if status.bits & flag else None

        return wait_until(run_scan)


class RecordingEndpoint:
    def __init__(self):
        self.words = [0] * CommandBlock.REGISTER_COUNT

    def get_status_block(self):
        return StatusBlock()

    def submit_command_block(self, command, control_word_written):
        self.words = command.to_registers()


@contextmanager
def run_server(**settings):
    """Yield the PLC's client, the other host's client and the registers of a server without a station."""
    registers = RecordingEndpoint()
    server = TcpServer(PlcSettings(port=0, **settings))
    loop = asyncio.new_event_loop()
    port = loop.run_until_complete(server.start_transport(registers))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield Client(PLC_HOST, port), Client(OTHER_HOST, port), registers
    finally:
        asyncio.run_coroutine_threadsafe(server.close(), loop).result(10)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def start_heartbeat(client):
    assert [client.write_command(ENABLE) for _ in range(2)] == [WRITTEN, WRITTEN]


def test_result_survives_another_hosts_acknowledgement_before_and_after_a_restart(tmp_path):
    port = find_free_port()
    path = write_station(tmp_path, plc=f"port = {port}\nheartbeat_timeout_s = 60")
    plc = Client(PLC_HOST, port)
    with run_service(path):
        plc.scan_until(StatusBit.TRIGGER_READY, ENABLE)
        plc.scan_until(StatusBit.TRIGGER_ACK, ENABLE | ControlBit.TRIGGER, part_id=GOOD_PART_ID)
        result = plc.scan_until(StatusBit.RESULTS_VALID, ENABLE)
        other = Client(OTHER_HOST, port)
        assert [other.write_command(bits) for bits in (ENABLE, ACKNOWLEDGE) * 20] == [BUSY] * 40
        assert plc.read_status().result_id == result.result_id == 1
    log_lines = [line for line in (tmp_path / "station.log").read_text().splitlines() if OTHER_HOST in line]
    assert [json.loads(line)["event"] for line in log_lines] == ["write_refused"]

    other = Client(OTHER_HOST, port, heartbeat_step=0)
    with run_service(path), other.keep_connection():
        for bits in (ENABLE, ACKNOWLEDGE) * 5:
            other.write_command(bits, recipe=99)
            time.sleep(0.02)
        status = other.scan_until(StatusBit.MISSED_TRIGGER, ENABLE | ControlBit.TRIGGER)
        assert (status.bits & StatusBit.ONLINE, status.error) == (0, 0)
        assert plc.scan_until(StatusBit.RESULTS_VALID, ENABLE).result_id == 1
        assert other.write_command(ACKNOWLEDGE) == BUSY
        assert plc.write_command(ACKNOWLEDGE) == WRITTEN
        wait_until(lambda: not plc.read_status().bits & StatusBit.RESULTS_VALID)


def test_replacement_plc_takes_over_only_after_the_timeout():
    with run_server(heartbeat_timeout_s=1) as (plc, replacement, registers), capture_logs() as logs:
        start_heartbeat(plc)
        start_time = time.monotonic()
        assert plc.write_command(ENABLE, lot=1) == WRITTEN
        wait_until(
            lambda: replacement.write_command(ENABLE, lot=2) and CommandBlock.from_registers(registers.words).lot == 2
        )
        assert time.monotonic() - start_time >= 1
        assert plc.write_command(ENABLE, lot=1) == BUSY
    assert [entry["peer"] for entry in logs if entry["event"] == "plc_address_changed"] == [OTHER_HOST]


@pytest.mark.parametrize("new_host", [PLC_HOST, OTHER_HOST])
def test_connection_of_the_previous_writer_is_closed_when_another_takes_over(new_host):
    with run_server(heartbeat_timeout_s=0.5) as (plc, _, _), plc.keep_connection():
        start_heartbeat(plc)
        replacement = Client(new_host, plc.port)
        wait_until(lambda: replacement.write_command(ENABLE) == WRITTEN)
        start_heartbeat(replacement)
        assert plc.connection.recv(1) == b""


def test_without_the_heartbeat_check_a_single_write_takes_effect():
    with run_server(heartbeat_timeout_s=0) as (plc, other, registers):
        request = struct.pack(">BHH", 6, 0, ACKNOWLEDGE)
        assert plc.send_request(request) == request
        assert registers.words[0] == ACKNOWLEDGE
        assert other.write_command(0) == BUSY


@pytest.mark.parametrize("heartbeat_has_run", [False, True])
def test_another_hosts_connections_do_not_evict_the_plcs(heartbeat_has_run):
    with run_server(heartbeat_timeout_s=60) as (plc, other, _), capture_logs() as logs, ExitStack() as stack:
        if heartbeat_has_run:
            start_heartbeat(plc)
        stack.enter_context(plc.keep_connection())
        plc.read_status()
        connections = [stack.enter_context(other.open_connection()) for _ in range(3 * MAX_CONNECTION_COUNT)]
        other.read_status()
        assert connections[0].recv(1) == b""
        assert plc.write_command(ENABLE) == WRITTEN
    assert [entry["peer"] for entry in logs if entry["event"] == "connection_evicted"] == [OTHER_HOST]


def test_plcs_abandoned_connections_do_not_lock_it_out():
    with run_server(heartbeat_timeout_s=60) as (plc, _, _), ExitStack() as stack:
        stack.enter_context(plc.keep_connection())
        start_heartbeat(plc)
        connections = [stack.enter_context(plc.open_connection()) for _ in range(2 * MAX_CONNECTION_COUNT)]
        assert Client(PLC_HOST, plc.port).read_status().map_version == 1
        assert connections[0].recv(1) == b""
        assert plc.write_command(ENABLE) == WRITTEN


def test_refused_connections_are_logged_once():
    with run_server(allowed_clients=[PLC_HOST]) as (_, other, _), capture_logs() as logs:
        for _ in range(100):
            with other.open_connection() as connection:
                assert connection.recv(1) == b""
    assert [(entry["event"], entry["peer"]) for entry in logs] == [("connection_refused", OTHER_HOST)]
