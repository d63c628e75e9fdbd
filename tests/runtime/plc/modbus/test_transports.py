"""The four transports, against libmodbus (mbpoll) and pymodbus's own server."""

import asyncio
import random
import re
import socket
import struct
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from functools import partial
from ipaddress import IPv4Address

import pytest
from pymodbus.client import ModbusTcpClient
from pymodbus.server import ModbusSerialServer, ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from tests.support.station_harness import (
    BAD_PART_ID,
    GOOD_PART_ID,
    find_free_port,
    run_service,
    run_station,
    wait_until,
    write_station,
)
from unglint.core.errors import Fault
from unglint.core.sockets import create_listening_socket
from unglint.runtime.config import PlcSettings
from unglint.runtime.messages.registers import StatusBit
from unglint.runtime.plc.modbus.rtu_server import find_request
from unglint.runtime.plc.modbus.tcp_server import TcpServer

SERIAL_TOML = 'parity = "none"\nallow_simulated = true\nserial_port = "{}"\n'


@pytest.fixture
def serial_line(tmp_path, find_program):
    """The two ends of a serial line."""
    ends = tmp_path / "station.tty", tmp_path / "plc.tty"
    with subprocess.Popen([find_program("socat"), *(f"pty,raw,echo=0,link={end}" for end in ends)]) as socat:
        wait_until(lambda: all(end.exists() for end in ends))
        yield ends
        socat.terminate()


def run_mbpoll(options, target, address, *values, count=24):
    """Send one request on a new connection, and return the values read. -0 selects wire addresses."""
    count_options = [] if values else ["-c", str(count)]
    command = [
        "mbpoll",
        "-1",
        "-0",
        "-o",
        "10",
        "-r",
        str(address),
        *count_options,
        *options,
        str(target),
        *map(str, values),
    ]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [int(value) for value in re.findall(r"^\[\d+\]:\s+(\d+)", text, re.MULTILINE)]


def run_handshake(write_words, read_words, part_id):
    """Follow the steps of docs/plc.md in raw registers, and return the status block with the result."""

    def wait_for_bit(bit, is_high=True):
        return wait_until(lambda: (words := read_words()) and bool(words[0] >> bit & 1) == is_high and words)

    write_words(0, 1)
    wait_for_bit(0)
    write_words(3, *divmod(part_id, 65536))
    write_words(0, 3)
    acknowledged = wait_for_bit(1)
    assert not acknowledged[0] & 1
    write_words(0, 1)
    result = wait_for_bit(11)
    assert (result[6], result[8] * 65536 + result[9], result[18:21]) == (acknowledged[5], part_id, [1, 0x1234, 0x5678])
    write_words(0, 9)
    assert wait_for_bit(11, is_high=False)[6:16] == [0] * 10
    return result


@pytest.mark.parametrize("transport", ["tcp", "rtu"])
def test_mbpoll_completes_the_handshake(tmp_path, find_program, serial_line, transport):
    find_program("mbpoll")
    port = find_free_port()
    plc_toml = f"port = {port}"
    send_request = partial(run_mbpoll, ["-p", str(port)], "127.0.0.1")
    if transport == "rtu":
        plc_toml = SERIAL_TOML.format(serial_line[0])
        send_request = partial(run_mbpoll, ["-m", "rtu", "-P", "none"], serial_line[1])
    with run_service(write_station(tmp_path, plc=plc_toml)):
        assert [
            run_handshake(send_request, partial(send_request, 100), part_id)[7]
            for part_id in (GOOD_PART_ID, BAD_PART_ID)
        ] == [1, 2]
        with pytest.raises(subprocess.CalledProcessError):
            send_request(107, 1)


