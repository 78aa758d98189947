"""The part of a media file that is to be decoded."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class MediaSelection:
    """A time range and one audio source of the file at `path`. Decoded output is timed from `start`."""

    path: Path
    start: float = 0.0  # seconds
    end: float = math.inf
    stream: int | None = None  # the index among the decodable audio streams; None for the one that plays by default
    channel: int | None = None  # the index within that stream; None for the mono mix
    includes_video: bool = True
    # Receives each decoded audio block, as its channels (channels, samples) and as its mono output (samples,).
    on_audio_block: Callable[[np.ndarray, np.ndarray], None] | None = None


type MediaInput = Path | MediaSelection


def to_selection(media: MediaInput) -> MediaSelection:
    """Return `media` as a selection. A path selects the whole file with its default audio."""
    return media if isinstance(media, MediaSelection) else MediaSelection(media)
