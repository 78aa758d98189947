"""The beep and the numbered frames decode at the right times, in every container."""

import struct
import wave
from fractions import Fraction

import av
import numpy as np
import pytest
from av.stream import Disposition

from deepfake_loc.errors import InputError
from deepfake_loc.media import container
from deepfake_loc.media.audio import read_audio, stream_audio
from deepfake_loc.media.container import probe_media
from deepfake_loc.media.video import stream_video
from tests.media.synthetic import HEIGHT, WIDTH, draw_frame, find_beep_onset, make_beep, read_frame_number, write_clip

FRAMES = list(range(50))
WEBM = {"video": "libvpx", "audio": "libopus", "rate": 48_000}


def read_frame_numbers(path):
    return [None if image is None else read_frame_number(image) for image in stream_video(path)]


def has_beep_at(path, seconds, tolerance=0.003):
    return find_beep_onset(read_audio(path)) == pytest.approx(seconds, abs=tolerance)


@pytest.mark.parametrize(
    ("name", "clip_options"),
    [
        ("plain.mp4", {}),
        ("plain.mov", {"audio": "pcm_s16be"}),
        ("plain.mkv", {"audio": "flac"}),
        ("plain.avi", {"video": "mpeg4", "audio": "pcm_s16le"}),
        ("plain.webm", WEBM),
        ("late start.mp4", {"video_delay": 5, "audio_delay": 5, "audio": "flac"}),
        ("ten-bit.mp4", {"pixel_format": "yuv420p10le"}),
        ("odd size.mkv", {"video": "ffv1", "pixel_format": "yuv444p", "size": (129, 65), "audio": "flac"}),
    ],
)
def test_frame_25_and_the_beep_decode_at_one_second(tmp_path, name, clip_options):
    path = write_clip(tmp_path / name, **clip_options)
    assert read_frame_numbers(path) == FRAMES
    assert has_beep_at(path, 1)
    assert len(read_audio(path)) / 16_000 == pytest.approx(2, abs=0.07)


def test_transport_stream_keeps_audio_and_video_in_sync(tmp_path):
    path = write_clip(tmp_path / "clip.ts", rate=48_000, video_delay=100, audio_delay=100)
    assert has_beep_at(path, 1, tolerance=0.025)  # the encoder's lead-in is part of the stream
    assert has_beep_at(path, read_frame_numbers(path).index(25) / 25, tolerance=0.021)


def test_recording_without_a_stated_duration_decodes(tmp_path):
    path = write_clip(tmp_path / "live.webm", options={"live": "1"}, **WEBM)
    assert probe_media(path).duration is None
    assert read_frame_numbers(path) == FRAMES
    assert has_beep_at(path, 1, tolerance=0.01)


def test_stream_video_repeats_frames_of_a_variable_frame_rate(tmp_path):
    path = write_clip(tmp_path / "vfr.mp4", numbers=[*range(0, 20, 5), *range(20, 50)])
    assert read_frame_numbers(path) == [number - number % 5 if number < 20 else number for number in FRAMES]


@pytest.mark.parametrize("fps", [Fraction(30_000, 1001), 60, 10])
def test_stream_video_resamples_other_frame_rates(tmp_path, fps):
    path = write_clip(tmp_path / "clip.mp4", fps=fps, audio=None)
    assert read_frame_numbers(path) == [int(Fraction(2 * index + 1, 50) * fps) for index in FRAMES]


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_stream_video_applies_the_display_rotation(tmp_path, turns):
    path = write_clip(tmp_path / "turned.mp4", turns=turns, audio=None)
    assert read_frame_numbers(path) == FRAMES
    assert np.abs(next(stream_video(path)) - draw_frame(0).astype(int)).mean() < 5


def test_delayed_streams_keep_their_delay(tmp_path):
    assert has_beep_at(write_clip(tmp_path / "late-audio.mp4", audio_delay=0.5), 1.5)
    assert read_frame_numbers(tmp_path / "late-audio.mp4") == FRAMES
    assert read_frame_numbers(write_clip(tmp_path / "late-video.mp4", video_delay=0.4)) == [None] * 10 + FRAMES
    assert has_beep_at(tmp_path / "late-video.mp4", 1)


def test_read_audio_fills_a_timestamp_gap_with_silence(tmp_path):
    assert has_beep_at(write_clip(tmp_path / "gap.mkv", audio="pcm_s16le", audio_gap=(0.2, 0.7)), 1)


