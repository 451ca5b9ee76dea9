"""The main job in Firefox and in WebKit, through WebDriver. `make test-browsers` runs it."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from typing import Any

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.remote.webdriver import WebDriver
from selenium.webdriver.support.wait import WebDriverWait

from tb_lr_plugin import load
from tests.browser.conftest import Served
from tests.browser.logs import RANKED

# As over a slow link: by the time of the answer, the click no longer allows a write.
SLOW_ANSWERS = """
const original = window.fetch.bind(window);
window.fetch = (url, options) => url.startsWith("runs")
  ? new Promise((resume) => setTimeout(resume, 6000)).then(() => original(url, options))
  : original(url, options);
"""
# As on a plain-http host.
NO_CLIPBOARD = "Object.defineProperty(window.navigator, 'clipboard', { value: undefined });"
INKED_PIXELS = """
const canvas = window.document.querySelector(arguments[0]);
const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
return data.filter((red, at) => at % 4 === 0 && Math.abs(red - data[at + 2]) > 60).length;
"""


def program(*names: str) -> str:
    found = next(filter(None, map(shutil.which, names)), None)
    assert found, f"{names[0]} is not on PATH. `make test-browsers` installs it."
    return found


def firefox() -> WebDriver:
    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox-esr", "firefox")
    return webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver")))


def webkit() -> WebDriver:
    service = webdriver.WebKitGTKService(program("WebKitWebDriver"))
    return webdriver.WebKitGTK(webdriver.WebKitGTKOptions(), service)


@pytest.fixture(scope="module", params=[firefox, webkit])
def driver(request: pytest.FixtureRequest) -> Iterator[WebDriver]:
    with request.param() as started:
        started.set_window_size(1440, 1000)
        yield started


class Tab:
    """The tab inside TensorBoard, freshly loaded, handled with the real pointer and keys.

    WebKit's driver loses a frame whenever the page's address changes, as it does with each choice.
    So the driver stays on TensorBoard's page, and looks into the frame from there.
    """

    def __init__(self, driver: WebDriver, url: str) -> None:
        self.driver, self.wait = driver, WebDriverWait(driver, 40, 0.1)
        driver.get("about:blank")
        driver.get(f"{url}#lr_curve")
        self.wait.until(lambda _: self.texts(".answer .button:enabled"), "The tab stayed blank.")
        self.expect(".stack[aria-busy=false]", "Learning rate")

    def run(self, script: str, *arguments: object) -> Any:
        """Runs JavaScript in which `frame` is the tab's element, and `window` its own."""
        return self.driver.execute_script(
            f"""const frame = document.querySelector("iframe[src*='lr_curve']");
                const window = frame?.contentWindow;
                {script}""",
            *arguments,
        )

    def texts(self, selector: str) -> list[str]:
        found = "[...(window?.document.querySelectorAll(arguments[0]) ?? [])]"
        return self.run(f"return {found}.map((element) => element.textContent)", selector)

    def expect(self, selector: str, *texts: str) -> str:
        """Waits until the element holds one of the texts, and returns that one."""

        def found(_: WebDriver) -> str | None:
            return next((text for text in texts if text in "".join(self.texts(selector))), None)

        return self.wait.until(found, f"{selector} never held any of {texts}.")

    def point_at(self, selector: str) -> ActionChains:
        """Actions that begin with the pointer on the middle of an element."""
        place = self.run(
            """const outer = frame.getBoundingClientRect();
               const box = window.document.querySelector(arguments[0]).getBoundingClientRect();
               return [outer.x + box.x + box.width / 2, outer.y + box.y + box.height / 2];""",
            selector,
        )
        actions = ActionChains(self.driver)
        actions.w3c_actions.pointer_action.move_to_location(*map(int, place))
        actions.w3c_actions.key_action.pause()
        return actions

    def click(self, selector: str) -> None:
        self.point_at(selector).click().perform()

    def paste(self) -> str:
        area = self.run(
            """const area = document.body.appendChild(document.createElement("textarea"));
               area.style = "position: fixed; top: 0; z-index: 9";
               return area;"""
        )
        area.click()
        area.send_keys(Keys.CONTROL, "v")
        return self.wait.until(lambda _: area.get_property("value"), "Nothing was pasted.")


def snippet(project: Served, run: str) -> str:
    return load(project.logs).runs[run].best().checkpoint.snippet("restore")


def test_the_best_shows_the_charts_are_drawn_and_zoom_and_the_snippet_is_copied(
    driver: WebDriver, project: Served
) -> None:
    tab = Tab(driver, project.url)
    tab.expect(".answer .best", "decay epoch 5 step 100 val_loss 0.38146 epoch_05.keras present")
    assert tab.texts(".runs li .name") == RANKED
    for chart in ("metric", "rate"):
        assert tab.run(INKED_PIXELS, f".plot.{chart} .picture") > 500

    drag = tab.point_at(".plot.rate .area").click_and_hold().move_by_offset(150, 0)
    drag.release().move_by_offset(-60, 0).perform()
    tab.expect(".stack .unit", "\N{EN DASH}")
    tab.expect(".tooltip", "decay")

    tab.click(".answer .button")
    tab.expect(".answer .button", "Copied")
    assert tab.paste() == snippet(project, "decay")


@pytest.mark.parametrize(
    ("run", "script"),
    [("constant", ""), ("layers", NO_CLIPBOARD)],
    ids=["secure host", "plain http"],
)
def test_a_snippet_that_comes_late_is_copied(
    run: str, script: str, driver: WebDriver, project: Served
) -> None:
    tab = Tab(driver, project.url)
    tab.point_at(".filter input").click().send_keys(run).perform()
    tab.expect(".checkpoint[aria-busy=false] .subject", run)
    tab.expect(".answer .button:enabled", "Copy")
    tab.run(SLOW_ANSWERS + script)
    tab.click(".answer .button")
    if tab.expect(".answer .button", "Copied", "Click again") == "Click again":
        assert script == NO_CLIPBOARD, "The browser refused a promised ClipboardItem."
        tab.click(".answer .button")
        tab.expect(".answer .button", "Copied")
    assert tab.paste() == snippet(project, run)
