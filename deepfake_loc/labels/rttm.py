"""RTTM as PartialSpoof uses it. Fields 2, 4, 5 and 8 are the clip, the start, the duration and the label."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, unquote

from deepfake_loc.errors import InputError
from deepfake_loc.labels.fields import TIME_DECIMALS, parse_seconds
from deepfake_loc.labels.label_set import LabelSet, build_media
from deepfake_loc.labels.reading import error_location, limit_count, read_lines
from deepfake_loc.labels.vocabulary import Label, LabelClassifier
from deepfake_loc.timeline import Segment

_EMPTY_FIELD = "<NA>"
_UNNAMED_CLIP = "unnamed"
_ATTACK_ID = re.compile(r"A\d\d", re.I)
_GENUINE_PAUSES = ("nonspeech", "nonbona")
_SPOOFED_PAUSE = re.compile(r"non(?:A\d\d|mix)", re.I)  # within an attack, or at a concatenation point
_CONTIGUITY_TOLERANCE_SECONDS = 1e-3


def read_file(path: Path, classifier: LabelClassifier) -> list[LabelSet]:
    """Read a label set for each clip. PartialSpoof's attack ids are fake, and its pauses are not.

    Two spans of one attack with only a spoofed pause between them become one segment.
    """
    segments_by_clip: dict[str, list[Segment]] = defaultdict(list)
    pause_starts: dict[tuple[str, float], float] = {}  # by clip and the pause's end
    for location, line in limit_count(read_lines(path)):
        cells = line.split()
        if cells[0].startswith((";;", "#")) or cells[0].upper() == "SPKR-INFO":
            continue
        with error_location(location):
            if not 9 <= len(cells) <= 10:
                raise InputError(f"an RTTM line has ten fields, and this one has {len(cells)}.")
            name, label = unquote(cells[1]), cells[7].replace(_EMPTY_FIELD, "")
            start = parse_seconds(cells[3])
            end = round(start + parse_seconds(cells[4]), TIME_DECIMALS)
            segments = segments_by_clip[name]
            if not classifier.look_up(label):
                if _SPOOFED_PAUSE.fullmatch(label):
                    pause_starts[name, end] = start
                    continue
                if label.lower() in _GENUINE_PAUSES:
                    continue
                if _ATTACK_ID.fullmatch(label):
                    label = f"fake: {label}"
            if segment := classifier.create_segment(start, end, [Label(label)]):
                _append_segment(segments, segment, pause_starts.get((name, start)))
    label_sets = [
        LabelSet(segments, build_media("" if name == _UNNAMED_CLIP else name))
        for name, segments in segments_by_clip.items()
    ]
    return label_sets or [LabelSet([])]


def _append_segment(segments: list[Segment], segment: Segment, pause_start: float | None) -> None:
    """Append `segment`, or extend the last one if it has the same note and ends at `pause_start`."""
    if segments and pause_start is not None:
        previous = segments[-1]
        if previous.note == segment.note and abs(previous.end - pause_start) < _CONTIGUITY_TOLERANCE_SECONDS:
            segments[-1] = replace(previous, end=max(previous.end, segment.end))
            return
    segments.append(segment)


def serialize(label_sets: list[LabelSet]) -> str:
    """Return RTTM lines for `label_sets`. A clip without segments is one `bonafide` span."""
    lines = []
    for label_set in label_sets:
        name = re.sub(r'[\s%"]', lambda match: quote(match[0]), label_set.name) or _UNNAMED_CLIP
        spans = [
            (segment.start, segment.end, "spoof" if segment.track == "audio" else f"spoof_{segment.track}")
            for segment in label_set.segments
        ]
        for start, end, label in spans or [(0, label_set.duration, "bonafide")]:
            cells = ["SPEAKER", name, "1", f"{start:.6f}", f"{end - start:.6f}", _EMPTY_FIELD, _EMPTY_FIELD, label]
            lines.append(" ".join([*cells, _EMPTY_FIELD, _EMPTY_FIELD]) + "\n")
    return "".join(lines)
