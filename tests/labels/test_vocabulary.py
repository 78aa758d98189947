"""A label is read by a known convention or by the label map, and is otherwise refused."""

import json
import zipfile
from pathlib import Path

import pytest

from deepfake_loc.errors import InputError
from deepfake_loc.labels import FORMATS, LabelSet, UnknownLabelsError, read_label_sets, read_labels, write_labels
from deepfake_loc.labels.vocabulary import classify_known_label
from deepfake_loc.timeline import Media, Segment

SAMPLES = Path(__file__).parent / "samples"
CONVENTIONS = SAMPLES / "conventions"


def get_spans(label_set):
    return [(segment.start, segment.end, segment.track) for segment in label_set.segments]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("audacity-remarks.txt", {"": []}),
        ("false-only.csv", {"": []}),
        ("file-heading.csv", {"a.mp4": [(1, 2, "audio")], "b.mp4": [(3, 4, "audio")]}),
        ("verdict-synth.csv", {"": [(3, 4, "audio")]}),
        ("ls-region-choice.json", {"one.wav": []}),
        ("ls-video-url.json", {"one.mp4": [(1, 2, "visual")], "two.mp4": [(1, 2, "visual")]}),
        ("ls-min.json", {"reading-voice.flac": [(2.3, 3.5, "audio")]}),
        ("ls.csv", {"reading-voice.flac": [(2.3, 3.5, "audio")]}),
        ("elan-tab.txt", {"": [(2.3, 3.5, "audio")]}),
        ("elan-cols.tsv", {"": [(2.3, 3.5, "audio")]}),
        ("elan-dependent-tier.eaf", {"one.wav": [(2, 3, "audio")]}),
        ("elan-unaligned-slot.eaf", {"one.wav": [(1, 2, "audio")]}),
        ("praat-exponent.TextGrid", {"": [(0.0000625, 1, "audio")]}),
        ("partialspoof-pauses.rttm", {"CON_D_1": [(1.5, 2, "audio")]}),
        ("val_metadata.json", {"id00001/abc/00001/real_video_fake_audio.mp4": [(1, 1.5, "audio")]}),
    ],
)
def test_read_label_sets_follows_each_tools_convention(name, expected):
    assert {label_set.name: get_spans(label_set) for label_set in read_label_sets(CONVENTIONS / name)} == expected


@pytest.mark.parametrize(
    ("name", "label_map", "expected_starts"),
    [
        ("audacity-numeric.txt", {"0": "fake", "1": "real"}, [1]),
        ("verdict-unsure.csv", {"unsure": "ignore"}, [3]),
        ("words.csv", {"original": "real", "human": "real", "ok": "real"}, [3]),
        ("keys.json", {"0": "fake"}, [7]),
    ],
)
def test_read_labels_lists_all_unknown_labels_until_they_are_mapped(name, label_map, expected_starts):
    with pytest.raises(UnknownLabelsError, match=f"^{name}: .*--label-map") as error:
        read_labels(CONVENTIONS / name)
    assert error.value.labels == list(label_map)
    assert [segment.start for segment in read_labels(CONVENTIONS / name, label_map).segments] == expected_starts


def test_read_label_sets_lists_the_unknown_labels_of_a_whole_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("a.txt", "1\t2\tok\n3\t4\tOK\n")
        archive.writestr("b.rttm", "SPEAKER b 1 0 1 <NA> <NA> SPEAKER_00 <NA> <NA>\n")
    with pytest.raises(UnknownLabelsError) as error:
        read_label_sets(tmp_path / "all.zip")
    assert error.value.labels == ["ok", "SPEAKER_00"]


def test_label_map_ignores_case_overrides_known_words_and_has_a_wildcard(tmp_path):
    (tmp_path / "a.txt").write_text("1\t2\tOK\n3\t4\tsynthetic\n5\t6\tlips blur\n7\t8\treal\n")
    label_set = read_labels(tmp_path / "a.txt", {"ok": "real", "Synthetic": "ignore", "*": "fake"})
    assert [(segment.start, segment.note) for segment in label_set.segments] == [(5, "lips blur")]
    with pytest.raises(InputError, match="Expected fake, real or ignore"):
        read_labels(tmp_path / "a.txt", {"ok": "good"})


