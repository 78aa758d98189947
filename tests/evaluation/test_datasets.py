"""Small directory trees in the published layouts."""

import json
import os
from collections import defaultdict

import numpy as np
import pytest

from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.clips import LabelledClip
from deepfake_loc.evaluation.datasets import read_dataset
from deepfake_loc.evaluation.subsets import sample, split_by_person
from deepfake_loc.labels import LabelSet, UnknownLabelsError, write_label_sets
from deepfake_loc.timeline import Media, Segment


def write_tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return root


def get_segments(dataset):
    return {clip.name: [(s.start, s.end, s.track) for s in clip.segments] for clip in dataset.clips}


def test_read_dataset_parses_tracks_people_and_groups(tmp_path):
    entry = {"file": "clips/a.mp4", "split": "val", "duration": 6, "person": "ann", "generator": "lyra"}
    entry |= {"fake_segments": [[1, 2], [3, 4], [5, 6]], "modify_type": "both_modified"}
    entry |= {"audio_fake_segments": [[1, 2], [3, 4]], "visual_fake_segments": [[3, 4], [5, 6]]}
    dataset = read_dataset(
        write_tree(tmp_path, {"labels.json": [entry, entry | {"file": "gone.mp4"}], "clips/a.mp4": ""})
    )
    (clip,) = dataset.clips
    assert get_segments(dataset) == {"clips/a.mp4": [(1, 2, "audio"), (3, 4, "both"), (5, 6, "visual")]}
    assert (clip.path, clip.split, clip.person, clip.duration) == (tmp_path / "clips/a.mp4", "val", "ann", 6)
    assert (clip.groups, dataset.missing_media_count) == ({"generator": "lyra", "modify_type": "both_modified"}, 1)
    assert len(read_dataset(tmp_path, need_media=False).clips) == 2


def test_read_dataset_lav_df(tmp_path):
    real = {"file": "dev/000001.mp4", "fake_periods": [], "duration": 4.2, "original": None, "split": "dev"}
    fake = real | {"file": "dev/000002.mp4", "fake_periods": [[1, 1.5]], "original": real["file"], "modify_video": True}
    dataset = read_dataset(
        write_tree(tmp_path, {"metadata.min.json": [real, fake], real["file"]: "", fake["file"]: ""})
    )
    assert get_segments(dataset) == {"dev/000001.mp4": [], "dev/000002.mp4": [(1, 1.5, "visual")]}
    assert {(clip.split, clip.person) for clip in dataset.clips} == {("val", "dev/000001.mp4")}


@pytest.mark.parametrize("directory", ["val", "val/val"])
def test_read_dataset_av_deepfake1m_with_one_split(tmp_path, directory):
    entry = {"file": "vox_celeb_2/id01591/xyz/00167/fake.mp4", "split": "val", "video_frames": 130}
    entry |= {"fake_segments": [[3, 4], [1, 2]], "modify_type": "both_modified", "audio_model": "vits"}
    files = {"val_metadata.json": [entry], "train_metadata.json": [entry | {"split": "train"}]}
    dataset = read_dataset(write_tree(tmp_path, files | {f"{directory}/{entry['file']}": ""}))
    (clip,) = dataset.clips
    assert (clip.person, clip.duration, clip.spans, dataset.missing_media_count) == (
        "id01591",
        5.2,
        [(3, 4), (1, 2)],
        1,
    )
    assert {segment.track for segment in clip.segments} == {"both"}


PARTIALSPOOF = {
    "database/dev/con_wav/CON_D_1.wav": "",
    "database/dev/con_wav/LA_D_2.wav": "",
    "database/protocols/cm/PartialSpoof.LA.cm.dev.trl.txt": "LA_69 CON_D_1 - CON spoof\nLA_70 LA_D_2 - - bonafide\n",
}


def write_frame_labels(root, content, step="0.02"):
    (root / "database/segment_labels").mkdir(parents=True, exist_ok=True)
    np.save(root / f"database/segment_labels/dev_seglab_{step}.npy", content)


