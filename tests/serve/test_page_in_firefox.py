"""The page's main paths in Firefox. Playwright drives only a build of its own, so Selenium does."""

import pytest
from helpers import program
from selenium import webdriver
from selenium.webdriver import Keys
from servers import wait_for
from visitors import CARDS, gallery, ranking, records, server  # noqa: F401


@pytest.fixture
def firefox(tmp_path):
    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox-esr")
    options.add_argument("-headless")
    options.set_preference("network.dns.disabled", True)  # it reaches no server by name
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(tmp_path))
    with webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver"))) as driver:
        driver.implicitly_wait(30)
        driver.set_window_size(1280, 900)
        yield driver


def test_a_visitor_searches_filters_opens_saves_and_uploads(firefox, server, gallery, tmp_path):
    def find(selector):
        return firefox.find_element("css selector", selector)

    def shows(ids):
        wait_for(lambda: firefox.execute_script(f"return {CARDS}") == ids, 30)

    index = gallery / "album"
    firefox.get(server.url)
    find("#words").send_keys("bus", Keys.ENTER)
    groups = [ranking(index, text="bus", where=f"any{sign}bus") for sign in ("~", "!~")]
    everything = [*groups[0], *groups[1]][:60]
    shows(everything)
    find(".offers a").click()
    find("[aria-label='latitude from']").send_keys("59.92 to 59.95", Keys.ENTER)
    buses = ranking(index, text="bus", where=["label=bus", "latitude>=59.92", "latitude<=59.95"])
    shows(buses)

    find(".card .open").click()
    wait_for(lambda: "how alike they are in content" in find("#details").text, 30)
    find("#next").click()
    assert find("#details-title").text == buses[1]
    find("#close-details").send_keys(Keys.ESCAPE)
    wait_for(lambda: not find("#details").is_displayed(), 30)
    find("#download").click()
    saved = tmp_path / "results.csv"
    wait_for(lambda: saved.exists() and saved.stat().st_size, 30)
    assert [row["id"] for row in records(saved.read_bytes())] == buses

    firefox.back()
    firefox.back()
    shows(everything)
    find("#file").send_keys(str(gallery / "1.png"))
    alike = ranking(index, image=gallery / "1.png", target="image")
    shows(alike)
    firefox.refresh()
    shows(alike)
