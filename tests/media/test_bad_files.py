"""Files that are damaged, too large, or point at other files."""

import os
import socket
import struct
import zlib
from fractions import Fraction

import av
import pytest

from deepfake_loc.errors import InputError
from deepfake_loc.media import container
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.container import probe_media
from deepfake_loc.media.video import stream_video
from tests.media.damage import CLIP_FORMATS, corrupt_bytes, decode_file, write_intact_clip
from tests.media.synthetic import find_beep_onset, read_frame_number, write_clip


@pytest.mark.parametrize("name", CLIP_FORMATS)
def test_corrupt_files_decode_or_raise_input_error(tmp_path, name):
    path = write_intact_clip(tmp_path, name)
    original, refused_count = path.read_bytes(), 0
    assert decode_file(path) == pytest.approx(0.8, abs=0.2)
    for seed in range(25):
        path.write_bytes(corrupt_bytes(original, f"{name} {seed}"))
        try:
            decode_file(path)
        except InputError:
            refused_count += 1
    assert refused_count


@pytest.mark.parametrize("kind", ["audio", "video"])
def test_decode_frames_ignores_a_bit_flip_in_a_timestamp(tmp_path, kind):
    path = write_clip(tmp_path / "clip.ts", video="mpeg2video", audio="mp2", rate=48_000)
    samples, numbers = read_audio(path), [read_frame_number(image) for image in stream_video(path)]
    content, offset = bytearray(path.read_bytes()), 0
    for _ in range(3):  # the header of the stream's third packet
        offset = content.index(b"\0\0\1" + {"audio": b"\xc0", "video": b"\xe0"}[kind], offset + 1)
    content[offset + 10] ^= 0x10  # 746 s
    path.write_bytes(content)
    with av.open(str(path)) as flipped:
        assert max(packet.pts * packet.time_base for packet in flipped.demux() if packet.pts) > 700
    assert (len(read_audio(path)), find_beep_onset(read_audio(path))) == (len(samples), find_beep_onset(samples))
    assert [read_frame_number(image) for image in stream_video(path)] == numbers


def test_stream_video_keeps_a_long_timestamp_gap(tmp_path):
    path = write_clip(tmp_path / "slides.mkv", audio=None, numbers=[0, 1, 2, 200, 201, 400])
    numbers = [read_frame_number(image) for image in stream_video(path)]
    assert (numbers[199], numbers[200], len(numbers)) == (2, 200, 401)


def encode_black_png(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(bytes((side + 1) * side))
    chunks = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in (header, pixels, b"IEND"))
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


@pytest.mark.parametrize("sides", [[9000], [64] * 30 + [9000], [64] * 30 + [6000]], ids=["hidden", "grows", "a little"])
def test_stream_video_rejects_a_resolution_that_the_header_hides(tmp_path, sides):
    with av.open(str(path := tmp_path / "large.mov"), "w") as output:
        stream = output.add_stream("png", 25, width=64, height=64, pix_fmt="gray")
        for index, side in enumerate(sides):
            packet = av.Packet(encode_black_png(side))
            packet.stream, packet.pts, packet.dts, packet.time_base = stream, index, index, Fraction(1, 25)
            output.mux(packet)
    with pytest.raises(InputError, match="limit of 8192 x 4320"):
        list(stream_video(path))


def test_stream_video_downscales_4k_and_extreme_aspect_ratios(tmp_path):
    for size, shape in [((3840, 2160), (720, 1280)), ((16_000, 400), (228, 9107))]:
        path = write_clip(
            tmp_path / "a.mkv", video="mjpeg", pixel_format="yuvj420p", size=size, numbers=[0], audio=None
        )
        assert next(stream_video(path)).shape[:2] == shape


def test_probe_media_rejects_a_long_recording_without_a_stated_duration(tmp_path, monkeypatch):
    path = write_clip(tmp_path / "live.mkv", audio=None, numbers=range(0, 25 * 300, 25), options={"live": "1"})
    assert probe_media(path).duration is None
    monkeypatch.setattr(container, "MAX_DURATION_SECONDS", 200)
    with pytest.raises(InputError, match="longer than the limit"):
        probe_media(path)


def test_probe_media_rejects_more_streams_than_ffmpeg_supports(tmp_path):
    content = write_clip(path := tmp_path / "many.mov", video=None, audio="pcm_s16le").read_bytes()
    movie = content.rindex(b"moov") - 4
    track = content[content.index(b"trak", movie) - 4 :]
    body = content[movie + 4 :] + 1001 * track[: int.from_bytes(track[:4])]
    path.write_bytes(content[:movie] + (len(body) + 4).to_bytes(4) + body)
    with pytest.raises(InputError, match="more streams than the limit"):
        probe_media(path)


def test_probe_media_rejects_a_pipe_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe.wav")
    with pytest.raises(InputError, match="is a pipe"):
        probe_media(tmp_path / "pipe.wav")


PLAYLISTS = {
    "a.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n",
    "master.m3u8": "#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\n{}\n",
    "concat.mp4": "ffconcat version 1.0\nfile {}\n",
    "a.mpd": '<MPD profiles="urn:mpeg:dash:profile:isoff-on-demand:2011" type="static"><Period><AdaptationSet>'
    '<Representation mimeType="video/mp4"><BaseURL>{}</BaseURL></Representation></AdaptationSet></Period></MPD>',
}


@pytest.mark.parametrize("name", PLAYLISTS)
def test_playlists_open_no_file_and_no_url(tmp_path, name):
    other = write_clip(tmp_path / "other.ts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for target in (other.name, other, other.as_uri(), f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"):
            (tmp_path / name).write_text(PLAYLISTS[name].format(target))
            with pytest.raises(InputError, match="not an audio or video"):
                decode_file(tmp_path / name)
        with pytest.raises(BlockingIOError):
            server.accept()
