"""The screen in headless Chromium."""

import csv
import signal

import pytest

from tests.support.station_harness import (
    BAD_PART_ID,
    BRACKET_TOML,
    GOOD_PART_ID,
    RECIPE_HEADER_TOML,
    connect_plc,
    find_free_port,
    run_service,
    run_station,
    write_station,
)
from unglint.sim.optics import Lamp

expect = pytest.importorskip("playwright.sync_api").expect
MARKUP_TEXT = "=<img src=x onerror=\"document.title='run'\">"
TOKEN = "0123456789abcdef"


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    path = write_station(
        tmp_path_factory.mktemp("screen"),
        recipe=f"name = '''{MARKUP_TEXT}'''\n{RECIPE_HEADER_TOML}{BRACKET_TOML}",
        screen="port = 0",
    )
    (path.parent / "recipes" / "second.toml").write_text(f"number = 2\n{RECIPE_HEADER_TOML}{BRACKET_TOML}")
    with run_station(path) as harness:
        yield harness


def test_live_page_shows_a_reject_with_its_defect_and_the_raw_image(harness, page):
    page.goto(harness.address)
    harness.plc.inspect_part(GOOD_PART_ID)
    expect(page.locator("#verdict h1")).to_have_text("ACCEPT")
    harness.plc.inspect_part(BAD_PART_ID)
    expect(page.locator("#verdict h1")).to_have_text("REJECT")
    expect(page.locator("#views text")).to_contain_text("crack 1.")
    expect(page.locator("#rejects a").first).to_contain_text(f"part {BAD_PART_ID}")
    expect(page.locator("#views image.raw")).to_have_count(1)
    page.wait_for_timeout(500)
    fused_screenshot = page.locator("#views").screenshot()
    page.locator("#glare").fill("100")
    assert page.locator("#views").screenshot() != fused_screenshot
    expect(page.locator("#status")).to_contain_text("SIMULATED")
    expect(page.locator("#status")).to_contain_text(MARKUP_TEXT)
    assert page.title() == "unglint: live"
    assert page.evaluate("document.documentElement.scrollHeight") <= 600


def test_fault_shows_its_remedy_and_clears_only_in_manual_mode(harness, page):
    page.goto(harness.address)
    harness.plc.inspect_part(GOOD_PART_ID)
    harness.cell.frozen = True
    harness.plc.inspect_part(GOOD_PART_ID)
    harness.cell.frozen = False
    expect(page.locator("#verdict h1")).to_have_text("FAULT")
    expect(page.locator(".fault")).to_contain_text("Power the camera off and on")
    page.get_by_role("button", name="Clear error").click()
    expect(page.locator("#reply")).to_contain_text("Trigger Enable")
    harness.plc.run_scan(bits=0)
    page.get_by_role("button", name="Clear error").click()
    expect(page.locator(".fault")).to_have_count(0)
    assert harness.inspect_part(GOOD_PART_ID) == "accept"


def test_setup_page_shows_the_bits_and_rejects_actions_while_trigger_enable_is_up(harness, page):
    harness.plc.inspect_part(GOOD_PART_ID)
    serial = harness.last_record["serial"]
    page.goto(f"{harness.address}/setup")
    expect(page.locator(".bit.high").first).to_contain_text("Trigger Enable")
    for button in ("Trigger", "Change recipe", "Live view"):
        with page.expect_response("**/actions/*") as response_info:
            page.get_by_role("button", name=button).click()
        assert response_info.value.status == 409
    assert harness.last_record["serial"] == serial
    harness.plc.run_scan(bits=0)
    page.get_by_role("button", name="Live view").click()
    expect(page.locator("#viewfinder")).to_contain_text("Focus")
    page.get_by_role("button", name="Live view").click()
    expect(page.locator("#viewfinder")).to_be_empty()
    page.get_by_label("Recipe").select_option("2")
    page.get_by_role("button", name="Change recipe").click()
    expect(page.locator("#status")).to_contain_text("2: second")
    page.get_by_label("Part ID").fill("4242")
    page.get_by_role("button", name="Trigger").click()
    expect(page.locator("#reply")).to_have_text("Done.")
    page.goto(harness.address)
    expect(page.locator("#verdict")).to_contain_text("Part 4242")
    assert harness.plc.run_scan(recipe=1).result_id == 0


