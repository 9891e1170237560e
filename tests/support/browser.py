from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.needs import program


@contextmanager
def chromium():
    """Headless, and unable to resolve any name, so it reaches only loopback addresses."""
    flags = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=flags)
