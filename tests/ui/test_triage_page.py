"""From a directory of mixed tips to a ranked table and an evidence bundle, in a real browser."""

import json
import shutil
from dataclasses import replace

from playwright.sync_api import expect

from deepfake_loc.examples import EXAMPLES
from deepfake_loc.store import Store
from deepfake_loc.timeline import Segment
from tests.media.synthetic import make_beep, write_clip
from tests.media.test_non_media import AIGC_LABEL, URL, XMP, write_image
from tests.reporting.test_bundle import read_verified_bundle
from tests.ui import steps
from tests.ui.steps import click_button

MARKUP = '<img src=x onerror="throw 1">'
ARE_IMAGES_LOADED = "(images) => images.length && images.every((image) => image.naturalWidth)"


def write_tips(directory):
    """Write twelve files of mixed kinds below `directory`."""
    (directory / "day 2").mkdir(parents=True)
    write_clip(directory / "day 2/worst.mp4")
    for index, name in enumerate(["weak.flac", "plain.flac"]):
        write_clip(directory / name, video=None, audio="flac", waveform=make_beep(16_000) / (index + 1))
    write_clip(directory / "tagged.mka", video=None, prepare=lambda file: file.metadata.update(AIGC=AIGC_LABEL))
    shutil.copy(directory / "plain.flac", directory / "plain copy.flac")
    write_image(directory / "photo.jpg")
    texts = {"post.url": f"[InternetShortcut]\nURL={URL}", "saved.mp4": "<html>", "notes.txt": "Call back."}
    for name, text in (texts | {"letter.pdf": "%PDF-1.7", "broken.mov": "\0" * 99, ".hidden": ""}).items():
        (directory / name).write_text(text)
    return directory


