"""Tables with one row per segment: CSV as this package writes it and as spreadsheets save it."""

import csv
import io
import mimetypes
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple
from unicodedata import normalize

from deepfake_loc.errors import InputError
from deepfake_loc.labels.fields import MS_PER_SECOND, TIME_DECIMALS, normalize_heading, parse_number, parse_seconds
from deepfake_loc.labels.label_set import STATUSES, LabelSet, build_media
from deepfake_loc.labels.native import parse_segment
from deepfake_loc.labels.reading import error_location, limit_count, require_type
from deepfake_loc.labels.vocabulary import (
    Label,
    LabelClassifier,
    get_clip_status,
    get_heading_polarity,
    is_boolean,
    is_description_heading,
    is_transcript_heading,
    is_verdict_heading,
)

_SEGMENT_FIELDS = ("start", "end", "track", "score", "note", "origin", "author", "id", "face")
_CLIP_FIELDS = ("file", "status", "annotator", "clip_note", "clip_duration", "sha256")
_SOURCE_FIELD = "audio_source"  # `Segment.source`; other tables use the heading "source" for a corpus or a label
_TIME_FIELDS = ("start", "end", "duration")
_FREE_TEXT_FIELDS = ("note", "clip_note")
_SYNONYMS_BY_FIELD = {
    "start": "begin onset from in tmin xmin",
    "end": "stop offset to out finish tmax xmax",
    "duration": "duration length",
    "note": "notes comment comments",
    "score": "confidence probability",
    "track": "modality",
    "file": "filename file_name clip media path",
}
_FIELD_BY_HEADING = {
    **{synonym: field for field, synonyms in _SYNONYMS_BY_FIELD.items() for synonym in synonyms.split()},
    **{field: field for field in (*_SEGMENT_FIELDS, *_CLIP_FIELDS, _SOURCE_FIELD)},
}
_HEADING_WITH_UNIT = re.compile(
    r"(?P<name>.*?)(?:_?time)?(?:_(?:in_)?(?:(?P<ms>ms|msec|milliseconds)|s|secs?|seconds))?"
)
_CLIP_HEADING = re.compile(
    r"(?:video|audio|wav|recording|utt|utterance|clip|file|media)(?:_?(?:id|name|file|path|url))*"
)
_TOTALS_ROW = re.compile(r"(?:grand |sub-?)?totals?:?", re.I)
_DELIMITERS = ",;\t|"
_MAX_LINES_BEFORE_HEADER = 50
_MAX_HEADER_LENGTH = 10_000
_MAX_RECORD_KEYS = 100
# Without a header, a first row of two times and at most one text is unambiguous.
_HEADERLESS_ROW = re.compile(
    r'\s*(?:[\d:.,]+(?P<delimiter>[;\t]) *[\d:.,]+|[\d:.]+, *[\d:.]+)(?:[,;\t] *"?[^\W\d].*|[,;\t])?$', re.M
)
# A spreadsheet would evaluate a cell that begins like this. A leading apostrophe makes it text.
_FORMULA_START = re.compile(r"'*(?:\s*[=+\-@]|[\t\r\n])")

type Row = tuple[str, list[str]]  # a location such as "line 3", and the cells


class Header(NamedTuple):
    """The headings of a table, its delimiter, and the header's line number (0 if the headings are implied)."""

    headings: list[str]
    delimiter: str
    line_number: int


@dataclass(frozen=True)
class _Column:
    """The role of one column: a `field` of a segment or clip, a label, or neither."""

    heading: str
    field: str = ""
    is_label: bool = False
    is_optional: bool = False  # see `Label`
    in_milliseconds: bool = False


def find_header(text: str) -> Header | None:
    """Return the first row of `text` that names a start and an end or duration. Title lines may precede it.

    Without such a row, return implied headings if the first row is two times and a label, and otherwise None.
    """
    if header := find_matching_header(text, has_time_headings):
        return header
    if first_row := _HEADERLESS_ROW.match(text):
        return Header(["start", "end", "label"], first_row["delimiter"] or ",", 0)
    return None


def find_matching_header(text: str, is_header: Callable[[list[str]], bool]) -> Header | None:
    """Return the first of the leading lines of `text` whose cells, under any delimiter, satisfy `is_header`."""
    for line_number, line in enumerate(islice(io.StringIO(text), _MAX_LINES_BEFORE_HEADER), 1):
        for delimiter in _DELIMITERS:
            headings = next(csv.reader([line[:_MAX_HEADER_LENGTH]], delimiter=delimiter, skipinitialspace=True), [])
            if is_header(headings):
                return Header(headings, delimiter, line_number)
    return None


def has_time_headings(headings: list[str]) -> bool:
    """Return whether `headings` name a start, and an end or a duration."""
    fields = {_parse_heading(heading).field for heading in headings}
    return "start" in fields and not fields.isdisjoint({"end", "duration"})


def split_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the cells of each row of `text` that is not empty."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line_number}: the quotes of a cell do not pair up ({error}).") from error


