"""The annotation project's routes: who gets what, and what its exports hold."""

import csv
import io
import json
import shutil
import zipfile
from contextlib import nullcontext

import cv2
import numpy as np
import parselmouth
import pympi
import pytest
from pyannote.database.util import load_rttm

from deepfake_loc.cli import main
from deepfake_loc.labels import FORMATS
from deepfake_loc.store import PROJECT_OWNER, Store
from deepfake_loc.store.recovery import open_and_recover
from tests.media.synthetic import write_clip
from tests.store.test_recovery import RELEASED_PROJECT_ARCHIVE
from tests.ui.in_process import PASSWORD, connect_client, create_test_app
from tests.ui.team_project import reduce_hashing_cost
from tests.ui.workbench import FINDING, add_analyzed_clip

FIRST, SECOND, LEAD = "annotator-1", "annotator-2", "lead-1"
SEGMENT = {"id": "a", "start": 0.512, "end": 1.234, "origin": "human", "note": '=he said "no"'}
FULL_RANGE = {"start": 0, "end": 2, "columns": 100, "format": "json"}


@pytest.fixture(scope="module")
def template_project(tmp_path_factory):
    """The directory of a project with three analysed clips of about 2 s."""
    directory = tmp_path_factory.mktemp("template")
    store = Store(directory / "project")
    for index in range(3):
        path = write_clip(directory / f"{index}.mp4", numbers=range(50 - index))
        add_analyzed_clip(store, path, FINDING, name=f"forged/secret-{index}.mp4", has_map=True)
    store.database.close()
    return store.directory


@pytest.fixture
def store(template_project, tmp_path, monkeypatch):
    reduce_hashing_cost(monkeypatch)
    return Store(shutil.copytree(template_project, tmp_path / "project"))


@pytest.fixture
def clips(store):
    return store.list_clips(PROJECT_OWNER)[::-1]


@pytest.fixture
def team(store, clips):
    """Clients of two annotators and a lead. Clip 0 is assigned to both annotators, and clip 1 to the second."""
    for name in (FIRST, SECOND, LEAD):
        store.users.add(name, PASSWORD, lead=name == LEAD)
    app = create_test_app(store, local=False)
    first, second, lead = (connect_client(app, name) for name in (FIRST, SECOND, LEAD))
    for clip, names in [(clips[0], [FIRST, SECOND]), (clips[1], [SECOND])]:
        lead.post("project/assign", json={"clips": [clip.id], "names": names, "overlap": len(names)}).raise_for_status()
    return first, second, lead


def save_review(client, clip, status, *segments, revision=0, **query):
    body = {"revision": revision, "segments": segments, "status": status}
    return client.put(f"project/clips/{clip.id}/edits", json=body, params=query)


def test_non_local_app_serves_nothing_without_login(store, clips):
    client = connect_client(create_test_app(store, local=False))
    paths = ["home", "project", "project/queue", f"project/clips/{clips[0].id}", "../", "../annotate", "../config"]
    assert {client.get(path).status_code for path in paths} == {401}
    assert "users add" in client.post("login", json={"name": FIRST, "password": ""}).json()["detail"]
    store.users.add(FIRST, PASSWORD)
    client = connect_client(client.app, FIRST)
    cookies = dict(client.cookies)
    assert client.get("project").json()["name"] == FIRST
    client.delete("login")
    client.cookies.update(cookies)
    assert client.get("project").status_code == 401
    codes = [client.post("login", json={"name": "nobody", "password": "guess"}).status_code for _ in range(11)]
    assert codes == [403] * 10 + [429]


def test_public_mode_has_no_annotation_project(store, clips):
    client = connect_client(create_test_app(store, local=False, public=True))
    paths = ["project", "project/queue", f"project/clips/{clips[0].id}/thumbnails/0", f"clips/{clips[0].id}"]
    assert {client.get(path).status_code for path in paths} == {404}
    assert client.post("project/folder", json={"path": str(store.directory)}).status_code == 404
    assert list(client.get("../config").json()["page"]) == [""]


