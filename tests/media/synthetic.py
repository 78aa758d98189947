"""Synthetic clips with verifiable timing: bars encode each frame's number, and a beep starts at frame 25."""

from fractions import Fraction

import av
import numpy as np

SECONDS = 2
BEEP_SECONDS = 1.0
BEEP_FRAME = 25
WIDTH, HEIGHT = 128, 64

_TIME_BASE = Fraction(1, 90_000)


def draw_frame(number, width=WIDTH, height=HEIGHT):
    """Return a BGR image whose upper half encodes `number` in eight bars, and whose lower half is red."""
    image = np.zeros((height, width, 3), np.uint8)
    image[: height // 2] = 255 * (number >> np.arange(width) * 8 // width & 1)[:, None]
    image[height // 2 :, :, 2] = 255
    return image


def read_frame_number(image):
    """Decode the number that `draw_frame` encoded in `image`."""
    height, width = image.shape[:2]
    return sum(int(image[height // 4, (2 * bit + 1) * width // 16, 1] > 127) << bit for bit in range(8))


def make_beep(rate):
    """Return 2 s of silence at `rate` Hz, with a 1 kHz tone at half of full scale from 1.0 to 1.2 s."""
    time = np.arange(SECONDS * rate) / rate - BEEP_SECONDS
    return (0.5 * np.sin(2 * np.pi * 1000 * time) * ((time >= 0) & (time < 0.2))).astype(np.float32)


def find_beep_onset(samples, rate=16_000):
    """Return the onset of the beep in `samples`, in seconds."""
    peak = np.abs(samples).max()
    assert peak > 0.1, "there is no beep"
    return np.argmax(np.abs(samples) > peak / 2) / rate


def write_clip(
    path,
    *,
    video="libx264",
    audio="aac",
    fps=25,
    numbers=None,
    size=(WIDTH, HEIGHT),
    pixel_format="yuv420p",
    turns=0,
    rate=16_000,
    layout="mono",
    waveform=None,
    audio_gap=(0, 0),
    video_delay=0,
    audio_delay=0,
    options=None,
    prepare=None,
):
    """Write a clip and return its path.

    `video` and `audio` name the encoders, and None omits the stream. `numbers` are the frame numbers to keep. The
    audio samples are a beep by default, without the (start, end) seconds of `audio_gap`. `turns` rotates the stored
    frames by quarter turns, with a display matrix that undoes it. `prepare(container)` runs before the header is
    written.
    """
    with av.open(str(path), "w", options=options or {}) as container:
        frames = []
        if video:
            width, height = size[:: -1 if turns % 2 else 1]
            codec_options = {"preset": "veryfast", "g": "10"} if video == "libx264" else {}
            stream = container.add_stream(video, fps, codec_options, width=width, height=height, pix_fmt=pixel_format)
            stream.codec_context.thread_count = 1
            if video == "libx264":
                stream.codec_context.time_base = _TIME_BASE
            if turns:
                stream.set_display_rotation(90 * turns)
            for number in range(round(SECONDS * fps)) if numbers is None else numbers:
                image = np.ascontiguousarray(np.rot90(draw_frame(number, *size), -turns))
                frame = av.VideoFrame.from_ndarray(image, "bgr24")
                frame.pts, frame.time_base = round((number / fps + video_delay) / _TIME_BASE), _TIME_BASE
                frames.append((stream, frame))
        if audio:
            codec_options = {"aac_coder": "fast"} if audio == "aac" else {}  # the default coder hangs on a pure tone
            stream = container.add_stream(audio, rate, codec_options, layout=layout)
            waveform = np.atleast_2d(make_beep(rate) if waveform is None else waveform).astype(np.float32)
            for start in range(0, waveform.shape[1], rate // 50):
                if not audio_gap[0] <= start / rate < audio_gap[1]:
                    frame = av.AudioFrame.from_ndarray(waveform[:, start : start + rate // 50].copy(), "fltp", layout)
                    frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
                    frame.pts = start + round(audio_delay * rate)
                    frames.append((stream, frame))
        streams = list(container.streams)
        if prepare:
            prepare(container)
        for stream, frame in sorted(frames, key=lambda pair: pair[1].time):
            container.mux(stream.encode(frame))
        for stream in streams:
            container.mux(stream.encode(None))
    return path
