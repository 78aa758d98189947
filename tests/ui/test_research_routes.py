"""The Research page's routes: authorization, decoding, added files, the data set, and invalid options."""

import io
import json

import numpy as np
import pytest

from deepfake_loc import InputError
from deepfake_loc.cli import main
from deepfake_loc.evaluation.study import Study
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.jobs.inspection import load_inspection
from deepfake_loc.store import Store
from deepfake_loc.store.research import ResearchFiles
from deepfake_loc.timeline import Analysis, Media, Segment
from deepfake_loc.ui.routes.research.systems import collect_systems
from tests.figures.synthetic_inside import build_synthetic_inside
from tests.ui.in_process import PASSWORD, connect_client, create_test_app

FAKE, AUDIO_PATH = Segment(2.4, 3.4), EXAMPLES[-1].path
VIEW = {"start": 0, "end": 7}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("project"))
    for name in ("lead", "other"):
        store.users.add(name, PASSWORD, lead=name == "lead")
    return store


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    (directory / "set").mkdir()
    (directory / "secret.flac").write_bytes(AUDIO_PATH.read_bytes())
    (directory / "set/labels.csv").write_text("clip,start,end\n../secret.flac,1,2\n")
    (directory / "system.json").write_text(json.dumps({"../secret.flac": [[0.9, 1, 3]]}))
    return Study.read(directory / "set", {"system": directory / "system.json"})


@pytest.fixture(scope="module")
def clients(store, study):
    app = create_test_app(store, local=False, study=study)
    return connect_client(app, "lead"), connect_client(app, "other")


@pytest.fixture
def route(store):
    clip = store.add_clip("user lead", AUDIO_PATH, "clip.flac")
    yield store_stub_intermediates(store, clip)
    store.delete_clip(clip)


def store_stub_intermediates(store, clip):
    """Give `clip` a duration of 7 s and the outputs of a checkpoint with the key "key", and return its route."""
    store.save_result(clip, "preview", {"duration": 7, "has_audio": True, "has_video": False})
    ResearchFiles(clip).save("key", build_synthetic_inside(7, [FAKE]))
    ResearchFiles(clip).set_checkpoints({"Weights": "key"})
    return f"research/clips/{clip.id}"


def upload_file(client, route, name, content, **query):
    return client.post(route, params={"name": name, **query}, content=content)


def get_findings(client, route):
    """Return the findings of each system's lane on the clip at `route`, by name."""
    lanes = client.get(f"{route}/checkpoints/key/spans", params=VIEW).json()["systems"]
    return {lane["name"]: lane["findings"] for lane in lanes}


def test_clip_routes_need_the_owner_and_dataset_routes_a_lead(clients, route):
    lead, other = clients
    subpaths = ["spans", "inside.npz", "figures/tracer.svg", "arrays/hbmnet.fused"]
    for path in route, *(f"{route}/checkpoints/key/{subpath}" for subpath in subpaths):
        assert [client.get(path, params=VIEW | {"columns": 9}).status_code for client in clients] == [200, 404]
    for method, path in ("POST", ""), ("POST", "/truth"), ("POST", "/systems"), ("DELETE", "/added"):
        assert other.request(method, route + path, params={"name": "a.csv"}).status_code == 404
    assert lead.get(f"{route}/checkpoints/%2E%2E/inside.npz").status_code == 404
    for subpath in (
        "",
        "/scores",
        "/scores.json",
        "/scores.tex",
        "/spans.csv",
        "/errors?name=a&system=system",
        "/figures/det.svg",
    ):
        assert [client.get(f"research/dataset{subpath}").status_code for client in clients] == [200, 403]
    with np.load(io.BytesIO(lead.get(f"{route}/checkpoints/key/inside.npz").content)) as saved:
        assert saved["time/curves/hbmnet.fused.start.backward"].tolist() == [25, 0]


def test_open_clip_never_reads_outside_the_dataset(clients, store):
    lead, _ = clients
    assert lead.post("research/dataset/open", params={"name": str(AUDIO_PATH)}).status_code == 404
    opened = lead.post("research/dataset/open", params={"name": "../secret.flac"}).json()
    assert opened["id"] is None and opened["systems"][0]["findings"] == [[0.9, 1, 3]] and opened["duration"] == 3
    assert not store.list_clips("user lead")


def test_public_mode_has_no_research_page(store, study):
    visitor = connect_client(create_test_app(store, local=False, public=True, study=study))
    clip = visitor.post("clips", params={"name": "a.flac"}, content=AUDIO_PATH.read_bytes()).json()["id"]
    for path in "../research", f"research/clips/{clip}", "research/dataset":
        assert visitor.get(path).status_code == 404
    assert visitor.post(f"research/clips/{clip}").status_code == 404


