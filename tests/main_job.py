"""The main job's last stretch, as a user does it: open the tab and copy the snippet."""

import re
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect, sync_playwright

from tests.browser.harness import launch_chromium, open_tab, tensorboard
from tests.browser.tab import Tab


def copy_from_tab(executable, cwd, env=None):
    """Returns the restore snippet, and the val_loss that the answer line shows."""

    def visit():
        with (
            tensorboard("--logdir", "runs", executable=executable, cwd=cwd, env=env) as url,
            sync_playwright() as playwright,
        ):
            expect.set_options(timeout=60_000)
            tab = Tab(open_tab(launch_chromium(playwright).new_context().new_page(), url))
            expect(tab.answer).to_contain_text("present")
            return tab.copy(), float(re.search(r"val_loss\s*([\d.]+)", tab.answer.inner_text())[1])

    # The browser tests may have a Playwright running in this thread.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(visit).result()