def test_truncated_file_decodes_up_to_the_truncation(tmp_path):
    path = write_clip(tmp_path / "cut.mp4", options={"movflags": "faststart"})
    with av.open(str(path)) as intact:
        cut = [packet.pos for packet in intact.demux(video=0)][30]
    path.write_bytes(path.read_bytes()[:cut])
    assert read_frame_numbers(path) == FRAMES[:30]
    assert 0.9 < len(read_audio(path)) / 16_000 < 1.4
    assert probe_media(path).duration == pytest.approx(2, abs=0.1)


def test_probe_media_does_not_count_cover_art_as_video(tmp_path):
    def add_cover(output):
        stream = output.add_stream("png", width=WIDTH, height=HEIGHT, pix_fmt="rgb24")
        stream.disposition = Disposition.attached_pic
        output.mux([*stream.encode(av.VideoFrame.from_ndarray(draw_frame(0), "bgr24")), *stream.encode(None)])

    path = write_clip(tmp_path / "cover.mp3", video=None, audio="libmp3lame", rate=48_000, prepare=add_cover)
    with av.open(str(path)) as written:
        assert written.streams.video
    assert (probe_media(path).has_video, read_frame_numbers(path)) == (False, [])
    assert has_beep_at(path, 1)


@pytest.mark.parametrize(
    ("rate", "layout", "gains"),
    [
        (8000, "mono", [1]),
        (192_000, "mono", [1]),
        (44_100, "stereo", [1, -1]),
        (44_100, "stereo", [0, 1]),
        (48_000, "5.1", [0, 0, 1, 0, 0, 0]),
        (48_000, "7.1", [0, 0, 1, 0, 0, 0, 0, 0]),
    ],
)
def test_read_audio_resamples_and_downmixes_any_layout(tmp_path, rate, layout, gains):
    samples = np.outer(gains, make_beep(rate))
    path = write_clip(tmp_path / "clip.wav", video=None, audio="pcm_s16le", rate=rate, layout=layout, waveform=samples)
    assert has_beep_at(path, 1)
    assert len(read_audio(path)) == 32_000


@pytest.mark.parametrize("count", [3, 6, 9])
def test_read_audio_keeps_every_channel_of_an_unpositioned_layout(tmp_path, count):
    with wave.open(str(tmp_path / "field.wav"), "w") as file:
        file.setparams((count, 2, 16_000, 0, "NONE", ""))
        file.writeframes(
            np.outer(make_beep(16_000) * 32_000, np.arange(count) == min(count - 1, 3)).astype("<i2").tobytes()
        )
    assert find_beep_onset(read_audio(tmp_path / "field.wav") * count) == pytest.approx(1, abs=0.001)


@pytest.mark.parametrize("rate", [16_000, 48_000])
def test_read_audio_replaces_non_finite_samples_with_silence(tmp_path, rate):
    samples = make_beep(rate)
    samples[[100, 5000, 9000]] = np.nan, np.inf, -np.inf
    path = write_clip(tmp_path / "nan.wav", video=None, audio="pcm_f32le", rate=rate, waveform=samples)
    assert np.isfinite(read_audio(path)).all()
    assert has_beep_at(path, 1)


def test_read_audio_selects_the_default_stream(tmp_path):
    def add_track(output):
        stream = output.add_stream("pcm_f32le", 16_000, layout="mono")
        stream.disposition = Disposition.default
        frame = av.AudioFrame.from_ndarray(np.roll(make_beep(16_000), 8000)[None], "flt", "mono")
        frame.sample_rate, frame.pts = 16_000, 0
        output.mux(stream.encode(frame))

    path = write_clip(tmp_path / "two.mkv", video=None, audio="flac", prepare=add_track)
    assert probe_media(path).audio_stream_count == 2
    assert has_beep_at(path, 1.5)


def test_clip_of_100_ms_decodes(tmp_path):
    path = write_clip(tmp_path / "short.mkv", numbers=[0, 1], audio="flac", waveform=np.zeros(1600))
    assert (read_frame_numbers(path), len(read_audio(path))) == ([0, 1], 1600)


