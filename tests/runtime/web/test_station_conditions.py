"""The pages and the monitoring endpoints when the station cannot accept parts, and after a restart."""

import json
import threading
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
from structlog.testing import capture_logs

from tests.support.station_harness import (
    BAD_PART_ID,
    BRACKET_TOML,
    GOOD_PART_ID,
    RECIPE_HEADER_TOML,
    run_station,
    wait_until,
    write_station,
)
from unglint.runtime.messages.codes import ErrorCode, StationState
from unglint.runtime.messages.registers import CommandBlock, StatusBit, StatusBlock
from unglint.runtime.messages.station_api import StationSnapshot
from unglint.runtime.telemetry.subscriber import StationTelemetry
from unglint.runtime.web.conditions import list_conditions

expect = pytest.importorskip("playwright.sync_api").expect


def fetch_text(harness, path):
    """Return the status code and the body."""
    try:
        response = build_opener(ProxyHandler({})).open(harness.address + path, timeout=30)
    except HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode()


def get_health(harness):
    return json.loads(fetch_text(harness, "/health")[1])


@contextmanager
def keep_heartbeat(plc):
    stop = threading.Event()

    def scan_until_stopped():
        while not stop.wait(0.05):
            plc.run_scan()

    thread = threading.Thread(target=scan_until_stopped)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@pytest.fixture(scope="module")
def shared_harness(tmp_path_factory):
    path = write_station(tmp_path_factory.mktemp("heartbeat"), plc="heartbeat_timeout_s = 2", screen="port = 0")
    with run_station(path) as harness:
        yield harness


@pytest.fixture
def harness(shared_harness):
    """A station that detects a stopped heartbeat."""
    yield shared_harness
    shared_harness.plc.run_scan(recipe=0)


def test_accept_is_replaced_while_the_plc_is_offline_or_asks_for_an_unknown_recipe(harness, page):
    verdict = page.locator("#verdict")
    page.goto(harness.address)
    harness.plc.inspect_part(GOOD_PART_ID)
    with keep_heartbeat(harness.plc):
        expect(verdict.locator(".accept h1")).to_have_text("ACCEPT")
    expect(verdict.locator("h1")).to_have_text("PLC OFFLINE")
    expect(verdict).to_contain_text("Check that the PLC is running")
    expect(verdict).to_contain_text(f"Last inspected: Part {GOOD_PART_ID}")
    expect(page.locator(".accept")).to_have_count(0)
    harness.plc.run_scan(recipe=9)
    with keep_heartbeat(harness.plc):
        expect(verdict).to_contain_text("the PLC asks for recipe 9")
        expect(page.locator(".accept")).to_have_count(0)
        expect(page.get_by_role("button", name="Clear error")).to_have_count(0)


def test_accept_is_removed_while_the_telemetry_lags_behind_a_later_part(harness, monkeypatch):
    harness.plc.inspect_part(GOOD_PART_ID)
    with keep_heartbeat(harness.plc):
        wait_until(lambda: "ACCEPT" in fetch_text(harness, "/now?page=live")[1])
    with monkeypatch.context() as patch:
        patch.setattr(StationTelemetry, "handle_notification", lambda *_arguments: None)
        harness.plc.inspect_part(BAD_PART_ID)
        with keep_heartbeat(harness.plc):
            text = fetch_text(harness, "/now?page=live")[1]
    assert "NO RECORDS" in text
    assert "ACCEPT" not in text


def test_manual_trigger_works_after_the_plc_stops_with_trigger_enable_up(harness, page):
    harness.plc.inspect_part(GOOD_PART_ID)
    page.goto(f"{harness.address}/setup")
    expect(page.locator("#status")).to_contain_text("PLC offline")
    page.get_by_label("Part ID").fill(str(BAD_PART_ID))
    page.get_by_role("button", name="Trigger").click()
    expect(page.locator("#result")).to_contain_text(f"reject Part {BAD_PART_ID}")


@pytest.mark.parametrize("state", StationState)
@pytest.mark.parametrize("error", [ErrorCode.NONE, ErrorCode.UNKNOWN_RECIPE, ErrorCode.CAMERA_MISSING])
def test_verdict_is_shown_only_while_the_station_is_inspecting(state, error):
    snapshot = StationSnapshot(StatusBlock(bits=StatusBit.ONLINE, state=state, error=error), CommandBlock(), "", 0.0)
    is_inspecting = state in (StationState.IDLE, StationState.CAPTURING) and error is ErrorCode.NONE
    assert (list_conditions(snapshot, records_error="") == []) == is_inspecting