def test_local_review_needs_no_cookie_and_survives_renaming_the_file(request, tmp_path):
    store = Store(tmp_path / "project")
    app = create_test_app(store)
    request.addfinalizer(app.state.services.scanner.close)
    directory = tmp_path / "clips" / "day1"
    directory.mkdir(parents=True)
    write_clip(directory / "a.mp4")
    assert connect_client(app).post("project/folder", json={"path": str(tmp_path)}).json()["total"] == 1
    (clip,) = store.list_clips(PROJECT_OWNER)
    assert (clip.name, set(store.queue.get_jobs(clip.id))) == ("clips/day1/a.mp4", {"preview", "analysis"})
    assert save_review(connect_client(app), clip, "no_fake", SEGMENT).status_code == 400
    save_review(connect_client(app), clip, "has_fakes", SEGMENT).raise_for_status()
    assert save_review(connect_client(app), clip, "no_fake").status_code == 409
    (directory / "a.mp4").rename(tmp_path / "renamed.mp4")
    connect_client(app).post("project/folder", json={"path": str(tmp_path)}).raise_for_status()
    assert [row["status"] for row in connect_client(app).get("project/queue").json()] == ["has_fakes"]


def test_thumbnails_are_served_side_by_side(team, clips):
    def get_thumbnails(indices):
        return team[2].get(f"project/clips/{clips[0].id}/thumbnails/{indices}")

    thumbnails = clips[0].arrays.read("preview.thumbnails").values
    strip = cv2.imdecode(np.frombuffer(get_thumbnails("7,0,3").content, np.uint8), cv2.IMREAD_COLOR)
    for index, tile in zip((7, 0, 3), np.hsplit(strip, 3), strict=True):
        errors = np.abs(thumbnails.astype(int) - tile[..., None]).mean((0, 1, 2))
        assert errors.argmin() == index
    refused = ["0,999", "-1", "0,,1", ",".join(["0"] * 65)]
    assert [get_thumbnails(indices).status_code for indices in refused] == [404, 422, 422, 422]


def test_annotator_reaches_only_own_clips_and_reviews(team, clips, tmp_path):
    first, second, lead = team
    route = f"project/clips/{clips[0].id}"
    save_review(second, clips[0], "has_fakes", SEGMENT | {"author": FIRST}).raise_for_status()
    assert lead.get(f"{route}/reviews").json()[0]["segments"][0]["author"] == SECOND
    (row,) = first.get("project/queue").json()
    assert not {"reviews", "final", "outcome"} & row.keys() and row["status"] == "not_reviewed"
    assert first.get(f"{route}/edits").json()["segments"] is None
    for subpath in ("", "/edits", "/peaks", "/thumbnails/0", "/arrays/preview.waveform"):
        path = f"project/clips/{clips[1].id}{subpath}"
        assert (first.get(path, params=FULL_RANGE).status_code, second.get(path, params=FULL_RANGE).status_code) == (
            404,
            200,
        )
    body = {"clips": [clips[0].id], "names": [FIRST], "overlap": 1, "path": str(tmp_path), "blind": False}
    refused = [
        *(
            first.post(f"project/{subpath}?name=a.csv", json=body)
            for subpath in ("clips", "folder", "import", "remove")
        ),
        *(
            first.post(f"project/{subpath}", json=body)
            for subpath in ("assign", "unassign", "analyse", "reviewers/remove")
        ),
        *(first.get(path) for path in ("project/export?format=csv", "project/agreement", f"{route}/reviews")),
        first.patch("project/rules", json=body),
        first.get(f"{route}/edits?decision=true"),
        save_review(first, clips[0], "no_fake", decision=True),
    ]
    assert {response.status_code for response in refused} == {403}


