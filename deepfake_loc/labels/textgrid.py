"""Praat's TextGrid, read and written with praatio."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from praatio.utilities import textgrid_io
from praatio.utilities.errors import PraatioException

from deepfake_loc.errors import InputError
from deepfake_loc.labels.fields import MS_PER_SECOND, find_track, parse_seconds
from deepfake_loc.labels.label_set import STATUSES, LabelSet, build_media
from deepfake_loc.labels.reading import check_label_count, error_location, read_text
from deepfake_loc.labels.tiers import build_tiers, create_tier_label, is_point_tier
from deepfake_loc.labels.vocabulary import LabelClassifier, is_transcript_heading

_QUOTED_TEXT = re.compile(r'"[^"]*"')
_EXPONENT_NUMBER = re.compile(r"^((?:\w+ ?= ?)?)(\d+(?:\.\d*)?e[+-]?\d{1,2})$", re.M | re.I)
_NEGATIVE_TIME = re.compile(r"^\s*(?:xmin|number) ?= ?-[0.]*[1-9]", re.M)
_DECLARED_TIER_COUNT = re.compile(r"<exists>\D*(\d{1,9})")
_DECLARED_TIER_SIZE = re.compile(r'(?<!")"(?:IntervalTier|TextTier)"\n(?:.*\n){3}\D*(\d{1,9})')
# praatio searches for "item [" and "xmin =" even inside a label, so those characters are escaped while it parses.
_ESCAPE = str.maketrans("[=\n", "\1\2\3")
_UNESCAPE = str.maketrans("\1\2\3", "[=\n")
# A TextGrid has no header fields, so each field is the name of an empty tier, which no reader can take for a fake.
_FIELD_TIER_NAME = re.compile(r"clip (status|note): (.*)", re.S)
_REVIEWED_STATUSES = ("has_fakes", "no_fake", "unsure")


def read_file(path: Path, classifier: LabelClassifier) -> list[LabelSet]:
    """Read a long or short TextGrid into one label set. Empty intervals and transcript tiers are skipped.

    Tiers named "clip status: ..." and "clip note: ..." give those fields. A segment overrides the status "no_fake".
    """
    grid = _parse_grid(read_text(path))
    segments = []
    fields = {"status": "", "note": ""}
    for tier in grid["tiers"]:
        name = tier["name"].translate(_UNESCAPE)
        if field_match := _FIELD_TIER_NAME.fullmatch(name):
            fields[field_match[1]] = field_match[2]
        if is_transcript_heading(name):
            continue
        holds_points = tier["class"] == "TextTier"
        for index, entry in enumerate(tier["entries"], 1):
            start, end, text = entry[0], entry[-2], entry[-1].translate(_UNESCAPE)
            if not (holds_points or text):
                continue
            if holds_points and grid["is_long"]:
                text = text.replace('""', '"')  # praatio unescapes quotes everywhere but here
            with error_location(f"tier {name!r}, {'point' if holds_points else 'interval'} {index}"):
                labels = [create_tier_label(text, name)]
                if segment := classifier.create_segment(start, end, labels, find_track(name) or "audio"):
                    segments.append(segment)
    segments.sort(key=lambda segment: segment.start)
    status = fields["status"]
    if status and status not in STATUSES:
        raise InputError(f"the clip status is {status!r:.60}. Expected one of {', '.join(STATUSES)}.")
    if status == "no_fake" and segments:  # adding an interval in Praat does not rename the tier
        status = "has_fakes"
    return [LabelSet(segments, build_media("", "", parse_seconds(grid["xmax"])), status, note=fields["note"])]


def _normalize_grid_text(text: str) -> str:
    """Rewrite a TextGrid into the subset that praatio parses: escaped labels, no indentation, no exponents."""
    escaped = _QUOTED_TEXT.sub(lambda match: match[0].translate(_ESCAPE), text)
    lines = [stripped for line in escaped.split("\n") if (stripped := line.strip())]
    normalized = "\n".join([*lines[:2], "", *lines[2:], ""])
    return _EXPONENT_NUMBER.sub(lambda match: match[1] + np.format_float_positional(float(match[2])), normalized)


def _parse_grid(text: str) -> dict[str, Any]:
    """Parse a TextGrid into praatio's dict, with the added key "is_long" for the long text format.

    praatio drops damaged entries and minus signs silently, so signs and declared counts are checked here.
    """
    if not re.match(r'\s*File type = "ooTextFile', text):
        raise InputError("line 1: this is not a TextGrid in Praat's text format.")
    if negative := _NEGATIVE_TIME.search(text):
        line_number = text.count("\n", 0, negative.end()) + 1
        raise InputError(f"line {line_number}: a time is negative.")
    line_count = text.rstrip().count("\n") + 1
    text = _normalize_grid_text(text)
    empty_label_count = text.count('\n""\n') + text.count('= ""\n')
    check_label_count(text.count('"\n') - empty_label_count)
    try:
        grid = textgrid_io.parseTextgridStr(text, includeEmptyIntervals=True)
    except (PraatioException, ValueError, IndexError) as error:
        raise InputError(f"the TextGrid is damaged, or truncated at line {line_count}.") from error

    tier_count = _DECLARED_TIER_COUNT.search(text)
    declared_sizes = [int(size) for size in _DECLARED_TIER_SIZE.findall(text)]
    parsed_sizes = [len(tier["entries"]) for tier in grid["tiers"]]
    if not tier_count or int(tier_count[1]) != len(declared_sizes) or declared_sizes != parsed_sizes:
        raise InputError(f"line {line_count}: the TextGrid ends without the tiers and intervals that it declares.")
    return grid | {"is_long": "item [" in text}


def serialize(label_sets: list[LabelSet]) -> str:
    """Return the single item of `label_sets` as a TextGrid in the long text format.

    An unreviewed clip gets no status, as its file is a starting point for annotation in Praat.
    """
    (label_set,) = label_sets
    extent = {"xmin": 0, "xmax": max(round(label_set.duration * MS_PER_SECOND), 1) / MS_PER_SECOND}
    grid_tiers = []
    for tier in build_tiers(label_set.segments):
        intervals = [(start / MS_PER_SECOND, end / MS_PER_SECOND, text) for start, end, text in tier.intervals]
        if is_point_tier(tier.name):
            content: dict[str, Any] = {"class": "TextTier", "entries": [(time, text) for time, _, text in intervals]}
        else:
            content = {"class": "IntervalTier", "entries": intervals}
        grid_tiers.append({"name": tier.name, **content, **extent})
    fields = {"status": label_set.status if label_set.status in _REVIEWED_STATUSES else "", "note": label_set.note}
    for key, value in fields.items():
        if value:
            grid_tiers.append({"name": f"clip {key}: {value}", "class": "IntervalTier", "entries": [], **extent})
    return textgrid_io.getTextgridAsStr({"tiers": grid_tiers, **extent}, "long_textgrid", includeBlankSpaces=True)
