"""Synthesis from whole utterances that are labelled genuine or generated."""

import json
from dataclasses import replace

import numpy as np
import pytest

from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.datasets import read_dataset
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.media.audio import read_audio
from deepfake_loc.synthesis.audio.channels import AugmentationAssets, simulate_harsh_channel
from deepfake_loc.synthesis.audio.labelled_speech import find_lag, read_labelled_speech
from deepfake_loc.synthesis.audio.labelled_splice import LabelledSpeechSynthesizer
from deepfake_loc.synthesis.run import SynthesisConfig, synthesize_dataset
from deepfake_loc.synthesis.writing import Codec, write_clip
from deepfake_loc.timeline import SAMPLE_RATE

MARKER_HZ = 3000
LENGTH = 3 * SAMPLE_RATE


@pytest.fixture(scope="module")
def speech():
    return read_audio(next(example.path for example in EXAMPLES if example.path.name == "reading.flac"))


def make_marker(length):
    return np.exp(2j * np.pi * MARKER_HZ * np.arange(length) / SAMPLE_RATE)


def measure_marker_fraction(waveform):
    """The fraction of the power of `waveform` that lies in the marker tone, over frames of 20 ms."""
    frames = waveform[: len(waveform) // 320 * 320].reshape(-1, 320)
    return np.median(2 * np.abs(frames @ make_marker(320) / 320) ** 2 / (np.mean(frames**2, 1) + 1e-12))


@pytest.fixture(scope="module")
def directory(tmp_path_factory, speech):
    """Two sources, one for each split. A fake is its original with a faint tone added."""
    directory = tmp_path_factory.mktemp("labelled")
    entries = []
    for index, split in enumerate(["train", "train", "validation", "validation"]):
        genuine = speech[index * 8000 :][:LENGTH]
        for group, waveform in (("genuine", genuine), ("whole", genuine + 0.01 * make_marker(LENGTH).real)):
            name = f"{group}{index}.flac"
            write_clip(directory / name, waveform, Codec("flac", ".flac", SAMPLE_RATE))
            labels = {"source": f"{split} page", "generator": "tone", "pair_key": str(index), "split": split}
            entries.append({"file": name, "group": group, **labels})
    (directory / "labels.json").write_text(json.dumps(entries))
    return directory


@pytest.mark.parametrize("lag", [-800, 0, 4800])
def test_find_lag_recovers_the_offset_of_an_inverted_copy(speech, lag):
    assert find_lag(speech[8000:][:LENGTH], -speech[8000 + lag :][:LENGTH]) == lag


def test_find_lag_refuses_other_words(speech):
    assert find_lag(speech[:LENGTH], speech[::-1][:LENGTH].copy()) is None


def test_synthesize_edited_clip_labels_exactly_the_generated_samples(directory, tmp_path):
    utterances = read_labelled_speech(directory, [], tmp_path)
    assert [bool(each.original) for each in utterances] == [each.is_fake for each in utterances]
    synthesizer = LabelledSpeechSynthesizer([each for each in utterances if each.source.split == "train"], "train")
    inside_fractions, outside_fractions = [], []
    for seed in range(30):
        is_genuine = seed % 3 == 0
        clip = synthesizer.synthesize_edited_clip(np.random.default_rng(seed), LENGTH, is_genuine, 0, 0)
        assert len(clip.waveform) == LENGTH
        assert bool(clip.fake_spans) != is_genuine
        is_fake = np.zeros(LENGTH, bool)
        for start, end in clip.fake_spans:
            is_fake[start:end] = True
        outside_fractions.append(measure_marker_fraction(clip.waveform[~is_fake]))
        if clip.generator == "tone":
            inside_fractions.append(measure_marker_fraction(clip.waveform[is_fake]))
    assert len(inside_fractions) > 12
    assert np.median(inside_fractions) > 10 * np.quantile(outside_fractions, 0.9)


def test_simulate_harsh_channel_keeps_the_length_and_stays_in_range(speech):
    assets = AugmentationAssets([speech[::-1]], [np.float32([1, 0, 0.3])])
    for seed in range(150):
        waveform, _ = simulate_harsh_channel(speech[:4000], np.random.default_rng(seed), assets)
        assert (waveform.shape, waveform.dtype) == ((4000,), np.float32)
        assert np.abs(waveform).max() < 1.5


def test_synthesize_dataset_keeps_sources_in_their_split_and_repeats(directory, tmp_path):
    config = SynthesisConfig(
        tmp_path / "first", labelled_speech_directories=[directory], speech_clip_count=12, validation_fraction=0.25
    )
    assert synthesize_dataset(config) == 12
    clips = read_dataset(config.output_directory).clips
    assert {(clip.split, clip.groups["corpus"]) for clip in clips} == {
        ("train", "train page"),
        ("val", "validation page"),
    }
    assert {bool(clip.segments) for clip in clips} == {True, False}
    repeated = replace(config, output_directory=tmp_path / "second")
    synthesize_dataset(repeated)
    assert repeated.labels_path.read_bytes() == config.labels_path.read_bytes()


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([{"file": "a.flac", "group": "edit"}], r"""entry 1, "group": Input should be 'genuine' or 'whole'"""),
        ([], "needs genuine and generated utterances .* but has 0 and 0"),
    ],
)
def test_synthesize_dataset_names_what_is_wrong_with_the_labels(tmp_path, entries, message):
    (tmp_path / "labels.json").write_text(json.dumps(entries))
    with pytest.raises(InputError, match=message):
        synthesize_dataset(SynthesisConfig(tmp_path / "out", labelled_speech_directories=[tmp_path]))