def test_blind_mode_hides_model_output_and_names_on_every_route(team, store, clips):
    first, _, lead = team
    clip, route = clips[0], f"project/clips/{clips[0].id}"
    save_review(
        first, clip, "not_reviewed", vars(FINDING), vars(FINDING) | {"id": "m2", "author": FIRST}
    ).raise_for_status()
    store.queue.enqueue_job(clip.id, "preview")
    store.queue.end_job(clip.id, "preview", "failed", f"{clip.name} is damaged.")

    def find_leaks(client):
        paths = ["project/queue", route, *(f"{route}/{subpath}" for subpath in ("edits", "export", "peaks"))]
        responses = [client.get(path, params=FULL_RANGE).raise_for_status() for path in paths]
        text = "".join(response.text + str(response.headers) for response in responses)
        return [
            marker
            for marker in ("secret", clip.sha256, "0.9", "signs_found", "hbmnet", "m1", "[1.6]")
            if marker in text
        ]

    assert len(find_leaks(first)) == 7
    lead.patch("project/rules", json={"blind": True}).raise_for_status()
    first.patch("project/preferences", json={"blind": False, "threshold": 0.1}).raise_for_status()
    assert find_leaks(first) == []
    for subpath in ("arrays/scores.audio", "arrays/curves.hbmnet.audio.start", "maps/hbmnet.audio"):
        assert [client.get(f"{route}/{subpath}", params=FULL_RANGE).status_code for client in (first, lead)] == [
            404,
            200,
        ]
    assert first.get(f"{route}/arrays/preview.waveform", params=FULL_RANGE).status_code == 200
    check_page = [first.get(f"clips/{clip.id}"), first.post("clips?name=a.mp4", content=clip.media_path.read_bytes())]
    assert [response.status_code for response in check_page] == [403, 403]


def read_with_other_software(format, content, path):
    """Return the fake spans in an export's `content`, as third-party software reads them from `path`."""
    if not FORMATS[format].supports_multiple_clips:
        archive = zipfile.ZipFile(io.BytesIO(content))
        assert len(archive.namelist()) == 2
        content = archive.read(f"forged/secret-0.mp4{FORMATS[format].suffix}")
    path.write_bytes(content)
    lines = content.decode("utf-8-sig").splitlines()
    if format == "textgrid":
        grid, call_praat = parselmouth.read(str(path)), parselmouth.praat.call
        return [tuple(call_praat(grid, f"Get {edge} time of interval", 1, 2) for edge in ("start", "end"))]
    if format == "eaf":
        return [(a / 1000, b / 1000) for a, b, _ in pympi.Eaf(str(path)).get_annotation_data_for_tier("audio")]
    if format == "rttm":
        return [tuple(span) for clip in load_rttm(path).values() for span in clip.label_timeline("spoof")]
    if format == "csv":
        return [(float(row["start"]), float(row["end"])) for row in csv.DictReader(lines) if row["start"]]
    if format == "audacity":
        return [tuple(map(float, line.split("\t")[:2])) for line in lines]
    document = json.loads(content)
    if format == "json":
        return [(row["start"], row["end"]) for row in document["clips"][0]["segments"]]
    if format == "label-studio":
        return list({(r["value"]["start"], r["value"]["end"]) for r in document[0]["annotations"][0]["result"][:1]})
    return [tuple(span) for span in document[0]["fake_periods" if format == "lav-df" else "fake_segments"]]


def test_export_final_labels_opens_in_other_software_and_imports_back(store, clips, tmp_path):
    annotator = connect_client(create_test_app(store))
    assert annotator.get("project/export?format=json").status_code == 409
    save_review(annotator, clips[0], "has_fakes", SEGMENT).raise_for_status()
    save_review(annotator, clips[1], "no_fake").raise_for_status()
    save_review(annotator, clips[2], "not_reviewed").raise_for_status()
    responses = {format: annotator.get("project/export", params={"format": format}) for format in FORMATS}
    for format, response in responses.items():
        assert (response.headers["x-exported"], response.headers["x-left-out"]) == ("2", "not_reviewed=1")
        (span,) = read_with_other_software(format, response.content, tmp_path / f"file{FORMATS[format].suffix}")
        assert span == pytest.approx((0.512, 1.234), abs=1e-6), format
        name = response.headers["content-disposition"].rpartition("'")[2]
        query = {"name": name, "annotator": format, "reviewed": True}
        assert annotator.post("project/import", params=query, content=response.content).json()["clips"] == 2, format
        (segment,) = store.edits.read(clips[0].id, format).segments
        assert (segment.start, segment.end) == pytest.approx((0.512, 1.234), abs=1e-6)
        assert store.edits.read(clips[1].id, format).status == "no_fake"