def test_failed_challenge_check_shows_on_every_page_until_a_check_passes(tmp_path, page):
    with run_station(write_station(tmp_path, screen="port = 0")) as harness:
        harness.plc.inspect_part(GOOD_PART_ID, challenge=True)  # not listed as good, so accepting it fails the check
        harness.plc.clear_error()
        page.goto(f"{harness.address}/history")
        expect(page.locator("#notices")).to_contain_text("No part can be accepted")
        page.goto(harness.address)
        expect(page.locator("#verdict h1")).to_have_text("CHECK NEEDED")
        assert fetch_text(harness, "/health")[0] == 503
        assert get_health(harness)["accept_inhibit"]
        assert "unglint_accept_inhibited 1.0" in fetch_text(harness, "/metrics")[1]
        harness.plc.inspect_part(BAD_PART_ID, challenge=True)
        expect(page.locator("#verdict h1")).to_have_text("CHALLENGE")
        expect(page.locator("#verdict")).to_contain_text("challenge part judged reject")
        assert get_health(harness)["healthy"]


def test_alarm_survives_a_restart_and_belongs_to_its_recipe(tmp_path):
    path = write_station(tmp_path, screen="port = 0\nalarm_run = 2")
    (tmp_path / "recipes" / "second.toml").write_text(f"number = 2\n{RECIPE_HEADER_TOML}{BRACKET_TOML}")
    with run_station(path) as harness:
        harness.plc.inspect_part(BAD_PART_ID)
        harness.plc.inspect_part(BAD_PART_ID)
    with run_station(path) as harness:
        assert "The last 2 parts all got reject" in get_health(harness)["alarms"][0]
        assert "The last 2 parts all got reject" in fetch_text(harness, "/now?page=history")[1]
        metrics_text = fetch_text(harness, "/metrics")[1]
        assert 'unglint_alarm{kind="run"} 1.0' in metrics_text
        assert 'unglint_parts_total{verdict="reject"} 0.0' in metrics_text
        harness.plc.wait_for_status("recipe 2", lambda status: status.recipe == 2, recipe=2)
        assert get_health(harness)["alarms"] == []
        harness.plc.inspect_part(GOOD_PART_ID)
        harness.plc.wait_for_status("recipe 1", lambda status: status.recipe == 1, recipe=1)
        trends_text = fetch_text(harness, "/trends")[1]
        assert "yield 0.0% of 2 parts" in trends_text
        assert "1 part of another recipe" in trends_text


def test_deleted_database_is_reported_and_read_again_once_recreated(tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "data").symlink_to("disk")
    with run_station(write_station(tmp_path, screen="port = 0")) as harness, capture_logs() as entries:
        harness.plc.inspect_part(GOOD_PART_ID)
        wait_until(lambda: "/pictures/" in fetch_text(harness, "/now?page=live")[1])
        (tmp_path / "data").unlink()  # the station cannot recreate the database until a directory is back
        (tmp_path / "data").symlink_to("missing/data")
        harness.plc.wait_for_status("error 2", lambda status: status.error == ErrorCode.RECORD_NOT_WRITTEN)
        for path in ("/health", "/history", "/history.csv", "/trends", "/parts/1") * 3:
            status, text = fetch_text(harness, path)
            assert status == 503 and "records.sqlite does not exist" in text, path
        assert "ACCEPT" not in fetch_text(harness, "/now?page=live")[1]
        assert fetch_text(harness, "/metrics")[0] == 200
        (tmp_path / "missing" / "data").mkdir(parents=True)
        wait_until(lambda: harness.plc.clear_error().error == 0)
        harness.plc.inspect_part(BAD_PART_ID)
        assert get_health(harness)["healthy"]
        assert "REJECT" in fetch_text(harness, "/now?page=live")[1]
        assert 'unglint_parts_total{verdict="reject"} 1.0' in fetch_text(harness, "/metrics")[1]
        assert 'unglint_parts_total{verdict="accept"} 1.0' in fetch_text(harness, "/metrics")[1]
        assert f">{BAD_PART_ID}</a>" in fetch_text(harness, "/history")[1]
    events = [entry["event"] for entry in entries]
    assert events.count("records_not_read") == 1
    assert "screen_request_failed" not in events
