from dataclasses import replace

import pytest
from pytest import approx

from deepfake_loc.jobs.preview import preview_clip
from deepfake_loc.media.container import probe_media
from deepfake_loc.store import Store
from tests.media.synthetic import write_clip

LIVE_RECORDING = {"audio": "libopus", "options": {"live": "1"}}  # as a browser records: the header gives no duration


@pytest.mark.parametrize(
    ("name", "seconds", "options", "size", "expected_durations", "is_transcoded"),
    [
        ("plain.mp4", 16, {}, 0, [16], False),
        ("large.mp4", 16, {}, 10**9, [3, 16], False),
        ("short.mkv", 2, {}, 0, [0, 2], True),
        ("long.mkv", 16, {}, 0, [3, 16], True),
        ("live.mkv", 6, LIVE_RECORDING, 0, [3, 6], True),
        ("live.webm", 35, LIVE_RECORDING | {"video": None}, 0, [30, 35], True),
    ],
)
def test_preview_clip_publishes_longer_files_until_complete(
    tmp_path, monkeypatch, name, seconds, options, size, expected_durations, is_transcoded
):
    store, previews = Store(tmp_path / "project"), []
    path = write_clip(tmp_path / name, numbers=range(25 * seconds), waveform=[0.0] * 16_000 * seconds, **options)
    clip = replace(store.add_clip("owner", path), size=size)
    monkeypatch.setattr(store, "save_result", lambda _, kind, result: kind == "preview" and previews.append(result))
    preview_clip(store, clip, lambda *_: None)
    playable_paths = [clip.directory / preview["playable"] for preview in previews]
    durations = [probe_media(path).duration if path.is_file() else 0 for path in playable_paths]
    assert durations == approx(expected_durations, abs=1)
    assert [preview["whole"] for preview in previews] == [False] * (len(expected_durations) - 1) + [True]
    assert playable_paths[-1].name == ("playable.mp4" if is_transcoded else clip.media_path.name)
    assert [previews[-1]["duration"], clip.arrays.read("preview.waveform").end] == approx([seconds] * 2, abs=0.2)
