"""The tab as a user handles it."""

from __future__ import annotations

from pathlib import Path
from typing import Any
from urllib.parse import quote

from playwright.sync_api import Frame, Locator, expect

# Notes each text and stroke of a canvas's latest drawing, which are nowhere else to be read.
SPY_ON_TEXT = """
const { fillText, setTransform, stroke } = CanvasRenderingContext2D.prototype;
CanvasRenderingContext2D.prototype.setTransform = function (...matrix) {
  this.canvas.texts = [];
  this.canvas.strokes = [];
  setTransform.call(this, ...matrix);
};
CanvasRenderingContext2D.prototype.stroke = function (...path) {
  this.canvas.strokes?.push({ colour: this.strokeStyle, alpha: this.globalAlpha });
  stroke.call(this, ...path);
};
window.written = [];
CanvasRenderingContext2D.prototype.fillText = function (text, x, y, ...rest) {
  const left = this.getTransform().e + x - this.measureText(text).actualBoundingBoxLeft;
  this.canvas.texts?.push({ text, left, y, align: this.textAlign });
  written.push(text);
  fillText.call(this, text, x, y, ...rest);
};
"""


def link(url: str, **view: str) -> str:
    entries = (f"p.lr_curve.{key}={quote(value, safe='')}" for key, value in view.items())
    return "&".join([f"{url}#lr_curve", *entries])


class Tab:
    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.page = frame.page
        self.answer = frame.locator(".answer .best")
        self.fallback = frame.locator(".answer .fallback")
        self.run_names = frame.locator(".runs li .name")
        self.metric_chart = frame.locator(".plot.metric")
        self.rate_chart = frame.locator(".plot.rate")
        self.x_axis = frame.locator(".stack .unit")
        self.tooltip = frame.locator(".tooltip")
        self.selected = frame.locator(".checkpoint .subject")
        self.code = frame.locator(".checkpoint .code")
        self.rows = frame.locator(".checkpoints tbody tr")
        self.settle()

    def settle(self) -> None:
        """Waits until no request is under way."""
        expect(self.frame.locator(".app")).to_be_attached()
        expect(self.frame.locator("[aria-busy=true]")).to_have_count(0)

    def button(self, name: str) -> Locator:
        return self.frame.get_by_role("button", name=name, exact=True)

    def choose(self, option: str) -> None:
        self.frame.get_by_role("radio", name=option, exact=True).check()
        self.settle()

    def rank_by(self, metric: str) -> None:
        self.frame.get_by_label("Metric", exact=True).select_option(metric)
        expect(self.answer).to_contain_text(metric)
        self.settle()

    def only(self, run: str) -> None:
        self.button(f"Show only {run}").click()
        expect(self.frame.locator(".runs li :checked")).to_have_count(1)
        self.settle()

    def reload(self) -> None:
        """Presses TensorBoard's own button."""
        self.page.locator("app-header-reload button").click()

    def point(self, chart: Locator, across: float, down: float) -> tuple[float, float]:
        """A place on the page, from shares of the plotting area's width and height."""
        area = chart.locator(".area")
        area.scroll_into_view_if_needed()
        box = area.bounding_box()
        assert box is not None
        return box["x"] + across * box["width"], box["y"] + down * box["height"]

    def drag(self, chart: Locator, start: float, end: float) -> None:
        self.page.mouse.move(*self.point(chart, start, 0.5))
        self.page.mouse.down()
        self.page.mouse.move(*self.point(chart, end, 0.5), steps=3)
        self.page.mouse.up()
        expect(self.button("Reset zoom")).to_be_visible()
        self.settle()

    def hover(self, chart: Locator, across: float, down: float) -> None:
        self.page.mouse.move(*self.point(chart, across, down))
        expect(self.tooltip).to_be_visible()
        self.settle()

    def reading(self) -> dict[str, str]:
        """The hovered run's row of the tooltip by column, and under "" the crosshair's place."""
        return self.tooltip.evaluate(
            """tooltip => {
              const texts = (cells) => [...tooltip.querySelectorAll(cells)].map(c => c.textContent);
              const values = [...texts(":scope > b"), ...texts(".hovered .number")];
              return Object.fromEntries(["", ...texts("th")].map((name, i) => [name, values[i]]));
            }"""
        )

    def texts(self, chart: Locator) -> list[dict[str, Any]]:
        """What is written on a chart: each `text`, its `left` and `y`. It needs `SPY_ON_TEXT`."""
        return chart.locator(".picture").evaluate("canvas => canvas.texts")

    def strokes(self, chart: Locator) -> list[dict[str, Any]]:
        """Each stroke on a chart, with its `colour` and `alpha`. It needs `SPY_ON_TEXT`."""
        return chart.locator(".picture").evaluate("canvas => canvas.strokes")

    def strokes_across(self, chart: Locator, down: float) -> int:
        """How many coloured lines cross the row at this share of the plotting area's height."""
        return chart.evaluate(
            """(chart, down) => {
              const { offsetLeft, offsetTop, clientWidth, clientHeight } = chart.lastChild;
              const { data } = chart.firstChild.getContext("2d")
                .getImageData(offsetLeft, offsetTop + down * clientHeight, clientWidth, 1);
              const inked = (x) => data[4 * x + 3] > 0 && data[4 * x] !== data[4 * x + 2];
              return [...Array(clientWidth).keys()].filter((x) => inked(x) && !inked(x - 1)).length;
            }""",
            down,
        )

    def y_range(self, chart: Locator) -> tuple[float, float]:
        """The lowest and the highest label of the y axis."""
        ticks = [float(one["text"]) for one in self.texts(chart) if one["align"] == "right"]
        return min(ticks), max(ticks)

    def picture(self, chart: Locator) -> str:
        return str(chart.locator(".picture").evaluate("canvas => canvas.toDataURL()"))

    def copy(self, label: str = "Copy restore snippet") -> str:
        """Clicks a copy button, and returns what a paste then gives."""
        self.button(label).click()
        expect(self.button("Copied")).to_be_visible()
        editor = self.page.context.new_page()
        editor.set_content("<textarea></textarea>")
        editor.press("textarea", "ControlOrMeta+v")
        pasted = editor.input_value("textarea")
        editor.close()
        return pasted

    def export(self, kind: str) -> Path:
        self.button("Export").click()
        with self.page.expect_download() as download:
            self.frame.get_by_role("button", name=kind).click()
        return download.value.path()
