"""The report and its files, from results whose findings are known."""

import base64
import hashlib
import json
from dataclasses import replace
from fractions import Fraction

import av
import cv2
import numpy as np
import PIL.Image
import pytest
from bs4 import BeautifulSoup

from deepfake_loc.analysis.transcript import Transcript, Word
from deepfake_loc.cli import main
from deepfake_loc.errors import InputError
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.files import compute_sha256
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.provenance import read_provenance
from deepfake_loc.media.video import stream_video
from deepfake_loc.reporting.report import ReportInputs, ReportMedia, write_report
from deepfake_loc.timeline import Analysis, Curve, Media, Passage, Segment, SourceReport, TrackReport
from tests.media.synthetic import BEEP_SECONDS, find_beep_onset, make_beep, read_frame_number, write_clip

MARKUP = '<img src=x onerror="throw 1"><script>throw 2</script>'
EXAMPLE_PATHS = {example.path.name: example.path for example in EXAMPLES}
TRACK_REPORT = TrackReport("signs_found", "", 2, 0.625, {"false_alarms": 0.02, "missed": 0.41}, "200 clips")


def build_analysis(path, segments, duration=2.0, has_video=False):
    media = Media(path.name, compute_sha256(path), duration, True, has_video)
    scores = {"audio": Curve(50, np.linspace(0, 1, round(50 * duration))), "visual": None}
    verdict = "signs_found" if segments else "no_signs_found"
    model = {"version": "9.9", "weights_sha256": "ab" * 32}
    return Analysis(
        media, verdict, segments, segments, scores, {"audio": replace(TRACK_REPORT, verdict=verdict)}, model=model
    )


def parse_page(path):
    return BeautifulSoup(path.read_text("utf-8"), "html.parser")


def decode_data_url(tag):
    return base64.b64decode(tag["src"].partition(",")[2])


@pytest.fixture(scope="module")
def portrait(tmp_path_factory):
    """A phone's video, stored on its side, with markup wherever a stranger can put text. Pillow can load nothing."""
    directory = tmp_path_factory.mktemp("portrait")
    clip = write_clip(
        directory / "clip.mp4", size=(128, 224), turns=1, prepare=lambda file: file.metadata.update(date=MARKUP)
    )
    finding = Segment(1.4, 1.8, 0.99, "both", "m1", face=3)
    analysis = build_analysis(clip, [finding, Segment(0.1, 0.2, 0.7, id="m2")], has_video=True)
    face = Curve(25, np.tile(np.float32([[0.25], [0.6], [0.5], [0.3]]), 50))
    inputs = ReportInputs(
        ReportMedia(clip),
        replace(analysis, media=replace(analysis.media, name=MARKUP), faces={3: face}),
        read_provenance(clip).to_dict(),
        Transcript([Word(" never", 0.5, 1), Word(f" {MARKUP}", 1.4, 1.8)], '"><script>', "whisper"),
        corrected=[replace(finding, note=f"kept {MARKUP}"), Segment(0.5, 0.9, origin="human", note=f"mine {MARKUP}")],
        notes=f"source {MARKUP}",
    )
    with pytest.MonkeyPatch.context() as patch:
        for name in ("open", "fromarray", "frombuffer", "frombytes"):
            patch.setattr(PIL.Image, name, lambda *_, **__: pytest.fail("pillow was handed an image"))
        return clip, write_report(inputs, directory / "report")


def test_write_report_embeds_its_media_and_escapes_text(portrait):
    page = parse_page(portrait[1])
    assert not page.select("script, link, iframe, [onerror]")
    assert all(tag["src"].startswith("data:") for tag in page.select("[src]"))
    assert all(tag["href"].startswith("#") for tag in page.select("[href]"))
    for part in ("h1", "#findings mark", "#transcript mark", "#corrections", "#provenance"):
        assert MARKUP in page.select_one(part).text
    assert "authentic" not in page.text.lower() and str(portrait[0].parent) not in page.text


