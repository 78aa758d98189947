"""A lead's work on the Annotate page in a real browser: users, selection, guidelines, exports and narrow screens."""

import json

import pytest
from playwright.sync_api import expect

from deepfake_loc.annotation.team import Team
from deepfake_loc.store import PROJECT_OWNER, Store, User
from tests.media.synthetic import write_clip
from tests.ui.annotate_steps import log_in, log_out, press_keys, wait_for_clip
from tests.ui.in_process import PASSWORD
from tests.ui.steps import click_button, download_file
from tests.ui.team_project import (
    FIRST,
    LEAD,
    SECOND,
    add_placeholder_clips,
    add_users,
    reduce_hashing_cost,
    reset_project,
    save_work,
)
from tests.ui.threaded_app import serve_in_thread
from tests.ui.workbench import FINDING, add_analyzed_clip

GUIDELINE = "Mark <b>whole</b> words."
# The texts in the queue's table that take several lines or lie outside the window.
FIND_BROKEN_TEXTS = """() => [...document.querySelectorAll(".queue-table :is(a, .badge, .reviewer, button)")]
    .filter((element) => {
        const { height, right } = element.getBoundingClientRect();
        return height > 26 || right > innerWidth;
    })
    .map((element) => element.textContent)"""


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with serve_in_thread(Store(tmp_path_factory.mktemp("project"))) as served_app:
        yield served_app


@pytest.fixture
def store(app, monkeypatch):
    reduce_hashing_cost(monkeypatch)
    reset_project(app.store)
    return app.store


@pytest.fixture
def page(context, store):
    return context.new_page()


def open_tab(page, title):
    page.get_by_role("navigation", name="Project").get_by_role("link", name=title).click()


def fill_account(page, name, repeated_password=PASSWORD):
    """Fill in and submit the open dialog for a new user."""
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Name").fill(name)
    dialog.get_by_label("Password").fill(PASSWORD)
    dialog.get_by_label("Again").fill(repeated_password)
    dialog.get_by_label("Again").press("Enter")


def test_lead_turns_on_logins_and_adds_edits_and_removes_a_user(app, page, store):
    (clip,) = add_placeholder_clips(store, ["a.wav"])
    page.goto(f"{app.url}/annotate#tab=team")
    click_button(page, "Turn on log-ins")
    fill_account(page, LEAD)
    click_button(page, "Add a user")
    fill_account(page, FIRST, "a typing error")
    expect(page.get_by_role("dialog")).to_contain_text("The two passwords differ.")
    fill_account(page, FIRST)
    click_button(page, f"Edit {FIRST}")
    page.get_by_label("Role").select_option("lead")
    save_work(store, clip, FIRST, "has_fakes")
    click_button(page, "Save")
    row = page.get_by_role("table", name="People").get_by_role("row", name=FIRST)
    expect(row).to_contain_text("Lead1 of 1")
    click_button(page, f"Remove {FIRST}")
    click_button(page, "Remove user")
    expect(row).to_contain_text("No log-in1 of 1")

    click_button(page, f"Delete the work of {FIRST}")
    page.get_by_label("Type the name to confirm").press_sequentially("yes\n")
    expect(page.get_by_role("dialog")).to_contain_text("Nothing was deleted")
    assert store.users.list_all() == [User(LEAD, True)] and list(store.edits.read_all(clip.id)) == [FIRST]
    page.get_by_label("Type the name to confirm").fill(FIRST)
    click_button(page, "Delete the work")
    expect(row).to_be_hidden()
    assert Team(store).compute_outcome(clip.id)[0] == "not_reviewed"

    click_button(page, "Password")
    for label, password in ("Current", PASSWORD), ("New", "battery staple"), ("Again", "battery staple"):
        page.get_by_role("dialog").get_by_label(label).fill(password)
    click_button(page, "Change password")
    expect(page.locator(".account")).to_contain_text("Password changed")
    assert store.users.log_in(LEAD, "battery staple")


