"""The tab on a folder that has tables and no event file."""

from playwright.sync_api import expect

from tests.browser.harness import tensorboard
from tests.browser.tab import Tab
from tests.read.tables.writing import CLEAN, write


def test_the_tab_opens_by_itself_and_follows_a_table(page, tmp_path):
    path = write(tmp_path / "run" / "log.csv", CLEAN)
    with tensorboard("--logdir", tmp_path) as url:
        page.goto(url)
        tab = Tab(page.wait_for_selector("iframe[src*='lr_curve']").content_frame())
        expect(tab.answer).to_contain_text("1.125")
        write(path, "4,2000,1e-06,0.5,0.625\n", "a")
        tab.reload()
        expect(tab.answer).to_contain_text("0.625")