def test_read_dataset_partialspoof_frame_labels(tmp_path):
    write_frame_labels(
        tmp_path, defaultdict(list, CON_D_1=np.array(list("1001100")), LA_D_2=np.array(list("111"), "<U21"))
    )
    write_frame_labels(tmp_path, {"CON_D_1": np.array(["0"])}, "0.64")
    dataset = read_dataset(write_tree(tmp_path, PARTIALSPOOF))
    assert get_segments(dataset) == {"CON_D_1": [(0.02, 0.06, "audio"), (0.1, 0.14, "audio")], "LA_D_2": []}
    assert [(c.person, c.duration, c.split) for c in dataset.clips] == [
        ("LA_69", 0.14, "val"),
        ("LA_70", 0.06, "val"),
    ]


def test_read_dataset_partialspoof_vad_merges_across_pauses(tmp_path):
    vad = "0 1 1\n1 2 0\n2 2.1 2\n2.1 3 0\n3 3.2 2\n3.2 4 1\n4 4.04 0\n"
    dataset = read_dataset(write_tree(tmp_path, PARTIALSPOOF | {"database/vad/dev/CON_D_1.vad": vad}))
    assert get_segments(dataset) == {"CON_D_1": [(1, 3, "audio"), (4, 4.04, "audio")]}


