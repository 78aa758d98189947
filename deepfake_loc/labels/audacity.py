"""Audacity's label track: one line per label, with start, end and text separated by tabs."""

import re

from deepfake_loc.labels.label_set import LabelSet
from deepfake_loc.labels.reading import error_location, limit_count, split_lines
from deepfake_loc.labels.vocabulary import Label, LabelClassifier, format_label

_LABEL_LINE_START = re.compile(r'\s*"?[\d:.,]*\d"?[ \t]+"?[\d:.,]*\d"?(?:\s|$)')
_SKIPPED_LINE = re.compile(r'\s*"?(?:\\|#\s)')  # the frequency range of the previous label, or a comment
_QUOTED_TEXT = re.compile(r'"(?=.*(?:[,;]|""))(?:[^"]|"")*"')  # as a spreadsheet saves a text with punctuation


def is_label_track(text: str) -> bool:
    """Return whether `text` begins with two times separated by whitespace."""
    return _LABEL_LINE_START.match(text) is not None


def parse_text(text: str, classifier: LabelClassifier) -> list[LabelSet]:
    """Parse a label track into one label set. A line without tabs is split at spaces."""
    segments = []
    for location, line in limit_count(split_lines(text)):
        if _SKIPPED_LINE.match(line):
            continue
        separator = "\t" if "\t" in line.strip() else r"\s+"
        start, end, label, *_ = [*re.split(separator, line.strip(), maxsplit=2), "", ""]
        if start.startswith('"') or _QUOTED_TEXT.fullmatch(label):
            label = label.removeprefix('"').removesuffix('"').replace('""', '"')
        with error_location(location):
            if segment := classifier.create_segment(start, end, [Label(label)]):
                segments.append(segment)
    return [LabelSet(segments)]


def serialize(label_sets: list[LabelSet]) -> str:
    """Return the label track of the single item of `label_sets`, with each note collapsed to one line."""
    (label_set,) = label_sets
    lines = []
    for segment in label_set.segments:
        label = " ".join(format_label(segment, with_track=True).split())
        lines.append(f"{segment.start:.6f}\t{segment.end:.6f}\t{label}\n")
    return "".join(lines)