@contextmanager
def run_plc_server(create_server):
    """Run a PLC that is the server, and yield functions that write and read its memory directly."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def run_coroutine(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result(30)

    async def start_server():
        server = create_server(SimDevice(id=1, simdata=[SimData(0, count=400, values=0, datatype=DataType.REGISTERS)]))
        await server.serve_forever(background=True)
        return server

    def write_words(address, *values):
        run_coroutine(server.async_setValues(1, 16, 200 + address, list(values)))
        time.sleep(0.05)

    server = run_coroutine(start_server())
    yield write_words, lambda: list(run_coroutine(server.async_getValues(1, 3, 300, 24)))
    run_coroutine(server.shutdown())
    loop.call_soon_threadsafe(loop.stop)


@pytest.mark.parametrize("transport", ["tcp", "rtu"])
def test_as_a_client_it_uses_the_plcs_memory_and_survives_its_restart(tmp_path, serial_line, transport):
    port = find_free_port()
    plc_toml = f"port = {port}\n"
    create_server = partial(ModbusTcpServer, address=("127.0.0.1", port))
    if transport == "rtu":
        plc_toml = SERIAL_TOML.format(serial_line[0])
        create_server = partial(ModbusSerialServer, port=str(serial_line[1]))
    with run_service(
        write_station(tmp_path, plc=plc_toml + 'role = "client"\ncommand_offset = 200\nstatus_offset = 300')
    ):
        for part_id, verdict in ((GOOD_PART_ID, 1), (BAD_PART_ID, 2)):
            with run_plc_server(create_server) as (write_words, read_words):
                assert run_handshake(write_words, read_words, part_id)[7] == verdict
                wait_until(lambda: not read_words()[0] & StatusBit.RESULTS_VALID)


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    plc_toml = 'word_order = "low_first"\nheartbeat_timeout_s = 2\nallowed_clients = ["127.0.0.1"]'
    with run_station(write_station(tmp_path_factory.mktemp("station"), plc=plc_toml)) as harness:
        yield harness


def connect_client(harness):
    return closing(ModbusTcpClient("127.0.0.1", port=harness.station.config.plc.port, retries=0, timeout=10))


def test_word_order_is_a_setting(harness):
    assert harness.plc.inspect_part(0x00020004).part_id == harness.last_record["part_id"] == 0x00020004
    with connect_client(harness) as client:
        assert client.read_holding_registers(119, count=2).registers == [0x5678, 0x1234]
        assert client.read_holding_registers(3, count=2).registers == [4, 2]


def test_only_holding_registers_of_the_two_blocks_answer(harness):
    with connect_client(harness) as client:
        responses = client.read_coils(0), client.read_holding_registers(8), client.write_registers(7, [0, 0])
        assert [response.exception_code for response in responses] == [1, 2, 2]


def test_garbage_changes_nothing(harness):
    rng = random.Random(1)
    initial_id = harness.plc.run_scan().acquisition_id
    for _ in range(200):
        body = bytes([rng.choice([3, 6, 16, 0, 200]), *rng.randbytes(rng.randrange(12))])
        header = struct.pack(">HHHB", 1, rng.choice([0, 0, 7]), rng.choice([len(body) + 1] * 3 + [0, 60000]), 1)
        with socket.create_connection(("127.0.0.1", harness.station.config.plc.port)) as peer:
            peer.sendall(header + body)
        harness.plc.run_scan()
    assert (harness.plc.run_scan().acquisition_id, harness.inspect_part(GOOD_PART_ID)) == (initial_id, "accept")


def test_an_address_that_is_not_allowed_is_disconnected(harness):
    with socket.create_connection(("127.0.0.1", harness.station.config.plc.port), 10, ("127.0.0.2", 0)) as peer:
        assert peer.recv(1) == b""


def test_single_connection_writes_until_it_times_out_and_then_the_link_is_lost(harness):
    with connect_client(harness) as other:
        harness.plc.run_scan()
        assert other.write_register(2, 0).exception_code == 6
        heartbeat = other.read_holding_registers(101).registers
        wait_until(lambda: not other.read_holding_registers(100).registers[0] & StatusBit.ONLINE)
        assert other.read_holding_registers(101).registers != heartbeat
        wait_until(lambda: not other.write_register(2, 0).isError())


def test_port_in_use_is_reported_with_its_key():
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        port = occupied.getsockname()[1]
        with pytest.raises(Fault, match=rf"127.0.0.1:{port}: address already in use.*plc\.port"):
            asyncio.run(TcpServer(PlcSettings(host="127.0.0.1", port=port)).start_transport(None))


def test_accepted_connections_do_not_delay_small_responses():
    with (
        create_listening_socket(IPv4Address("127.0.0.1"), 0, "plc") as listening_socket,
        socket.create_connection(listening_socket.getsockname()),
        listening_socket.accept()[0] as connection,
    ):
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_an_rtu_request_is_parsed_after_noise_and_not_for_another_unit():
    request = bytes.fromhex("010300640018041f")  # as libmodbus sends it
    assert find_request(b"\xff\x01\x03" + request, 1) == request[1:-2]
    assert find_request(request, 2) is None
    assert find_request(request[:-1] + b"\0", 1) is None


def test_as_a_client_it_is_online_only_once_the_heartbeat_changes(tmp_path):
    port = find_free_port()
    plc_toml = f'port = {port}\nrole = "client"\ncommand_offset = 200\nstatus_offset = 300\nheartbeat_timeout_s = 60'
    with run_plc_server(partial(ModbusTcpServer, address=("127.0.0.1", port))) as (write_words, read_words):
        write_words(0, 1, 77)
        with run_service(write_station(tmp_path, plc=plc_toml)):
            assert not wait_until(lambda: (words := read_words())[2] == 2 and words)[0] & (
                StatusBit.ONLINE | StatusBit.TRIGGER_READY
            )
            write_words(1, 78)
            wait_until(lambda: read_words()[0] & StatusBit.TRIGGER_READY)