def test_span_route_decodes_with_slider_values_and_rejects_invalid_ones(clients, route):
    def get_spans(**settings):
        return clients[0].get(f"{route}/checkpoints/key/spans", params=VIEW | settings)

    assert np.array(get_spans(threshold=0.3).json()["hbmnet"]) == pytest.approx(np.array([[0.504, 2.4, 3.4]]), abs=1e-3)
    counts = [len(get_spans(threshold=0.02, **nms).json()["hbmnet"]) for nms in ({"sigma": 0.01}, {}, {"above": 1})]
    assert counts[0] < counts[1] < counts[2]
    assert {get_spans(**invalid).status_code for invalid in ({"sigma": 0}, {"threshold": "nan"}, {"branch": "x"})} == {
        400
    }


def test_add_truth_and_add_system_read_files_and_reject_invalid_ones(clients, route):
    lead, _ = clients

    def add_file(subpath, name, content):
        return upload_file(lead, f"{route}/{subpath}", name, content)

    add_file("truth", "a.txt", "2.4\t3.4\tfake\n").raise_for_status()
    add_file("systems", "a.json", json.dumps({"val/clip.flac": [[0.8, 1, 2], [0.3, 4, 5]], "b": []})).raise_for_status()
    add_file("systems", "b.json", json.dumps({"segments": [{"start": 5, "end": 6, "score": 0.6}]})).raise_for_status()
    for subpath, name, content, message in [
        ("systems", "a.json", '{"other.wav": []}', "a.json has nothing for clip.flac"),
        ("systems", "a.json", '{"clip.flac": [[1, 2]]}', "a.json: clip.flac: each row"),
        ("systems", "a.json", "{", "not valid JSON"),
        ("truth", "a.json", '{"segments": [], "status": "unsure"}', "nobody has judged"),
    ]:
        assert message in add_file(subpath, name, content).json()["detail"]
    assert get_findings(lead, route) == {"a.json": [[0.8, 1, 2]], "b.json": [[0.6, 5, 6]]}
    assert [(fake["start"], fake["end"]) for fake in lead.get(route).json()["truth"]] == [(2.4, 3.4)]
    lead.delete(f"{route}/added")
    assert lead.get(route).json()["truth"] is None


def test_add_system_keeps_earlier_file_of_the_same_name(clients, route):
    lead, _ = clients
    for start in (1, 3, 3):
        content = json.dumps({"clip.flac": [[0.8, start, 4]]})
        upload_file(lead, f"{route}/systems", "prediction.json", content).raise_for_status()
    assert get_findings(lead, route) == {"prediction.json": [[0.8, 1, 4]], "prediction.json (2)": [[0.8, 3, 4]]}


def test_add_system_takes_weak_rows_as_findings_only_from_a_result(clients, route):
    lead, _ = clients
    upload_file(lead, f"{route}/systems", "a.csv", "start,end,score\n1,2,0.05\n3,4,0.9\n").raise_for_status()
    result = Analysis(Media("clip.flac", "", 7), "signs_found", [Segment(1, 2, 0.3)], [], {})
    upload_file(lead, f"{route}/systems", "b.json", json.dumps(result.to_dict())).raise_for_status()
    assert get_findings(lead, route) == {"a.csv": [[0.9, 3, 4]], "b.json": [[0.3, 1, 2]]}


@pytest.mark.parametrize("fps", [25, 1000])
def test_times_in_frames_or_milliseconds_are_refused_until_the_unit_is_given(clients, route, fps):
    lead, _ = clients
    files = {
        "systems": ("a.json", json.dumps({"clip.flac": [[0.8, 2 * fps, 3 * fps]]})),
        "truth": ("a.csv", f"start,end\n{2 * fps},{3 * fps}\n"),
    }
    for subpath, (name, content) in files.items():
        assert upload_file(lead, f"{route}/{subpath}", name, content).status_code == 400
        upload_file(lead, f"{route}/{subpath}", name, content, fps=fps).raise_for_status()
    assert get_findings(lead, route) == {"a.json": [[0.8, 2, 3]]}
    assert lead.get(route).json()["truth"][0]["end"] == 3


def test_add_system_does_not_take_a_list_of_spans_for_frame_scores(clients, route):
    entry = {"file": "clip.flac", "fake_segments": [[start, start + 0.5] for start in range(4)]}
    upload_file(clients[0], f"{route}/systems", "a.json", json.dumps(entry)).raise_for_status()
    assert get_findings(clients[0], route) == {"a.json": [[1, *span] for span in entry["fake_segments"]]}


