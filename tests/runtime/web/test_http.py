import json
import sqlite3
import time
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.station_harness import BAD_PART_ID, GOOD_PART_ID, run_station, wait_until, write_station
from unglint.core.errors import InputError
from unglint.runtime.config import load_config

TOKEN = "0123456789abcdef"
FORM_HEADERS = {"Content-Type": "application/x-www-form-urlencoded"}


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    screen = f'port = 0\ntoken = "{TOKEN}"\nnames = ["Line4.plant"]'
    with run_station(write_station(tmp_path_factory.mktemp("http"), screen=screen)) as harness:
        for part_id, challenge in ((GOOD_PART_ID, False), (BAD_PART_ID, False), (BAD_PART_ID, True)):
            harness.plc.inspect_part(part_id, challenge)
        yield harness


def send_request(harness, path, body=None, **headers):
    connection = HTTPConnection(harness.address.removeprefix("http://"), timeout=30)
    connection.request("GET" if body is None else "POST", path, body, {"Authorization": f"Bearer {TOKEN}"} | headers)
    with closing(connection):
        response = connection.getresponse()
        return response.status, response.read().decode(errors="replace")


def test_metrics_count_production_parts_only(harness):
    families = text_string_to_metric_families(send_request(harness, "/metrics")[1])
    values = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    assert [values["unglint_parts_total", verdict] for verdict in ("accept", "reject", "rework")] == [1, 1, 0]
    assert (values["unglint_defects_total", "crack"], values["unglint_stage_seconds_count", "capture"]) == (1, 2)


def test_health_follows_the_station(harness):
    assert send_request(harness, "/health")[0] == 200
    harness.plc.run_scan(recipe=9)
    status, body = wait_until(lambda: (response := send_request(harness, "/health"))[0] != 200 and response)
    harness.plc.run_scan(recipe=0)
    assert (status, json.loads(body)["error"]) == (503, "UNKNOWN_RECIPE")


@pytest.mark.parametrize(
    "path", ["/", "/now", "/history.csv", "/metrics", "/health", "/parts/1/pictures/view0_top.jpg"]
)
def test_every_route_requires_the_token(harness, path):
    wait_until(lambda: send_request(harness, path)[0] == 200)
    assert {
        send_request(harness, path, Authorization=authorization)[0] for authorization in ("", "Bearer ", "Bearer é")
    } == {401}


def test_non_loopback_host_requires_a_token(tmp_path):
    with pytest.raises(InputError, match=r"screen.*token"):
        load_config(write_station(tmp_path, screen='host = "0.0.0.0"'))


@pytest.mark.parametrize(
    ("host", "status"), [("line4.plant:80", 200), ("[::1]:80", 200), ("localhost.other.test", 421), ("", 421)]
)
def test_only_configured_host_names_are_served(harness, host, status):
    assert send_request(harness, "/", Host=host)[0] == status


@pytest.mark.parametrize("origin", ["null", "http://other.test", "http://127.0.0.1:1"])
def test_cross_origin_post_is_rejected(harness, origin):
    assert send_request(harness, "/parts/1/mark", '{"mark": "wrong"}', Origin=origin)[0] == 403
    assert "Marked" not in send_request(harness, "/parts/1")[1]


@pytest.mark.parametrize(
    "path",
    [
        "/parts/1/pictures/..",
        "/parts/1/pictures/..%2f..%2f..%2f..%2frecords.sqlite",
        "/parts/1/pictures/../capture/capture.json",
        "/parts/1/pictures/%00",
        "/static/../middleware.py",
        "/static/%2e%2e/middleware.py",
        f"/parts/{'9' * 400}/pictures/view0_top.jpg",
    ],
)
def test_path_cannot_reach_another_file(harness, path):
    assert send_request(harness, path)[0] == 404


@pytest.mark.parametrize(
    ("path", "body", "expected_text"),
    [
        ("/history?part_id=abc", None, "The Part ID cannot be &#39;abc&#39;. Enter a whole number"),
        ("/history.csv?since=soon", None, "since"),
        ("/parts/9999", None, "no record"),
        ("/parts/1/mark", '{"mark": "maybe"}', "mark"),
        ("/actions/trigger", '{"part_id": -1}', "The Part ID cannot be -1"),
        ("/actions/trigger", "{}", "The Part ID is empty"),
        ("/actions/trigger", "[]", "JSON object"),
        ("/actions/trigger", "[", "Expecting"),
        ("/actions/frame", '{"camera": "side"}', "no camera"),
    ],
)
def test_invalid_input_returns_400_with_the_field(harness, path, body, expected_text):
    status, text = send_request(harness, path, body)
    assert status == 400 and expected_text in text


@pytest.mark.parametrize(
    ("next_path", "expected_location"),
    [
        ("/history?lot=1", "/history?lot=1"),
        *((path, "/") for path in ("//other.test", "/\\other.test", "/\t/other.test")),
    ],
)
def test_login_redirects_only_to_local_paths(harness, next_path, expected_location):
    with closing(HTTPConnection(harness.address.removeprefix("http://"), timeout=30)) as connection:
        connection.request("POST", "/login?" + urlencode({"next": next_path}), f"token={TOKEN}", FORM_HEADERS)
        assert connection.getresponse().headers["Location"] == expected_location


@pytest.fixture
def central_european_time(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def test_search_covers_both_passes_of_the_repeated_hour(harness, central_european_time):
    with closing(sqlite3.connect(harness.station.config.data / "records.sqlite")) as database, database:
        for serial, utc_hour in ((1, 0), (2, 1)):
            timestamp = f"2025-10-26T0{utc_hour}:30:00.000+00:00"
            database.execute("UPDATE parts SET triggered_at = ? WHERE serial = ?", [timestamp, serial])
    text = send_request(harness, "/history?since=2025-10-26T02:15&before=2025-10-26T02:45")[1]
    assert "2 parts match" in text
    assert "02:30:00 CEST" in text and "02:30:00 CET" in text
