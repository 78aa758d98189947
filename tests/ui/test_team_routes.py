"""A lead's routes and the `export` command: users, guidelines, removal of clips, and the export of all reviews."""

import csv
import io
import zipfile

import pytest

from deepfake_loc.annotation.team import Team
from deepfake_loc.cli import main
from deepfake_loc.labels import FORMATS, read_label_sets
from deepfake_loc.store import DECISION, PROJECT_OWNER, Store, User
from deepfake_loc.store.manifest import read_manifest
from tests.ui.in_process import PASSWORD, connect_client, create_test_app
from tests.ui.team_project import (
    FAKE,
    FIRST,
    LEAD,
    SECOND,
    add_placeholder_clips,
    add_users,
    reduce_hashing_cost,
    reset_project,
    save_work,
)


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return create_test_app(Store(tmp_path_factory.mktemp("project")))


@pytest.fixture
def store(app, monkeypatch):
    reduce_hashing_cost(monkeypatch)
    reset_project(app.state.services.store)
    return app.state.services.store


@pytest.fixture
def client(app, store):
    """The local annotator, who is a lead while the project has no users."""
    return connect_client(app)


@pytest.fixture
def reviewed_clips(store):
    """A disputed clip with a decision, a clip with a draft and an unsure review, and an untouched clip."""
    clips = add_placeholder_clips(store, ["a.wav", "b.wav", "c.wav"])
    save_work(store, clips[0], FIRST, "has_fakes", "=1+1")
    save_work(store, clips[0], SECOND, "no_fake")
    save_work(store, clips[0], DECISION, "has_fakes", saved_by=LEAD)
    save_work(store, clips[1], FIRST, "not_reviewed")
    save_work(store, clips[1], SECOND, "unsure")
    return clips


def create_user(client, name, **fields):
    return client.post("project/users", json={"name": name, "password": PASSWORD, **fields})


def test_user_changes_own_password_only_with_the_current_one(app, client, store):
    def change_password(visitor, password, new_password):
        return visitor.patch("login", json={"password": password, "new_password": new_password}).status_code

    assert change_password(client, PASSWORD, "battery staple") == 404
    store.users.add(LEAD, PASSWORD, lead=True)
    store.users.add(FIRST, PASSWORD)
    annotator, other_browser = connect_client(app, FIRST), connect_client(app, FIRST)
    assert change_password(connect_client(app), PASSWORD, "battery staple") == 401
    assert change_password(annotator, "wrong password", "battery staple") == 403
    assert change_password(annotator, PASSWORD, "short") == 400
    assert other_browser.get("project").status_code == 200

    assert change_password(annotator, PASSWORD, "battery staple") == 200
    assert (annotator.get("project").json()["lead"], other_browser.get("project").status_code) == (False, 401)
    assert store.users.log_in(FIRST, "battery staple") and not store.users.log_in(FIRST, PASSWORD)
    assert store.users.log_in(LEAD, PASSWORD)


def test_first_user_must_be_a_lead_and_keeps_the_visitors_clips(app, client, store):
    client.get("project")
    owner = store.get_clip(client.post("clips", params={"name": "a.wav"}, content=b"audio").json()["id"]).owner
    (clip,) = store.list_clips(owner)
    store.edits.save(clip.id, owner, 0, [FAKE])
    assert "needs a lead" in create_user(client, LEAD).json()["detail"]
    assert not store.users.list_all()

    create_user(client, LEAD, lead=True).raise_for_status()
    assert client.get("project").json()["leads"] == [LEAD]
    assert client.get(f"clips/{clip.id}/edits").json()["segments"][0]["start"] == FAKE.start
    assert read_manifest(clip.directory)["clips"][0]["owner"] == f"user {LEAD}"
    assert connect_client(app).get("project").status_code == 401