def test_add_system_asks_for_the_format_of_frame_scores_and_checks_their_length(clients, route):
    def add_scores(name, content, **query):
        return upload_file(clients[0], f"{route}/systems", name, content, **query).json()

    logits = np.where(np.isin(range(176), range(50, 75)), np.log(4), -3.0)
    archive, pickled = io.BytesIO(), io.BytesIO()
    np.savez(archive, **{"val/clip": np.c_[logits, np.zeros(176)], "other": np.ones((9, 2))})
    np.save(pickled, {"clip": logits})
    question = add_scores("a.npz", archive.getvalue())
    assert (question["missing"], question["columns"]) == (["rate", "classes"], 2)
    assert add_scores("a.npz", archive.getvalue(), rate=50, classes="fake,real")["code"] == "wrong_score_length"
    assert add_scores("b.npy", pickled.getvalue())["detail"].startswith("b.npy: it holds pickled Python objects")
    for _ in range(2):
        assert add_scores("a.npz", archive.getvalue(), rate=25, classes="fake,real") == {"name": "a.npz"}
    add_scores("c.json", json.dumps({"file": "clip.flac", "fps": 25, "fake_logits": [None, *logits[1:]]}))
    assert get_findings(clients[0], route) == {"a.npz": [[0.8, 2, 3]], "c.json": [[0.8, 2, 3]]}
    lanes = clients[0].get(f"{route}/checkpoints/key/spans", params={"start": 0, "end": 0.08}).json()["systems"]
    assert lanes[1]["curve"] == {"rate": 25, "start": 0, "values": [None, 0.0474]}


def test_overlay_figure_has_each_checkpoints_curves(clients, store, route):
    files = ResearchFiles(store.get_clip(route.rpartition("/")[2]))
    files.save("second", build_synthetic_inside(7, [], seed=1))
    files.set_checkpoints({"Weights": "key", "Tuned": "second"})
    figure_route = f"{route}/checkpoints/key/figures/overlay.json"
    first, second, *_ = clients[0].get(figure_route, params=VIEW | {"compare": "second"}).json()["data"]
    assert (first["name"], second["name"], first["yaxis"]) == ("Weights", "Tuned", second["yaxis"])
    assert first["y"] != second["y"]
    assert clients[0].get(figure_route, params=VIEW | {"compare": "../key"}).status_code == 404


def test_systems_figure_follows_threshold_slider(clients, route):
    lead, _ = clients
    upload_file(lead, f"{route}/systems", "a.json", json.dumps({"clip.flac": [[0.8, 1, 2], [0.3, 4.125, 5]]}))
    figure_route = f"{route}/checkpoints/key/figures/systems.json"
    low, middle, high = (
        lead.get(figure_route, params=VIEW | {"threshold": threshold}).json()["data"] for threshold in (0.1, 0.2, 0.4)
    )
    assert low == middle != high


def test_dataset_lanes_survive_clearing_and_follow_a_restart(tmp_path):
    store = Store(tmp_path / "project")
    (tmp_path / "set").mkdir()
    (tmp_path / "set/a.flac").write_bytes(AUDIO_PATH.read_bytes())
    (tmp_path / "set/labels.csv").write_text("clip,start,end\na.flac,1,2\n")

    def start_app(system, rows):
        (tmp_path / "predictions.json").write_text(json.dumps({"a.flac": rows}))
        return create_test_app(store, study=Study.read(tmp_path / "set", {system: tmp_path / "predictions.json"}))

    lead = connect_client(start_app("old", [[0.9, 1, 3]]))
    clip_id = lead.post("research/dataset/open", params={"name": "a.flac"}).json()["id"]
    route = store_stub_intermediates(store, store.get_clip(clip_id))
    upload_file(lead, f"{route}/truth", "a.csv", "start,end\n4,5\n").raise_for_status()
    lead.delete(f"{route}/added").raise_for_status()
    assert (get_findings(lead, route), lead.get(route).json()["truth"][0]["end"]) == ({"old": [[0.9, 1, 3]]}, 2)
    restarted = connect_client(start_app("new", [[0.7, 2, 4]]))
    restarted.cookies = lead.cookies
    assert get_findings(restarted, route) == {"new": [[0.7, 2, 4]]}


def test_inspection_runs_each_checkpoint_once_and_continues_after_invalid_one(store, tmp_path):
    clip, reports = store.add_clip("someone", AUDIO_PATH), []
    invalid_path = tmp_path / "invalid.safetensors"
    invalid_path.write_text("not weights")
    inspect_clip = load_inspection({"Bad": invalid_path, "Good": None}, "cpu", store)
    for _ in range(2):
        with pytest.raises(InputError, match=r"^Bad is not a deepfake-loc checkpoint"):
            inspect_clip(clip, lambda *progress: reports.append(progress))
    assert len(reports) == 1 and list(ResearchFiles(clip).get_checkpoints()) == ["Good"]
    assert list(collect_systems(clip, None)) == ["Good"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--checkpoint", "a=absent"], "absent does not exist"),
        (["--checkpoint", "a=.", "--checkpoint", "a=.."], "Two paths are called a"),
        (["--predictions", "."], "need a --dataset"),
        (["--public", "--dataset", "."], "no Research page"),
    ],
)
def test_app_command_rejects_invalid_research_options(tmp_path, capsys, options, message):
    assert main(["app", "--project", str(tmp_path), *options])
    assert message in capsys.readouterr().err
