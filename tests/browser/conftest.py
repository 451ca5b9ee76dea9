from __future__ import annotations

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

from tests.browser.harness import launch_chromium, open_alone, tensorboard
from tests.browser.logs import write_project
from tests.browser.tab import SPY_ON_TEXT, Tab

expect.set_options(timeout=20_000)


@dataclass(frozen=True)
class Served:
    logs: Path
    url: str


# Playwright runs an event loop, so it has to end before another package's tests start theirs.
@pytest.fixture(scope="package")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """A test fails if a script throws."""
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page, errors = context.new_page(), []
        page.add_init_script(SPY_ON_TEXT)
        page.on("pageerror", lambda error: errors.append(f"{error.message}\n{error.stack}"))
        yield page
    assert not errors


@pytest.fixture(scope="package")
def project_logs(tmp_path_factory: pytest.TempPathFactory) -> Path:
    logs = tmp_path_factory.mktemp("project")
    write_project(logs)
    return logs


@pytest.fixture(scope="package")
def project(project_logs: Path) -> Iterator[Served]:
    with tensorboard("--logdir", project_logs, "--load_fast=true") as url:
        yield Served(project_logs, url)


@pytest.fixture
def tab(page: Page, project: Served) -> Tab:
    return Tab(open_alone(page, project.url))


@pytest.fixture(scope="package")
def scratch_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Served]:
    logs = tmp_path_factory.mktemp("scratch")
    with tensorboard("--logdir", logs) as url:
        yield Served(logs, url)


@pytest.fixture
def scratch(scratch_server: Served) -> Iterator[Served]:
    """An empty log directory that TensorBoard is already serving."""
    yield scratch_server
    for run in scratch_server.logs.iterdir():
        shutil.rmtree(run)