def test_write_report_records_hashes_and_error_rates(portrait):
    text = parse_page(portrait[1]).text
    for fact in (hashlib.sha256(portrait[0].read_bytes()).hexdigest(), "ab" * 32, "9.9", "audio 0.625", "h264"):
        assert fact in text
    assert "41% of partly faked clips were missed Measured on 200 clips." in " ".join(text.split())


def test_write_report_separates_corrections_from_findings(portrait):
    page = parse_page(portrait[1])
    corrections = " ".join(page.select_one("#corrections").extract().text.split())
    assert "0:01.80: left as it was. kept" in corrections and "0:00.20: removed or redrawn" in corrections
    assert "Marked: 0:00.50" in corrections and "mine <" in corrections and "source <" in corrections
    assert len(page.select("#findings article")) == 2 and "0:01.40" in page.select_one("#summary").text
    assert not any(note in page.text for note in ("kept <", "mine <", "source <", "0:00.50"))


def test_write_report_keeps_a_portrait_excerpt_upright_and_in_sync(portrait):
    excerpt, page = portrait[1].with_name("finding-1.mp4"), parse_page(portrait[1])
    assert decode_data_url(page.select_one("#findings video")) == excerpt.read_bytes()
    first = next(stream_video(excerpt))
    assert first.shape[:2] == (224, 128) and read_frame_number(first) == pytest.approx(10, abs=1)
    assert find_beep_onset(read_audio(excerpt)) == pytest.approx(BEEP_SECONDS - read_frame_number(first) / 25, abs=0.02)
    with av.open(excerpt) as file:
        assert file.streams.video[0].codec_context.pix_fmt == "yuv420p"  # what every browser plays
    frames = [
        cv2.imdecode(np.frombuffer(decode_data_url(tag), np.uint8), 1) for tag in page.select("#findings img")[:3]
    ]
    assert [read_frame_number(frame) for frame in frames] == [36, 40, 44]
    assert frames[0][134, 64, 1] > 100 > frames[0][160, 64, 1]  # the face's box, on red


def test_write_timeline_image_draws_findings_at_their_times(portrait):
    image = cv2.imread(portrait[1].with_name("timeline.png"))
    orange, background = ((image == colour).all(2) for colour in ([0x0F, 0x48, 0xC2], [0xF8, 0xF5, 0xF3]))
    row = orange.any(1).argmax() + 2
    lane, found = np.flatnonzero(background[row]), np.flatnonzero(orange[row])
    assert (found[[0, -1]] - lane[0]) / (lane[-1] - lane[0]) * 2 == pytest.approx([0.1, 1.8], abs=0.01)


def test_write_excerpt_holds_the_last_frame_when_audio_outlasts_video(tmp_path):
    clip = write_clip(tmp_path / "clip.mkv", numbers=range(20), waveform=np.zeros(8 * 16_000))
    analysis = build_analysis(clip, [Segment(6.5, 7, 0.9)], 8.0, has_video=True)
    write_report(ReportInputs(ReportMedia(clip), analysis, read_provenance(clip).to_dict()), tmp_path)
    assert {read_frame_number(image) for image in stream_video(tmp_path / "finding-1.mp4")} == {19}


