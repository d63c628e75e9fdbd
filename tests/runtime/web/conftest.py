import pytest


@pytest.fixture(scope="module")
def browser(find_program):
    sync_api = pytest.importorskip("playwright.sync_api")
    sync_api.expect.set_options(timeout=30_000)
    # Every name resolves to loopback, so that the browser can reach nothing but the test's own servers.
    arguments = ["--host-resolver-rules=MAP * 127.0.0.1", "--no-proxy-server"]
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_program("chromium"), args=arguments)


@pytest.fixture
def page(browser):
    """A page of the smallest supported size. A script error fails the test."""
    page = browser.new_page(viewport={"width": 1024, "height": 600})
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors
