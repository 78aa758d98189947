"""Speech from the package's examples, and files with several audio streams."""

import av
import numpy as np

from deepfake_loc.examples import EXAMPLES
from deepfake_loc.media.audio import read_audio
from deepfake_loc.timeline import SAMPLE_RATE

EXAMPLE_PATHS = {example.path.name: example.path for example in EXAMPLES}
FAKE_SPAN = 2.3, 3.5  # in FAKED, which otherwise equals GENUINE

_SAMPLE_COUNT = 5 * SAMPLE_RATE
FAKED, GENUINE, OTHER_SPEAKER = (
    read_audio(EXAMPLE_PATHS[name])[:_SAMPLE_COUNT] for name in ("reading-voice.flac", "reading.flac", "statement.mp4")
)


def write_streams(path, waveforms_by_title, sample_rates=None):
    """Write each waveform as a lossless mono stream with its title, by default at 16 kHz, and return `path`."""
    sample_rates = sample_rates or [SAMPLE_RATE] * len(waveforms_by_title)
    with av.open(str(path), "w") as container:
        streams = [container.add_stream("pcm_f32le", rate, layout="mono") for rate in sample_rates]
        for stream, title in zip(streams, waveforms_by_title, strict=True):
            stream.metadata["title"] = title
        for stream, waveform in zip(streams, waveforms_by_title.values(), strict=True):
            frame = av.AudioFrame.from_ndarray(np.float32(waveform)[None], "flt", "mono")
            frame.sample_rate, frame.pts = stream.rate, 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
    return path