def test_read_clip_labels_rejects_other_clips_labels_and_invalid_files(store, clips):
    annotator = connect_client(create_test_app(store))
    save_review(annotator, clips[0], "has_fakes", SEGMENT).raise_for_status()

    def import_file(clip, name, content):
        return annotator.post(f"project/clips/{clip.id}/import", params={"name": name}, content=content).json()

    exported = annotator.get(f"project/clips/{clips[0].id}/export?format=csv").content
    assert import_file(clips[0], "mine.csv", exported)["segments"][0]["note"] == SEGMENT["note"]
    assert "no sets of labels for this clip" in import_file(clips[1], "mine.csv", exported)["detail"]
    assert "no sets of labels for this clip" in import_file(clips[1], "secret-0.mp4.txt", "1\t2\tfake\n")["detail"]
    assert import_file(clips[1], "marks.txt", "1\t2\tfake\n")["segments"][0]["origin"] == "import"
    detail = import_file(clips[1], "bad.csv", "start,end\n0,1\n2,1\n")["detail"]
    assert "bad.csv" in detail and "line 3" in detail


def import_into_project(client, content, name="labels.csv", **query):
    return client.post("project/import", params={"name": name, **query}, content=content)


def list_outcomes(lead):
    return [row["outcome"] for row in lead.get("project/queue").json()]


def test_final_clip_opens_with_and_exports_its_final_labels(team, clips):
    first, second, lead = team
    route = f"project/clips/{clips[0].id}"
    for annotator in (first, second):
        save_review(annotator, clips[0], "has_fakes", SEGMENT).raise_for_status()
    opened = lead.get(f"{route}/edits?decision=true").json()
    assert (opened["revision"], opened["status"], opened["segments"][0]["start"]) == (0, "has_fakes", 0.512)
    assert (lead.get(route).json()["final"]["status"], first.get(route).json()["final"]) == ("has_fakes", None)
    save_review(lead, clips[0], "not_reviewed", decision=True).raise_for_status()
    for decision in (True, False):
        exported = lead.get(f"{route}/export", params={"format": "json", "decision": decision}).json()
        assert (exported["status"], len(exported["segments"])) == ("has_fakes", 1)


def test_empty_draft_decision_overrules_reviews_only_when_confirmed(team, clips):
    first, second, lead = team
    save_review(first, clips[0], "has_fakes", SEGMENT).raise_for_status()
    save_review(second, clips[0], "has_fakes", SEGMENT | {"start": 1.5, "end": 1.9}).raise_for_status()
    save_review(lead, clips[0], "not_reviewed", decision=True).raise_for_status()
    response = save_review(lead, clips[0], "no_fake", revision=1, decision=True)
    assert (list_outcomes(lead)[0], response.json().get("code")) == ("disputed", "overrules_reviews")
    body = {"revision": 1, "segments": [], "status": "no_fake", "overrule": True}
    lead.put(f"project/clips/{clips[0].id}/edits?decision=true", json=body).raise_for_status()
    assert list_outcomes(lead)[0] == "final"


def test_save_edit_refuses_draft_of_another_user(team, clips):
    first, second, _ = team
    route, body = f"project/clips/{clips[0].id}/edits", {"revision": 0, "segments": [], "author": FIRST}
    assert [client.put(route, json=body).status_code for client in (second, first)] == [401, 200]


def test_export_names_the_lead_who_decided(team, clips):
    *_, lead = team
    save_review(lead, clips[0], "has_fakes", SEGMENT, decision=True).raise_for_status()
    (row,) = csv.DictReader(lead.get("project/export?format=csv").content.decode("utf-8-sig").splitlines())
    assert row["annotator"] == LEAD


def test_save_edit_rejects_empty_segment_at_clip_end_but_accepts_removals(store, clips):
    annotator, duration = connect_client(create_test_app(store)), store.get_media(clips[0]).duration
    at_end = SEGMENT | {"start": duration, "end": duration, "note": ""}
    assert save_review(annotator, clips[0], "has_fakes", at_end).status_code == 422
    removals = at_end | {"note": "The ending is cut."}, at_end | {"id": "b", "start": 1, "end": 1}
    save_review(annotator, clips[0], "has_fakes", *removals).raise_for_status()


