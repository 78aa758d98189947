"""Properties of every route, and the Check page's routes that need no worker."""

import json
import re
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import get_args

import pytest
from fastapi import Response
from fastapi.routing import APIRoute, iter_route_contexts
from pydantic import BaseModel

from deepfake_loc.cli import main
from deepfake_loc.store import PROJECT_OWNER, Store
from deepfake_loc.store.attachments import Attachments
from deepfake_loc.store.filesystem import write_json
from deepfake_loc.store.passages import PassageStore
from deepfake_loc.store.sources import SourceStore
from deepfake_loc.timeline import Analysis, Media, Passage, SourceReport
from deepfake_loc.ui.dependencies import allow_anonymous, require_own_clip, require_project_clip, require_visitor
from tests.store.helpers import add_text_clip
from tests.ui.in_process import PASSWORD, connect_client, create_test_app


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "project")


@pytest.fixture
def app_under_test(store):
    return create_test_app(store)


def add_clip(client, content=b"Never decoded."):
    return "clips/" + client.post("clips?name=a.wav", content=content).json()["id"]


def list_routes(app):
    return [route for route in iter_route_contexts(app.routes) if isinstance(route.original_route, APIRoute)]


def collect_dependencies(dependant):
    """Return the functions that FastAPI's `dependant` depends on, directly or indirectly."""
    return {call for child in dependant.dependencies for call in (child.call, *collect_dependencies(child))}


def find_unauthorized_paths(app):
    """Return the paths of the routes that lack an authorization dependency, or name a clip without checking it."""
    paths = []
    for route in list_routes(app):
        names_clip = "{clip_id}" in route.path
        accepted = {require_own_clip, require_project_clip} if names_clip else {require_visitor, allow_anonymous}
        if accepted.isdisjoint(collect_dependencies(route.dependant)):
            paths.append(route.path)
    return paths


def test_every_route_declares_its_authorization(app_under_test):
    routes = list_routes(app_under_test)
    anonymous_paths = {route.path for route in routes if allow_anonymous in collect_dependencies(route.dependant)}
    assert anonymous_paths == {"/api/login", "/login", "/ui/plotly.min.js"}
    assert find_unauthorized_paths(app_under_test) == []
    app_under_test.add_api_route("/api/forgotten", lambda: None)
    assert find_unauthorized_paths(app_under_test) == ["/api/forgotten"]


def test_every_route_returns_a_model_a_file_or_nothing(app_under_test):
    def is_model(annotation):
        """Return whether `annotation` is a model, a dataclass or None, or a list or union of those."""
        if arguments := get_args(annotation):
            return all(map(is_model, arguments))
        return annotation in (None, type(None)) or issubclass(annotation, BaseModel) or is_dataclass(annotation)

    return_types = {
        (route.path, route.name): route.endpoint.__annotations__["return"] for route in list_routes(app_under_test)
    }
    assert [
        key for key, annotation in return_types.items() if not (annotation is Response or is_model(annotation))
    ] == []


def test_openapi_schema_describes_every_api_route_and_needs_the_login(store, app_under_test):
    client = connect_client(app_under_test)
    schema = client.get("openapi.json").json()
    api_paths = {route.path_format for route in list_routes(app_under_test) if route.path.startswith("/api/")}
    assert schema["paths"].keys() == api_paths - {"/api/openapi.json"}
    operations = [operation for path in schema["paths"].values() for operation in path.values()]
    assert len({operation["operationId"] for operation in operations}) == len(operations)
    upload = schema["paths"]["/api/clips"]["post"]
    assert "application/octet-stream" in upload["requestBody"]["content"] and upload["responses"].keys() == {
        "200",
        "4XX",
    }
    assert (
        set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(schema))) <= schema["components"]["schemas"].keys()
    )
    store.users.add("lead", PASSWORD, lead=True)
    assert client.get("openapi.json").status_code == 401


def test_passage_routes_check_the_range_the_queue_and_the_owner(store, app_under_test):
    client = connect_client(app_under_test)
    route = f"{add_clip(client)}/passages"
    assert client.post(route, json={"start": 1, "end": 3}).status_code == 409  # the duration is not known yet
    (clip,) = store.list_all_clips()
    analysis = Analysis(Media(clip.name, clip.sha256, 8), "no_signs_found", [], [], {})
    store.save_analysis(clip, analysis)
    assert "a.wav lasts 8.00 s" in client.post(route, json={"start": 9, "end": 12}).json()["detail"]
    assert client.post(route, json={"start": 1.01, "end": 99}).json() == {"start": 1, "end": 8, "key": "1000-8000"}
    assert client.post(route, json={"start": 2, "end": 4}).status_code == 409
    assert PassageStore(clip).read_request() == Passage(1, 8)

    PassageStore(clip).save_analysis(replace(analysis, passage=Passage(1, 8)))
    assert client.get(f"{route}/1000-8000.json").json()["passage"] == {"start": 1, "end": 8}
    assert client.get(f"{route}/request.json").status_code == 404
    assert connect_client(app_under_test).get(route).status_code == 404
    assert [row["key"] for row in client.get(route).json()] == ["1000-8000"]
    client.delete(f"{route}/1000-8000").raise_for_status()
    assert client.get(route).json() == [] and store.load_analysis(clip).passage is None


