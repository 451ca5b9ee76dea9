"""Export from the tab, and the report that needs no server."""

from __future__ import annotations

import csv
import json
import struct
from pathlib import Path

from playwright.sync_api import Page, expect

from tb_lr_plugin import load
from tb_lr_plugin._cli import main
from tests.browser.logs import HOSTILE, RANKED, train
from tests.browser.tab import Tab


def test_export_gives_the_checked_runs_points_and_a_picture(tab: Tab) -> None:
    tab.only("decay")
    with tab.export("CSV").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["run"] for row in rows} == {"decay"}
    cells = {cell for row in rows for cell in row.values()}
    assert {repr(4.7e-3 / step) for step in range(1, 161)} <= cells

    exported = json.dumps(json.loads(tab.export("JSON").read_text()))
    assert "0.38146" in exported
    assert "rotated" not in exported

    tab.frame.evaluate("written.length = 0")
    png = tab.export("PNG").read_bytes()
    assert {"best", "saved", "loss (training)", "decay"} <= set(tab.frame.evaluate("written"))
    assert png.startswith(b"\x89PNG")
    width, height = struct.unpack(">II", png[16:24])
    sizes = [c.bounding_box() for c in (tab.metric_chart, tab.rate_chart)]
    assert width == round(sizes[0]["width"])
    assert height > sum(size["height"] for size in sizes)

    tab.page.route("**/export?*", lambda route: route.fulfill(status=500, json={"error": "Ow"}))
    tab.button("Export").click()
    tab.frame.get_by_role("button", name="CSV").click()
    expect(tab.frame.get_by_role("alert")).to_contain_text("The export failed. Ow")


def open_report(page: Page, logs: Path, report: Path) -> Tab:
    main(["report", str(logs), "-o", str(report)], standalone_mode=False)
    page.context.set_offline(True)
    page.goto(report.as_uri())
    return Tab(page.main_frame)


def test_the_report_is_the_tab_in_one_file(page: Page, project_logs: Path, tmp_path: Path) -> None:
    requests: list[str] = []
    page.on("request", lambda request: requests.append(request.url))
    tab = open_report(page, project_logs, tmp_path / "report.html")
    expect(tab.answer).to_contain_text("decay epoch 5 step 100 val_loss 0.38146")
    expect(tab.run_names).to_have_text(RANKED)
    assert tab.copy() == load(project_logs).best().checkpoint.snippet("restore")

    tab.frame.get_by_label("Metric", exact=True).select_option("val_accuracy")
    tab.choose("min")
    tab.choose("epoch")
    expect(tab.answer).to_contain_text("layers epoch 1 step 20 val_accuracy 0.05")
    tab.only("layers")
    tab.rows.last.click()
    expect(tab.code).to_contain_text("epoch_03.keras")
    tab.rows.nth(2).click()
    expect(tab.code).to_contain_text("Expect val_accuracy = 0.4.")
    tab.frame.get_by_label("Draw layer_3").check()
    tab.drag(tab.rate_chart, 0.2, 0.8)
    page.mouse.move(*tab.point(tab.rate_chart, 0.5, 0.5))
    expect(tab.tooltip.locator(".group")).to_have_text("layer_3")
    assert tab.export("PNG").read_bytes().startswith(b"\x89PNG")

    tab.only(HOSTILE)
    expect(tab.answer).to_contain_text(HOSTILE)
    expect(page.locator("img")).to_have_count(0)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(48, 48, 48)")
    assert [url for url in requests if not url.startswith(("blob:", "data:"))] == [
        (tmp_path / "report.html").as_uri()
    ]


def test_a_name_cannot_end_the_reports_script(page: Page, tmp_path: Path) -> None:
    name = "</script><script>window.attacked=1</script><!--"
    train(tmp_path / "logs" / name, [0.5, 0.4, 0.6])
    tab = open_report(page, tmp_path / "logs", tmp_path / "report.html")
    expect(tab.run_names).to_have_text([name])
    assert page.evaluate("window.attacked") is None


def test_a_report_warns_of_a_damaged_log(page: Page, tmp_path: Path) -> None:
    train(tmp_path / "logs", [0.5, 0.4, 0.6])
    (log,) = (tmp_path / "logs").rglob("*tfevents*")
    damaged = bytearray(log.read_bytes())
    damaged[len(damaged) // 2] ^= 0xFF
    log.write_bytes(damaged)
    tab = open_report(page, tmp_path / "logs", tmp_path / "report.html")
    expect(tab.frame.get_by_role("alert")).to_contain_text(log.name)
