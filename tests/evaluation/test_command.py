import json
import shutil
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest

from deepfake_loc.cli import main
from deepfake_loc.evaluation.predictions import Prediction, match_predictions
from deepfake_loc.evaluation.study import Study
from deepfake_loc.evaluation.sweep import CONDITIONS, write_degraded_copy
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.intervals import find_runs
from deepfake_loc.labels import LabelSet, write_labels
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.video import stream_video
from deepfake_loc.timeline import Analysis, Curve, Media, Segment
from tests.media.synthetic import BEEP_FRAME, BEEP_SECONDS, find_beep_onset, read_frame_number, write_clip

ENTRIES = [
    {"file": "p/a.mp4", "fake_segments": [[1, 2]], "generator": "lyra"},
    {"file": "q/a.mp4", "fake_segments": [[2, 3]], "generator": "mimi"},
    {"file": "b.mp4", "fake_segments": []},
    {"file": "c.mp4", "fake_segments": []},
]
ROWS = {"p/a.mp4": [[0.9, 1, 2]], "q/a.mp4": [[0.3, 2, 3]], "b.mp4": [[0.6, 0, 0.5]], "c.mp4": []}


@pytest.fixture
def evaluate(tmp_path, capsys, monkeypatch):
    """Run the command in a directory with labels.json and rows.json, and return its JSON, text or error."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labels.json").write_text(json.dumps([entry | {"duration": 4, "split": "val"} for entry in ENTRIES]))
    (tmp_path / "rows.json").write_text(json.dumps(ROWS))

    def run(arguments, status=0):
        assert main(["evaluate", "--bootstrap=20", *arguments.split()]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out, parse_constant=pytest.fail) if "--json" in arguments else out

    return run


def test_evaluate_scores_predictions_without_media(evaluate):
    metrics = evaluate("labels.json --predictions rows.json --json")
    assert (metrics["ap"]["0.5"], metrics["ar"]["10"]) == (pytest.approx((1 + 2 / 3) / 2), 1)
    assert metrics["clip"] == {"auc": 0.75, "eer": 0.5, "false_alarms": 0.5, "missed": 0.5}
    by_generator = {name: (row["clips"], row["ap"]["0.5"]) for name, row in metrics["groups"]["generator"].items()}
    assert by_generator == {"lyra": (1, 1), "mimi": (1, 0.5)}
    assert [tuple(clip.values()) for clip in metrics["worst"]] == [("q/a.mp4", 1, 0), ("b.mp4", 0, 0.5)]
    assert metrics == evaluate("labels.json --predictions rows.json --json")
    assert evaluate("labels.json --predictions rows.json --json --threshold 0.2")["clip"]["missed"] == 0
    text = " ".join(evaluate("labels.json --predictions rows.json").split())
    assert "AP@0.5 83.33 95%:" in text
    assert "mimi (1) 50.00" in text


def create_result(name, segments, verdict, score):
    return Analysis(Media(name, "", 4), verdict, segments, segments, {"audio": None, "visual": Curve(25, score)})


def test_evaluate_keeps_inconclusive_and_absent_clips(evaluate, tmp_path):
    create_result("a.mp4", [Segment(1, 2, 0.2)], "signs_found", np.repeat([0, 0.2, 0, 0], 25)).save(
        tmp_path / "out/p/a.mp4.json"
    )
    create_result("a.mp4", [], "inconclusive", np.full(100, np.nan)).save(tmp_path / "out/q/a.mp4.json")
    metrics = evaluate("labels.json --predictions out --json")
    assert (metrics["ap"]["0.5"], metrics["frame"]["recall"], metrics["frame"]["auc"]) == (0.5, 0.5, 0.75)
    assert (metrics["counts"]["inconclusive"], metrics["counts"]["without_prediction"]) == (1, 2)
    assert "No prediction for 2 of 4" in metrics["notes"][0]


def test_evaluate_refuses_predictions_in_frames_without_fps(evaluate, tmp_path):
    (tmp_path / "rows.json").write_text(json.dumps({"p/a.mp4": [[1, 25, 50]], "q/a.mp4": [[1, 50, 75]]}))
    assert "--fps 25" in evaluate("labels.json --predictions rows.json", status=1)
    assert evaluate("labels.json --predictions rows.json --fps 25 --json")["map"] == 1


def test_evaluate_writes_a_submission_for_unlabelled_files(evaluate, tmp_path):
    (tmp_path / "test_files.txt").write_text("1.mp4\n2.mp4\n")
    (tmp_path / "rows.json").write_text(json.dumps({"1.mp4": [[0.25, 1, 2], [0.75, 3, 4]]}))
    assert "--submission" in evaluate("test_files.txt --predictions rows.json", status=1)
    evaluate("test_files.txt --predictions rows.json --submission entry.zip")
    with zipfile.ZipFile("entry.zip") as archive:
        assert json.loads(archive.read("prediction.json")) == {
            "1.mp4": [[0.75, 3, 4], [0.25, 1, 2]],
            "2.mp4": [[0] * 3],
        }
        assert archive.read("prediction.txt") == b"1.mp4;0.7500000\n2.mp4;0.0000000\n"


def test_evaluate_gives_only_clip_metrics_for_clip_scores(evaluate, tmp_path):
    (tmp_path / "prediction.txt").write_text('p/a.mp4;0,9;\n;\n"q/a.mp4";"0.8"\nb.mp4\t0.7\nc.mp4,0.1\n')
    metrics = evaluate("labels.json --predictions prediction.txt --json")
    assert metrics["clip"] == {"auc": 1, "eer": 0, "false_alarms": 0.5, "missed": 0}
    assert {
        metrics["map"],
        *(value for key in ("ap", "ar", "frame_eer", "frame") for value in metrics[key].values()),
    } == {None}


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ('{"b.mp4": [[1, 2]]}', "", "b.mp4: each row must be three numbers"),
        ('{"b.mp4": [[NaN, 1, 2]]}', "", "three numbers"),
        ('{"b.mp4": [[1, 1, 2], [1]]}', "", "three numbers"),
        ('{"b.mp4":\n[[1, 2', "", "rows.json: line 2"),
        ('{"other.mp4": []}', "", "labels have p/a.mp4, and the predictions other.mp4"),
        ("{}", "--split test", "The splits are: val"),
        ("{}", "--fps 0", "above 0"),
        ("{}", "--decoder hbmnet", "do not go with --predictions"),
        ("{}", "--submission rows.json", "would replace the input rows.json"),
        ('{"b.mp4": [[0.9, 1000, 2000]]}', "", "1000 to 2000 in a clip of 4 s"),
    ],
)
def test_evaluate_error_names_the_cause(evaluate, tmp_path, rows, options, message):
    (tmp_path / "rows.json").write_text(rows)
    assert message in evaluate(f"labels.json --predictions rows.json {options}", status=1)


def test_match_predictions_accepts_only_unambiguous_names():
    predictions = {name: Prediction() for name in ("data/val/p/a.mp4", "CON_1.wav", "1.mp4", "real.mp4", "z/c.mp4")}
    aligned = match_predictions(["p/a.mp4", "CON_1", "test/1.mp4", "x/real.mp4", "y/real.mp4", "w/c.mp4"], predictions)
    assert aligned == [
        predictions["data/val/p/a.mp4"],
        predictions["CON_1.wav"],
        predictions["1.mp4"],
        None,
        None,
        None,
    ]


def detect_beep(path):
    """A detector that takes loud audio for fake."""
    waveform = read_audio(path)
    loud = np.abs(waveform[: len(waveform) // 320 * 320]).reshape(-1, 320).max(axis=1) > 0.1
    segments = [Segment(first / 50, last / 50, 1.0) for first, last in find_runs(loud)]
    return Analysis(Media(path.name, "", 2), "signs_found", segments, segments, {"audio": Curve(50, loud * 1.0)})


def test_evaluate_runs_the_models_on_available_and_degraded_clips(evaluate, tmp_path, monkeypatch):
    pipeline = SimpleNamespace(Analyzer=lambda weights, device: detect_beep)
    monkeypatch.setitem(sys.modules, "deepfake_loc.analysis.pipeline", pipeline)
    assert "None of the 4 clips" in evaluate("labels.json", status=1)
    write_clip(tmp_path / "a.wav", video=None, audio="pcm_s16le")
    (tmp_path / "broken.wav").write_text("no sound")
    spans = [[BEEP_SECONDS, BEEP_SECONDS + 0.2]]
    entries = [{"file": name, "fake_segments": spans} for name in ("a.wav", "broken.wav", "gone.wav")]
    (tmp_path / "labels.json").write_text(json.dumps(entries))
    metrics = evaluate(". --json --sweep")
    assert (metrics["ap"]["0.9"], metrics["counts"]["inconclusive"], metrics["counts"]["missing_media"]) == (0.5, 1, 1)
    assert metrics["sweep"]["AAC 64 kb/s, CRF 23"]["ap"]["0.75"] == 0.5
    assert metrics["sweep"]["noise 10 dB, grain 16"]["frame"]["precision"] < 0.5


@pytest.mark.parametrize("condition", ["AAC 64 kb/s, CRF 23", "Opus 16 kb/s, CRF 32", "noise 20 dB, grain 8"])
def test_write_degraded_copy_preserves_timing(tmp_path, condition):
    write_degraded_copy(
        write_clip(tmp_path / "clip.mp4", video_delay=0.2), tmp_path / "copy.mp4", CONDITIONS[condition]
    )
    assert find_beep_onset(read_audio(tmp_path / "copy.mp4")) == pytest.approx(BEEP_SECONDS, abs=0.005)
    assert read_frame_number(list(stream_video(tmp_path / "copy.mp4"))[BEEP_FRAME + 5]) == BEEP_FRAME


def test_evaluate_does_not_score_a_result_of_another_file(evaluate, tmp_path):
    (tmp_path / "truth.csv").write_text("file,start,end,sha256\na.wav,1,2,AA\nb.wav,1,2,bb\n")
    segments = [Segment(1, 2, 0.9)]
    for name in ("a.wav", "b.wav"):
        Analysis(Media(name, "aa", 4), "signs_found", segments, segments, {}).save(tmp_path / f"out/{name}.json")
    metrics = evaluate("truth.csv --predictions out --json")
    assert (metrics["ap"]["0.5"], metrics["counts"]["hash_mismatches"]) == (0.5, 1)
    assert "SHA-256 differs from the labels': b.wav" in metrics["notes"][0]
    (tmp_path / "out/a.wav.json").unlink()
    assert "SHA-256 differs" in evaluate("truth.csv --predictions out", status=1)


def test_evaluate_scores_frames_only_over_durations_that_no_system_chose(evaluate, tmp_path):
    (tmp_path / "truth.csv").write_text("file,start,end\na.wav,0.5,1\n")
    (tmp_path / "short.json").write_text(json.dumps({"a.wav": [[0.9, 0, 1]]}))
    (tmp_path / "long.json").write_text(json.dumps({"a.wav": [[0.9, 0, 1], [0.01, 30, 31]]}))
    metrics = evaluate("truth.csv --predictions long.json --json")
    assert (metrics["frame"]["fpr"], metrics["frame_eer"]["20"], metrics["ap"]["0.5"]) == (None, None, 1)
    assert "No duration for 1 of 1 clips" in metrics["notes"][0]
    write_clip(tmp_path / "a.wav", video=None, audio="pcm_s16le")
    genuine_seconds = len(read_audio(tmp_path / "a.wav")) / 16_000 - 0.5
    for name in ("short", "long"):
        metrics = evaluate(f"truth.csv --predictions {name}.json --json")
        assert metrics["frame"]["fpr"] == pytest.approx(0.5 / genuine_seconds, abs=0.01)


def test_study_shares_one_systems_durations_with_all(tmp_path):
    (tmp_path / "truth.csv").write_text("file,start,end,label\na.wav,1,2,cut\n")
    (tmp_path / "rows.json").write_text(json.dumps({"a.wav": [[0.9, 0, 2]]}))
    create_result("a.wav", [Segment(0, 2, 0.9)], "signs_found", np.zeros(100)).save(tmp_path / "out/a.wav.json")
    systems = {"results": tmp_path / "out", "rows": tmp_path / "rows.json"}
    study = Study.read(tmp_path / "truth.csv", systems, label_map={"cut": "fake"})
    assert [metrics["frame"]["fpr"] for metrics in study.outcomes().values()] == [pytest.approx(1 / 3)] * 2


def test_evaluate_refuses_labels_in_milliseconds(evaluate, tmp_path):
    (tmp_path / "truth.csv").write_text("file,start,end\nb.wav,500,900\n")
    write_clip(tmp_path / "b.wav", video=None, audio="pcm_s16le")
    assert "a label from 500 to 900" in evaluate("truth.csv --predictions rows.json", status=1)


def test_evaluate_applies_label_map(evaluate, tmp_path):
    (tmp_path / "truth.csv").write_text("file,start,end,label\np/a.mp4,1,2,fake\nb.mp4,0,4,ok\n")
    assert "--label-map ok=real" in evaluate("truth.csv --predictions rows.json", status=1)
    assert evaluate("truth.csv --predictions rows.json --label-map ok=real --json")["counts"]["genuine"] == 1


def test_evaluate_decoder_finds_the_example_fake_with_the_shipped_weights(evaluate, tmp_path):
    example = next(example for example in EXAMPLES if example.path.name == "reading-voice.flac")
    shutil.copy(example.path, tmp_path / "a.flac")
    write_labels(LabelSet(example.fakes), tmp_path / "a.flac.csv")
    metrics = evaluate("a.flac.csv --decoder t3tracer --device cpu --json")
    assert (metrics["decoder"], metrics["ar"]["100"] > 0, metrics["frame"]["auc"] > 0.5) == ("t3tracer", True, True)