@pytest.mark.parametrize(("subpath", "key"), [("preferences", "threshold"), ("rules", "iou")])
def test_settings_reject_stale_revision(store, subpath, key):
    lead = connect_client(create_test_app(store))
    assert lead.patch(f"project/{subpath}", json={key: 0.3, "revision": 0}).json() == {"revision": 1}
    conflict = lead.patch(f"project/{subpath}", json={key: 0.7, "revision": 0})
    assert (conflict.status_code, conflict.json()["current"]) == (409, lead.get("project").json()[subpath])
    assert conflict.json()["current"][key] == 0.3


def test_import_refuses_mistyped_annotator_and_reviewer_can_be_removed(team, clips):
    _, second, lead = team
    save_review(second, clips[1], "no_fake").raise_for_status()
    content, query = "clip,start,end\nsecret-1.mp4,0.5,1\n", {"annotator": "anotator-2", "reviewed": True}
    refusal = import_into_project(lead, content, **query).json()
    assert (list_outcomes(lead)[1], refusal.get("annotators")) == ("final", [FIRST, SECOND, LEAD])
    import_into_project(lead, content, **query, new_annotator=True).raise_for_status()
    assert list_outcomes(lead)[1] == "disputed"
    reviewers = lead.get("project").json()["reviewers"]
    assert {reviewer["name"]: reviewer["removable"] for reviewer in reviewers} == {SECOND: False, "anotator-2": True}
    assert lead.post("project/reviewers/remove", json={"name": SECOND}).status_code == 400
    assert lead.post("project/reviewers/remove", json={"name": "anotator-2"}).json() == {"clips": 1}
    assert list_outcomes(lead)[1] == "final"


def test_import_without_users_refuses_only_near_misses(store):
    lead, content = connect_client(create_test_app(store)), "clip,start,end\nsecret-1.mp4,0.5,1\n"
    names = ["Annotator", "anotator", "annotator-2", "vendor"]
    assert [import_into_project(lead, content, annotator=name).status_code for name in names] == [400, 400, 200, 200]


def test_import_repeated_as_reviewed_finishes_untouched_drafts(store, clips):
    lead = connect_client(create_test_app(store))
    content = "clip,start,end\nsecret-0.mp4,0.5,1\nsecret-1.mp4,0.5,1\n"
    first_result = import_into_project(lead, content).json()
    save_review(lead, clips[1], "not_reviewed", SEGMENT, revision=1).raise_for_status()
    second_result = import_into_project(lead, content, reviewed=True).json()
    assert list_outcomes(lead) == ["final", "not_reviewed", "not_reviewed"]
    assert (first_result["unreviewed"], second_result["clips"], second_result["kept"]) == (2, 1, 1)


def test_import_of_own_textgrid_export_restores_reviews_with_defaults(store, clips):
    lead = connect_client(create_test_app(store))
    save_review(lead, clips[0], "has_fakes", SEGMENT).raise_for_status()
    body = {"revision": 0, "segments": [], "status": "no_fake", "note": "Clean."}
    lead.put(f"project/clips/{clips[1].id}/edits", json=body).raise_for_status()
    archive = lead.get("project/export?format=textgrid").content
    result = import_into_project(lead, archive, "labels.TextGrid.zip", annotator="vendor").json()
    fake, genuine = (store.edits.read(clip.id, "vendor") for clip in clips[:2])
    assert (result["clips"], fake.status, genuine.status, genuine.note) == (2, "has_fakes", "no_fake", "Clean.")
    assert [(segment.start, segment.end, segment.note) for segment in fake.segments] == [
        (0.512, 1.234, SEGMENT["note"])
    ]


def test_import_of_fake_without_times_changes_nothing(store, clips):
    lead = connect_client(create_test_app(store))
    save_review(lead, clips[0], "has_fakes", SEGMENT).raise_for_status()
    content = "clip,start,end,status\nsecret-0.mp4,,,has_fakes\nsecret-1.mp4,,,has_fakes\n"
    result = import_into_project(lead, content, reviewed=True, overwrite=True).json()
    assert [store.edits.read(clip.id, "annotator").revision for clip in clips[:2]] == [1, 0]
    assert (result["clips"], result["untimed"]) == (0, 2)
    refusal = lead.post(f"project/clips/{clips[0].id}/import?name=a.csv", content=content)
    assert "gives no times" in refusal.json()["detail"]