def test_part_can_be_searched_zoomed_marked_and_exported(harness, page):
    harness.plc.run_scan(recipe=1)
    harness.plc.inspect_part(BAD_PART_ID)
    harness.plc.inspect_part(GOOD_PART_ID)
    page.goto(f"{harness.address}/history")
    page.get_by_label("Class").fill("crack")
    page.get_by_label("Since").fill("2020-01-01T00:00")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("tbody b.accept")).to_have_count(0)
    page.get_by_role("link", name=str(BAD_PART_ID), exact=True).first.click()
    page.get_by_role("button", name="crack").click()
    left, top, width, height = map(float, page.locator(".views svg").get_attribute("viewBox").split())
    assert left < 280 and top < 240 and 295 < left + width < left + 200 and top + height > 251
    page.get_by_label("Note").fill(MARKUP_TEXT)
    page.get_by_role("button", name="Verdict is wrong").click()
    expect(page.locator("#mark")).to_have_text(f"Marked wrong: {MARKUP_TEXT}")
    page.goto(f"{harness.address}/history?verdict=accept")
    page.get_by_label("Verdict").select_option("")
    page.get_by_label("Part ID").fill(str(BAD_PART_ID))
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert download.value.suggested_filename.endswith(f"_part_id-{BAD_PART_ID}.csv")
    rows = list(csv.DictReader(download.value.path().read_text(encoding="utf-8-sig").splitlines()))
    assert {row["part_id"] for row in rows} == {str(BAD_PART_ID)}
    assert [rows[0][key] for key in ("verdict", "mark", "note", "recipe_name")] == [
        "reject",
        "wrong",
        f"'{MARKUP_TEXT}",
        f"'{MARKUP_TEXT}",
    ]


def test_enter_in_the_note_never_sets_a_mark_and_later_marks_keep_the_note(harness, page):
    harness.plc.inspect_part(GOOD_PART_ID)
    page.goto(f"{harness.address}/parts/{harness.last_record['serial']}")
    note = page.get_by_label("Note")
    note.fill("a crack")
    note.press("Enter")
    expect(page.locator("#reply")).to_contain_text("not saved")
    assert harness.last_record["mark"] is None
    page.get_by_role("button", name="Verdict is wrong").dblclick()
    note.fill("a crack at the rim")
    note.press("Enter")
    expect(page.locator("#mark")).to_have_text("Marked wrong: a crack at the rim")
    page.reload()
    page.get_by_role("button", name="Verdict is right").click()
    expect(page.locator("#mark")).to_have_text("Marked right: a crack at the rim")
    note.fill("x" * 1000)
    note.press("Enter")
    expect(page.locator("#mark")).to_contain_text("xxx")
    assert page.evaluate("document.documentElement.scrollWidth") <= 1024
    note.fill("")
    page.get_by_role("button", name="Verdict is wrong").click()
    expect(page.locator("#mark")).to_have_text("Marked wrong")


def test_slider_agrees_with_the_image_after_going_back(harness, page):
    page.goto(harness.address)
    harness.plc.inspect_part(BAD_PART_ID)
    page.locator("#glare").fill("100")
    page.locator("#rejects a").first.click()
    page.wait_for_url("**/parts/*")
    page.go_back()
    expect(page.locator("#views image.raw")).to_have_count(1)
    raw_percent = page.evaluate("getComputedStyle(document.body).getPropertyValue('--raw')")
    assert raw_percent == page.locator("#glare").input_value() + "%"


def test_press_on_a_reject_opens_it_although_another_arrives(harness, page):
    harness.plc.inspect_part(BAD_PART_ID)
    serial = harness.last_record["serial"]
    page.goto(harness.address)
    page.locator("#rejects a").first.hover()
    page.mouse.down()
    harness.plc.inspect_part(BAD_PART_ID)
    expect(page.locator("#verdict a")).to_have_attribute("href", f"/parts/{harness.last_record['serial']}")
    page.mouse.up()
    expect(page).to_have_url(f"{harness.address}/parts/{serial}")


