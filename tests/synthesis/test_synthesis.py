"""Edits, generators, channels and splits, and what `forge` does to the files in its output directory."""

import json
import shutil
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from deepfake_loc.errors import InputError
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.faces import track_faces
from deepfake_loc.media.video import stream_video
from deepfake_loc.synthesis import run
from deepfake_loc.synthesis.audio.channels import AugmentationAssets, simulate_channel
from deepfake_loc.synthesis.audio.splice import apply_audio_edit, splice_audio
from deepfake_loc.synthesis.audio.vocoders import VOCODERS
from deepfake_loc.synthesis.edits import sample_edit
from deepfake_loc.synthesis.run import SynthesisConfig, synthesize_dataset
from deepfake_loc.synthesis.sampling import sample_noise
from deepfake_loc.synthesis.sources import find_sources
from deepfake_loc.synthesis.video.canvas import CROP_SCALE
from deepfake_loc.synthesis.video.generators import FACE_GENERATORS
from deepfake_loc.synthesis.writing import write_clip, write_new_clip

EXAMPLE_PATHS = {example.path.name: example.path for example in EXAMPLES}


@pytest.fixture(scope="module")
def speech():
    return read_audio(EXAMPLE_PATHS["reading.flac"])[16_000:48_000]


@pytest.fixture(scope="module")
def codecs(speech):
    """One of each codec that `simulate_channel` draws."""
    drawn = (simulate_channel(speech[:2000], np.random.default_rng(seed), AugmentationAssets()) for seed in range(300))
    return list({codec.name: codec for _, codec in drawn}.values())


@pytest.fixture
def config(tmp_path, monkeypatch):
    """Four speech clips from two people."""
    for person in "ab":
        (tmp_path / "speech" / person).mkdir(parents=True)
        shutil.copy(EXAMPLE_PATHS["reading.flac"], tmp_path / "speech" / person)
    monkeypatch.setattr(run, "build_neural_generators", lambda *_: {})
    return SynthesisConfig(tmp_path / "out", [tmp_path / "speech"], speech_clip_count=4, validation_fraction=0.25)


def read_labels(config):
    return json.loads(config.labels_path.read_bytes())


@pytest.mark.parametrize("kind", ["replacement", "insertion", "deletion", "whole"])
def test_sample_edit_puts_every_cut_inside_a_fake_span(kind):
    for seed in range(200):
        edit = sample_edit(kind, np.random.default_rng(seed), 60, 25, np.ones(85))
        indices = edit.get_source_indices()
        assert len(indices) == 60 and 0 <= indices.min() <= indices.max() < 85
        assert edit.fake_spans and all(0 <= start < end <= 60 for start, end in edit.fake_spans)
        cuts = np.flatnonzero(np.diff(indices) != 1) + 1
        assert all(any(start <= cut <= end for start, end in edit.fake_spans) for cut in cuts)
        if kind == "deletion":
            assert indices[-1] > 59


@pytest.mark.parametrize("seed", range(10))
def test_splice_audio_changes_only_its_spans(speech, seed):
    rng = np.random.default_rng(seed)
    edit = sample_edit("insertion", rng, 16_000, 16_000, np.ones(len(speech)))
    real, fake = apply_audio_edit(speech, edit), sample_noise(rng, 16_000)
    changed = np.flatnonzero(np.abs(splice_audio(real, fake, edit.fake_spans, rng) - real) > 1e-4)
    assert (changed[0], changed[-1]) == pytest.approx(edit.fake_spans[0], abs=330)
    np.testing.assert_allclose(splice_audio(real, real, edit.fake_spans, rng), real, atol=1e-4)


@pytest.mark.parametrize("name", VOCODERS)
def test_vocoder_keeps_the_envelope_and_changes_the_waveform(speech, name):
    vocoded = VOCODERS[name].apply(speech, np.random.default_rng(0))
    envelopes = [waveform.reshape(-1, 640).std(1) for waveform in (speech, vocoded)]
    assert np.corrcoef(*envelopes)[0, 1] > 0.9
    assert (vocoded - speech).std() > 0.02 * speech.std()


def test_write_clip_adds_no_delay_with_any_channel_codec(speech, codecs, tmp_path):
    assert len(codecs) == 5
    for codec in codecs:
        write_clip(path := tmp_path / f"clip{codec.suffix}", speech, codec)
        lag = np.correlate(read_audio(path)[:12_000], speech[2000:10_000]).argmax() - 2000
        assert abs(lag) <= 2, codec