def test_recovered_clips_of_unknown_owner_are_hidden_from_annotators_until_assigned(tmp_path):
    shutil.unpack_archive(RELEASED_PROJECT_ARCHIVE, tmp_path / "released")
    (tmp_path / "released" / "project.sqlite").unlink()
    store, recovery = open_and_recover(tmp_path / "released")
    (clip,) = (clip for clip in recovery.restored_clips if clip.name == "checked.flac")
    app = create_test_app(store, local=False)
    assert store.users.were_possibly_lost() and connect_client(app).get("project/queue").status_code == 401
    for name in (FIRST, LEAD):
        store.users.add(name, PASSWORD, lead=name == LEAD)
    annotator, lead = connect_client(app, FIRST), connect_client(app, LEAD)
    assert not store.users.were_possibly_lost()
    assert (annotator.get("project/queue").json(), annotator.get("home").json()["clips"]) == ([], [])
    assert {annotator.get(f"{route}/{clip.id}").status_code for route in ("clips", "project/clips")} == {404}
    lead.post("project/assign", json={"clips": [clip.id], "names": [FIRST], "overlap": 1}).raise_for_status()
    assert [row["name"] for row in annotator.get("project/queue").json()] == ["checked.flac"]


def test_import_lists_unknown_labels_and_applies_label_map(store, clips):
    lead, content = connect_client(create_test_app(store)), "0\t0.5\tA\n0.5\t1\tB\n"
    for route in (f"project/clips/{clips[0].id}/import", "project/import"):
        query = {"name": "secret-0.mp4.txt"}
        refusal = lead.post(route, params=query, content=content).json()
        assert (refusal.get("code"), sorted(refusal.get("labels", []))) == ("unknown_labels", ["A", "B"])
        assert lead.post(route, params=query | {"label_map": '{"A": "maybe"}'}, content=content).status_code == 400
        lead.post(route, params=query | {"label_map": '{"A": "real", "B": "fake"}'}, content=content).raise_for_status()
    assert [segment.start for segment in store.edits.read(clips[0].id, "annotator").segments] == [0.5]


def test_add_directory_accounts_for_every_file(request, store, tmp_path):
    app = create_test_app(store)
    request.addfinalizer(app.state.services.scanner.close)
    lead, directory = connect_client(app), tmp_path / "incoming"
    directory.mkdir()
    write_clip(tmp_path / "voice.flac", video=None, audio="flac").rename(directory / "voice.dat.unknown")
    (directory / "readme.txt").write_text("Recorded on Monday.")
    first, second = (lead.post("project/folder", json={"path": str(directory)}).json() for _ in range(2))
    assert store.list_clips(PROJECT_OWNER)[0].name == "voice.dat.unknown"
    assert [(result["added"], result["existing"]) for result in (first, second)] == [(1, 0), (0, 1)]
    assert first["skipped"] == [{"name": "readme.txt", "reason": "a text file"}]
    voice, readme = (
        lead.post("project/clips", params={"name": name, "media_only": True}, content=(directory / name).read_bytes())
        for name in ("voice.dat.unknown", "readme.txt")
    )
    assert (voice.json()["added"], readme.status_code) == (False, 415)


def test_app_command_applies_label_map_to_its_dataset(tmp_path, monkeypatch, capsys):
    (labels := tmp_path / "labels.csv").write_text("file,start,end,label\na.mp4,0,1,ok\na.mp4,1,1.5,fake\n")
    write_clip(tmp_path / "a.mp4")
    studies = []
    monkeypatch.setattr("deepfake_loc.jobs.runner.JobManager", lambda *_: nullcontext())
    monkeypatch.setattr("deepfake_loc.cli.app._serve_app", lambda *arguments: studies.append(arguments[3]))
    command = ["app", "--project", str(tmp_path / "project"), "--host", "127.0.0.1", "--port", "0"]
    assert main([*command, "--dataset", str(labels)]) == 1
    assert "--label-map ok=real" in capsys.readouterr().err
    assert main([*command, "--dataset", str(labels), "--label-map", "ok=real"]) == 0
    assert [segment.start for segment in studies[0].dataset.clips[0].segments] == [1]