def drop_paths(page, *paths):
    """Drop files or directories on the page as the operating system does, so that the browser lists a directory."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for event_type in "dragEnter", "dragOver", "drop":
        session.send("Input.dispatchDragEvent", {"type": event_type, "x": 300, "y": 300, "data": data})


def get_row(page, name):
    return page.locator(".clips tbody tr", has_text=name)


def wait_for_images(page, selector):
    page.wait_for_function(f"({ARE_IMAGES_LOADED})([...document.querySelectorAll({selector!r})])")


def test_directory_of_tips_becomes_a_ranked_table_and_a_bundle(app, page, tmp_path):
    tips = write_tips(tmp_path / "tips")
    expect(page.locator(".example img")).to_have_count(len(EXAMPLES))
    wait_for_images(page, ".example img")
    with page.expect_file_chooser() as chooser:
        click_button(page, "Choose a folder")  # click 1; the system's dialog takes up to 3 more
    chooser.value.set_files(tips)
    counts = page.locator(".triage [role=status]")
    expect(counts).to_have_text("12 files: 1 failed, 4 inconclusive, 6 not audio or video, 1 duplicate.")
    expect(page.locator(".clips img")).to_have_count(5)

    store = Store(app.project)  # beeps have no findings, so two clips are given some
    for name, score in ("weak.flac", 0.9), ("worst.mp4", 0.9999):
        clip = store.get_clip(page.get_by_role("link", name=name).get_attribute("href")[1:])
        findings = [Segment(0.5, 1, score)]
        store.save_analysis(clip, replace(store.load_analysis(clip), verdict="signs_found", segments=findings))
    page.reload()
    links = page.locator(".clips a")
    expect(links).to_contain_text(["worst.mp4", "weak.flac", "tagged.mka", "broken.mov", "plain"])
    table_text = page.locator(".clips").text_content()
    assert all(f"tips/{path.relative_to(tips).as_posix()}" in table_text for path in tips.rglob("*.*"))
    expect(get_row(page, "post.url")).to_contain_text("never opens a link")
    expect(get_row(page, "tagged.mka").locator(".outcome .badge")).to_have_text(["Inconclusive", "Its tags declare AI"])
    worst_row = page.locator(".clips tbody tr").first
    expect(worst_row.locator(".unexamined")).to_contain_text("All of the video: No face")
    bar, finding = (worst_row.locator(part).first.bounding_box() for part in (".bar", ".span-finding"))
    assert abs((finding["x"] - bar["x"]) / bar["width"] - 0.25) < 0.03
    wait_for_images(page, ".clips img")

    worst_row.get_by_role("button", name="Evidence bundle").click()  # click 5
    custody = {"source": MARKUP, "received": "2026-05-03", "checker": "Desk"}
    for label, text in zip(("Source", "Date received", "Checked by"), custody.values(), strict=True):
        page.get_by_label(label, exact=True).fill(text)
    members = read_verified_bundle(steps.download_file(page, "Save bundle"))  # click 6
    assert members["original/worst.mp4"] == (tips / "day 2/worst.mp4").read_bytes()
    assert {"result.json", "excerpts/finding-1.mp4", "key-frames/key-frame-1.jpg"} < members.keys()
    assert json.loads(members["custody.json"]) == custody and b"2026-05-03" in members["report.html"]
    worst_row.get_by_role("button", name="Evidence bundle").click()
    expect(page.get_by_label("Source", exact=True)).to_have_value(MARKUP)
    click_button(page, "Close")

    for expected_name in "tips/.hidden", "tips/weak.flac":
        click_button(page, "File")
        expect(links.first).to_have_text(expected_name)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("[...document.querySelectorAll('.clips td')].every((td) => td.offsetWidth <= 360)")
    page.get_by_label("Find a file").fill(".FLAC")
    page.once("dialog", lambda dialog: dialog.accept())
    click_button(page, "Delete these 2")
    expect(counts).to_contain_text("9 files")

    page.goto(f"{app.url}/research")  # which offers only what may be audio or video
    expect(page.locator(".names a")).to_have_count(3)
    expect(page.locator(".names")).to_contain_text("worst.mp4")


def test_files_that_are_not_added_stay_listed_after_a_reload_and_in_a_new_tab(app, context, page, tmp_path):
    for name in "tips/a.txt", "tips/deep/b.txt", "late.txt":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "nothing").mkdir()
    expect(page.locator(".drop")).to_be_visible()
    held_routes = []
    page.route("**/clips?name=*b.txt", lambda route: route.abort(), times=1)
    page.route("**/clips?name=late.txt", lambda route: held_routes.append(route))
    failures = page.locator(".upload-summary li")
    drop_paths(page, tmp_path / "tips", tmp_path / "nothing")
    expect(failures).to_contain_text(["nothing: The folder holds no files.", "tips/deep/b.txt could not be sent"])
    expect(page.locator(".clips a")).to_have_text("tips/a.txt")
    click_button(page, "Try again")
    expect(page.locator(".non-media h1")).to_have_text("tips/deep/b.txt")

    with page.expect_request("**/clips?name=late.txt"):
        drop_paths(page, tmp_path / "late.txt")
    assert steps.is_unload_guarded(page)
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    expect(failures).to_contain_text(["nothing", "late.txt: The page was left before this file was added."])
    page.close()
    (page := context.new_page()).goto(app.url)
    expect(page.locator(".upload-summary li")).to_contain_text(["nothing", "late.txt"])
    click_button(page, "Dismiss")
    assert "late.txt" not in page.evaluate("JSON.stringify([localStorage, sessionStorage])")


def test_long_table_completes_rows_as_they_are_scrolled_to(app, page):
    expect(page.locator(".drop")).to_be_visible()
    page.request.post(f"{app.url}/api/clips?name=0.txt", data="A note.")
    (row,) = page.request.get(f"{app.url}/api/triage").json()
    rows = [row | {"id": f"{number:032x}", "name": f"{number}.txt"} for number in range(100)]
    page.route("**/api/triage", lambda route: route.fulfill(json=rows))
    page.evaluate("location.hash = 'table'")
    expect(page.locator(".clips a")).to_have_count(100)
    last_row = page.locator(".clips tbody tr").last
    expect(last_row).to_have_text("99.txt", use_inner_text=True)
    last_row.scroll_into_view_if_needed()
    expect(last_row).to_contain_text("Not a clip")


def test_link_gets_advice_and_still_image_gets_provenance(page, tmp_path):
    expect(page.locator(".upload-summary")).to_be_attached()
    page.evaluate(
        """(url) => {
            const clipboardData = new DataTransfer();
            clipboardData.setData("text/plain", url);
            dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
        }""",
        URL,
    )
    expect(page.locator(".upload-summary")).to_contain_text("never opens a link")  # `page` fails on such a request

    steps.upload_file(page, photo := write_image(tmp_path / "photo.jpg", xmp=XMP.encode()), f"{MARKUP}.jpg")
    screen = page.locator(".non-media")
    expect(screen).to_contain_text("XMP subject = flood")
    expect(screen.locator(".advice")).to_contain_text("reverse image search")
    assert screen.inner_text().count("IPTC tag declares") == 1
    wait_for_images(page, ".non-media img")
    click_button(page, "Evidence bundle")
    members = read_verified_bundle(steps.download_file(page, "Save bundle"))
    assert photo.read_bytes() in members.values() and members["report.html"].count(b"IPTC tag declares") == 1
