"""Demonstration clips, with their true spans. The weights were trained on none of them.

Each fake regenerates a span with the same words and lip movements, so nobody is made to say anything new.
"""

from dataclasses import dataclass
from pathlib import Path

from deepfake_loc.timeline import Segment, Track

_DIRECTORY = Path(__file__).parent
_READING_CREDIT = "Sense and Sensibility, chapter 1, read for LibriVox. Public domain."
_STATEMENT_CREDIT = "The White House, President Obama's statement on Iran, 14 July 2015. Public domain."


@dataclass(frozen=True)
class Example:
    """A clip that ships with the package, with its source's credit and its ground truth."""

    path: Path
    title: str
    credit: str
    fakes: list[Segment]  # empty if the clip is genuine


def _build_example(file_name: str, title: str, credit: str, *fakes: tuple[float, float, Track]) -> Example:
    """Describe the packaged clip `file_name`. Each of `fakes` is a start and an end in seconds, and a track."""
    segments = [Segment(start, end, track=track, origin="import") for start, end, track in fakes]
    return Example(_DIRECTORY / file_name, title, credit, segments)


EXAMPLES = [
    _build_example("statement-both.mp4", "Video, voice and face regenerated", _STATEMENT_CREDIT, (5.92, 7.04, "both")),
    _build_example("statement-face.mp4", "Video, face regenerated", _STATEMENT_CREDIT, (2.4, 3.4, "visual")),
    _build_example("statement.mp4", "Video, genuine", _STATEMENT_CREDIT),
    _build_example("reading-voice.flac", "Speech, words regenerated", _READING_CREDIT, (2.3, 3.5, "audio")),
    _build_example("reading.flac", "Speech, genuine", _READING_CREDIT),
]