def test_read_dataset_does_not_execute_pickles(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write_frame_labels(tmp_path, {"CON_D_1": DirectoryCreator()})
    with pytest.raises(InputError, match="mkdir"):
        read_dataset(tmp_path)
    assert not (tmp_path / "made").exists()


def test_read_dataset_had(tmp_path):
    lines = "clip7 0.00-1.20-T/1.20-1.65-F/1.65-3.00-T 0\nclip8 0.00-2.00-T 1\nclip9 0.00-2.00-F 0\n"
    files = {"HAD_dev/HAD_dev_label.txt": lines, "HAD_dev/conbine/clip7.wav": "", "HAD_dev/conbine/clip8.wav": ""}
    dataset = read_dataset(write_tree(tmp_path, files))
    assert (get_segments(dataset), dataset.missing_media_count) == ({"clip7": [(1.2, 1.65, "audio")], "clip8": []}, 1)
    assert (dataset.clips[0].duration, dataset.clips[0].split) == (3, "val")


def test_read_dataset_llama_partial_spoof(tmp_path):
    write_tree(
        tmp_path, {"label_R01.txt": "dev01-a_1 3.0 spoof 0.0-1.2-bonafide 1.2-3.0-spoof\n", "R01/dev01-a_1.wav": ""}
    )
    assert get_segments(read_dataset(tmp_path / "label_R01.txt")) == {"dev01-a_1": [(1.2, 3, "audio")]}


@pytest.mark.parametrize("name", ["labels.csv", "labels.json"])
def test_read_dataset_leaves_out_unreviewed_clips(tmp_path, name):
    clips = [("a.wav", [Segment(1, 2)], "has_fakes"), ("b.wav", [], "no_fake"), ("c.wav", [], "not_reviewed")]
    write_label_sets(
        [LabelSet(segments, Media(clip, "", 3), status) for clip, segments, status in clips], tmp_path / name
    )
    dataset = read_dataset(write_tree(tmp_path, dict.fromkeys(["a.wav", "b.wav", "c.wav"], "")))
    assert (get_segments(dataset), dataset.unlabelled_count) == ({"a.wav": [(1, 2, "audio")], "b.wav": []}, 1)


def test_read_dataset_finds_sidecars(tmp_path):
    files = {"x/a.wav.txt": "1\t2\tfake visual\n", "b.txt": "", "c.wav.json": {"segments": []}, "c.wav.npz": ""}
    dataset = read_dataset(write_tree(tmp_path, files | dict.fromkeys(["x/a.wav", "b.wav", "c.wav"], "")))
    assert (get_segments(dataset), dataset.unlabelled_count) == ({"x/a.wav": [(1, 2, "visual")], "b.wav": []}, 1)


def test_read_dataset_does_not_follow_escaping_names(tmp_path):
    entries = [{"file": name, "fake_segments": []} for name in ("../a.wav", str(tmp_path / "a.wav"))]
    assert (
        read_dataset(write_tree(tmp_path, {"a.wav": "", "set/labels.json": entries}) / "set").missing_media_count == 2
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"labels.json": [{"file": "a", "fake_segments": [[2, 1]]}]}, "labels.json: entry 1: .* before its start"),
        ({"labels.json": [{"file": "a", "fake_segments": []}] * 2}, "2 sets of labels for a"),
        ({"HAD_dev_label.txt": "a 0-1-T 1\nb 0-1-X 0\n"}, "line 2"),
        ({"database/segment_labels/dev_seglab_0.02.npy": "text"}, "not PartialSpoof's"),
        ({"a.wav": ""}, "no labelled clips"),
        ({"a.wav": "", "a.wav.txt": "1\t2\n", "a.wav.csv": "3,4\n"}, "label the same clip differently"),
        ({"a.wav": "", "a.mp4": "", "labels.csv": "file,start,end\na,1,2\n"}, "could be a.mp4 or a.wav"),
    ],
)
def test_read_dataset_refuses_invalid_labels(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_dataset(write_tree(tmp_path, files))


CLIPS = [LabelledClip(None, f"{index}.wav", [], person=f"p{index % 50}") for index in range(400)]


def test_split_by_person_is_disjoint_and_seeded():
    splits = split_by_person(CLIPS, {"train": 0.8, "val": 0.2}, seed=1)
    assert [len(clips) for clips in splits.values()] == [320, 80]
    train, val = ({clip.person for clip in clips} for clips in splits.values())
    assert not train & val
    assert val == {clip.person for clip in split_by_person(CLIPS[::-1], {"train": 0.8, "val": 0.2}, seed=1)["val"]}
    assert val != {clip.person for clip in split_by_person(CLIPS, {"train": 0.8, "val": 0.2}, seed=2)["val"]}
    with pytest.raises(InputError, match="people"):
        split_by_person(CLIPS[::50], {"train": 0.8, "val": 0.2})


def test_sample_is_nested():
    small, large, other = (
        {clip.name for clip in sample(CLIPS, *arguments)} for arguments in ((10, 0), (40, 0), (10, 1))
    )
    assert (len(small), small < large, small == other) == (10, True, False)


@pytest.mark.parametrize("root", ["", "ADD2023_Track2_dev"])
def test_read_dataset_add_2023(tmp_path, root):
    files = {"label.txt": "ADD2023_T2_D_01 0.00-1.20-T/1.20-1.65-F 0\n", "wav/ADD2023_T2_D_01.wav": ""}
    write_tree(tmp_path / "ADD2023_Track2_dev", files)
    dataset = read_dataset(tmp_path / root)
    assert (get_segments(dataset), dataset.clips[0].split) == ({"ADD2023_T2_D_01": [(1.2, 1.65, "audio")]}, "val")


def test_read_dataset_reports_every_unused_file(tmp_path):
    result = {"format_version": 1, "verdict": "no_signs_found", "segments": []}
    files = {"a.wav": "", "a.wav.txt": "1\t2\n", "b.wav": "", "b.wav.json": result, "typo.wav.txt": "1\t2\n"}
    assert read_dataset(write_tree(tmp_path, files)).skipped == {
        "b.wav": "no label file",
        "b.wav.json": "a result, which is not ground truth",
        "typo.wav.txt": "not the label file of any clip",
    }
    write_tree(tmp_path, {"labels.csv": "file,start,end\na.wav,1,2\n", "labels.rttm": ""})
    assert read_dataset(tmp_path).skipped == {
        "b.wav": "not listed in labels.csv",
        "labels.rttm": "the labels were read from labels.csv",
    }


def test_read_dataset_lists_the_unknown_labels_of_all_sidecars(tmp_path):
    write_tree(tmp_path, {"a.wav": "", "a.txt": "1\t2\tok\n", "b.wav": "", "b.txt": "1\t2\tcut\n"})
    with pytest.raises(UnknownLabelsError) as error:
        read_dataset(tmp_path)
    assert error.value.labels == ["ok", "cut"]
    dataset = read_dataset(tmp_path, label_map={"ok": "real", "cut": "fake"})
    assert get_segments(dataset) == {"a.wav": [], "b.wav": [(1, 2, "audio")]}
