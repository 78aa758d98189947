import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from deepfake_loc import InputError, Segment, analyze
from deepfake_loc.annotation.team import Team
from deepfake_loc.evaluation.clips import LabelledClip
from deepfake_loc.evaluation.datasets import read_dataset
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.video import stream_video
from deepfake_loc.models.checkpoint import Checkpoint
from deepfake_loc.store import PROJECT_OWNER, Store
from deepfake_loc.synthesis.writing import H264, Codec, write_clip
from deepfake_loc.training.pairs import align_to_reference, synthesize_clips_from_pairs
from deepfake_loc.training.splits import assign_splits
from tests.training.small_set import EXAMPLES_BY_NAME, FLAC, SHORT_EXCERPTS, read_files, run_cli, write_dataset

SPEECH = read_audio(EXAMPLES_BY_NAME["reading.flac"].path)


@pytest.fixture
def few_clips(monkeypatch):
    monkeypatch.setattr("deepfake_loc.training.pairs._CLIPS_PER_UTTERANCE", {"train": 4, "val": 2, "test": 2})
    monkeypatch.setattr("deepfake_loc.training.pairs._CLIP_SECONDS", 2)


def test_finetune_on_a_project_updates_only_the_audio_track(tmp_path, capsys):
    store, output_directory = Store(tmp_path / "project"), tmp_path / "tuned"
    for labelled in read_dataset(write_dataset(tmp_path / "clips", train=20)).clips:
        with store.create_temporary_directory() as directory:
            clip = store.add_clip(PROJECT_OWNER, Path(shutil.copy(labelled.path, directory)), labelled.path.name)
        store.save_result(clip, "preview", {"duration": 1.6, "has_audio": True, "has_video": False})
        fakes = [replace(fake, id="a", origin="human") for fake in labelled.segments]
        revision = store.edits.read(clip.id, "one").revision
        Team(store).save_review(clip.id, "one", revision, fakes, "has_fakes" if fakes else "no_fake", "")
    command = "finetune", store.directory, "--out", output_directory, "--steps", 2, "--batch", 2, *SHORT_EXCERPTS
    assert run_cli(*command) == 0
    printed = capsys.readouterr().out
    assert "2 genuine and 2 faked held-out clips" in printed and "too few to show a rare false alarm" in printed

    initial, tuned = Checkpoint.load(), Checkpoint.load(output_directory)
    changed = {name for name, tensor in initial.tensors.items() if not tensor.equal(tuned.tensors[name])}
    assert {"t3tracer", "audio_stem"} <= {name.split(".")[0] for name in changed}
    assert not [name for name in changed if name.startswith(("face", "visual")) or "running" in name]
    old, new = initial.calibration["audio"], tuned.calibration["audio"]
    assert new["threshold"] >= old["threshold"] and tuned.calibration["visual"] == initial.calibration["visual"]
    assert all(new["error_rates"][name] >= rate for name, rate in old["error_rates"].items())
    result, record = (
        analyze(labelled.path, weights=output_directory),
        json.loads((output_directory / "run.json").read_text()),
    )
    assert result.model["weights_sha256"] == record["weights_sha256"]
    assert f"{record['changes'][0]['after']['threshold']:.3f}" in printed

    for extra_options, message in (
        (["--seed", 1], "other clips"),
        (["--init", output_directory], "holds the weights of --init"),
    ):
        assert run_cli(*command, *extra_options) == 1
        assert message in capsys.readouterr().err


def test_finetune_accepts_a_directory_of_pairs(tmp_path, few_clips, capsys):
    for index in range(10):
        real = SPEECH[4000 * index :][:48_000]
        write_clip(tmp_path / "genuine" / f"{index}.flac", real, FLAC)
        fake = np.round(real * 30) / 30 if index % 3 else real[::-1]
        write_clip(tmp_path / "synthetic" / f"{index}.wav", fake, Codec("pcm_s16le", ".wav", 16_000))
    command = "finetune", tmp_path, "--out", tmp_path / "tuned", "--steps", 1, "--batch", 2, *SHORT_EXCERPTS
    assert run_cli(*command) == 0
    assert "Genuine clips flagged" in capsys.readouterr().out
    assert "new copy" in Checkpoint.load(tmp_path / "tuned").history[-1]["data"][0]["generators"]
    (tmp_path / "genuine" / "3.flac").unlink()
    assert run_cli(*command) == 1
    assert "3 is in only one of genuine/ and synthetic/" in capsys.readouterr().err


def test_forge_pairs_labels_exactly_the_synthetic_video_frames(tmp_path, few_clips):
    for kind, grey_level in (("genuine", 40), ("synthetic", 200)):
        frames = [np.full((32, 48, 3), grey_level, np.uint8)] * 55
        write_clip(tmp_path / kind / "0.mp4", SPEECH[:35_200], Codec("aac", ".mp4", 16_000, 32), frames, H264(20))
        for index in range(1, 10):
            shutil.copy(tmp_path / kind / "0.mp4", tmp_path / kind / f"{index}.mp4")
    clips = synthesize_clips_from_pairs(tmp_path, tmp_path / "out", 0)
    assert {(clip.split, bool(clip.segments)) for clip in clips} == {
        (split, faked) for split in ("train", "val", "test") for faked in (False, True)
    }
    for clip in clips:
        labelled = [
            any(s.start < (i + 0.5) / 25 < s.end and s.track == "visual" for s in clip.segments) for i in range(50)
        ]
        assert [image.mean() > 120 for image in stream_video(clip.path)][:50] == labelled


def test_pair_alignment_removes_delay_and_rejects_other_speech():
    assert np.array_equal(align_to_reference(SPEECH, np.r_[np.zeros(640, np.float32), SPEECH]), SPEECH)
    assert align_to_reference(SPEECH, SPEECH[::-1]) is None and align_to_reference(SPEECH, SPEECH[:30_000]) is None


def test_splitting_separates_people_and_keeps_existing_splits():
    clips = [LabelledClip(Path(), str(n), [Segment(0, 1)] * (n % 2), person=str(n // 4)) for n in range(40)]
    assert len({(clip.person, clip.split) for clip in assign_splits(clips, 0)}) == 10
    given = [replace(clip, split="train" if index < 16 else "val") for index, clip in enumerate(clips)]
    split_clips = assign_splits(given, 0)
    assert [clip for clip in split_clips if clip.split == "train"] == given[:16]
    assert sum(clip.split == "test" for clip in split_clips) == 12
    with pytest.raises(InputError, match="too few clips"):
        assign_splits(clips[:4], 0)


@pytest.mark.parametrize(
    "names", [["run.json"], ["clips/train/000000.flac"], ["weights.safetensors", "training/notes.txt"]]
)
def test_finetune_refuses_to_overwrite_foreign_files(tmp_path, names, capsys):
    dataset = write_dataset(tmp_path / "data", train=20)
    output_directory = tmp_path / "tuned"
    for name in names:
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (output_directory / name).write_text("{}")
    assert run_cli("finetune", dataset, "--out", output_directory, "--steps", 1) == 1
    assert f"already holds {Path(names[0]).parts[0]}" in capsys.readouterr().err
    assert read_files(output_directory) == {output_directory / name: b"{}" for name in names}