def test_stream_video_makes_pixels_square_and_limits_the_short_side(tmp_path):
    def set_wide_pixels(output):
        output.streams.video[0].codec_context.sample_aspect_ratio = Fraction(3, 2)

    path = write_clip(tmp_path / "wide.mp4", audio=None, prepare=set_wide_pixels)
    assert next(stream_video(path)).shape == (HEIGHT, WIDTH * 3 // 2, 3)
    assert next(stream_video(path, max_short_side=32)).shape == (32, 96, 3)


@pytest.mark.parametrize("restarts", [False, True])
def test_resolution_and_sample_rate_may_change_in_mid_stream(tmp_path, restarts):
    """Two recordings are concatenated, and the timestamps of the second either continue or reset."""
    delay = 1 if restarts else 3
    first = write_clip(tmp_path / "a.ts", audio="mp2", rate=48_000, video_delay=1, audio_delay=1)
    second = write_clip(
        tmp_path / "b.ts", audio="mp2", rate=32_000, video_delay=delay, audio_delay=delay, size=(64, 32)
    )
    path = tmp_path / "joined.ts"
    path.write_bytes(first.read_bytes() + second.read_bytes())
    assert {image.shape for image in stream_video(path) if image is not None} == {(HEIGHT, WIDTH, 3)}
    assert read_frame_numbers(path)[75] == pytest.approx(25, abs=1)
    assert find_beep_onset(read_audio(path)[32_000:]) == pytest.approx(1, abs=0.04)


def test_stream_video_decodes_hlg_and_rejects_ictcp(tmp_path):
    def write_tagged_clip(matrix):
        def add_tags(output):
            codec = output.streams.video[0].codec_context
            codec.color_primaries, codec.color_trc, codec.colorspace = 9, 18, matrix  # BT.2020, HLG

        return write_clip(tmp_path / "hdr.mp4", audio=None, pixel_format="yuv420p10le", prepare=add_tags)

    assert read_frame_numbers(write_tagged_clip(9)) == FRAMES
    with pytest.raises(InputError, match="colour space"):
        read_frame_numbers(write_tagged_clip(14))  # ICtCp


def test_tags_with_invalid_utf8_do_not_prevent_decoding(tmp_path):
    def add_tags(output):
        output.metadata["title"] = output.streams[0].metadata["handler_name"] = "cafe-au-lait"

    path = write_clip(tmp_path / "tagged.mp4", prepare=add_tags)
    assert path.read_bytes().count(b"cafe-au-lait") == 2
    path.write_bytes(path.read_bytes().replace(b"cafe-au-lait", b"caf\xe9-au-lait"))
    assert read_frame_numbers(path) == FRAMES
    assert has_beep_at(path, 1)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.mp4", b"", "is empty"),
        ("notes.mp4", b"Not a clip.\n" * 500, "not an audio or video"),
        ("notes.txt", b"Not a clip.\n" * 500, "no audio or video stream|not an audio or video"),
        ("list.ffconcat", b"ffconcat version 1.0\nfile other.ts\n", "not an audio or video"),
        ("list.m3u8", b"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.ts\n#EXT-X-ENDLIST\n", "not an audio or"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_probe_media_rejects_files_that_are_not_media(tmp_path, name, content, message):
    write_clip(tmp_path / "other.ts")
    (tmp_path / name).write_bytes(content)
    if name.startswith("list"):
        with av.open(str(tmp_path / name)) as followed:  # without our guard, the list opens the other file
            assert followed.streams.audio
    with pytest.raises(InputError, match=message):
        probe_media(tmp_path / name)


@pytest.mark.parametrize(("name", "codec", "pixel_format"), [("a.png", "png", "rgb24"), ("a.jpg", "mjpeg", "yuvj420p")])
def test_probe_media_rejects_a_still_image(tmp_path, name, codec, pixel_format):
    path = write_clip(tmp_path / name, video=codec, pixel_format=pixel_format, numbers=[0], audio=None)
    with pytest.raises(InputError, match=r"but a still image.*reverse image search"):
        probe_media(path)


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_DURATION_SECONDS", "MAX_PIXELS", "MAX_STREAMS"])
def test_probe_media_enforces_each_limit(tmp_path, monkeypatch, limit):
    path = write_clip(tmp_path / "clip.mp4")
    monkeypatch.setattr(container, limit, 1)
    with pytest.raises(InputError, match="limit"):
        probe_media(path)


@pytest.mark.parametrize("rate", [1, 2**31 - 1])
def test_stream_audio_rejects_an_impossible_sample_rate(tmp_path, rate):
    path = write_clip(tmp_path / "clip.wav", video=None, audio="pcm_s16le")
    content = path.read_bytes()
    path.write_bytes(content[:24] + struct.pack("<I", rate) + content[28:])
    with pytest.raises(InputError, match="sample rate"):
        next(stream_audio(path))
