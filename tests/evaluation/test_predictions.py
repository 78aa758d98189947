"""Reading predictions, and decoding them as the papers do."""

import json

import numpy as np
import pytest

from deepfake_loc import InputError
from deepfake_loc.analysis.inside import Inside
from deepfake_loc.evaluation.inference import decode_hbmnet, decode_t3tracer
from deepfake_loc.evaluation.predictions import read_predictions
from deepfake_loc.labels import read_labels
from deepfake_loc.output_directory import prepare_output_path, write_summary
from deepfake_loc.timeline import Analysis, Curve, Media, Passage, Segment

ABOUT = {"duration": 4.0, "sha256": "ab"}


def test_read_predictions_needs_no_arrays_and_skips_comparisons(tmp_path, capsys):
    segments = [Segment(1, 2, 0.75)]
    Analysis(Media("a.wav", "", 3), "signs_found", segments, segments, {}).save(tmp_path / "day" / "a.wav.json")
    for name in ("a.wav.npz", ".hidden.json"):
        (tmp_path / "day" / name).write_bytes(b"")
    (tmp_path / "b.wav.json").write_text(json.dumps({"format_version": 1, "original": {}, "pieces": []}))
    proposals = {name: prediction.proposals.tolist() for name, prediction in read_predictions(tmp_path).items()}
    assert proposals == {"day/a.wav": [[0.75, 1, 2]]}
    assert "Skipped b.wav.json: not a result" in capsys.readouterr().err
    with pytest.raises(InputError, match="deepfake-loc result"):
        Analysis.load(tmp_path / "day" / "a.wav.json")


def test_read_predictions_uses_a_kept_result_only_if_the_clip_has_no_other(tmp_path):
    for name, sha256 in {"a.wav": "new", "a.wav.result-0123abcd": "old", "b.wav.result-4567abcd": "kept"}.items():
        Analysis(Media("", sha256, 3), "no_signs_found", [], [], {}).save(tmp_path / f"{name}.json")
    (tmp_path / "labels.json").write_text('{"segments": []}')
    predictions = read_predictions(tmp_path)
    assert (predictions["a.wav"].sha256, predictions["b.wav"].sha256) == ("new", "kept")


def test_read_predictions_ignores_reports_summaries_and_superseded_outputs(tmp_path, capsys):
    def save_result(name, sha256):
        prepare_output_path(tmp_path / name, "result", sha256)
        Analysis(Media("", sha256, 3), "no_signs_found", [], [], {}).save(tmp_path / name)

    for sha256 in ("first", "second", "third"):
        save_result("a.wav.json", sha256)
        save_result("ambiguous.wav.json", sha256)
        write_summary(tmp_path / "summary.csv", [{"file": "a.wav", "sha256": sha256}])
    (tmp_path / "ambiguous.wav.json").unlink()
    for name in ("a.wav.report/result.json", "a.wav.0123abcd.report/result.json", "b.wav.result-0123abcd-2.json"):
        save_result(name, "other")
    (tmp_path / "a.wav.comparison-0123abcd.json").write_text('{"format_version": 1, "original": {}, "pieces": []}')
    hashes = {name: prediction.sha256 for name, prediction in read_predictions(tmp_path).items()}
    assert hashes == {"a.wav": "third", "b.wav": "other"}
    assert capsys.readouterr().err == "Skipped 2 earlier results for ambiguous.wav: analyse it again.\n"


def test_read_predictions_thresholds_scored_rows_and_applies_label_map(tmp_path):
    (tmp_path / "a.csv").write_text("start,end,score,label\n1,2,0.05,fake\n3,4,0.9,fake\n5,6,0.9,ok\n")
    assert read_predictions(tmp_path / "a.csv", label_map={"ok": "real"})["a"].get_findings(0.5).tolist() == [
        [0.9, 3, 4]
    ]


def test_read_predictions_refuses_two_label_sets_for_one_clip(tmp_path):
    (tmp_path / "a.csv").write_text("file,start,end,annotator\na.wav,1,2,ann\na.wav,3,4,bo\n")
    with pytest.raises(InputError, match="several sets of labels for a"):
        read_predictions(tmp_path / "a.csv")


def test_decode_t3tracer_keeps_short_and_weak_spans_and_decays_overlaps():
    short_spans = [[0.01, 2 + index / 10, 2.02 + index / 10] for index in range(15)]
    rows = np.array([[0.9, 0, 1], [0.8, 0, 0.5], *short_spans])
    inside = Inside(ABOUT, {"t3tracer.frame": Curve(50, np.full(200, 0.25))}, {}, {"t3tracer.refined": rows})
    prediction = decode_t3tracer(inside)
    rows[1, 0] *= np.exp(-(0.5**2) / 0.72)
    assert prediction.proposals == pytest.approx(rows)
    assert (set(prediction.frames), prediction.inconclusive, prediction.sha256) == ({0.25}, False, "ab")


def test_decode_hbmnet_uses_the_main_stem_with_its_raw_scores():
    curves, maps = {}, {}
    for branch, start_frame in (("audio", 10), ("fused", 50)):
        scores = np.zeros((60, 100), np.float16)
        scores[0, start_frame] = 0.03125
        maps |= dict.fromkeys([f"hbmnet.{branch}", f"hbmnet.{branch}.scored"], Curve(25, scores))
        curves |= dict.fromkeys([f"hbmnet.{branch}.best", f"hbmnet.{branch}.frame"], Curve(25, scores.max(axis=0)))
    assert decode_hbmnet(Inside(ABOUT, curves, maps)).proposals.tolist() == [[0.03125, 2, 2.04]]


@pytest.mark.parametrize("decode", [decode_hbmnet, decode_t3tracer])
def test_decoders_are_inconclusive_if_the_model_did_not_run(decode):
    prediction = decode(Inside(ABOUT, {}, {}))
    assert (prediction.inconclusive, len(prediction.proposals)) == (True, 0)


def test_result_of_a_passage_is_never_taken_for_the_whole_clip(tmp_path, capsys):
    result = Analysis(Media("a.wav", "", 30), "no_signs_found", [], [], {}, passage=Passage(12, 20))
    result.save(tmp_path / "a.wav.json")
    assert read_predictions(tmp_path) == {}
    assert "Skipped a.wav.json: not a result for a whole clip" in capsys.readouterr().err
    assert read_labels(tmp_path / "a.wav.json").is_undecided
