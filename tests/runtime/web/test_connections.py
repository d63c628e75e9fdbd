"""Stalled and malformed connections to the screen's HTTP server."""

import asyncio
import os
import resource
import socket
import threading
import time
from contextlib import ExitStack, suppress
from http.client import HTTPConnection

import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route
from structlog.testing import capture_logs

from tests.support.station_harness import (
    GOOD_PART_ID,
    connect_plc,
    find_free_port,
    run_service,
    wait_until,
    write_station,
)
from unglint.runtime.web import connections
from unglint.runtime.web.errors import create_exception_handlers

TIMEOUT_S = 0.5
LARGE_BYTE_COUNT = 30_000_000
HEADERS = b" HTTP/1.1\r\nHost: localhost\r\n"
STALLED_REQUESTS = {
    "nothing": b"",
    "half a request": b"GET /" + HEADERS,
    "half a body": b"POST /login" + HEADERS + b"Content-Length: 100\r\n\r\ntoken=",
    "half a second request": b"GET /" + HEADERS + b"\r\nGET /",
}
MALFORMED_REQUESTS = [
    b"\x16\x03\x01 not HTTP\r\n\r\n",
    b"GET /" + HEADERS + b"Transfer-Encoding: chunked\r\n\r\nnot a chunk\r\n",
    b"POST /login" + HEADERS + b"Content-Length: many\r\n\r\n",
    b"POST /login" + HEADERS + b"Content-Type: multipart/form-data; boundary=a\r\nContent-Length: 3\r\n\r\nxyz",
    b"POST /login" + HEADERS + b"Content-Type: application/x-www-form-urlencoded\r\nContent-Length: 4\r\n\r\n&&\xff%",
    b"GET /" + HEADERS + b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
    b"GET /parts/" + b"9" * 5000 + HEADERS + b"\r\n",
    b"GET /static/%00" + HEADERS + b"\r\n",
    b"GET /history?since=0001-01-01T00:00%2B14:00&%ff=1" + HEADERS + b"\r\n",
    b"POST /actions/trigger" + HEADERS + b"Content-Length: 16000\r\n\r\n" + b"[" * 16000,
    b"POST /actions/trigger" + HEADERS + b"Content-Length: 2\r\n\r\n\xff\xfe",
    b"POST /actions/frame" + HEADERS + b'Content-Length: 19\r\n\r\n{"camera":"\\ud800"}',
]


async def handle_request(request):
    await request.body()
    name = request.path_params["name"]
    if name == "slow":
        await asyncio.sleep(3 * TIMEOUT_S)
    if name == "broken":
        raise KeyError(name)
    return Response(bytes(LARGE_BYTE_COUNT if name == "large" else 2))


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(connections, "CLIENT_TIMEOUT_S", TIMEOUT_S)
    routes = [Route("/{name:path}", handle_request, methods=["GET", "POST"])]
    server = connections.LimitedServer(Starlette(routes=routes, exception_handlers=create_exception_handlers()))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server.address = listener.getsockname()
        thread = threading.Thread(target=lambda: asyncio.run(server.serve([listener])))
        thread.start()
        wait_until(lambda: server.started)
        yield server
        server.should_exit = True
        thread.join()


def send_bytes(address, data):
    client = socket.create_connection(address, timeout=30)
    client.sendall(data)
    return client


def get_status(address, path):
    connection = HTTPConnection(*address, timeout=30)
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    finally:
        connection.close()


@pytest.mark.parametrize("case_name", [*STALLED_REQUESTS, "unread response"])
def test_stalled_connection_times_out(server, case_name):
    with send_bytes(server.address, STALLED_REQUESTS.get(case_name, b"GET /large" + HEADERS + b"\r\n")):
        wait_until(lambda: server.server_state.connections)
        wait_until(lambda: not server.server_state.connections, 4)


def test_trickled_request_times_out(server):
    with send_bytes(server.address, b"GET /") as client, pytest.raises(ConnectionError):
        for _ in range(100):
            client.sendall(b"a")
            time.sleep(TIMEOUT_S / 10)


def test_slow_handler_does_not_time_out(server):
    assert get_status(server.address, "/slow") == 200


def test_slow_reader_receives_the_complete_response(server):
    received_byte_count = 0
    with send_bytes(server.address, b"GET /large" + HEADERS + b"Connection: close\r\n\r\n") as client:
        while chunk := client.recv(2**18):
            received_byte_count += len(chunk)
            time.sleep(len(chunk) / LARGE_BYTE_COUNT * 4 * TIMEOUT_S)
    assert received_byte_count > LARGE_BYTE_COUNT


def test_repeated_handler_error_is_logged_once(server):
    with capture_logs() as entries:
        assert {get_status(server.address, "/broken") for _ in range(20)} == {500}
    assert [(entry["event"], type(entry["exc_info"])) for entry in entries] == [("screen_request_failed", KeyError)]


def test_idle_and_malformed_clients_do_not_affect_the_plc_the_browser_or_the_log(tmp_path, page):
    address = ("127.0.0.1", find_free_port())
    path = write_station(tmp_path, screen=f"port = {address[1]}")
    with run_service(path) as process, ExitStack() as clients:
        descriptor_directory = f"/proc/{process.pid}/fd"
        file_limit = len(os.listdir(descriptor_directory)) + 3 * connections.MAX_CONNECTIONS  # noqa: PTH208
        resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (file_limit, file_limit))
        for request in MALFORMED_REQUESTS * 5:
            with send_bytes(address, request) as client, suppress(ConnectionError):
                assert client.recv(12)[9:10] != b"5", request[:50]
        for request in [*STALLED_REQUESTS.values()] * 150:
            clients.enter_context(send_bytes(address, request))
        with connect_plc(path) as plc:
            plc.inspect_part(GOOD_PART_ID)
        page.goto(f"http://127.0.0.1:{address[1]}", timeout=0.8 * 1000 * connections.CLIENT_TIMEOUT_S)
        page.get_by_role("heading", name="ACCEPT").wait_for()
    log_text = (tmp_path / "station.log").read_text()
    assert log_text.count("screen_connection_limit") == 1
    assert "Traceback" not in log_text and len(log_text.splitlines()) < 15, log_text
