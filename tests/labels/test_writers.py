"""Written label files round-trip, and other programs open them."""

import csv
import json
import zipfile
from dataclasses import replace
from xml.etree import ElementTree

import parselmouth
import pympi
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from parselmouth.praat import call
from pyannote.database.util import load_rttm

from deepfake_loc.errors import InputError
from deepfake_loc.labels import FORMATS, LabelSet, read_label_sets, read_labels, write_label_sets, write_labels
from deepfake_loc.labels.tiers import build_tiers
from deepfake_loc.timeline import Media, Segment

NOTE = 'he said "no", <нет> & left'
SEGMENTS = [
    Segment(1.2345, 2.5, 0.97, "audio", "a", "model", "ann", NOTE),
    Segment(2, 3, None, "audio", "b", "human", "ann"),
    Segment(2.25, 4, None, "visual", "c", "human", "bo", "=1+1", face=0),
    Segment(5, 5, None, "both", "d", "human", "ann", "a word is gone"),
]
CLIP = LabelSet(SEGMENTS, Media("day 1/clip #1.mp4", "ab" * 32, 10.0), "has_fakes", "ann", "-see notes\nabove")
GENUINE = LabelSet([], Media("day 2/clip #1.mp4", "cd" * 32, 4.0), "no_fake", "bo")

EDGE_CASE_NOTES = [
    "real",
    "fake: x",
    "'=1",
    "@a",
    '""',
    "item [2]",
    "intervals [1]",
    'text = "x"',
    '"IntervalTier"',
    "a\nb",
]
texts = st.sampled_from(["", *EDGE_CASE_NOTES]) | st.text(st.characters(categories="LNPS") | st.just(" "), max_size=9)
segments = st.builds(
    lambda start, length, track, note: Segment(start, start + length, track=track, note=note.strip()),
    st.floats(0, 5) | st.floats(0, 40_000),
    st.just(0) | st.floats(0, 3),
    st.sampled_from(["audio", "visual", "both"]),
    texts,
)


def get_label_path(directory, format):
    return directory / f"labels{FORMATS[format].suffix}"


@pytest.mark.parametrize("format", FORMATS)
@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(written=st.lists(segments, max_size=6))
@example(written=[Segment(i, i + length, note=note) for i, note in enumerate(EDGE_CASE_NOTES) for length in (0, 0.5)])
def test_write_labels_round_trips_segments(tmp_path_factory, format, written):
    path = get_label_path(tmp_path_factory.getbasetemp(), format)
    write_labels(LabelSet(written, CLIP.media), path, format)
    loaded = read_labels(path).segments
    is_metadata = format in ("lav-df", "av-deepfake1m")
    if is_metadata:
        written = {(segment.start, segment.end): segment for segment in written}.values()
    for segment in written:
        note = " ".join(segment.note.split()) if format == "audacity" else segment.note
        matches = [
            other
            for other in loaded
            if max(abs(other.start - segment.start), abs(other.end - segment.end)) < 0.00051
            and (is_metadata or other.track == segment.track)
            and (is_metadata or format == "rttm" or other.note == note)
        ]
        loaded.remove(matches[0])
    assert not loaded


@pytest.mark.parametrize("format", ["json", "csv"])
def test_write_label_sets_round_trips_all_fields_in_json_and_csv(tmp_path, format):
    project = [CLIP, replace(CLIP, annotator="bo"), GENUINE, replace(GENUINE, status="unsure", annotator="")]
    write_label_sets(project, get_label_path(tmp_path, format))
    assert read_label_sets(get_label_path(tmp_path, format)) == project


@pytest.mark.parametrize("format", ["eaf", "label-studio"])
def test_write_labels_keeps_hash_status_and_annotator(tmp_path, format):
    write_labels(CLIP, get_label_path(tmp_path, format), format)
    assert replace(read_labels(get_label_path(tmp_path, format)), segments=SEGMENTS) == CLIP