@pytest.mark.parametrize(
    "text", ["fake?", "fake (maybe)", "fake - no", "real, then fake", "real estate", "fake news", "not synthetic", "1"]
)
def test_classify_known_label_rejects_ambiguous_text(text):
    assert classify_known_label(text) is None


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "start,end,isReal\n1,2,no\n3,4,yes\n", [(1, 2, "audio")]),
        ("a.csv", "start,end,audio_fake,video_fake\n1,2,0,1\n3,4,0,0\n5,6,1,1\n", [(1, 2, "visual"), (5, 6, "both")]),
        ("a.csv", "start,end,audio,video\n1,2,real,fake\n3,4,real,real\n", [(1, 2, "visual")]),
        ("a.csv", "start,end,status\n1,2,fake\n3,4,real\n", [(1, 2, "audio")]),
        ("a.csv", "start,end,comment\n1,2,metallic\n3,4,real\n", [(1, 2, "audio")]),
        ("a.csv", "start,end,label,type\n1,2,fake,vits\n3,4,real,studio\n", [(1, 2, "audio")]),
        ("a.json", '[{"Start": 1, "End": 2, "fake": true}, {"Start": 3, "End": 4, "fake": false}]', [(1, 2, "audio")]),
        ("a.txt", "segments\t\t1.0\t2.0\t\nsegments\t\t3.0\t4.0\t\nverdict\t\t3.0\t4.0\treal\n", [(1, 2, "audio")]),
        (
            "a.rttm",
            "".join(
                f"SPEAKER a 1 {start} 1 <NA> <NA> {label} <NA> <NA>\n"
                for start, label in enumerate(["A01", "nonA01", "A01", "nonmix", "bonafide"])
            ),
            [(0, 3, "audio")],
        ),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_read_labels_takes_the_class_from_any_heading(tmp_path, name, content, expected):
    (tmp_path / name).write_text(content)
    assert get_spans(read_labels(tmp_path / name)) == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("start,end,is_fake\n1,2,x\n3,4,\n", ["is_fake=x", "is_fake="]),
        ("start,end,opinion\n1,2,real\n3,4,hmm\n", ["hmm"]),
        ("start,end,label,type\n1,2,fake,unsure\n", ["unsure"]),
        ("start,end,type\n1,2,speech\n", ["speech"]),
    ],
)
def test_read_labels_refuses_unknown_values_in_any_label_column(tmp_path, content, expected):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(UnknownLabelsError) as error:
        read_labels(tmp_path / "a.csv")
    assert error.value.labels == expected


def test_read_label_sets_separates_the_clips_of_a_json_list(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([{"video": name, "start": 1, "end": 2} for name in "ab"]))
    assert [label_set.name for label_set in read_label_sets(tmp_path / "a.json")] == ["a", "b"]


def test_a_clip_labelled_fake_without_times_is_never_genuine(tmp_path):
    (tmp_path / "a.json").write_text('{"label": "fake", "segments": []}')
    for path in (CONVENTIONS / "ls-clip-choice.json", tmp_path / "a.json"):
        label_set = read_labels(path)
        assert (label_set.status, label_set.is_undecided) == ("has_fakes", True)
        with pytest.raises(InputError, match="fake at unknown times"):
            write_labels(label_set, tmp_path / "a.rttm")


def test_edited_annotations_override_the_exported_status(tmp_path):
    statuses = {label_set.name: label_set.status for label_set in read_label_sets(CONVENTIONS / "ls-stale-status.json")}
    assert statuses == {"one.wav": "has_fakes", "two.wav": "no_fake", "three.wav": "no_fake"}
    path = tmp_path / "a.eaf"
    write_labels(LabelSet([Segment(1, 2)], Media("a.wav", "", 3), "has_fakes"), path)
    path.write_text(path.read_text().replace(">fake<", ">real<"))
    assert read_labels(path).status == "no_fake"


def test_elan_subdivisions_with_verdicts_replace_their_parent(tmp_path):
    content = (CONVENTIONS / "elan-unaligned-slot.eaf").read_text()
    for old, new in {"tokens": "check", ">fake<": "><", "good": "real", "day": "fake"}.items():
        content = content.replace(old, new)
    (tmp_path / "a.eaf").write_text(content.replace('ID="ts2"/>', 'ID="ts2" TIME_VALUE="1600"/>'))
    assert get_spans(read_labels(tmp_path / "a.eaf")) == [(1.6, 2, "audio")]


@pytest.mark.parametrize("format", FORMATS)
def test_read_labels_reads_files_of_release_0_3_0_without_a_label_map(format):
    label_set = read_labels(SAMPLES / "release-0.3.0" / f"{format}{FORMATS[format].suffix}")
    tracks = ["both"] * 3 if format == "lav-df" else ["audio", "visual", "both"]
    assert get_spans(label_set) == [(1, 2, tracks[0]), (1.5, 3, tracks[1]), (4, 4, tracks[2])]
    if format not in ("rttm", "lav-df", "av-deepfake1m"):
        assert [segment.note for segment in label_set.segments] == ["real", "ok, not sure?", "original"]
    if FORMATS[format].keeps_status:
        assert label_set.media == Media("day 1/a.mp4", "ab" * 32, 8)
        assert (label_set.status, label_set.annotator, label_set.note) == ("has_fakes", "ann", "genuine")
