"""User actions that the browser tests share."""

import base64
import json
import time
from dataclasses import replace

from playwright.sync_api import expect

from deepfake_loc.store import Store

TIMEOUT_MS = 180_000
LAPTOP_VIEWPORT = {"width": 1366, "height": 768}
PLAYER = "document.querySelector('.player video')"
SAVE_STATE = ".segment-list .saved"
SAVE_BANNER = ".save-banner"


def open_monitored_context(app, browser, viewport):
    """Return a new browser context, and a list that collects its script errors, server errors and foreign requests."""
    context = browser.new_context(viewport=viewport, permissions=["microphone", "camera"], reduced_motion="reduce")
    context.set_default_timeout(TIMEOUT_MS)
    # Interception starts late, and a key press can get ahead of it.
    context.on("page", lambda page: page.on("filechooser", lambda _: None))
    errors = []
    allowed_prefixes = (f"{app.url}/", f"blob:{app.url}/", "data:")
    context.on("weberror", lambda error: errors.append(error.error.stack))
    context.on("request", lambda request: request.url.startswith(allowed_prefixes) or errors.append(request.url))
    context.on("response", lambda response: response.status >= 500 and errors.append(response.url))
    context.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
    return context, errors


def upload_file(page, path, name=None):
    file = {"name": name or path.name, "mimeType": "", "buffer": path.read_bytes()}
    page.locator("input[type=file]").set_input_files(file)


def drop_files(page, contents_by_name):
    """Drop one file for each name and its bytes in `contents_by_name` on the window."""
    script = """(files) => {
        const dataTransfer = new DataTransfer();
        for (const [name, base64] of files) dataTransfer.items.add(new File([Uint8Array.fromBase64(base64)], name));
        dispatchEvent(new DragEvent("drop", { dataTransfer, cancelable: true }));
    }"""
    page.evaluate(script, [[name, base64.b64encode(content).decode()] for name, content in contents_by_name.items()])


def wait_for_result(page):
    expect(page.locator(".answer h2")).to_be_visible()
    expect(page.locator(".body .progress").first).to_be_hidden()
    expect(page.get_by_role("button", name="Add segment")).to_be_enabled()


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def show_detail(page):
    click_button(page, "More curves")


def open_tab(page, name):
    page.get_by_role("tab", name=name, exact=True).click()


def choose_file(page, label, path, name=None):
    """Click the button `label` and choose `path` in the file dialog, optionally under another `name`."""
    with page.expect_file_chooser() as chooser:
        click_button(page, label)
    chooser.value.set_files({"name": name or path.name, "mimeType": "", "buffer": path.read_bytes()})


def replace_findings(app, page, segments, **overrides):
    """Replace the open clip's findings with `segments`, so that a test does not depend on the model's output."""
    wait_for_result(page)
    store = Store(app.project)
    clip = store.get_clip(page.url.partition("#")[2])
    store.save_analysis(clip, replace(store.load_analysis(clip), verdict="signs_found", segments=segments, **overrides))
    page.reload()
    wait_for_result(page)


def download_file(page, label):
    """Click the button `label` and return the path of the downloaded file. Fail as soon as a new error is shown."""
    errors, downloads = page.locator(".error:visible"), []
    earlier_messages = set(errors.all_inner_texts())
    page.once("download", lambda download: downloads.append(download))
    click_button(page, label)
    deadline = time.monotonic() + TIMEOUT_MS / 1000
    while not downloads:
        messages = set(errors.all_inner_texts()) - earlier_messages
        assert not messages, f"{label!r} showed an error instead of a download: {messages}"
        assert time.monotonic() < deadline, f"no download within {TIMEOUT_MS} ms of {label!r}"
        page.wait_for_timeout(250)
    return downloads[0].path()


def find_files_containing(app, *markers):
    """Return the app's files whose path or content contains one of the byte strings `markers`."""
    files = [path for directory in (app.project, app.temp) for path in directory.rglob("*") if path.is_file()]
    return [path for path in files if any(marker in bytes(path) + path.read_bytes() for marker in markers)]


def drag_on_track(page, track, start, end):
    """Drag along the segment lane of `track`, from `start` to `end` as fractions of its width."""
    box = page.locator(f".lane.segments.{track} canvas").bounding_box()
    middle = box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + start * box["width"], middle)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], middle, steps=3)
    page.mouse.up()


def clear_segments(page):
    """Delete every segment in the list."""
    rows = page.get_by_role("button", name="Delete this segment")
    while rows.count():
        rows.first.click()


def export_segments(page, kind):
    with page.expect_download() as download:
        click_button(page, f"Export {kind}")
    return download.value


def export_json(page):
    return json.loads(export_segments(page, "JSON").path().read_bytes())


def wait_until_drawn(page, lane):
    """Wait until more than a tenth of the pixel columns of the lane labelled `lane` are drawn."""
    script = """(label) => {
        const canvas = document.querySelector(`canvas[aria-label="${label}"]`);
        if (!canvas) return false;
        const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        const columns = new Set();
        for (let pixel = 0; pixel < data.length / 4; pixel++) if (data[4 * pixel + 3]) columns.add(pixel % width);
        return columns.size > width / 10;
    }"""
    page.wait_for_function(script, arg=lane, polling=100)


def block_saves(page):
    """Make every request for labels fail, until `page.unroute("**/edits")`. Return once that is in effect."""
    page.route("**/edits", lambda route: route.abort())
    # Interception starts late, and a save can get ahead of it.
    page.evaluate("async () => { while (await fetch('/ui/edits').catch(() => null)); }")


def list_draft_keys(page):
    return page.evaluate("Object.keys(localStorage).filter((key) => key.startsWith('deepfake-loc '))")


def is_unload_guarded(page):
    """Return whether the browser would ask for confirmation before closing `page`."""
    return page.evaluate("!dispatchEvent(new Event('beforeunload', {cancelable: true}))")
