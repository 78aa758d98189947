"""ELAN's two tab-delimited text exports: one row per annotation, or one column per tier. Read only."""

import csv
import re
from collections.abc import Iterator
from itertools import dropwhile, islice

from deepfake_loc.errors import InputError
from deepfake_loc.labels.fields import MS_PER_SECOND, find_track, parse_number, parse_seconds, parse_span
from deepfake_loc.labels.label_set import LabelSet, build_media
from deepfake_loc.labels.reading import error_location, limit_count, split_lines
from deepfake_loc.labels.tiers import create_tier_label, is_point_tier
from deepfake_loc.labels.vocabulary import Label, LabelClassifier, is_transcript_heading, is_verdict_heading
from deepfake_loc.timeline import Segment

_TIME_HEADING = re.compile(r"(Begin Time|End Time|Duration) - (.+)", re.I)
_TIME_FORMATS = ("ss.msec", "hh:mm:ss.ms", "msec")
_FILE_HEADINGS = ("file", "file path")
_TIME_CELL = re.compile(r"\d[\d:.,]*(?:[eE][+-]?\d+)?")
_CLOCK_CELL = re.compile(r"\d+:\d\d:\d\d[.,]\d+")
_DECIMAL_CELL = re.compile(r"\d+[.,]\d+")
_MAX_ROWS_BEFORE_HEADER = 10
_DURATION_TOLERANCE_SECONDS = 0.002

type _Row = tuple[str, list[str]]  # a location and its cells


def _split_cells(line: str) -> list[str]:
    """Split `line` at tabs or, if a spreadsheet has saved it without any, at semicolons or commas."""
    delimiter = next((candidate for candidate in "\t;" if candidate in line), ",")
    try:
        cells = next(csv.reader([line], delimiter=delimiter))
    except csv.Error as error:
        raise InputError(f"a cell cannot be read ({error}).") from error
    return [cell.strip() for cell in cells]


def _split_rows(text: str) -> Iterator[_Row]:
    """Yield the location and the cells of each line, except empty rows and the lines that link the media files."""
    for location, line in limit_count(split_lines(text)):
        with error_location(location):
            cells = _split_cells(line)
        if any(cells) and not cells[0].startswith(("#file:", "# ")):
            yield location, cells


def _is_header(cells: list[str]) -> bool:
    """Return whether any of `cells` is a heading such as "Begin Time - ss.msec"."""
    return any(map(_TIME_HEADING.fullmatch, cells))


def has_tier_columns(text: str) -> bool:
    """Return whether one of the first rows of `text` is the header of the export with one column per tier."""
    return any(_is_header(cells) for _, cells in islice(_split_rows(text), _MAX_ROWS_BEFORE_HEADER))


def has_annotation_rows(text: str) -> bool:
    """Return whether the first row of `text` is a tier name, then at least two times, then a text."""
    _, (tier_name, *cells) = next(_split_rows(text), ("", [""]))
    return any(map(str.isalpha, tier_name)) and len(list(filter(_TIME_CELL.fullmatch, cells[:-1]))) >= 2


def parse_tier_columns(text: str, classifier: LabelClassifier) -> list[LabelSet]:
    """Parse the export with one column per tier into a label set for each file that it names, or into one."""
    (header_location, header), *body = dropwhile(lambda row: not _is_header(row[1]), _split_rows(text))
    headings = [heading.lower() for heading in header]
    time_format = next(
        (name for name in _TIME_FORMATS if {f"begin time - {name}", f"end time - {name}"} <= {*headings}), ""
    )
    if not time_format:
        raise InputError(f"{header_location}: export the begin and end times as {' or '.join(_TIME_FORMATS)}.")
    tier_names = [
        name
        for name in header
        if not (_TIME_HEADING.fullmatch(name) or name.lower() in _FILE_HEADINGS or is_transcript_heading(name))
    ]
    segments_by_clip: dict[str, list[Segment]] = {}
    for location, cells in body:
        row = dict(zip(headings, cells, strict=False))
        segments = segments_by_clip.setdefault(row.get("file", "").removesuffix(".eaf"), [])
        labels = [Label(row.get(name.lower(), ""), name, not is_verdict_heading(name)) for name in tier_names]
        labels = [label for label in labels if label.text]
        is_transcript_only = not labels and any(row[name] for name in row if is_transcript_heading(name))
        with error_location(location):
            start, end = row.get(f"begin time - {time_format}"), row.get(f"end time - {time_format}")
            if time_format == "msec":
                start_ms, end_ms = parse_number(start, "a time"), parse_number(end, "a time")
                span = parse_span(start_ms / MS_PER_SECOND, end_ms / MS_PER_SECOND)
            else:
                span = parse_span(start, end)
            if not is_transcript_only and (segment := classifier.create_segment(*span, labels)):
                segments.append(segment)
    return [LabelSet(segments, build_media(name)) for name, segments in segments_by_clip.items()] or [LabelSet([])]


def parse_annotation_rows(text: str, classifier: LabelClassifier) -> list[LabelSet]:
    """Parse rows of tier, participant, times and text. Rows with equal times label one span, as dependent tiers do."""
    spans: dict[tuple[float, float], tuple[str, list[Label]]] = {}
    for location, (tier_name, *cells) in _split_rows(text):
        if is_transcript_heading(tier_name):
            continue
        while len(cells) > 1 and not (cells[-1] or _TIME_CELL.fullmatch(cells[-2])):
            cells.pop()  # a trailing separator, as opposed to an empty text
        with error_location(location):
            start, end = _parse_row_times(cells[:-1])
        label = create_tier_label(cells[-1], tier_name, optional=not is_verdict_heading(tier_name))
        _, labels = spans.setdefault((start, start if is_point_tier(tier_name) else end), (location, []))
        labels.append(label)

    segments = []
    for (start, end), (location, labels) in spans.items():
        with error_location(location):
            if segment := classifier.create_segment(start, end, labels, find_track(labels[0].heading) or "audio"):
                segments.append(segment)
    return [LabelSet(segments)]


def _parse_row_times(cells: list[str]) -> tuple[float, float]:
    """Return (start, end) in seconds from the `cells` between a row's tier name and its text.

    These are an optional participant, then the begin time, end time and optional duration in one or more formats.
    """
    for cell in cells[1:]:
        if not _TIME_CELL.fullmatch(cell):
            raise InputError(f"{cell!r:.40} is not a time. Expected only a tier, a participant, times and one text.")
    time_cells = list(filter(_CLOCK_CELL.fullmatch, cells)) or list(filter(_DECIMAL_CELL.fullmatch, cells))
    if len(time_cells) not in (2, 3):
        raise InputError("expected a begin and an end time as hh:mm:ss.ms or ss.msec.")
    start, end = parse_span(*time_cells[:2])
    if time_cells[2:] and abs(parse_seconds(time_cells[2]) - (end - start)) > _DURATION_TOLERANCE_SECONDS:
        raise InputError(f"the duration {time_cells[2]} is not the end time minus the begin time.")
    return start, end