@pytest.mark.parametrize("format", FORMATS)
def test_write_label_sets_keeps_clip_names_and_genuine_clips(tmp_path, format):
    path = get_label_path(tmp_path, format) if FORMATS[format].supports_multiple_clips else tmp_path / "labels.zip"
    write_label_sets([CLIP, GENUINE], path, format)
    assert [(clip.name, len(clip.segments)) for clip in read_label_sets(path)] == [(CLIP.name, 4), (GENUINE.name, 0)]


@pytest.mark.parametrize("format", FORMATS)
def test_write_label_sets_never_exports_an_unreviewed_clip_as_genuine(tmp_path, format):
    path = tmp_path / "labels.zip"
    path.write_text("the earlier export")
    project = [CLIP, replace(GENUINE, status="not_reviewed")]
    if format in ("json", "csv", "eaf", "label-studio"):
        write_label_sets(project, path, format)
        assert read_label_sets(path)[1].is_undecided
    else:
        with pytest.raises(InputError, match="not reviewed"):
            write_label_sets(project, path, format)
        assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "the earlier export")


def test_write_label_sets_refuses_to_merge_annotators(tmp_path):
    with pytest.raises(InputError, match="one clip name"):
        write_label_sets([CLIP, replace(CLIP, annotator="bo")], tmp_path / "a.rttm")


def test_write_label_sets_sanitizes_archive_member_names(tmp_path):
    clips = [LabelSet([], Media(name, "", 1)) for name in ("a.wav", "A.wav", "../../b.wav", "C:\\c.wav")]
    write_label_sets(clips, tmp_path / "all.txt.zip")
    with zipfile.ZipFile(tmp_path / "all.txt.zip") as archive:
        assert archive.namelist() == ["a.wav.txt", "2/A.wav.txt", "b.wav.txt", "C_/c.wav.txt"]


def test_textgrid_round_trips_through_praat(tmp_path):
    write_labels(CLIP, tmp_path / "a.TextGrid")
    grid = parselmouth.read(str(tmp_path / "a.TextGrid"))
    names = [call(grid, "Get tier name", tier) for tier in range(1, call(grid, "Get number of tiers") + 1)]
    assert (names[:5], grid.xmax) == (["audio", "visual", "audio 2", "both points", "clip status: has_fakes"], 10)
    assert call(grid, "Get label of interval", 1, 2) == f"fake: {NOTE}"
    assert (call(grid, "Get start time of interval", 3, 2), call(grid, "Get time of point", 4, 1)) == (2, 5)
    for save in (grid.save_as_text_file, grid.save_as_short_text_file):
        save(str(tmp_path / "b.TextGrid"))
        assert read_labels(tmp_path / "b.TextGrid") == read_labels(tmp_path / "a.TextGrid")


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(note=texts.map(str.strip), status=st.sampled_from(["", "has_fakes", "no_fake", "unsure"]))
@example(note=" ".join(EDGE_CASE_NOTES), status="no_fake")
def test_textgrid_round_trips_status_and_note(tmp_path_factory, note, status):
    path = tmp_path_factory.getbasetemp() / "fields.TextGrid"
    write_labels(replace(GENUINE, status=status, note=note), path)
    loaded = read_labels(path)
    assert (loaded.segments, loaded.status, loaded.note) == ([], status, note)


def test_textgrid_interval_added_in_praat_overrides_no_fake(tmp_path):
    write_labels(GENUINE, path := tmp_path / "a.TextGrid")
    grid = parselmouth.read(str(path))
    call(grid, "Set interval text", 1, 1, "fake")
    grid.save_as_text_file(str(path))
    assert read_labels(path).status == "has_fakes"
    path.write_text(path.read_text().replace("no_fake", "finished"))
    with pytest.raises(InputError, match="status is 'finished'"):
        read_labels(path)


def test_eaf_has_integer_milliseconds_and_a_media_link(tmp_path):
    for _ in range(2):
        write_labels(CLIP, tmp_path / "a.eaf")
    assert [path.name for path in tmp_path.iterdir()] == ["a.eaf"]
    eaf = pympi.Eaf(str(tmp_path / "a.eaf"))
    assert eaf.get_annotation_data_for_tier("audio") == [(1234, 2500, f"fake: {NOTE}")]
    root = ElementTree.parse(tmp_path / "a.eaf").getroot()
    assert [slot.get("TIME_VALUE") for slot in root.iter("TIME_SLOT")][:4] == ["1234", "2500", "2250", "4000"]
    link = root.find("HEADER/MEDIA_DESCRIPTOR")
    assert (link.get("RELATIVE_MEDIA_URL"), link.get("MIME_TYPE")) == ("./clip #1.mp4", "video/mp4")


