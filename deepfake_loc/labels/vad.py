"""PartialSpoof's `.vad` files: rows of start, end and class. Read only."""

from pathlib import Path

from deepfake_loc.errors import InputError
from deepfake_loc.labels.fields import parse_span
from deepfake_loc.labels.label_set import LabelSet, build_media
from deepfake_loc.labels.reading import error_location, limit_count, read_lines
from deepfake_loc.timeline import Segment

_FAKE, _REAL, _NON_SPEECH = "0", "1", "2"
_CONTIGUITY_TOLERANCE_SECONDS = 1e-3


def read_file(path: Path) -> list[LabelSet]:
    """Read one label set. Fake rows with only non-speech between them merge, as in the data set's frame labels."""
    segments: list[Segment] = []
    previous_end = 0.0
    extends_segment = False
    for location, line in limit_count(read_lines(path)):
        with error_location(location):
            cells = line.split()
            if len(cells) != 3 or cells[2] not in (_FAKE, _REAL, _NON_SPEECH):
                raise InputError("expected a start, an end, and 0 (fake), 1 (real) or 2 (non-speech).")
            start, end = parse_span(*cells[:2])
        if cells[2] == _REAL or abs(start - previous_end) >= _CONTIGUITY_TOLERANCE_SECONDS:
            extends_segment = False
        if cells[2] == _FAKE:
            if extends_segment:
                start = min(start, segments.pop().start)
            segments.append(Segment(start, end, origin="import"))
            extends_segment = True
        previous_end = end
    if not previous_end:
        raise InputError("the file is empty, and a .vad file covers its whole clip.")
    return [LabelSet(segments, build_media("", "", previous_end))]