def parse_text(text: str, classifier: LabelClassifier) -> list[LabelSet]:
    """Parse delimited `text` into a label set for each clip and annotator."""
    header = find_header(text)
    if header is None:
        raise InputError('line 1: no row names the columns. Add a header with "start" and "end".')
    rows = []
    for line_number, cells in limit_count(split_rows(text, header.delimiter)):
        is_comment = cells[0].startswith(("# ", "```")) and not any(cells[1:])
        if line_number > header.line_number and cells != header.headings and not is_comment:
            rows.append((f"line {line_number}", cells))
    with error_location(f"line {header.line_number}"):
        columns = _assign_columns(header.headings, rows, classifier)
    return _parse_rows(columns, rows, classifier)


def parse_records(records: list[Any], classifier: LabelClassifier) -> list[LabelSet]:
    """Parse a JSON list of flat objects as a table whose headings are their keys."""
    for index, record in enumerate(limit_count(records), 1):
        require_type(record, dict, f"segment {index}")
    headings = list(dict.fromkeys(key for record in records for key in record))
    if len(headings) > _MAX_RECORD_KEYS:
        raise InputError(f"the segments have {len(headings):,} different keys, too many for one table.")
    rows = [
        (f"segment {index}", [_format_cell(record.get(heading)) for heading in headings])
        for index, record in enumerate(records, 1)
    ]
    return _parse_rows(_assign_columns(headings, rows, classifier), rows, classifier)