def test_write_new_clip_accepts_only_the_same_clip(speech, codecs, tmp_path):
    for codec in codecs:
        write_new_clip(path := tmp_path / f"clip{codec.suffix}", speech, codec)
        write_new_clip(path, speech, codec)
        content = path.read_bytes()
        with pytest.raises(InputError, match="is not the clip that this run makes"):
            write_new_clip(path, speech[::-1], codec)
        assert path.read_bytes() == content


def test_face_generator_changes_the_face_only_slightly():
    images = islice(stream_video(EXAMPLE_PATHS["statement.mp4"]), 50, 66)
    frames = [frame.faces[0].crop for frame in track_faces(images, CROP_SCALE)]
    for name, generator in FACE_GENERATORS.items():
        difference = np.abs(np.array(generator.apply(frames, np.random.default_rng(0)), int) - frames).mean()
        assert 0.05 < difference < 20, name


def test_find_sources_puts_no_person_in_both_splits(tmp_path):
    for corpus, person, utterance in np.ndindex(2, 30, 2):
        directory = tmp_path / f"corpus{corpus}" / f"person{corpus}-{person}"
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"{utterance}.wav").touch()
    sources = find_sources([tmp_path], held_out=["corpus1"])
    train, val = ({source.person for source in sources if source.split == split} for split in ("train", "val"))
    assert not train & val
    assert 15 < len(train) < 30 and all(person.startswith("person0") for person in train)


def test_find_sources_fills_both_splits_from_two_people(tmp_path):
    for trial in range(60):
        (directory := tmp_path / str(trial)).mkdir()
        for person in "ab":
            (directory / f"{person * (trial + 1)}{trial}.wav").touch()
        assert sorted(source.split for source in find_sources([directory], [])) == ["train", "val"]


def test_find_sources_gives_equal_names_distinct_cache_keys(tmp_path):
    directories = [tmp_path / name for name in ("day1", "day2")]
    for directory in directories:
        directory.mkdir()
        (directory / "recording.wav").touch()
    assert len({source.key for source in find_sources(directories, [])}) == 2


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.json", '[{"file": "mine.wav"}]'),
        ("labels.json", "{}"),
        ("labels.json", "notes"),
        ("pairs/0000000.npy", "notes"),
        ("cache/speech-train.jsonl", '{"text": "mine"}\n'),
        ("val/speech000000.*", "notes"),
    ],
)
def test_synthesize_dataset_keeps_a_file_that_it_did_not_write(config, name, content):
    suffixes = ("flac", "opus", "m4a", "mka", "wav")
    paths = {config.output_directory / name.replace("*", suffix) for suffix in suffixes}
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    with pytest.raises(InputError, match="choose another --out"):
        synthesize_dataset(replace(config, pair_count=1))
    assert all(path.read_text() == content for path in paths)


def test_synthesize_dataset_keeps_labels_that_were_edited(config):
    synthesize_dataset(config)
    edited = read_labels(config)[1:]
    config.labels_path.write_text(json.dumps(edited))
    with pytest.raises(InputError, match=r"labels\.json was not written by forge, or was changed"):
        synthesize_dataset(config)
    assert read_labels(config) == edited


def test_synthesize_dataset_resumes_after_clips_that_were_not_journaled(config):
    synthesize_dataset(config)
    expected = read_labels(config)
    config.labels_path.unlink()
    journal_path = config.cache_directory / "speech-train.jsonl"
    journal_path.write_text(journal_path.read_text().split("\n")[0] + '\n{"file": "tra')
    assert synthesize_dataset(config) == 4 and read_labels(config) == expected


def test_synthesize_dataset_adds_clips_and_pairs_and_never_reads_its_own_output(config):
    config = replace(config, output_directory=config.speech_directories[0] / "out", pair_count=1)
    synthesize_dataset(config)
    (first_pair,) = np.load(pairs_path := config.output_directory / "pairs" / "0000000.npy")
    assert synthesize_dataset(replace(config, speech_clip_count=8, pair_count=3)) == 8
    assert len(list(config.cache_directory.glob("genuine/*.npy"))) == 2
    assert len(pairs := np.load(pairs_path)) == 3 and np.array_equal(pairs[0], first_pair)


@pytest.mark.parametrize(
    ("option", "values"), [("--validation-share", {"validation_fraction": 10}), ("--workers", {"worker_count": 0})]
)
def test_synthesis_config_names_an_option_that_is_out_of_range(tmp_path, option, values):
    with pytest.raises(InputError, match=option):
        SynthesisConfig(tmp_path, [tmp_path], **values)
