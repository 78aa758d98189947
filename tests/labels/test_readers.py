"""Label files as people and their tools save them."""

import json
import os
import random
import tracemalloc
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

from deepfake_loc.errors import InputError
from deepfake_loc.labels import (
    FORMATS,
    LabelSet,
    exchange,
    read_label_sets,
    read_labels,
    reading,
    write_label_sets,
    write_labels,
)
from deepfake_loc.timeline import Analysis, Media, Segment

SAMPLES = Path(__file__).parent / "samples"
SAMPLE_LABEL_MAP = {"faux: « oui »": "fake", 'подделка: "нет"': "fake"}
SPANS = [(1.5, 2.25), (4, 4.125)]


def get_spans(labels):
    return [(segment.start, segment.end) for segment in labels.segments]


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_labels(tmp_path / name)

    return write_and_read


def read_sample(name):
    return (SAMPLES / name).read_text("utf-16" if "utf16" in name else "utf-8")


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("audacity-comma.txt", ""),
        ("audacity-spectral.txt", "faux: « oui »"),
        ("clock-times.csv", ""),
        ("elan-origin.eaf", ""),
        ("excel-semicolon.csv", 'said "no"; twice'),
        ("praat-short.TextGrid", ""),
        ("praat-utf16.TextGrid", 'подделка: "нет"'),
        ("tiled.rttm", ""),
    ],
)
def test_read_labels_parses_sample_files(name, note):
    labels = read_labels(SAMPLES / name, SAMPLE_LABEL_MAP)
    assert (get_spans(labels), labels.segments[0].note) == (SPANS, note)
    assert {(segment.track, segment.origin) for segment in labels.segments} == {("audio", "import")}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.CSV", "sep=;\rStart time (s);End time (s)\r1,5 s;2,25 s\r4;4,125\r"),
        ("a.csv", "start_ms,end_ms,speaker,\n1500,2250,A,\n4000,4125,B,\n"),
        ("a.csv", "onset\tduration\tlabel\n0\t1.5\tBonafide\n1.5\t.75\tspoof\n4\t0.125\t\n".encode("utf-16")),
        ("a.csv", 'start,end\n# first pass\n"1,5","2,25"\nstart,end\n4,"4,125"'),
        ("a.csv", "start,end,annotator,remarks\n1.5,2.25,Zo\u00eb,\n,,,checked\n4,4.125,ZOE\u0308,\n"),
        ("a.txt", '"0"\t"1"\t"real"\n"1.5"\t"2.25"\n"\\"\t"120"\t"3400"\n4\t4.125\n'),
        ("a.csv", "1.5,2.25,fake\n2.25,4,real\n4,4.125\n"),
        ("a.txt", "0 1.5 REAL\n1.5 2.25 not real\n3\t4\tGenuine (checked)\n4\t4.125\tspoofed, twice"),
        ("a.txt", '0\t1\t"real: noisy, ""checked"""\n1.5\t2.25\t"fake: a, b"\n4\t4.125\n'),
        ("a.csv", "start,end,label\n0,1,\uff52\uff45\uff41\uff4c\n\uff11\uff0e\uff15,2.25,fake\n4,4.125,\n"),
        ("a.csv", "```csv\nfile,start,end\na,1.5,2.25\na,4,4.125\n```\n"),
        ("a.csv", "start,end,Type\n0,1.5,Real\n1.5,2.25,Fake\n4,4.125\n"),
        ("a.csv", "start,end,word\n1.5,2.25,real\n4,4.125,estate\n"),
        ("a.csv", "start,end,Is fake?\n0,1,FALSE\n1.5,2.25,TRUE\n4,4.125,1\n"),
        ("a.txt", "1.5,2.25,fake\n2.25,4,real\n4,4.125,fake\n"),
        ("a.txt", "start, end, label\n1.5, 2.25, fake\n2.25, 4, real\n4, 4.125, fake\n"),
        ("a.txt", '"#file:///a.wav -- offset: 0"\naudio\t\t1.5\t2.25\tfake\t\naudio\tann\t4.0\t4.125\t\n'),
        ("a.csv", "Take 2\naudio;Begin Time - msec;End Time - msec\nfake.;1500;2250\nfake;4000;4125\n"),
        ("a.txt", "1,5;2,25;fake\n4;4,125;fake\n"),
        ("a.txt", "0\t1\tAuthentic\n1.5\t2.25\tfake\n3\t4\tnot fake\n4\t4.125\tsynthetic"),
        ("a.txt", "Start\tEnd\tLabel\n1.5\t2.25\tfake\n4\t4.125\tfake"),
        ("a.json", json.dumps([{"start": "1.5", "end": 2.25}, {"start": 4, "end": "0:04.125"}]).encode("utf-16")),
        ("a.rttm", ";; header\n" + read_sample("tiled.rttm").replace(" ", "\t").replace("bonafide", "Real")),
        ("a.vad", "0 1.5 1\n1.5 2.25 0\n2.25 3 2\n3 4 1\n4 4.125 0\n"),
        ("a.TextGrid", read_sample("praat-short.TextGrid").strip().replace("\n\n", "\n")),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_read_labels_accepts_format_variants(read_content, name, content):
    assert get_spans(read_content(name, content)) == SPANS


