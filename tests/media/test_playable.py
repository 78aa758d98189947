"""The browser's copy and the timeline's previews keep the analysis clock."""

import av
import numpy as np
import pytest

from deepfake_loc.errors import InputError
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.playable import is_browser_playable, write_playable
from deepfake_loc.media.previews import stream_audio_previews, stream_thumbnails
from deepfake_loc.media.video import stream_video
from tests.media.synthetic import draw_frame, find_beep_onset, make_beep, read_frame_number, write_clip


@pytest.mark.parametrize(
    ("name", "clip_options"),
    [
        ("late start.mp4", {"video_delay": 5, "audio_delay": 5}),
        ("late audio.mp4", {"audio_delay": 0.5}),
        ("late video.mp4", {"video_delay": 0.4}),
        ("gap.mp4", {"audio_gap": (0.2, 0.7)}),
        ("ten-bit.mp4", {"pixel_format": "yuv420p10le"}),
        ("old.avi", {"video": "mpeg4", "audio": "pcm_s16le"}),
        ("live.webm", {"video": "libvpx", "audio": "libopus", "rate": 48_000, "options": {"live": "1"}}),
        ("odd size.mkv", {"video": "ffv1", "pixel_format": "yuv444p", "size": (129, 65), "audio": "flac"}),
        ("turned.mov", {"turns": 1, "audio": "pcm_s16be"}),
    ],
)
def test_write_playable_keeps_the_clock_of_an_unplayable_file(tmp_path, name, clip_options):
    source, copy = write_clip(tmp_path / name, **clip_options), tmp_path / "copy.mp4"
    assert not is_browser_playable(source)
    write_playable(source, copy)
    assert is_browser_playable(copy)
    expected = [0 if image is None else read_frame_number(image) for image in stream_video(source)]
    assert [read_frame_number(image) for image in stream_video(copy)] == expected
    assert find_beep_onset(read_audio(copy)) == pytest.approx(find_beep_onset(read_audio(source)), abs=0.002)


def write_interlaced_clip(path):
    """Write 20 frames of a vertical bar that moves 4 pixels between fields, with the bottom field first."""
    with av.open(path, "w") as output:
        codec_options = {"flags": "+ildct+ilme", "x264-params": "bff=1", "crf": "5", "preset": "veryfast"}
        stream = output.add_stream("libx264", 25, codec_options, width=256, height=64, pix_fmt="yuv420p")
        for index in range(20):
            image = np.zeros((64, 256, 3), np.uint8)
            for field in (0, 1):
                image[1 - field :: 2, 8 * index + 4 * field :][:, :32] = 255
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts = index
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return path


def measure_combing(image):
    """Return the largest mean difference between the even and the odd rows of any column."""
    return np.abs(image[::2].mean(axis=(0, 2)) - image[1::2].mean(axis=(0, 2))).max()


@pytest.mark.parametrize("name", ["camcorder.ts", "camcorder.mp4"])
def test_stream_video_and_write_playable_deinterlace_without_shifting_frames(tmp_path, name):
    source = write_interlaced_clip(tmp_path / name)
    assert not is_browser_playable(source)
    write_playable(source, tmp_path / "copy.mp4")
    for path in (source, tmp_path / "copy.mp4"):
        images = list(stream_video(path))
        assert max(map(measure_combing, images[1:-1])) < 30
        assert [np.argmax(image[32, :, 0] > 127) for image in images] == [8 * index for index in range(20)]


def test_write_playable_keeps_the_colours(tmp_path):
    write_playable(write_clip(tmp_path / "clip.mkv", audio=None), tmp_path / "copy.mp4")
    assert np.abs(next(stream_video(tmp_path / "copy.mp4")) - draw_frame(0).astype(int)).mean() < 5


@pytest.mark.parametrize(("clip_options", "kind"), [({"video": None}, "audio"), ({"audio": None}, "video")])
def test_write_playable_handles_a_single_stream(tmp_path, clip_options, kind):
    seconds = write_playable(write_clip(tmp_path / "clip.mkv", **clip_options), tmp_path / "copy.mp4")
    assert seconds == pytest.approx(2, abs=0.15)
    with av.open(str(tmp_path / "copy.mp4")) as copy:
        assert [stream.type for stream in copy.streams] == [kind]


def test_is_browser_playable_accepts_a_plain_mp4_unless_truncated(tmp_path):
    path = write_clip(tmp_path / "clip.mp4", options={"movflags": "faststart"})
    assert is_browser_playable(path)
    path.write_bytes(path.read_bytes()[:-1500])
    assert not is_browser_playable(path)


def test_write_playable_stops_at_max_seconds(tmp_path):
    source = write_clip(tmp_path / "clip.mkv", audio=None)
    assert write_playable(source, tmp_path / "copy.mp4", max_seconds=1) == 1
    assert len(list(stream_video(tmp_path / "copy.mp4"))) == 25


def test_write_playable_rejects_a_file_without_samples(tmp_path):
    path = write_clip(tmp_path / "clip.wav", video=None, audio="pcm_s16le")
    path.write_bytes(path.read_bytes()[:-64_000])
    with pytest.raises(InputError):
        write_playable(path, tmp_path / "copy.mp4")
    assert list(tmp_path.iterdir()) == [path]


def test_stream_audio_previews_does_not_drift_across_chunks(tmp_path):
    samples = np.concatenate([np.zeros(24 * 16_000), make_beep(16_000)])
    chunks = list(
        stream_audio_previews(write_clip(tmp_path / "long.wav", video=None, audio="pcm_s16le", waveform=samples))
    )
    assert len(chunks) == 3
    assert [chunk.start for chunk, _ in chunks[1:]] == pytest.approx([chunk.end for chunk, _ in chunks[:-1]])
    waveform, spectrogram = (curve.between(24.5, 26) for curve in chunks[-1])
    assert waveform.end == pytest.approx(26)
    assert waveform.start + np.argmax(waveform.values > 0.4) / waveform.rate == pytest.approx(25)
    loudest = spectrogram.values.max(axis=1).argmax()
    assert (loudest + 1) * 8000 / 128 == 1000
    assert spectrogram.start + np.argmax(spectrogram.values[loudest] > 230) / spectrogram.rate == pytest.approx(25)


def test_stream_thumbnails_takes_the_middle_frame_of_each_interval(tmp_path):
    thumbnails = list(stream_thumbnails(write_clip(tmp_path / "clip.mp4", audio=None), duration=2))
    assert [(chunk.start, read_frame_number(chunk.values[..., 0])) for chunk in thumbnails] == [
        (index / 5, 5 * index + 2) for index in range(10)
    ]


def test_stream_thumbnails_uses_keyframes_for_a_long_clip(tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", audio=None, numbers=range(100))  # a key frame every 10
    thumbnails = list(stream_thumbnails(clip, duration=1200))
    assert [(chunk.start, read_frame_number(chunk.values[..., 0])) for chunk in thumbnails] == [
        (0, 10),
        (1, 30),
        (2, 60),
        (3, 80),
    ]
