"""The status page, in headless Chromium."""

import pynvml as nv
import pytest
from playwright.sync_api import expect

from tests.standin import GIB
from tests.support.browser import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def test_it_shows_gpus_owners_and_faults_and_refreshes_itself(host, browser):
    first, second = host.nvidia().gpus
    first.set(utilization=75, name="<b>H100</b>")
    first.start(
        host.process(10, "<script>alert(1)</script>", cgroup=host.pod("ml", "train").cgroup()),
        2 * GIB,
        75,
    )
    daemon = host.serve()
    page = browser.new_page()
    requests, surprises = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("dialog", surprises.append), page.on("console", surprises.append)
    page.goto(f"http://{daemon.address}/")

    card = page.locator("#gpu-0")
    for text in ("<b>H100</b>", "75%", "ml/train/main", "<script>alert(1)</script>", "2.0 GiB"):
        expect(card).to_contain_text(text)
    assert page.locator("script, b").count() == 0
    expect(page.get_by_role("alert")).to_have_count(0)

    second.xid(79)
    second.fail(nv.NVML_ERROR_GPU_IS_LOST)
    expect(page.locator("#gpu-1 .state")).to_have_text("down, failed", timeout=15_000)
    expect(page.get_by_role("alert")).to_contain_text("GPU is lost")
    expect(page.locator("#gpu-1")).to_contain_text("XID 79")
    assert set(requests) == {f"http://{daemon.address}/"} and not surprises
    page.close()


@pytest.mark.parametrize(("scheme", "is_dark"), [("light", False), ("dark", True)])
def test_it_follows_the_colour_scheme_and_fits_a_phone(host, browser, scheme, is_dark):
    page = browser.new_page(color_scheme=scheme, viewport={"width": 390, "height": 800})
    page.goto(f"http://{host.serve(backend='simulated').address}/")
    expect(page.locator("section.up")).to_have_count(8)
    red = page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
    assert (int(red) < 128) == is_dark
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.close()