def test_create_user_asks_before_it_changes_who_reaches_existing_work(client, store):
    (clip,) = add_placeholder_clips(store, ["a.wav"])
    add_placeholder_clips(store, ["private.wav"], owner="another browser")
    for author in "annotator", FIRST:
        save_work(store, clip, author, "no_fake")
    refusal = create_user(client, LEAD, lead=True).json()
    assert refusal["code"] == "needs_confirmation" and not store.users.list_all()
    assert "stay under the name annotator" in refusal["detail"] and "other browsers" in refusal["detail"]
    create_user(client, LEAD, lead=True, confirmed=True).raise_for_status()
    assert "will own them" in create_user(client, FIRST).json()["detail"]
    assert store.users.list_all() == [User(LEAD, True)]


def test_lead_manages_users_without_losing_work_or_the_last_lead(app, store):
    add_users(store, LEAD, FIRST)
    lead, annotator = connect_client(app, LEAD), connect_client(app, FIRST)
    reviewed, pending = add_placeholder_clips(store, ["a.wav", "b.wav"])
    Team(store).assign_clips([reviewed.id, pending.id], [FIRST])
    save_work(store, reviewed, FIRST, "has_fakes")
    for method, path in ("POST", "users"), ("PATCH", "users"), ("POST", "users/remove"), ("PUT", "guidelines"):
        body = {"name": FIRST, "password": PASSWORD, "lead": True, "revision": 0, "text": ""}
        assert annotator.request(method, f"project/{path}", json=body).status_code == 403
    assert annotator.get("project/reviews/export?format=json").status_code == 403
    assert annotator.get("project").json()["leads"] == []

    for response, message in [
        (create_user(lead, FIRST.upper()), f"already a user named {FIRST}"),
        (create_user(lead, "<b>"), "name has up to 64"),
        (create_user(lead, SECOND, password="short"), "at least 8"),
        (lead.patch("project/users", json={"name": FIRST, "lead": True, "password": "short"}), "at least 8"),
        (lead.patch("project/users", json={"name": SECOND, "password": PASSWORD}), "no user named"),
        (lead.patch("project/users", json={"name": LEAD, "lead": False}), "needs a lead"),
        (lead.post("project/users/remove", json={"name": LEAD}), "needs a lead"),
    ]:
        assert message in response.json()["detail"]
    assert store.users.list_all() == [User(FIRST), User(LEAD, True)]

    lead.patch("project/users", json={"name": FIRST, "lead": True}).raise_for_status()
    assert annotator.get("project").json()["lead"]
    for name in FIRST, LEAD:
        lead.patch("project/users", json={"name": name, "password": "another secret"}).raise_for_status()
    assert [client.get("project").status_code for client in (annotator, lead)] == [401, 200]
    assert store.users.log_in(FIRST, "another secret") and Team(store).get_assignees(pending.id) == {FIRST}

    lead.post("project/users/remove", json={"name": FIRST}).raise_for_status()
    rows = lead.get("project/queue").json()
    assert [(row["reviews"], row["outcome"]) for row in rows] == [({FIRST: "has_fakes"}, "final"), ({}, "not_reviewed")]


def test_guidelines_refuse_a_stale_revision_and_ignore_the_rules_revision(client):
    assert client.get("project/guidelines").json() == {"revision": 0, "text": ""}
    client.patch("project/rules", json={"iou": 0.7}).raise_for_status()
    client.put("project/guidelines", json={"revision": 0, "text": "Mark words."}).raise_for_status()
    conflict = client.put("project/guidelines", json={"revision": 0, "text": "Mark sentences."})
    assert (conflict.status_code, conflict.json()["current"]["text"]) == (409, "Mark words.")
    assert client.put("project/guidelines", json={"revision": 1, "text": "x" * 50_001}).status_code == 422
    assert client.get("project").json()["guidelines"] == "Mark words."


