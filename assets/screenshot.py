"""Capture the README's screenshot from a running app: `python assets/screenshot.py http://127.0.0.1:7860`."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

FRAMES_BEFORE_END = 32  # from where a finding's playback stops, back to a frame inside it

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1366, "height": 768}, device_scale_factor=1.5)
    page.set_default_timeout(300_000)
    page.goto(sys.argv[1])
    page.locator(".example").first.click()
    page.locator(".map .cells").wait_for()
    page.locator(".finding").first.click()
    page.wait_for_function("(video) => video.played.length && video.paused", arg=page.query_selector(".player video"))
    for _ in range(FRAMES_BEFORE_END):
        page.keyboard.press("ArrowLeft")
    page.locator(".face-crop[data-state=flagged]").wait_for()
    page.mouse.click(700, 2)  # takes the focus ring and the hover off the finding
    page.wait_for_timeout(2000)  # the last seek is painted
    page.screenshot(path=Path(__file__).with_name("app.png"))
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete", exact=True).click()
    page.locator(".drop").wait_for()
