"""Analysing one passage of a clip."""

import json
import math

import numpy as np
import pytest

from deepfake_loc import Analysis, InputError, Segment, analyze
from deepfake_loc.analysis.passage import crop_segments, measure_clip_ends
from deepfake_loc.cli import main
from deepfake_loc.jobs import batch, resuming
from deepfake_loc.media import container
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.selection import MediaSelection
from deepfake_loc.media.video import stream_video
from deepfake_loc.output_directory import prepare_output_path
from deepfake_loc.timeline import OUTSIDE_PASSAGE_REASON, Media, Passage
from tests.media.speech import EXAMPLE_PATHS, FAKE_SPAN, FAKED, SAMPLE_RATE
from tests.media.synthetic import read_frame_number, write_clip

FAKED_PATH = EXAMPLE_PATHS["reading-voice.flac"]


def write_long_clip(path, seconds=8, **options):
    """Write numbered frames with a rising tone, in which every span of samples is unique."""
    time = np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
    waveform = 0.5 * np.sin(2 * np.pi * (100 + 20 * time) * time)
    return write_clip(path, numbers=range(25 * seconds), waveform=waveform, **options)


def list_frame_numbers(media):
    return [None if image is None else read_frame_number(image) for image in stream_video(media)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("plain.mp4", {}),
        ("gap.mkv", {"audio": "flac", "audio_gap": (3.5, 4.5)}),
        ("late.mkv", {"audio": "flac", "video_delay": 4.4}),
        ("clock-reset.ts", {"seconds": 3}),
    ],
)
def test_selection_decodes_the_same_frames_and_samples_as_the_whole_clip(tmp_path, name, options):
    path = write_long_clip(tmp_path / name, **options)
    if name == "clock-reset.ts":
        path.write_bytes(2 * path.read_bytes())
    numbers, samples = list_frame_numbers(path), read_audio(path)
    assert measure_clip_ends(path) == pytest.approx((len(samples) / SAMPLE_RATE, len(numbers) / 25), abs=0.002)
    for start, end in (0, 1), (4, 5.2), (5.6, 99), (99, 100):
        selection = MediaSelection(path, start, end)
        assert list_frame_numbers(selection) == numbers[round(25 * start) : round(25 * end)]
        expected = samples[round(SAMPLE_RATE * start) : round(SAMPLE_RATE * end)]
        np.testing.assert_allclose(read_audio(selection), expected, atol=0.02)


def test_selection_decodes_few_packets_outside_its_range(tmp_path, monkeypatch):
    path, packets, decode_packet = write_long_clip(tmp_path / "clip.mp4"), [], container._decode_packet
    monkeypatch.setattr(container, "_decode_packet", lambda *call: packets.append(call) or decode_packet(*call))
    assert len(list_frame_numbers(MediaSelection(path, 5, 6))) == 25
    assert len(packets) < 75  # of 200


def test_analyze_passage_equals_its_excerpt_on_the_whole_clip_s_clock(tmp_path):
    padded = np.r_[np.zeros(10 * SAMPLE_RATE, np.float32), FAKED, FAKED]
    result, excerpt = (
        analyze(padded, sample_rate=SAMPLE_RATE, start=10, end=15),
        analyze(FAKED, sample_rate=SAMPLE_RATE),
    )
    assert (result.passage, result.media.duration, result.media.truncated) == (Passage(10, 15), 20, False)
    (finding,), (expected,) = result.segments, excerpt.segments
    assert (finding.start - 10, finding.end - 10, finding.score) == pytest.approx(
        (expected.start, expected.end, expected.score)
    )
    scores = result.scores["audio"]
    assert (scores.start, scores.end) == (0, 20) and np.isnan(scores.values[:500]).all()
    np.testing.assert_array_equal(scores.values[500:750], excerpt.scores["audio"].values)
    for name, curve in (result.curves | result.maps).items():
        assert curve.start == 10
        np.testing.assert_array_equal(curve.values, (excerpt.curves | excerpt.maps)[name].values)
    outside = [(gap.start, gap.end) for gap in result.unexamined if gap.reason == OUTSIDE_PASSAGE_REASON]
    assert outside == 2 * [(0, 10), (15, 20)] and result.notes[0].startswith("A passage was chosen")
    assert "10.00-15.00 s of 20.0 s" in repr(result)
    result.save(tmp_path / "result.json")
    assert Analysis.load(tmp_path / "result.json").to_dict() == result.to_dict()