@pytest.mark.parametrize(("name", "fps"), [("long.mp4", Fraction(30_000, 1001)), ("long.mkv", 25)])
def test_write_report_transcodes_only_the_span_of_a_late_excerpt(tmp_path, monkeypatch, name, fps):
    monkeypatch.setattr("deepfake_loc.reporting.report.extract_key_frames", lambda *_: [])
    waveform = np.r_[np.zeros(17 * 16_000), make_beep(16_000)]  # the beep is at 18 s, and the clip ends a second later
    clip = write_clip(tmp_path / name, fps=fps, numbers=range(round(19 * fps)), waveform=waveform, turns=1)
    inputs = ReportInputs(
        ReportMedia(clip), build_analysis(clip, [Segment(17.8, 18.4, 0.9)], 19.0, True), read_provenance(clip).to_dict()
    )
    steps = []
    page = parse_page(write_report(inputs, tmp_path / "report", lambda: steps.append(1)))
    assert len(steps) < 5 * 25  # one for each frame that was converted
    excerpt = tmp_path / "report" / "finding-1.mp4"
    images, beep_seconds = list(stream_video(excerpt)), find_beep_onset(read_audio(excerpt))
    assert beep_seconds == pytest.approx(1.2, abs=0.05) and images[0].shape[:2] == (64, 128)
    assert read_frame_number(images[round(25 * beep_seconds)]) == pytest.approx(round(18 * fps) % 256, abs=1)
    still = cv2.imdecode(np.frombuffer(decode_data_url(page.select_one("#findings img")), np.uint8), 1)
    assert read_frame_number(still) == pytest.approx(int(18.1 * fps) % 256, abs=1)
    assert {path.suffix for path in excerpt.parent.iterdir()} == {".html", ".png", ".json", ".mp4"}


def test_write_report_lists_all_findings_and_cuts_the_strongest(tmp_path, monkeypatch):
    monkeypatch.setattr("deepfake_loc.reporting.report._MAX_EXCERPTS", 1)
    clip = write_clip(tmp_path / "note.opus", video=None, audio="libopus")
    analysis = build_analysis(clip, [Segment(0.2, 0.4, 0.7), Segment(1.9, 2.0, 0.9)])
    page = parse_page(
        write_report(ReportInputs(ReportMedia(clip), analysis, read_provenance(clip).to_dict()), tmp_path)
    )
    assert [len(each.select("audio")) for each in page.select("#findings article")] == [0, 1]
    assert [path.name for path in tmp_path.glob("*.m*")] == ["finding-2.m4a"]


def test_report_command_leads_with_edits_and_needs_no_transcript_model(tmp_path, capsys):
    clip, original = EXAMPLE_PATHS["reading-voice.flac"], EXAMPLE_PATHS["reading.flac"]
    build_analysis(clip, [], 7.0).save(result := tmp_path / "result.json")
    options = ["--out", str(tmp_path), "--result", str(result)]
    assert main(["report", str(clip), *options, "--original", str(original)]) == 0
    assert "--download" in capsys.readouterr().err
    page = parse_page((directory := tmp_path / f"{clip.name}.report") / "report.html")
    assert "does not show that the clip is genuine" in page.select_one("#summary").text
    assert page.select_one("#summary h2").text == "It differs from the original in 1 place, in the audio"
    assert page.select("section")[1]["id"] == "comparison"
    assert "Audio replaced" in page.select_one("#comparison").text and len(page.select("#comparison audio")) == 2
    assert json.loads((directory / "result.json").read_bytes())["verdict"] == "no_signs_found"

    assert main(["report", str(original), *options]) == 1
    assert "about another file" in capsys.readouterr().err


@pytest.fixture
def voice_note(tmp_path):
    """The inputs of a report with one finding, on an audio clip."""
    clip = write_clip(tmp_path / "note.opus", video=None, audio="libopus")
    analysis = build_analysis(clip, [Segment(0.2, 0.4, 0.7)])
    return ReportInputs(ReportMedia(clip), analysis, read_provenance(clip).to_dict())


def drop_findings(inputs):
    return replace(inputs, analysis=build_analysis(inputs.source.path, []))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("name", ["report.html", "result.json", "timeline.png", "finding-1.m4a"])
def test_write_report_keeps_a_user_s_file_of_the_same_name(voice_note, tmp_path, name):
    (directory := tmp_path / "report").mkdir()
    (directory / name).write_bytes(b"mine")
    with pytest.raises(InputError, match=f"{name} was not written by an earlier report"):
        write_report(voice_note if name == "finding-1.m4a" else drop_findings(voice_note), directory)
    assert read_files(directory) == {name: b"mine"}