def _format_cell(value: Any) -> str:
    """Return a JSON value as the text of a cell. A list of one item stands for that item."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return "" if value is None else require_type(str(value), str, "a value")


def _parse_heading(heading: str) -> _Column:
    """Return the field and the unit that a `heading` such as "Start time (ms)" names."""
    match = _HEADING_WITH_UNIT.fullmatch(normalize_heading(heading))
    assert match
    return _Column(heading, _FIELD_BY_HEADING.get(match["name"], ""), in_milliseconds=bool(match["ms"]))


def _assign_columns(headings: list[str], rows: list[Row], classifier: LabelClassifier) -> list[_Column]:
    """Determine the role of each column from its heading and its values. Raise `InputError` for a repeated field."""
    values_by_column: list[set[str]] = [set() for _ in headings]
    for _, cells in rows:
        for values, cell in zip(values_by_column, cells, strict=False):
            values.add(cell.strip())
    columns = [_parse_heading(heading) for heading in headings]
    has_file_column = any(column.field == "file" for column in columns)

    for index, (column, values) in enumerate(zip(columns, values_by_column, strict=True)):
        values.discard("")
        if column.field == "status" and not {_normalize_status(value) for value in values} <= {*STATUSES}:
            columns[index] = _Column(column.heading, is_label=True, is_optional=True)
        if column.field or is_transcript_heading(column.heading):
            continue
        classes = {found.label_class for value in values if (found := classifier.look_up(value))}
        if is_verdict_heading(column.heading) or "real" in classes:
            columns[index] = replace(column, is_label=True)
        elif is_description_heading(column.heading) or classes:
            columns[index] = replace(column, is_label=True, is_optional=True)
        elif not has_file_column and _holds_clip_names(column.heading, values):
            columns[index] = replace(column, field="file")

    fields = [column.field for column in columns if column.field]
    if repeated := [field for field in fields if fields.count(field) > 1]:
        raise InputError(f"more than one column gives the {repeated[0]}. Rename the others.")
    return columns


def _holds_clip_names(heading: str, values: set[str]) -> bool:
    """Return whether a column names clips, by a `heading` such as "video" or by `values` with media suffixes."""
    is_track_flag = normalize_heading(heading) in ("audio", "video") and all(map(is_boolean, values))
    if not values or is_track_flag:
        return False
    media_types = (mimetypes.guess_file_type(value)[0] or "" for value in values)
    return bool(_CLIP_HEADING.fullmatch(normalize_heading(heading))) or all(
        media_type.startswith(("audio/", "video/")) for media_type in media_types
    )


def _normalize_status(text: str) -> str:
    """Convert a status such as "Has fakes" to "has_fakes"."""
    return "_".join(text.lower().split())


def _split_cells(columns: list[_Column], cells: list[str]) -> tuple[dict[str, str], list[Label]]:
    """Return the values of a row by field name, and its labels."""
    if any(cell.strip() for cell in cells[len(columns) :]):
        raise InputError("the row has more cells than the header. Put quotes around a cell with a comma.")
    record, labels = {}, []
    for column, cell in zip(columns, [*cells, *[""] * len(columns)], strict=False):
        cell = _unescape_formula(cell)
        if column.field:
            record[column.field] = cell if column.field in _FREE_TEXT_FIELDS else cell.strip()
        elif column.is_label and (cell.strip() or get_heading_polarity(column.heading)):
            labels.append(Label(cell.strip(), column.heading, column.is_optional))
    return record, labels


def _parse_rows(columns: list[_Column], rows: list[Row], classifier: LabelClassifier) -> list[LabelSet]:
    """Group `rows` into a label set for each clip and annotator. A row without times is about its whole clip."""
    time_parser = _TimeParser({column.field for column in columns if column.in_milliseconds})
    label_sets: dict[tuple[str, ...], LabelSet] = {}
    previous_name = ""
    for location, cells in rows:
        with error_location(location):
            record, labels = _split_cells(columns, cells)
            if not any(record.values()) and not any(label.text for label in labels):
                continue
            name, status, annotator, note, duration, sha256 = (record.get(field, "") for field in _CLIP_FIELDS)
            if _TOTALS_ROW.fullmatch(name or (labels[0].text if labels else "")):
                raise InputError("this looks like a row of totals, which is not a segment. Delete it.")
            if previous_name and not (name or sha256):
                raise InputError("the row names no file, though the rows above do. Repeat the name in every row.")
            previous_name = name

            key = normalize("NFC", name), sha256, normalize("NFKC", annotator).casefold()
            if key not in label_sets:
                media = build_media(name, sha256, parse_seconds(duration or 0))
                label_sets[key] = LabelSet([], media, _normalize_status(status), annotator, note)
            if times := time_parser.parse_times(record):
                if segment := parse_segment({**record, **times}, labels, classifier):
                    label_sets[key].segments.append(segment)
            else:
                _check_clip_row(record, labels, classifier)
    return [_update_status(label_set) for label_set in label_sets.values()] or [LabelSet([])]


def _check_clip_row(record: dict[str, str], labels: list[Label], classifier: LabelClassifier) -> None:
    """Raise `InputError` unless a row without times only lists a clip, or labels it as real."""
    has_segment_fields = any(record.get(field) for field in ("track", "score", "note"))
    if has_segment_fields or get_clip_status(classifier.classify(labels), []) == "has_fakes":
        raise InputError("the row has no start and no end.")


def _update_status(label_set: LabelSet) -> LabelSet:
    """Return `label_set` with the status "has_fakes" if a segment was added to a clip exported as "no_fake"."""
    return replace(label_set, status="has_fakes") if label_set.segments and label_set.status == "no_fake" else label_set


class _TimeParser:
    """Parses the times of one table, and refuses "1,250" if other times have a decimal point, and the reverse."""

    def __init__(self, millisecond_fields: set[str]) -> None:
        self._millisecond_fields = millisecond_fields
        self._decimal_separators: set[str] = set()
        self._ambiguous_cell = ""

    def parse_times(self, record: dict[str, str]) -> dict[str, float]:
        """Return the time fields of `record` that are not empty, in seconds. `end` defaults to start + duration."""
        times = {}
        for field in filter(record.get, _TIME_FIELDS):
            self._check_decimal_separator(record[field])
            if field in self._millisecond_fields:
                times[field] = parse_seconds(parse_number(record[field], "a time") / MS_PER_SECOND)
            else:
                times[field] = parse_seconds(record[field])
        if times.keys() == {"start", "duration"}:
            times["end"] = round(times["start"] + times["duration"], TIME_DECIMALS)
        return times

    def _check_decimal_separator(self, cell: str) -> None:
        """Record the separator of `cell`. Raise `InputError` once a separator could also mark thousands."""
        if not (decimal := re.search(r"^[^:]*([.,])\d+$", cell)):
            return
        self._decimal_separators.add(decimal[1])
        if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell):
            self._ambiguous_cell = cell
        if self._ambiguous_cell and len(self._decimal_separators) == 2:
            raise InputError(
                f"the times have both points and commas, so {self._ambiguous_cell!r} may be decimals or thousands. "
                "Write them without a thousands separator."
            )


def escape_formula(cell: object) -> object:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_START.match(cell) else cell


def _unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `escape_formula` added to `cell`."""
    return cell.removeprefix("'") if _FORMULA_START.match(cell) else cell


def serialize(label_sets: list[LabelSet]) -> str:
    """Return `label_sets` as CSV with one row per segment. A clip without segments has one row without times."""
    output = io.StringIO()
    output.write("\ufeff")  # Excel needs the byte-order mark to read UTF-8
    has_sources = any(segment.source for label_set in label_sets for segment in label_set.segments)
    output.write(",".join([*_SEGMENT_FIELDS, *_CLIP_FIELDS, *[_SOURCE_FIELD] * has_sources]) + "\r\n")
    writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC)
    for label_set in label_sets:
        duration, sha256 = (label_set.media.duration or "", label_set.media.sha256) if label_set.media else ("", "")
        clip_cells = [label_set.name, label_set.status, label_set.annotator, label_set.note, duration, sha256]
        rows = [
            [*(getattr(segment, field) for field in _SEGMENT_FIELDS), *clip_cells, *[segment.source] * has_sources]
            for segment in label_set.segments
        ]
        if not rows and any(clip_cells):
            rows = [[""] * len(_SEGMENT_FIELDS) + clip_cells + [""] * has_sources]
        writer.writerows(map(escape_formula, row) for row in rows)
    return output.getvalue()
