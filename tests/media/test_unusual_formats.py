"""A real clip gets the same result in an unusual format as in a plain one."""

from fractions import Fraction

import av
import numpy as np
import pytest
from av.video.reformatter import VideoReformatter
from scipy.signal import resample_poly

from deepfake_loc import analyze
from deepfake_loc.examples import EXAMPLES
from deepfake_loc.media.audio import read_audio
from deepfake_loc.media.video import stream_video
from tests.media.synthetic import write_clip

PATHS = {example.path.name: example.path for example in EXAMPLES}


@pytest.fixture
def analyze_samples(tmp_path):
    def write_and_analyze(samples, **clip_options):
        return analyze(write_clip(tmp_path / "a.wav", video=None, audio="pcm_f32le", waveform=samples, **clip_options))

    return write_and_analyze


def test_analyze_scores_unusual_audio_formats_like_plain_audio(analyze_samples):
    speech = read_audio(PATHS["reading-voice.flac"])[16_000:80_000]
    plain, with_nans = analyze_samples(speech), speech.copy()
    with_nans[::30_000] = np.nan
    for result in [
        analyze_samples(with_nans),
        analyze_samples(resample_poly(speech, 12, 1), rate=192_000),
        analyze_samples(np.outer([1, -1], speech), layout="stereo"),
        analyze_samples(np.outer([0, 0, 1, 0, 0, 0], speech), layout="5.1"),
    ]:
        assert result.media.duration == 4
        assert np.nanmean(np.abs(result.scores["audio"].values - plain.scores["audio"].values)) < 0.1


def test_analyze_does_not_flag_clipping(analyze_samples):
    result = analyze_samples((10 * read_audio(PATHS["reading.flac"])).clip(-1, 1))
    assert result.segments == []


def test_stream_video_converts_hdr10_to_the_sdr_image(tmp_path):
    image = next(stream_video(PATHS["statement.mp4"]))
    # By the standards: BT.1886's light, with white at 203 of 10,000 nits, in BT.2020's primaries and PQ's curve.
    primaries = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    light = ((image[..., ::-1] / 255) ** 2.4 @ primaries.T * 0.0203) ** 0.1593
    signal = ((0.8359 + 18.8516 * light) / (1 + 18.6875 * light)) ** 78.8438
    frame = av.VideoFrame.from_ndarray((signal * 65_535).astype(np.uint16), "rgb48le")
    with av.open(str(tmp_path / "hdr.mkv"), "w") as output:
        stream = output.add_stream("libx264", 25, {"qp": "4"}, width=320, height=240, pix_fmt="yuv420p10le")
        stream.codec_context.color_primaries, stream.codec_context.color_trc, stream.codec_context.colorspace = 9, 16, 1
        frame = VideoReformatter().reformat(frame, format="yuv420p10le", dst_colorspace="itu709")
        frame.pts, frame.time_base = 0, Fraction(1, 25)
        output.mux([*stream.encode(frame), *stream.encode(None)])
    assert np.abs(next(stream_video(tmp_path / "hdr.mkv")) - image.astype(int)).mean() < 6