@pytest.mark.parametrize("name", ["report.html", "result.json", "timeline.png"])
def test_write_report_keeps_an_earlier_file_that_was_edited(voice_note, tmp_path, name):
    inputs = drop_findings(voice_note)
    path = write_report(inputs, tmp_path / "report").with_name(name)
    path.write_bytes(b" " + path.read_bytes())
    expected = read_files(path.parent)
    with pytest.raises(InputError, match=f"{name} was not written by an earlier report on this clip, or was changed"):
        write_report(inputs, path.parent)
    assert read_files(path.parent) == expected


@pytest.mark.parametrize("has_checksums", [True, False])
def test_write_report_removes_only_the_earlier_report_s_excerpts(voice_note, tmp_path, has_checksums):
    page_path = write_report(voice_note, directory := tmp_path / "report")
    if not has_checksums:  # as release 0.3.0 wrote it
        page_path.write_bytes(page_path.read_bytes().rpartition(b"\n<!--")[0])
    (directory / "finding-2.m4a").write_bytes(b"mine")
    assert write_report(drop_findings(voice_note), directory) == page_path
    assert read_files(directory).keys() == {"report.html", "result.json", "timeline.png", "finding-2.m4a"}
    assert json.loads((directory / "result.json").read_bytes())["verdict"] == "no_signs_found"


def test_write_report_keeps_a_report_on_another_clip(voice_note, tmp_path):
    inputs = drop_findings(voice_note)
    directory = write_report(inputs, tmp_path / "note.opus.report").parent
    expected = read_files(directory)
    other = replace(inputs, analysis=replace(inputs.analysis, media=replace(inputs.analysis.media, sha256="cd" * 32)))
    with pytest.raises(InputError, match="not written by an earlier report on this clip"):
        write_report(other, directory)
    assert read_files(directory) == expected


def test_write_report_shows_a_declaration_once_and_every_tag(voice_note, tmp_path):
    tags = {"AIGC": '{"Label": "1", "ContentProducer": "a studio"}', "location": "+48.85+002.29/"}

    def add_tags(file):
        file.metadata.update(tags)
        file.streams[0].metadata["title"] = "Microphone 2"

    provenance = read_provenance(write_clip(tmp_path / "tagged.mkv", video=None, prepare=add_tags))
    (declaration,) = (each.description for each in provenance.declarations)
    inputs = drop_findings(voice_note)
    inputs = replace(inputs, provenance=provenance.to_dict(), analysis=replace(inputs.analysis, notes=[declaration]))
    page = parse_page(write_report(inputs, tmp_path / "report"))
    assert page.text.count(declaration) == 1 and declaration in page.select_one("body > .declarations").text
    assert all(value in page.select_one("#provenance").text for value in [*tags.values(), "title = Microphone 2"])


def test_write_report_cuts_a_passage_s_finding_from_its_channel_alone(tmp_path):
    left = np.r_[np.zeros(20 * 16_000), make_beep(16_000)]  # the beep is at 21 s, and at 20.5 s on the right
    channels = [left, np.roll(left, -8000)]
    clip = write_clip(tmp_path / "call.flac", video=None, audio="flac", layout="stereo", waveform=channels)
    passage = replace(
        build_analysis(clip, [Segment(21, 21.2, 0.9, source="left channel")], 22.0),
        passage=Passage(18, 22),
        sources=[SourceReport("left channel", 0, 0, "", "signs_found", "", 4)],
    )
    transcript = Transcript([Word(" interviewer", 21, 21.2)], "en", "whisper")
    inputs = ReportInputs(ReportMedia(clip), passage, read_provenance(clip).to_dict(), transcript, passages=[passage])
    page = parse_page(write_report(inputs, tmp_path / "report"))
    for section in "#summary h2", "#passages h3":
        assert "(left channel), in the chosen passage from 0:18.00" in page.select_one(section).text
    assert "left channel" in page.select_one("#findings h3").text and not page.select("mark, blockquote")
    for name in "finding-1.m4a", "passage-1-finding-1.m4a":
        assert find_beep_onset(read_audio(tmp_path / "report" / name)) == pytest.approx(1, abs=0.05)