def test_remove_reaches_only_selected_listed_rows_and_spares_work_by_default(app, page, store):
    clips = add_placeholder_clips(store, ["a1.wav", "a2.wav", "a3.wav", "a4.wav", "b.wav"])
    save_work(store, clips[1], FIRST, "not_reviewed")
    page.goto(f"{app.url}/annotate")
    expect(page.get_by_role("button", name="Remove…")).to_be_disabled()
    page.get_by_label("Select b.wav").check()
    page.get_by_label("Select a1.wav").check()
    page.get_by_label("Select a3.wav").click(modifiers=["Shift"])
    expect(page.locator(".selection-bar")).to_contain_text("4 clips selected")
    page.get_by_label("Name", exact=True).fill("a.")
    page.get_by_label("Name", exact=True).fill("")
    expect(page.locator(".selection-bar")).to_contain_text("Select all")

    for name in "a1", "a2", "a3":
        page.get_by_label(f"Select {name}.wav").check()
    click_button(page, "Remove…")
    expect(page.get_by_role("dialog")).to_contain_text(f"There is work on 1 selected clip, by {FIRST}.")
    click_button(page, "Remove 2 clips")
    expect(page.locator(".queue tbody a")).to_have_text(["a2.wav", "a4.wav", "b.wav"])

    page.get_by_label("Select a2.wav").check()
    click_button(page, "Remove…")
    expect(page.get_by_role("button", name="Remove 0 clips")).to_be_disabled()
    assert json.loads(download_file(page, "Download all reviews first").read_bytes())["annotator"] == FIRST
    page.get_by_label("delete that work for good").check()
    click_button(page, "Remove 1 clip")
    expect(page.locator(".queue tbody a")).to_have_text(["a4.wav", "b.wav"])
    assert len(store.list_clips(PROJECT_OWNER)) == 2


def test_lead_writes_guidelines_assigns_blind_reviews_and_settles_dispute(app, page, store, tmp_path):
    add_users(store, LEAD, FIRST, SECOND)
    clip = add_analyzed_clip(store, write_clip(tmp_path / "a.mp4"), FINDING)
    (unselected_clip,) = add_placeholder_clips(store, ["b.wav"])
    page.goto(f"{app.url}/annotate#tab=guidelines")
    log_in(page, LEAD)
    page.get_by_role("textbox", name="Guidelines").fill(f"# Scope\n- {GUIDELINE}")
    expect(page.locator(".saved")).to_have_text("Saved")
    open_tab(page, "Team")
    page.get_by_label("Keep annotators blind").check()
    expect(page.get_by_text("Saved.")).to_be_visible()
    open_tab(page, "Queue")
    page.get_by_label("Select a.mp4").check()
    click_button(page, "Assign…")
    for name in FIRST, SECOND:
        page.get_by_role("checkbox", name=name).check()
    page.get_by_label("Reviews of each clip").fill("2")
    click_button(page, "Assign")
    expect(page.locator("td .reviewer")).to_have_count(2)
    assert not Team(store).get_assignees(unselected_clip.id)

    save_work(store, clip, FIRST, "no_fake")
    log_out(page)
    log_in(page, SECOND)
    press_keys(page, "Enter")
    wait_for_clip(page, f"Clip {clip.id[:6]}")
    expect(page.locator(".rows [role=row]")).to_have_count(0)
    page.get_by_role("tab", name="Guidelines").click()
    expect(page.get_by_role("tabpanel", name="Guidelines").get_by_role("listitem")).to_have_text(GUIDELINE)
    press_keys(page, "Home n Enter")
    expect(page.locator(".queue > section > header")).to_contain_text("1 of 1 clip reviewed")
    expect(page.get_by_role("navigation", name="Project").get_by_role("link")).to_have_text(["Queue", "Guidelines"])

    log_out(page)
    log_in(page, LEAD)
    open_tab(page, "Team")
    agreement_cells = page.get_by_role("table", name="Agreement").get_by_role("cell")
    expect(agreement_cells).to_have_text([f"{FIRST}, {SECOND}", "1", "0.00", "0.00"])
    open_tab(page, "Queue")
    page.get_by_role("button", name="Settle disputes").click()
    wait_for_clip(page, clip.name)
    expect(page.locator(".reviews b")).to_have_text([FIRST, SECOND])
    press_keys(page, "6 Enter")
    expect(page.locator(".review h1")).to_have_text("b.wav")
    press_keys(page, "u")
    exported = json.loads(download_file(page, "Export all reviews").read_bytes())["clips"]
    authors = {review["annotator"]: [segment["author"] for segment in review["segments"]] for review in exported}
    assert authors == {f"{LEAD} (decision)": [SECOND], FIRST: [], SECOND: [SECOND]}


def test_team_queue_keeps_each_text_on_one_line_at_three_widths(app, page, store):
    clips = add_placeholder_clips(store, ["interviews/2026/a-long-name-of-a-recording-from-the-archive.wav", "b.wav"])
    for number, status in enumerate(["has_fakes", "no_fake", "unsure", "no_fake"]):
        save_work(store, clips[0], f"annotator-{number}@example.org", status)
    save_work(store, clips[1], FIRST, "has_fakes")
    page.goto(f"{app.url}/annotate")
    expect(page.locator("td .reviewer")).to_have_count(4)
    for width in 1366, 768, 375:
        page.set_viewport_size({"width": width, "height": 768})
        assert page.evaluate(FIND_BROKEN_TEXTS) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator(".queue-table td a").first.bounding_box()["width"] > 150
        assert page.locator("td .reviewer").first.bounding_box()["width"] > 50