def test_analyze_finds_a_fake_that_fills_the_passage_and_reports_nothing_from_its_context():
    tight = analyze(FAKED_PATH, start=FAKE_SPAN[0], end=FAKE_SPAN[1])
    assert tight.passage == Passage(2.28, 3.52) and tight.segments[0].iou(Segment(*FAKE_SPAN)) > 0.6
    beside = analyze(FAKED_PATH, start=4, end=5)
    assert beside.verdict == beside.tracks["audio"].verdict == "no_signs_found"
    assert beside.tracks["audio"].examined_seconds == 1
    assert all(4 <= proposal.start < proposal.end <= 5 for proposal in beside.proposals)
    assert {(curve.start, curve.end) for curve in beside.curves.values()} == {(4, 5)}


def test_analyze_reports_a_fake_that_lies_mostly_before_the_passage():
    (whole_finding,) = analyze(FAKED_PATH).segments
    start = whole_finding.start + 0.6 * (whole_finding.end - whole_finding.start)
    (finding,) = analyze(FAKED_PATH, start=start, end=6).segments
    assert (finding.start, finding.end) == pytest.approx((start, whole_finding.end), abs=0.1)


def test_analyze_passage_keeps_a_face_and_its_finding_on_the_whole_clip_s_clock():
    result = analyze(EXAMPLE_PATHS["statement-both.mp4"], start=5)
    (finding,) = result.segments
    assert finding.iou(Segment(5.92, 7.04)) > 0.7 and result.passage == Passage(5, result.media.duration)
    assert result.faces and all(boxes.start >= 5 for boxes in result.faces.values())
    assert {(boxes.start, boxes.end) for boxes in result.faces.values()} == {
        (curve.start, curve.end) for name, curve in result.curves.items() if name.startswith("face.")
    }


def test_crop_segments_drops_a_segment_that_only_touches_the_bounds():
    segments = [Segment(0, 2.1), Segment(1.8, 3), Segment(0, 60), Segment(7, 8)]
    assert crop_segments(segments, Passage(2, 5)) == [Segment(2, 3), Segment(2, 5)]


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        (-1, None, "start must be a finite number"),
        (0, math.nan, "end must be a finite number"),
        (3, 2, r"end \(2 s\) must be at least 1 s after its start \(3 s\)"),
        (None, 0, "at least 1 s"),
        (7, 20, "lasts 7.10 s"),
    ],
)
def test_analyze_names_the_cause_of_an_invalid_passage(start, end, message):
    with pytest.raises(InputError, match=message):
        analyze(FAKED_PATH, start=start, end=end)


def test_analyze_command_writes_and_reuses_a_passage_beside_the_whole_clip_s_result(tmp_path, monkeypatch, capsys):
    task = resuming.load_batch_task(None, "cpu")
    monkeypatch.setattr(batch, "_run_job", lambda _, job: task(job, lambda *_: None))
    clip_path = write_clip(tmp_path / "a.wav", video=None, audio="pcm_s16le", waveform=FAKED[: 3 * SAMPLE_RATE])
    command = ["analyze", str(clip_path), "--out", str(tmp_path / "out")]
    assert main(command) == 0
    whole_result = (tmp_path / "out/a.wav.json").read_bytes()
    for _ in range(2):
        assert main([*command, "--start", "0:01", "--end", "2,4"]) == 0
    output = capsys.readouterr()
    assert "passage" in output.out and "0 analysed, 1 reused" in output.err
    assert (tmp_path / "out/a.wav.json").read_bytes() == whole_result
    assert json.loads((tmp_path / "out/a.wav.passage-1-2.4.json").read_bytes())["passage"] == {"start": 1, "end": 2.4}


def test_prepare_output_path_keeps_the_whole_clip_s_result_from_a_passage(tmp_path):
    Analysis(Media("a.wav", "abc", 9), "no_signs_found", [], [], {}).save(path := tmp_path / "a.wav.json")
    assert prepare_output_path(path, "result", "abc") is None
    assert Analysis.load(prepare_output_path(path, "result", "abc", passage=Passage(1, 3))).passage is None