def test_rttm_loads_in_pyannote(tmp_path):
    write_label_sets([replace(CLIP, segments=SEGMENTS[:3]), GENUINE], tmp_path / "a.rttm")
    loaded = {
        name: [(span.start, round(span.end, 6), label) for span, _, label in clip.itertracks(yield_label=True)]
        for name, clip in load_rttm(tmp_path / "a.rttm").items()
    }
    assert loaded == {
        "day%201/clip%20#1.mp4": [(1.2345, 2.5, "spoof"), (2, 3, "spoof"), (2.25, 4, "spoof_visual")],
        "day%202/clip%20#1.mp4": [(0, 4, "bonafide")],
    }


def test_csv_escapes_formulas(tmp_path):
    write_labels(CLIP, tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["note"] for row in rows[:3]] == [NOTE, "", "'=1+1"]
    assert (rows[0]["start"], rows[0]["clip_note"]) == ("1.2345", "'-see notes\nabove")


def test_audacity_has_three_fields_per_line(tmp_path):
    write_labels(LabelSet([Segment(1.5, 2, track="visual", note="two\tparts\nhere")]), tmp_path / "a.txt")
    assert (tmp_path / "a.txt").read_bytes() == b"1.500000\t2.000000\tfake visual: two parts here\n"


def export_json(tmp_path, format, *clips):
    write_label_sets(clips, tmp_path / "a.json", format)
    return json.loads((tmp_path / "a.json").read_bytes())


def test_label_studio_exports_model_output_as_predictions(tmp_path):
    model, person = export_json(tmp_path, "label-studio", LabelSet(SEGMENTS[:1], CLIP.media), CLIP)
    assert (set(model), set(person)) == ({"data", "predictions"}, {"data", "annotations"})
    assert model["predictions"][0]["result"][0]["value"] == {"start": 1.2345, "end": 2.5, "labels": ["fake audio"]}


def test_metadata_has_exactly_the_official_keys(tmp_path):
    clip = LabelSet(SEGMENTS[1:3], Media("a.mp4", "", 10))
    shared = {"file": "a.mp4", "original": None, "split": "train", "video_frames": 250, "audio_frames": 160_000}
    assert export_json(tmp_path, "lav-df", clip)[0] == shared | {
        "n_fakes": 2,
        "fake_periods": [[2, 3], [2.25, 4]],
        "duration": 10,
        "modify_video": True,
        "modify_audio": True,
        "audio_channels": 1,
    }
    assert export_json(tmp_path, "av-deepfake1m", clip)[0] == shared | {
        "modify_type": "both_modified",
        "audio_model": None,
        "fake_segments": [[2, 3], [2.25, 4]],
        "audio_fake_segments": [[2, 3]],
        "visual_fake_segments": [[2.25, 4]],
    }
    assert [segment.track for segment in read_labels(tmp_path / "a.json").segments] == ["audio", "visual"]


def test_build_tiers_uses_the_first_free_tier():
    tiers = build_tiers([Segment(0, 4), Segment(1, 3), Segment(2, 2.5), Segment(3, 6), Segment(4, 5)])
    starts = {tier.name: [start for start, _, _ in tier.intervals] for tier in tiers}
    assert starts == {"audio": [0, 4000], "visual": [], "audio 2": [1000, 3000], "audio 3": [2000]}


def test_csv_keeps_the_audio_source_of_a_segment(tmp_path):
    segments = [Segment(1, 2, origin="model", source="left channel"), Segment(3, 4, origin="human")]
    write_labels(LabelSet(segments), tmp_path / "labels.csv")
    assert [segment.source for segment in read_labels(tmp_path / "labels.csv").segments] == ["left channel", ""]