def test_remove_keeps_clips_that_were_saved_after_the_lead_looked(client, store, reviewed_clips):
    rows = client.get("project/queue").json()
    assert [row["authors"] for row in rows] == [[DECISION, FIRST, SECOND], [FIRST, SECOND], []]
    unchanged, edited, started = reviewed_clips
    save_work(store, edited, FIRST, "not_reviewed", "a later note")
    save_work(store, started, FIRST, "not_reviewed")
    save_counts = {row["id"]: row["save_count"] for row in rows}
    outcome = client.post("project/remove", json={"clips": list(save_counts), "save_counts": save_counts}).json()
    assert outcome == {"removed": [unchanged.id], "kept": [edited.id, started.id]}
    client.post("project/remove", json={"clips": [edited.id]}).raise_for_status()
    assert store.list_clips(PROJECT_OWNER) == [started]


@pytest.mark.parametrize("format_name", ["json", "csv", "label-studio"])
def test_export_reviews_holds_each_review_draft_and_decision(client, reviewed_clips, tmp_path, format_name):
    path = tmp_path / f"reviews{FORMATS[format_name].suffix}"
    path.write_bytes(client.get("project/reviews/export", params={"format": format_name}).content)
    assert [(one.name, one.annotator, one.status, len(one.segments)) for one in read_label_sets(path)] == [
        ("a.wav", f"{LEAD} (decision)", "has_fakes", 1),
        ("a.wav", FIRST, "has_fakes", 1),
        ("a.wav", SECOND, "no_fake", 0),
        ("b.wav", FIRST, "not_reviewed", 1),
        ("b.wav", SECOND, "unsure", 1),
    ]


@pytest.mark.parametrize("format_name", ["audacity", "rttm", "lav-df"])
def test_export_reviews_omits_undecided_work_from_formats_without_a_status(client, reviewed_clips, format_name):
    response = client.get("project/reviews/export", params={"format": format_name})
    annotators = f"{LEAD} (decision)", FIRST, SECOND
    expected_names = [f"{annotator}/a.wav{FORMATS[format_name].suffix}" for annotator in annotators]
    assert zipfile.ZipFile(io.BytesIO(response.content)).namelist() == expected_names
    assert response.headers["x-left-out"] == "not_reviewed=1&unsure=1"


def test_exported_reviews_restore_one_annotators_deleted_work(client, store, reviewed_clips):
    backup = client.get("project/reviews/export?format=json").content
    client.post("project/reviewers/remove", json={"name": FIRST}).raise_for_status()
    query = {"name": "reviews.json", "annotator": FIRST, "new_annotator": True}
    assert client.post("project/import", params=query, content=backup).json()["clips"] == 2
    edits = [store.edits.read(clip.id, FIRST) for clip in reviewed_clips[:2]]
    assert [(edit.status, edit.note) for edit in edits] == [("has_fakes", "=1+1"), ("not_reviewed", "")]


def test_export_command_writes_what_the_app_exports(client, store, reviewed_clips, tmp_path, capsys):
    def run_export(name, *options):
        return main(["export", str(tmp_path / name), "--project", str(store.directory), *options])

    assert run_export("reviews.csv", "--all-reviews") == 0 and run_export("final.json") == 0
    assert "final clips: 1. Left out, unsure: 1, not reviewed: 1." in capsys.readouterr().out
    assert (tmp_path / "final.json").read_bytes() == client.get("project/export?format=json").content
    assert (tmp_path / "reviews.csv").read_bytes() == client.get("project/reviews/export?format=csv").content
    assert "'=1+1" in list(csv.reader((tmp_path / "reviews.csv").read_text("utf-8-sig").splitlines()))[2]

    (tmp_path / "thesis.json").write_text("{}")
    for name, options, message in [
        ("reviews.rttm", ["--all-reviews"], "Write to reviews.rttm.zip"),
        ("thesis.json", [], "is not a label file"),
        ("other.json", ["--project", str(tmp_path / "absent")], "There is no project"),
    ]:
        assert run_export(name, *options) == 1 and message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["final.json", "reviews.csv", "thesis.json"]