def test_live_view_survives_a_manual_trigger_and_setup_page_follows_the_plc(harness, page):
    harness.plc.run_scan(bits=0)
    page.goto(f"{harness.address}/setup")
    expect(page.get_by_label("Exposure")).to_have_value("8000")
    page.get_by_role("button", name="Live view").click()
    expect(page.locator("#viewfinder")).to_contain_text("Focus")
    page.get_by_label("Part ID").fill("")
    page.get_by_role("button", name="Trigger").click()
    expect(page.locator("#reply")).to_contain_text("The Part ID is empty")
    page.get_by_label("Part ID").fill(str(BAD_PART_ID))
    page.get_by_role("button", name="Trigger").click()
    expect(page.locator("#result .reject")).to_be_visible()
    expect(page.locator("#result a")).to_have_attribute("href", f"/parts/{harness.last_record['serial']}")
    page.get_by_label("Exposure").fill("2,5")
    expect(page.locator("#viewfinder-hint")).to_contain_text("without commas")
    page.get_by_label("Exposure").fill("2000")
    expect(page.locator("#viewfinder")).to_contain_text("Focus")
    harness.plc.run_scan(bits=1, recipe=2)
    expect(page.locator("#viewfinder-hint")).to_contain_text("Trigger Enable")
    expect(page.locator("#viewfinder")).to_be_empty()
    expect(page.get_by_label("Recipe")).to_have_value("2")
    expect(page.get_by_label("Exposure")).to_have_value("8000")
    harness.plc.run_scan(recipe=1)


def test_brightness_drift_and_a_run_of_rejects_raise_alarms(harness, page):
    for part_id in range(0, 60, 2):
        harness.plc.inspect_part(part_id)
    page.goto(f"{harness.address}/trends")
    expect(page.locator(".notice")).to_have_count(0)
    harness.cell.lamp = Lamp(0.7)
    for _ in range(8):
        harness.plc.inspect_part(BAD_PART_ID)
    harness.cell.lamp = Lamp()
    page.reload()
    expect(page.locator("#notices")).to_contain_text("The brightness of the camera top has drifted by -")
    expect(page.locator("#notices")).to_contain_text("The last 5 parts all got")
    for expected_text in ("yield", "crack", "Last frame to verdict", "Sharpness, top", "top, view 0"):
        expect(page.locator("main")).to_contain_text(expected_text)


def test_history_pages_in_both_directions(harness, page):
    while harness.plc.inspect_part(GOOD_PART_ID).acquisition_id <= 50:
        pass
    page.goto(f"{harness.address}/history")
    expect(page.locator("#match-count")).to_have_text(f"{harness.last_record['serial']} parts match.")
    expect(page.locator("#class-names option[value=crack]")).to_have_count(1)
    newest_link = page.locator(f"a[href='/parts/{harness.last_record['serial']}']")
    page.get_by_role("link", name="Older").click()
    expect(newest_link).to_have_count(0)
    page.get_by_role("link", name="Newer").click()
    expect(newest_link).to_have_count(1)


def test_another_site_cannot_act_or_read_through_the_browser(harness, page):
    harness.plc.run_scan(bits=0)
    serial = harness.last_record["serial"]
    page.route("http://other.test/", lambda route: route.fulfill(body="<p>another site", content_type="text/html"))
    page.goto("http://other.test/")
    form = f'<form method="post" action="{harness.address}/actions/trigger"><button>go</button></form>'
    page.set_content(form)
    with page.expect_response("**/actions/trigger") as response_info:
        page.get_by_role("button").click()
    assert (response_info.value.status, harness.last_record["serial"]) == (403, serial)
    assert page.goto(harness.address.replace("127.0.0.1", "other.test") + "/history").status == 421


def test_token_opens_the_page_and_connection_loss_removes_the_accept(tmp_path, page):
    port = find_free_port()
    path = write_station(tmp_path, screen=f'port = {port}\ntoken = "{TOKEN}"')
    with run_service(path) as process, connect_plc(path) as plc:
        plc.inspect_part(GOOD_PART_ID)
        part_url = f"http://127.0.0.1:{port}/parts/1"
        page.goto(part_url)
        for token, expected_text in (("wrong", "not this station's token"), (TOKEN, "Record 1")):
            page.get_by_label("token").fill(token)
            page.get_by_role("button").click()
            expect(page.locator("body")).to_contain_text(expected_text)
        intranet_page = f'<a href="{part_url}">part</a>'
        page.route("http://other.test/", lambda route: route.fulfill(body=intranet_page, content_type="text/html"))
        page.goto("http://other.test/")
        page.get_by_role("link").click()
        expect(page.locator("body")).to_contain_text("Record 1")
        page.get_by_role("link", name="Live").click()
        expect(page.locator("#verdict h1")).to_have_text("ACCEPT")
        for signal_number, is_lost in ((signal.SIGSTOP, True), (signal.SIGCONT, False), (signal.SIGKILL, True)):
            process.send_signal(signal_number)
            expect(page.locator("#lost")).to_be_visible(visible=is_lost)
            assert ("ACCEPT" in page.locator("body").inner_text()) != is_lost
        expect(page.locator("#lost")).to_contain_text("journalctl -u unglint")
