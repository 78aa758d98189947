"""One real app, started as a user starts it, and one real browser."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from spaces.assemble import assemble_space
from tests.ui.steps import TIMEOUT_MS, open_monitored_context

# The headless shell comes first, since it opens a page with a third less CPU time.
BROWSER_NAMES = "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"
FAKE_MICROPHONE_OPTIONS = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]


@dataclass(frozen=True)
class App:
    url: str
    project: Path
    temp: Path


@pytest.fixture(scope="session")
def app(tmp_path_factory):
    """Run the app from an assembled Space directory, which checks that the directory is complete."""
    project, temp = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("temp")
    assemble_space(space_directory := tmp_path_factory.mktemp("space_directory"))
    command = [sys.executable, space_directory / "app.py", "--no-browser", "--project", project]
    environment = os.environ | {"GRADIO_SERVER_PORT": "0", "TMPDIR": str(temp)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())
            assert address, "the app did not start"
            yield App(address[0], project, temp)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def browser():
    """A Chromium or Chrome on PATH, or else Playwright's own."""
    executable = next(filter(None, map(shutil.which, BROWSER_NAMES)), None)
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=FAKE_MICROPHONE_OPTIONS)


@pytest.fixture(scope="module")
def viewport():
    """The window's size. A module overrides this with a smaller one, which is faster to paint, if its pages fit."""
    return {"width": 1400, "height": 1500}


@pytest.fixture
def context(app, browser, viewport):
    """A new visitor. The test fails if a script or a route throws, or a request goes to another host."""
    context, errors = open_monitored_context(app, browser, viewport)
    yield context
    context.close()
    assert not errors


@pytest.fixture
def page(app, context):
    """A page on Check's home screen."""
    page = context.new_page()
    page.goto(app.url)
    return page