def test_read_labels_decodes_cp1252_and_grouped_digits(read_content):
    (segment,) = read_content("a.csv", "start;end;note\n1.234,5;1 300;déjà vu\n".encode("cp1252")).segments
    assert (segment.start, segment.end, segment.note) == (1234.5, 1300, "déjà vu")


def test_read_labels_skips_transcript_tiers(read_content):
    assert (
        get_spans(read_content("a.TextGrid", read_sample("praat-short.TextGrid").replace('"audio"', '"words"'))) == []
    )


def test_read_labels_accepts_a_result(tmp_path):
    media, findings = Media("a.mp4", "ab" * 32, 8.32, True, True), [Segment(3.12, 3.66, 0.97, "visual", "m1", face=0)]
    Analysis(media, "signs_found", findings, [*findings, Segment(1, 2, 0.1)], {}).save(tmp_path / "a.json")
    assert read_labels(tmp_path / "a.json") == LabelSet(findings, media)
    Analysis(media, "inconclusive", [], [], {}).save(tmp_path / "a.json")
    assert read_labels(tmp_path / "a.json").is_undecided


def test_read_label_sets_splits_label_studio_annotations(tmp_path):
    def create_region(start, end, label):
        return {"id": label, "type": "labels", "value": {"start": start, "end": end, "channel": 0, "labels": [label]}}

    annotations = [
        {
            "completed_by": {"email": "ann@example.org"},
            "result": [create_region(0, 1, "Real"), create_region(1, 2, "Face swap")],
        },
        {"completed_by": 7, "result": [], "was_cancelled": True},
        {"completed_by": 8, "result": []},
    ]
    tasks = [
        {"data": {"audio": "/data/upload/3/0a1b2c3d-my%20clip.mp4"}, "annotations": annotations, "predictions": [41]},
        {"data": {"audio": "b.wav"}, "annotations": [], "predictions": [42]},
    ]
    (tmp_path / "a.json").write_text(json.dumps(tasks))
    first, second, unreviewed = read_label_sets(tmp_path / "a.json")
    assert (first.name, first.annotator) == ("my clip.mp4", "ann@example.org")
    assert [(s.start, s.end, s.track, s.note) for s in first.segments] == [(1, 2, "visual", "Face swap")]
    assert (second.annotator, second.is_undecided, unreviewed.is_undecided) == ("8", False, True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", read_sample("backwards.csv"), "line 3: the segment ends at 4 s, before its start at 4.125 s"),
        ("a.csv", 'start,end,note\n1,2,"two\nlines"\n\n3,soon\n', "line 5: 'soon' is not a time"),
        ("a.csv", "start,end\n1,5,2,25\n", "line 2: the row has more cells"),
        ("a.csv", "1,5,2,25\n", "no row names the columns"),
        ("a.csv", 'start,end,note\n1,2,"open\n3,4,x\n', "line 2: the quotes"),
        ("a.csv", 'start,end\n1.5,2\n"1,234",1300\n', "line 3: .* decimals or thousands"),
        ("a.csv", "start,end\n1,\n", "line 2: a time is missing"),
        ("a.csv", "start,end,note\n,,the ending\n", "line 2: the row has no start"),
        ("a.csv", "start,end,track\n1,2,left\n", "line 2: the track 'left'"),
        ("a.csv", "file,start,end\na,1,2\nTotal,1,2\n", "line 3: .* row of totals"),
        ("a.csv", "file,start,end\na,1,2\n,3,4\n", "line 3: the row names no file"),
        ("a.csv", "start,end,label,verdict\n0,1,fake,real\n", "line 2: the labels say both fake and real"),
        ("a.csv", "file,start,end,label\na.wav,,,fake\n", "line 2: the row has no start"),
        ("a.txt", "audio\t\t2300\t3500\t1200\tfake\n", "line 1: expected a begin and an end time"),
        ("a.csv", "start,begin,end\n1,2,3\n", "line 1: more than one column"),
        ("a.csv", "start,end\n00:00:01:12,00:00:02:00\n", "line 2: .* not a time"),
        ("a.txt", "1\t2\n-1\t2\n", "line 2: the time -1"),
        ("a.txt", "#DIV/0!\t2\n", "line 1: '#DIV/0!' is not a time"),
        ("a.vad", "", "is empty"),
        ("a.tsv", "Begin Time - msec\tEnd Time - msec\taudio\n#DIV/0!\t2\tfake\n", "line 2: '#DIV/0!' is not a time"),
        ("a.csv", "Annotation ID,Audio,Label\n1,a.wav,\nTotal,,\n", "line 3: 'Total' is not an annotation id"),
        ("a.txt", "nan\t2\n", "line 1: 'nan' is not a time"),
        ("a.rttm", "SPEAKER clip 1 0 1\n", "line 1: .* ten fields"),
        ("a.json", '{"segments": [\n{"start": 1,}]}', "line 2"),
        ("a.json", '{"segments": [{"start": 1, "end": 2}, {"start": true, "end": 2}]}', "segment 2: True"),
        ("a.json", '{"format_version": 2, "segments": []}', "newer release"),
        ("a.json", "[" * 10_000, "not valid JSON"),
        ("a.TextGrid", read_sample("praat-short.TextGrid")[:-30], "line 2.: .* intervals that it declares"),
        ("a.TextGrid", read_sample("praat-utf16.TextGrid").partition("intervals [4]")[0], "intervals that it declares"),
        (
            "a.TextGrid",
            read_sample("praat-utf16.TextGrid").replace("xmin = 1.5", "xmin = -1.5"),
            "line 20: .* negative",
        ),
        ("a.eaf", read_sample("elan-origin.eaf")[:900], "line 1.: this is not valid XML"),
        ("a.eaf", read_sample("elan-origin.eaf").replace(' TIME_VALUE="3500"', ""), "line 20: the annotation's time"),
        ("a.eaf", "<html/>", "not an ELAN file"),
        ("a.zip", "text", "cannot be opened"),
        ("a.xlsx", "", "ends in .json, .csv"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_read_labels_error_names_file_line_and_cause(read_content, name, content, message):
    with pytest.raises(InputError, match=f"^{name}: .*{message}"):
        read_content(name, content)


def test_read_labels_refuses_xml_entities(read_content, tmp_path):
    (tmp_path / "other.txt").write_text("private")
    doctype = f'?>\n<!DOCTYPE d [<!ENTITY other SYSTEM "{(tmp_path / "other.txt").as_uri()}">]>'
    with pytest.raises(InputError, match="line 2: a DOCTYPE"):
        read_content("a.eaf", read_sample("elan-origin.eaf").replace("?>", doctype).replace(">fake<", ">&other;<"))


@pytest.mark.parametrize("format", FORMATS)
def test_read_labels_enforces_max_labels(tmp_path, monkeypatch, format):
    path = tmp_path / f"a{FORMATS[format].suffix}"
    write_labels(LabelSet([Segment(second, second + 0.5) for second in range(30)]), path, format)
    monkeypatch.setattr(reading, "MAX_LABELS", 29)
    with pytest.raises(InputError, match="limit of 29"):
        read_labels(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", json.dumps([{"fake_periods": [[n, n + 1] for n in range(20)]}] * 2 + ["never reached"])),
        ("a.json", "[" + "[]," * 400 + "never parsed"),
        ("a.eaf", "<a>" + "<b/>" * 400 + "<never parsed"),
        ("a.TextGrid", "never parsed\r" * 400),
    ],
    ids=range(4),
)
def test_read_labels_enforces_max_labels_before_parsing_everything(read_content, monkeypatch, name, content):
    monkeypatch.setattr(reading, "MAX_LABELS", 29)
    with pytest.raises(InputError, match="limit of 29"):
        read_content(name, content)


def test_read_labels_enforces_max_bytes_on_uncompressed_size(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.txt", "1\t2\n" * 10_000)
    monkeypatch.setattr(exchange, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="larger than the limit"):
        read_labels(tmp_path / "a.zip")


def test_read_labels_stops_at_declared_archive_size(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.txt", bytes(20 * 10**6))
        archive.getinfo("a.txt").file_size = 10
    tracemalloc.start()
    with pytest.raises(InputError, match="cannot be opened"):
        read_labels(tmp_path / "a.zip")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * 10**6


@pytest.mark.parametrize("format", FORMATS)
def test_write_labels_replaces_lone_surrogates(read_content, tmp_path, format):
    labels = read_content("a.json", json.dumps({"media": {"name": "a\ud83d"}, "segments": [{"start": 1, "end": 2}]}))
    write_labels(labels, path := tmp_path / f"b{FORMATS[format].suffix}", format)
    assert (labels.name, get_spans(read_labels(path))) == ("a?", [(1, 2)])


BYTE_INSERTIONS = [
    b"",
    b"",
    b"-",
    b",",
    b'"',
    b"\n",
    b"\t",
    b"\0",
    b"\xff",
    b"1e999",
    b"null",
    b"[]",
    b"{}",
    b"9" * 5000,
    b"\xc2\xb2",
]
FUZZED_SAMPLES = [
    *sorted(path.name for path in SAMPLES.glob("[!.b]*") if path.is_file()),
    *(f"conventions/{name}" for name in ("elan-dependent-tier.eaf", "elan-unaligned-slot.eaf", "elan-tab.txt")),
    *(f"conventions/{name}" for name in ("elan-cols.tsv", "ls.csv", "ls-min.json", "ls-region-choice.json")),
]
JSON_VALUES = [None, True, -1, 1e308, 10**400, "", "x", "\ud800", [], [[]], [None], [1, 2], {}, {"x": 1}]


def corrupt_bytes(content, rng):
    for _ in range(rng.randint(1, 3)):
        offset, source_offset = (rng.randrange(len(content) or 1) for _ in range(2))
        insertion = rng.choice(
            [rng.choice(BYTE_INSERTIONS), rng.randbytes(1), content[source_offset : source_offset + 30]]
        )
        content = content[:offset] + insertion + content[offset + rng.choice([0, 1, 1, 4, 20]) :]
    return content


def corrupt_json(value, rng):
    if rng.random() < 0.04:
        return rng.choice(JSON_VALUES)
    if isinstance(value, dict):
        return {key: corrupt_json(item, rng) for key, item in value.items() if rng.random() > 0.02}
    return [corrupt_json(item, rng) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize(("format", "suffix"), [*((name, f.suffix) for name, f in FORMATS.items()), ("csv", ".zip")])
def test_read_label_sets_survives_corrupted_exports(tmp_path, format, suffix):
    segments = [Segment(1.5, 2.25, 0.5, "both", note='a "b"'), Segment(2, 2, track="visual", face=1)]
    path, rng = tmp_path / f"a{suffix}", random.Random(format)
    write_labels(LabelSet(segments, Media("a.mp4", "ab", 9), "has_fakes", "ann"), path, format)
    assert_corrupted_copies_are_read_or_refused(path, rng)


@pytest.mark.parametrize("name", ["clip.vad", *FUZZED_SAMPLES])
def test_read_label_sets_survives_corrupted_samples(tmp_path, name):
    path = tmp_path / Path(name).name
    path.write_text("0 1.5 1\n1.5 2.25 0\n2.25 3 2\n" if name == "clip.vad" else read_sample(name), "utf-8")
    assert_corrupted_copies_are_read_or_refused(path, random.Random(name))


def assert_corrupted_copies_are_read_or_refused(path, rng):
    original, outcomes = path.read_bytes(), set()
    for _ in range(int(os.environ.get("FUZZ_COPIES", 120))):
        if path.suffix == ".json":
            path.write_text(json.dumps(corrupt_json(json.loads(original), rng)))
        else:
            path.write_bytes(corrupt_bytes(original, rng))
        try:
            label_sets = read_label_sets(path, SAMPLE_LABEL_MAP)
        except InputError:
            outcomes.add("refused")
        else:
            assert all(0 <= start <= end <= 1e6 for labels in label_sets for start, end in get_spans(labels))
            outcomes.add("read")
            with suppress(InputError):  # whatever was read can be written
                write_label_sets(label_sets, path.with_name("again"), rng.choice(list(FORMATS)))
    assert outcomes == {"read", "refused"}