def test_project_sources_hide_their_titles_from_a_blind_annotator(store, app_under_test):
    clip = store.add_clip(PROJECT_OWNER, Path(__file__))
    SourceStore(clip).add_playable(SourceReport("audio stream 2", 1, None, "Cloned voice", "signs_found", "", 3))
    client, route = connect_client(app_under_test), f"project/clips/{clip.id}/sources"
    assert client.get(route).json() == [{"key": "1-mix", "name": "audio stream 2", "title": "Cloned voice"}]
    client.patch("project/preferences", json={"blind": True}).raise_for_status()
    assert client.get(route).json()[0]["title"] == ""
    assert client.get(f"{route}/0-mix").status_code == 404


def test_save_notes_rejects_stale_revision_and_returns_current_notes(app_under_test):
    client = connect_client(app_under_test)
    route = f"{add_clip(client)}/notes"
    responses = [client.put(route, json={"text": text, "revision": 0}) for text in ("First tab", "First tab", "Other")]
    assert [response.status_code for response in responses] == [200, 200, 409]
    assert responses[2].json()["current"] == client.get(route).json()
    assert client.get(route).json() == {"revision": 1, "text": "First tab", "limit": 20_000}
    assert client.put(route, json={"text": "No revision"}).json() == {"revision": 2}


def test_save_edit_returns_current_document_on_conflict(app_under_test):
    client = connect_client(app_under_test)
    route = f"{add_clip(client)}/edits"
    client.put(route, json={"revision": 0, "segments": [{"start": 1, "end": 2, "id": "a"}]}).raise_for_status()
    conflict = client.put(route, json={"revision": 0, "segments": []})
    assert (conflict.status_code, conflict.json()["current"]) == (409, client.get(route).json())


def test_clip_state_leads_with_differences_from_original(store, app_under_test, tmp_path):
    client = connect_client(app_under_test)
    route = add_clip(client)
    (clip,) = store.list_all_clips()
    store.save_analysis(clip, Analysis(Media(clip.name, clip.sha256, 8), "no_signs_found", [], [], {}))
    (tmp_path / "upload").write_text("Never decoded.")
    Attachments(clip).add_reference(tmp_path / "upload", "source.wav")
    edits = [{"track": "audio", "kind": "removed"}]
    comparison = {"verdict": "differences_found", "segments": edits, "reason": "", "changes": [], "uncompared": []}
    write_json(Attachments(clip).get_reference().comparison_path, comparison)
    headlines = [client.get(path).json()["answer"]["headline"] for path in (route, f"{route}/original")]
    assert headlines[0] == headlines[1] and "differs from the original" in headlines[0]
    client.delete(f"{route}/original").raise_for_status()
    assert client.get(route).json()["answer"]["headline"].startswith("No signs")


def test_recovered_project_without_users_needs_a_login_behind_a_proxy(store, app_under_test):
    client, proxy_headers = connect_client(app_under_test), {"x-forwarded-proto": "https"}
    assert client.get("project/queue", headers=proxy_headers).status_code == 200
    store.users.require_login_if_users_were_lost()
    assert client.get("project/queue", headers=proxy_headers).status_code == 401
    assert client.get("project/queue").status_code == 200


def test_lone_surrogate_in_text_is_replaced_not_refused(app_under_test):
    client = connect_client(app_under_test)
    route, text = add_clip(client), "ha \ud83d"
    bodies = {"edits": {"revision": 0, "segments": [{"start": 1, "end": 2, "note": text}]}, "notes": {"text": text}}
    for subpath, body in bodies.items():
        headers = {"content-type": "application/json"}
        client.put(f"{route}/{subpath}", content=json.dumps(body), headers=headers).raise_for_status()
    assert client.get(f"{route}/edits").json()["segments"][0]["note"] == "ha ?"
    assert client.get(f"{route}/notes").json()["text"] == "ha ?"


@pytest.mark.parametrize(("mode", "expected"), [("local", True), ("public", False), ("annotator", False)])
def test_server_paths_are_shown_only_to_the_operator(store, mode, expected):
    if mode == "annotator":
        store.users.add("annotator", PASSWORD)
    client = connect_client(create_test_app(store, public=mode == "public"), mode if mode == "annotator" else None)
    responses = client.get("home"), client.get(add_clip(client))
    assert [str(store.directory) in response.raise_for_status().text for response in responses] == [expected] * 2


def test_public_mode_never_expires_an_earlier_clip_that_is_uploaded_again(store, app_under_test):
    private_client = connect_client(app_under_test)
    route = add_clip(private_client)
    public_client = connect_client(create_test_app(store, public=True))
    public_client.cookies = private_client.cookies
    assert add_clip(public_client) == route
    assert "limits" not in public_client.get(route).json()["results"]


def test_app_command_passes_device_to_model_loaders(tmp_path, monkeypatch):
    """The loaders are called here instead of in workers, with models that only record their device."""
    devices, loaders = [], {}

    class StopApp(Exception):
        pass

    def capture_loaders(_store, loaders_by_kind):
        loaders.update(loaders_by_kind)
        raise StopApp

    def record_device(_weights, device):
        devices.append(device)
        raise StopApp

    monkeypatch.setattr("deepfake_loc.jobs.runner.JobManager", capture_loaders)
    monkeypatch.setattr("deepfake_loc.analysis.inspector.Inspector", record_device)
    monkeypatch.setattr("deepfake_loc.analysis.pipeline.Analyzer", record_device)
    with pytest.raises(StopApp):
        main(["app", "--project", str(tmp_path), "--host", "127.0.0.1", "--port", "0", "--device", "mps"])
    store = Store(tmp_path)
    with pytest.raises(StopApp):
        loaders["analysis"](store)
    with pytest.raises(StopApp):
        loaders["inside"](store)(add_text_clip(store, "a.wav"), lambda *_: None)
    assert devices == ["mps", "mps"]
