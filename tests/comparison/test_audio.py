import numpy as np
import pytest
from pytest import approx
from scipy.signal import butter, sosfiltfilt

from benchmarks.compare import resynthesize_griffin_lim
from benchmarks.compare_copies import AAC, AUDIO_FILTERS, CODECS, Clip, apply_edit, simulate_reupload
from deepfake_loc import compare
from deepfake_loc.synthesis.sampling import sample_noise
from deepfake_loc.synthesis.writing import Codec

OPUS = CODECS[2]
TIME = np.arange(8 * 16_000) / 16_000
CHORDS = sum(np.sin(2 * np.pi * note * 2 ** (TIME // 0.4 % 5 / 6) * TIME) for note in (220, 277, 330, 660, 990))
MUSIC = (CHORDS * np.exp(-4 * (TIME % 0.4))).astype(np.float32)


@pytest.fixture
def compare_with_reading(tmp_path, example_paths):
    return lambda clip, codec=AAC: compare(
        clip.write(tmp_path / f"copy{codec.suffix}", codec), example_paths["reading.flac"]
    )


def summarize_edits(comparison):
    return [(edit.kind, edit.start, edit.end) for edit in comparison.segments]


def expect_edit(kind, start, end):
    return kind, approx(start, abs=0.06), approx(end, abs=0.06)


@pytest.mark.parametrize(
    ("changes", "expected_kinds"),
    [
        ([], set()),
        (["louder", "music"], {"loudness", "added_sound"}),
        (["faster"], {"speed"}),
        (["faster-higher", "music"], {"speed", "pitch", "added_sound"}),
    ],
)
def test_compare_lists_reupload_changes_without_edits(reading, compare_with_reading, changes, expected_kinds):
    copy, speed = simulate_reupload(reading[25:150], changes, MUSIC, np.random.default_rng(3))
    comparison = compare_with_reading(copy, OPUS)
    assert (comparison.verdict, comparison.segments) == ("no_differences_found", [])
    values = {change.kind: change.value for change in comparison.changes}
    assert expected_kinds <= set(values) and ("pitch" in values) == ("pitch" in expected_kinds)
    assert values.get("speed", 1) == approx(speed, abs=0.01)
    assert (values["trimmed_start"], values["trimmed_end"]) == approx((1, 1.1), abs=0.08)


@pytest.mark.parametrize("name", AUDIO_FILTERS)
def test_compare_ignores_audio_filters(reading, compare_with_reading, name):
    assert (
        compare_with_reading(simulate_reupload(reading, [name], MUSIC, np.random.default_rng(3))[0]).verdict
        == "no_differences_found"
    )


@pytest.mark.parametrize("changes", [[], ["faster", "louder"], ["faster-higher", "music"]])
@pytest.mark.parametrize("kind", ["removed", "inserted", "reordered", "other-words"])
def test_compare_classifies_and_locates_each_kind_of_edit(reading, other_speaker, compare_with_reading, kind, changes):
    edited, start, end = apply_edit(reading, kind, 28, 38, other_speaker[other_speaker.detect_speech().argmax() + 2 :])
    copy, speed = simulate_reupload(edited, changes, MUSIC, np.random.default_rng(3))
    comparison = compare_with_reading(copy)
    assert summarize_edits(comparison) == [
        expect_edit(kind.replace("other-words", "replaced"), start / speed, end / speed)
    ]
    reference_span = comparison.segments[0].original_start, comparison.segments[0].original_end
    assert reference_span == approx((1.12, 1.12 if kind == "inserted" else 1.52), abs=0.08)
    assert kind != "removed" or comparison.segments[0].start == comparison.segments[0].end


def test_compare_finds_regenerated_words(example_paths):
    comparison = compare(example_paths["reading-voice.flac"], example_paths["reading.flac"])
    assert summarize_edits(comparison) == [expect_edit("replaced", 2.3, 3.5)]


@pytest.mark.parametrize(("changes", "codec"), [([], OPUS), (["music"], AAC)])
def test_compare_finds_words_that_keep_low_frequency_phase(reading, compare_with_reading, changes, codec):
    """As a neural codec's copy does."""

    def regenerate(speech):
        low = sosfiltfilt(butter(8, 1200, fs=16_000, output="sos"), speech)
        return low + resynthesize_griffin_lim(speech - low, np.random.default_rng(1))

    edited, start, end = apply_edit(reading[:150], "regenerated", 28, 40, reading, regenerate)
    comparison = compare_with_reading(simulate_reupload(edited, changes, MUSIC, np.random.default_rng(3))[0], codec)
    assert summarize_edits(comparison) == [expect_edit("replaced", start, end)]


def test_compare_finds_muted_and_repeated_words(reading, compare_with_reading):
    muted = reading[:28] + Clip(0 * reading[28:38].waveform, []) + reading[38:]
    assert summarize_edits(compare_with_reading(muted)) == [expect_edit("replaced", 1.12, 1.52)]
    repeated = reading[:130] + reading[28:40] + reading[130:]
    assert summarize_edits(compare_with_reading(repeated)) == [expect_edit("inserted", 5.2, 5.68)]


def test_compare_ignores_silent_padding(reading, compare_with_reading):
    silence = Clip(np.zeros(8000), [])
    assert compare_with_reading(silence + reading[32:100] + silence).verdict == "no_differences_found"


def test_compare_finds_words_added_in_a_pause(tmp_path, reading, other_speaker):
    pause = Clip(1e-4 * sample_noise(np.random.default_rng(1), 32_000), [])
    words = other_speaker[other_speaker.detect_speech().argmax() + 2 :][:12]
    original = (reading[:80] + pause + reading[80:]).write(tmp_path / "original.mp4")
    suspect = (reading[:80] + pause[:20] + words + pause[32:] + reading[80:]).write(tmp_path / "suspect.mp4")
    assert summarize_edits(compare(suspect, original)) == [expect_edit("replaced", 4, 4.48)]


def test_compare_reports_other_speech_as_unrelated(other_speaker, compare_with_reading):
    comparison = compare_with_reading(other_speaker)
    assert (comparison.verdict, comparison.segments, comparison.pieces, comparison.changes) == ("unrelated", [], [], [])


def test_compare_locates_an_excerpt_in_a_repetitive_reference(tmp_path, reading, other_speaker):
    """The excerpt's first seconds occur many times, and only one occurrence continues as it does."""
    backwards = Clip(reading.waveform[::-1], [])
    long = Clip(np.tile(reading.waveform, 20), []) + other_speaker + backwards + reading
    first = 19 * len(reading)
    wave = Codec("pcm_s16le", ".wav", 16_000)
    original, excerpt = long.write(tmp_path / "long.wav", wave), long[first : first + 500].write(tmp_path / "part.mp4")
    comparison = compare(excerpt, original)
    assert comparison.verdict == "no_differences_found"
    assert [piece.original_start for piece in comparison.pieces] == [approx(first / 25, abs=0.02)]
