"""Encoding of synthesized audio and video."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from deepfake_loc.errors import InputError
from deepfake_loc.files import write_atomically
from deepfake_loc.media.container import open_media
from deepfake_loc.timeline import SAMPLE_RATE, VIDEO_FRAME_RATE

_FAST_ENCODER_OPTIONS = {"aac": {"aac_coder": "fast"}}


@dataclass(frozen=True)
class Codec:
    """An FFmpeg audio encoder, with its settings and the suffix of its container."""

    name: str
    suffix: str
    sample_rate: int
    kilobits: int = 0  # per second; 0 is the encoder's default


VIDEO_CLIP_AUDIO_CODEC = Codec("aac", ".mp4", SAMPLE_RATE, 64)


@dataclass(frozen=True)
class H264:
    """Settings of the x264 encoder."""

    crf: int
    keyframe_interval: int = 250
    b_frames: int = 3
    preset: str = "veryfast"

    @property
    def options(self) -> dict[str, Any]:
        """The settings as FFmpeg's encoder options."""
        return {"crf": str(self.crf), "g": str(self.keyframe_interval), "bf": str(self.b_frames), "preset": self.preset}


def write_clip(
    path: Path, waveform: np.ndarray, codec: Codec, images: Sequence[np.ndarray] = (), h264: H264 | None = None
) -> None:
    """Encode a mono 16 kHz `waveform` to `path` with `codec`, and BGR `images` at 25 fps if `h264` is given."""
    with write_atomically(path) as temporary_path, av.open(str(temporary_path), "w") as container:
        options = _FAST_ENCODER_OPTIONS.get(codec.name, {})
        audio = container.add_stream(codec.name, rate=codec.sample_rate, options=options)
        assert isinstance(audio, av.AudioStream)
        audio.codec_context.layout = av.AudioLayout("mono")
        audio.codec_context.bit_rate = 1000 * codec.kilobits
        if h264:
            video = container.add_stream("libx264", rate=VIDEO_FRAME_RATE, options=h264.options)
            _configure_encoder(video.codec_context, images[0])
            for index, image in enumerate(images):
                container.mux(video.encode(_build_video_frame(image, index)))
            container.mux(video.encode(None))
        frame = av.AudioFrame.from_ndarray(waveform.astype(np.float32)[None], format="flt", layout="mono")
        frame.sample_rate = SAMPLE_RATE
        frame.pts = 0
        container.mux([*audio.encode(frame), *audio.encode(None)])


def write_new_clip(
    path: Path, waveform: np.ndarray, codec: Codec, images: Sequence[np.ndarray] = (), h264: H264 | None = None
) -> None:
    """Call `write_clip`, but replace `path` only if it holds this same clip, as after an interrupted run.

    Raises InputError if `path` is any other file.
    """
    if not path.exists(follow_symlinks=False):
        write_clip(path, waveform, codec, images, h264)
        return
    with write_atomically(path) as temporary_path:
        write_clip(temporary_path, waveform, codec, images, h264)
        try:
            # Only the audio packets are reproducible: Ogg and Matroska headers hold random serial numbers, and
            # x264's output can vary between runs.
            is_same_clip = _read_audio_packets(path) == _read_audio_packets(temporary_path)
        except InputError, av.FFmpegError:
            is_same_clip = False
        if not is_same_clip:
            raise InputError(f"{path} is not the clip that this run makes. Move it, or choose another --out.")


def recompress_frames(images: Sequence[np.ndarray], h264: H264) -> list[np.ndarray]:
    """Encode BGR `images` with the `h264` settings in memory, and return the decoded images."""
    encoder = av.CodecContext.create("libx264", "w")
    _configure_encoder(encoder, images[0])
    encoder.framerate = Fraction(VIDEO_FRAME_RATE)
    encoder.options = h264.options
    packets = []
    for index, image in enumerate(images):
        packets += encoder.encode(_build_video_frame(image, index))
    packets += encoder.encode(None)

    decoder = av.CodecContext.create("h264", "r")
    decoder.thread_count = 1
    reformatter = av.video.reformatter.VideoReformatter()
    frames = (frame for packet in [*packets, None] for frame in decoder.decode(packet))
    return [reformatter.reformat(frame, format="bgr24").to_ndarray() for frame in frames]


def _read_audio_packets(path: Path) -> list[bytes]:
    with open_media(path) as container:
        return [bytes(packet) for packet in container.demux() if isinstance(packet.stream, av.AudioStream)]


def _configure_encoder(encoder: av.VideoCodecContext, image: np.ndarray) -> None:
    """Set `encoder` to the size of `image`, 4:2:0 chroma and one thread."""
    encoder.height, encoder.width = image.shape[:2]
    encoder.pix_fmt = "yuv420p"
    encoder.thread_count = 1


def _build_video_frame(image: np.ndarray, frame_index: int) -> av.VideoFrame:
    frame = av.VideoFrame.from_ndarray(image, format="bgr24")
    frame.pts = frame_index
    return frame
