import socket

import huggingface_hub
import numpy as np
import pytest
from pytest import approx

from deepfake_loc.analysis.transcript import Transcript, Word, is_downloaded, mark_words, preload_model, transcribe
from deepfake_loc.errors import InputError
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.media.audio import read_audio
from deepfake_loc.timeline import Segment
from tests.media.synthetic import write_clip

TINY_MODEL = "openai/whisper-tiny"
READING_PATH = next(example.path for example in EXAMPLES if example.path.name == "reading.flac")


@pytest.fixture(scope="module")
def reading():
    """The example reading's transcript. Downloads the model if it is missing."""
    return transcribe(READING_PATH, TINY_MODEL)


@pytest.fixture
def connections(monkeypatch):
    """Blocks the network, and lists the attempts to use it."""
    attempts = []

    def refuse(*args, **_):
        attempts.append(args)
        raise OSError("no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    huggingface_hub.close_session()
    return attempts


def write_audio(path, waveform, **options):
    return write_clip(path, video=None, audio="flac", waveform=waveform, **options)


def find_word_times(text, transcript):
    return [(word.start, word.end) for word in transcript.words if word.text.strip(" ,.") == text]


def test_transcribe_returns_words_with_times_and_language(reading):
    assert reading.language == "en" and "leisure to consider how much" in reading.text
    assert find_word_times("consider", reading) == [approx((2.9, 3.4), abs=0.15)]  # by wav2vec 2.0's letters
    assert all(word.end - word.start > 0.05 for word in reading.words[:3])
    assert Transcript.from_dict(reading.to_dict()) == reading


def test_transcribe_keeps_times_across_chunks_without_the_network(tmp_path, reading, connections):
    """The second reading lies across the end of the first chunk."""
    speech, noise = read_audio(READING_PATH), 1e-3 * np.random.default_rng(0).standard_normal(17 * 16_000)
    progress = []
    path = write_audio(tmp_path / "long.flac", np.concatenate([speech, noise, speech, noise]))
    transcript = transcribe(path, TINY_MODEL, on_progress=progress.append)
    repeat_start, ((start, end),) = 17 + len(speech) / 16_000, find_word_times("consider", reading)
    assert find_word_times("consider", transcript) == [
        approx((start + shift, end + shift), abs=0.15) for shift in (0, repeat_start)
    ]
    assert not [word for word in transcript.words if 7.3 < word.end < repeat_start or word.start > repeat_start + 7.1]
    assert progress[-1] == approx(2 * repeat_start, abs=0.1) and progress == sorted(progress)
    assert len(progress) > len(transcript.words)  # a job that is silent for a whole chunk may be taken to have hung
    assert is_downloaded(TINY_MODEL) and connections == []


def test_transcribe_needs_no_model_for_a_clip_without_speech(tmp_path, monkeypatch, connections):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    tone, noise = 0.3 * np.sin(np.arange(48_000) / 5), 0.1 * np.random.default_rng(0).standard_normal(48_000)
    path = write_audio(tmp_path / "noise.flac", np.concatenate([np.zeros(48_000), tone, noise]))
    assert transcribe(path, TINY_MODEL) == transcribe(write_clip(tmp_path / "mute.mp4", audio=None), TINY_MODEL)
    preload_model(path, TINY_MODEL)
    assert transcribe(path, TINY_MODEL) == Transcript([], "", TINY_MODEL) and connections == []


def test_transcribe_loads_a_directory_and_refuses_an_unknown_language(reading, connections):
    directory = huggingface_hub.try_to_load_from_cache(TINY_MODEL, "config.json").removesuffix("config.json")
    assert is_downloaded(directory)
    with pytest.raises(InputError, match="no language with the code 'xx'"):
        transcribe(READING_PATH, directory, language="xx")


def test_transcribe_explains_a_missing_model(tmp_path, monkeypatch, connections):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    assert not any(map(is_downloaded, [TINY_MODEL, tmp_path, tmp_path / "absent"])) and connections == []
    with pytest.raises(InputError, match="not on this machine and could not be downloaded"):
        transcribe(READING_PATH, TINY_MODEL)
    with pytest.raises(InputError, match="is not a Whisper model"):
        transcribe(READING_PATH, tmp_path)


def test_mark_words_marks_only_words_that_an_audio_segment_overlaps():
    words = [Word(" a", 0, 1, suspect=True), Word(" b", 1, 2), Word(" c", 2, 3), Word(" d", 3, 4), Word(" e", 4, 5)]
    marked = mark_words(words, [Segment(0.99, 2.3), Segment(3, 4, track="visual"), Segment(4.5, 4.5)])
    assert [word.suspect for word in marked] == [False, True, True, False, True]
