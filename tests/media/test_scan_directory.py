"""Every file in a directory is either media or skipped with a reason."""

import os
import random

import numpy as np
import pytest

from deepfake_loc.media import container
from deepfake_loc.media.container import scan_directory
from tests.media.synthetic import write_clip


def get_skip_reasons(scan, directory):
    return {entry.path.relative_to(directory).as_posix(): entry.reason for entry in scan.skipped}


@pytest.mark.parametrize(
    ("written_as", "renamed_to", "clip_options"),
    [
        ("a.ogg", "voice-note.dat.unknown", {"video": None, "audio": "libopus"}),
        ("a.mp3", "no suffix", {"video": None, "audio": "libmp3lame"}),
        ("a.wav", "recording.txt", {"video": None, "audio": "pcm_s16le"}),
        ("a.m4a", "book.m4b", {"video": None}),
        ("a.mp4", "phone.3g2", {}),
        ("a.ac3", "surround.ac3", {"video": None, "audio": "ac3", "rate": 48_000}),
        ("a.au", "sun.au", {"video": None, "audio": "pcm_s16be"}),
        ("a.vob", "disc.vob", {"video": "mpeg2video", "audio": "mp2", "rate": 48_000}),
    ],
)
def test_scan_directory_recognises_media_by_content(tmp_path, written_as, renamed_to, clip_options):
    path = write_clip(tmp_path / written_as, **clip_options).rename(tmp_path / renamed_to)
    scan = scan_directory(tmp_path)
    assert (scan.media_files, scan.skipped) == ([path], [])


def test_scan_directory_gives_a_reason_for_every_other_file(tmp_path):
    write_clip(tmp_path / "still.png", video="png", pixel_format="rgb24", numbers=[0], audio=None)
    np.savez(tmp_path / "arrays.npz", values=np.zeros(3))
    (tmp_path / "notes.txt").write_text("caf\u00e9 " * 1000, encoding="utf-8")
    (tmp_path / "praat.TextGrid").write_text('File type = "ooTextFile"', encoding="utf-16")
    (tmp_path / "list.m3u8").write_text("#EXTM3U\n#EXTINF:2,\nclip.ts\n")
    (tmp_path / "noise.dat").write_bytes(random.Random(0).randbytes(5000))
    (tmp_path / "empty").touch()
    (tmp_path / "._clip.wav").touch()
    (tmp_path / "moved.wav").symlink_to("absent.wav")
    (tmp_path / "loop.wav").symlink_to("loop.wav")
    os.mkfifo(tmp_path / "pipe.wav")
    scan = scan_directory(tmp_path)
    assert scan.media_files == []
    assert get_skip_reasons(scan, tmp_path) == {
        "._clip.wav": "a hidden file",
        "arrays.npz": "a document, an archive or a data file",
        "empty": "an empty file",
        "list.m3u8": "a playlist, whose entries are not opened",
        "loop.wav": "a broken link",
        "moved.wav": "a broken link",
        "noise.dat": "not an audio or video file that can be decoded",
        "notes.txt": "a text file",
        "pipe.wav": "a pipe, a socket or a device",
        "praat.TextGrid": "a text file",
        "still.png": "a still image",
    }


def test_scan_directory_follows_each_linked_directory_once(tmp_path):
    for name in ("root/real/a.WAV", "external/b.mp4", "sibling.wav"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    root = tmp_path / "root"
    for link, target in {"alias": "real", "linked": "../external", "real/cycle": "..", "parent": ".."}.items():
        (root / link).symlink_to(target)
    scan = scan_directory(root)
    assert scan.media_files == [root / "linked/b.mp4", root / "real/a.WAV"]
    assert list(get_skip_reasons(scan, root)) == ["alias", "parent", "real/cycle"]


def test_scan_directory_needs_no_decoder_for_clips_labels_and_results(tmp_path, monkeypatch):
    monkeypatch.delattr(container, "probe_media")
    (tmp_path / "damaged.wav").write_text("Not a clip.")
    (tmp_path / "damaged.wav.json").write_text("{}")
    np.savez(tmp_path / "damaged.wav.npz", values=np.zeros(3))
    scan = scan_directory(tmp_path)
    assert (scan.media_files, len(scan.skipped)) == ([tmp_path / "damaged.wav"], 2)
