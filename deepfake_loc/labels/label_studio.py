"""Label Studio: JSON tasks for the configuration in docs/labels.md, and its JSON, JSON-MIN and CSV exports."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import quote, unquote

from deepfake_loc.errors import InputError
from deepfake_loc.labels.fields import find_track, normalize_heading, parse_number, parse_seconds
from deepfake_loc.labels.label_set import LabelSet, build_media
from deepfake_loc.labels.native import find_labels
from deepfake_loc.labels.reading import error_location, format_json, get_text, limit_count, require_type
from deepfake_loc.labels.table import Header, find_matching_header, split_rows
from deepfake_loc.labels.vocabulary import Label, LabelClassifier, get_clip_status, is_verdict_heading
from deepfake_loc.timeline import Segment

# Label Studio refuses a local storage at its document root, so tasks point into this subdirectory.
CLIP_DIRECTORY = "clips"

_LOCAL_FILES_PREFIX = "/data/local-files/?d="
_UPLOAD_PREFIX = re.compile(r"^/data/upload/\d+/(?:[0-9a-f]{8}-)?")
_MEDIA_KEY = re.compile(r"audio|video|url|media|file|path", re.I)
_ANNOTATION_KEYS = ("annotation_id", "annotator", "lead_time")  # what the flat exports add to a task's data
_DATA_KEYS = ("clip_name", "clip_note", "reviewer", "status", "sha256", "duration")


def is_task(value: Any) -> bool:
    """Return whether the JSON `value` is a task as it is imported, or exported in the full JSON format."""
    return isinstance(value, dict) and "data" in value


def is_flat_task(value: Any) -> bool:
    """Return whether the JSON `value` is a row of a JSON-MIN export."""
    if not isinstance(value, dict) or "start" in value:
        return False
    return "annotation_id" in value or {"id", "clip_name"} <= value.keys()


def find_csv_header(text: str) -> Header | None:
    """Return the header of a CSV or TSV export in `text`, or None if it is not one."""
    return find_matching_header(text, lambda headings: is_flat_task(dict.fromkeys(map(normalize_heading, headings))))


def parse_tasks(tasks: list[Any], classifier: LabelClassifier) -> Iterator[LabelSet]:
    """Yield a label set for each annotation in `tasks`, which are in the full JSON format or in JSON-MIN."""
    for index, task in enumerate(tasks, 1):
        with error_location(f"task {index}"):
            require_type(task, dict, "the task")
            yield from _parse_task(_expand_flat_task(task) if is_flat_task(task) else task, classifier)


def parse_csv_export(text: str, classifier: LabelClassifier) -> Iterator[LabelSet]:
    """Yield a label set for each row of a CSV or TSV export, whose cells hold the regions as JSON."""
    header = find_csv_header(text)
    assert header
    headings = [normalize_heading(heading) for heading in header.headings]
    for line_number, cells in limit_count(split_rows(text, header.delimiter)):
        if line_number <= header.line_number:
            continue
        with error_location(f"line {line_number}"):
            if len(cells) != len(headings):
                raise InputError(f"the row has {len(cells)} cells, and the header has {len(headings)}.")
            row = {heading: _decode_cell(heading, cell) for heading, cell in zip(headings, cells, strict=True)}
            task = _expand_flat_task(row)
            parse_number(row.get("annotation_id") or 0, "an annotation id")
            if not _get_clip_name(task["data"]):
                raise InputError("the row names no clip.")
            yield from _parse_task(task, classifier)


def _decode_cell(heading: str, cell: str) -> Any:
    """Return the value of a CSV `cell`: None if it is empty, its JSON if it holds results, or else its text."""
    cell = cell if heading in _DATA_KEYS else cell.strip()
    if heading in _DATA_KEYS or not re.match(r'\[\s*[{"]|\{\s*"', cell):
        return cell or None
    try:
        return json.loads(cell)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the cell in the column {heading!r} is not valid JSON ({error}).") from error


def _expand_flat_task(row: dict[str, Any]) -> dict[str, Any]:
    """Convert a `row` of a JSON-MIN or CSV export to a task in the full JSON format.

    These exports do not say which region a choice or a note belongs to. Choices apply to the clip, and notes are lost.
    """
    data: dict[str, Any] = {}
    results: list[dict[str, Any]] = []
    for key, value in row.items():
        items = value if isinstance(value, list) else [value]
        if key in _DATA_KEYS:
            data[key] = value
        elif key in (*_ANNOTATION_KEYS, "note") or value is None:
            continue
        elif any(isinstance(item, dict) for item in items):
            results += [{"from_name": key, "value": item} for item in items if isinstance(item, dict)]
        elif choices := [label.text for label in find_labels({key: value})]:
            results.append({"from_name": key, "value": {"choices": choices}})
        else:
            data[key] = value
    if row.get("annotation_id") in (None, ""):
        return {"data": data}
    annotation = {"result": results, "completed_by": row.get("annotator")}
    if "lead_time" in row:
        annotation["lead_time"] = row["lead_time"]
    return {"data": data, "annotations": [annotation]}


def _parse_task(task: dict[str, Any], classifier: LabelClassifier) -> list[LabelSet]:
    """Return a label set for each annotation of `task` or, if it has none, one for its first prediction."""
    data = require_type(task.get("data"), dict, '"data"')
    exported = LabelSet(
        [],
        build_media(_get_clip_name(data), get_text(data, "sha256"), parse_seconds(data.get("duration") or 0)),
        get_text(data, "status"),
        get_text(data, "reviewer") or get_text(data, "annotator"),
        get_text(data, "clip_note") or get_text(data, "note"),
    )
    annotations = [
        annotation for annotation in _get_objects(task, "annotations") if not annotation.get("was_cancelled")
    ]
    if annotations:
        return [_parse_annotation(annotation, exported, classifier) for annotation in annotations]
    predictions = _get_objects(task, "predictions")
    segments = _parse_results(predictions[0], classifier)[0] if predictions else []
    segments = [replace(segment, origin="model") for segment in segments]
    return [replace(exported, segments=segments, status=exported.status or "not_reviewed")]


def _get_clip_name(data: dict[str, Any]) -> str:
    """Return the clip's name from a task's `data`: `clip_name`, or else the path in its media link."""
    if name := get_text(data, "clip_name"):
        return name
    keys = ["audio", "video", "url", *filter(_MEDIA_KEY.search, data)]
    keys += [key for key, value in data.items() if isinstance(value, str) and value.startswith("/data/")]
    link = next((get_text(data, key) for key in keys if isinstance(data.get(key), str) and data[key]), "")
    return _UPLOAD_PREFIX.sub("", unquote(link).removeprefix(_LOCAL_FILES_PREFIX))


def _get_objects(record: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """Return the list of objects in `record[key]`. Bare ids, which exports give for predictions, are skipped."""
    items = require_type(record.get(key) or [], list, f'"{key}"')
    objects = (item for item in limit_count(items) if key != "predictions" or type(item) is not int)
    return [require_type(item, dict, f'each of "{key}"') for item in objects]


def _parse_annotation(annotation: dict[str, Any], exported: LabelSet, classifier: LabelClassifier) -> LabelSet:
    """Return the labels in `annotation`. `exported` holds the clip, status and annotator from the task's data.

    Those apply to an annotation that was only imported: Label Studio credits it to the importing user, but gives it no
    `lead_time`. Once a person submits or updates an annotation, it decides the status and the annotator.
    """
    segments, clip_labels = _parse_results(annotation, classifier)
    if segments:  # with regions, a clip-level choice that is not about authenticity needs no mapping
        clip_labels = [label for label in clip_labels if not label.optional or classifier.look_up(label.text)]
    status = get_clip_status(classifier.classify(clip_labels), segments)

    user = annotation.get("completed_by")
    user_name = get_text(user, "email") if isinstance(user, dict) else get_text(annotation, "completed_by")
    was_submitted = bool(user_name) and annotation.get("lead_time", 0) is not None
    if was_submitted:
        status = status or ("has_fakes" if segments else "no_fake")
        return replace(exported, segments=segments, status=status, annotator=user_name)
    status = status or ("has_fakes" if segments and exported.status == "no_fake" else exported.status)
    return replace(exported, segments=segments, status=status, annotator=exported.annotator or user_name)


def _parse_results(annotation: dict[str, Any], classifier: LabelClassifier) -> tuple[list[Segment], list[Label]]:
    """Return the fake segments of an annotation or prediction, and its choices about the whole clip.

    The labels, choices and note of one region are separate results with the same id.
    """
    results_by_region: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for index, result in enumerate(_get_objects(annotation, "result"), 1):
        with error_location(f"result {index}"):
            value = require_type(result.get("value") or {}, dict, '"value"')
            if "ranges" in value or "sequence" in value:
                raise InputError("the region is counted in frames. Label on an <Audio> tag, which counts seconds.")
            is_repeated_id = "labels" in value and any(
                "labels" in other["value"] and other.get("from_name") == result.get("from_name")
                for other in results_by_region.get(get_text(result, "id"), [])
            )
            region_id = "" if is_repeated_id else get_text(result, "id")
            results_by_region[region_id or f"result {index}"].append({**result, "value": value})

    segments, clip_labels = [], []
    for region_id, results in results_by_region.items():
        with error_location(region_id if region_id.startswith("result ") else f"region {region_id}"):
            labels = [label for result in results for label in _get_result_labels(result)]
            region = next((result for result in results if result["value"].keys() & {"start", "end", "labels"}), None)
            if region is None:
                clip_labels += labels
            elif segment := _create_segment(region, results, labels, classifier):
                segments.append(segment)
    return segments, clip_labels


def _create_segment(
    region: dict[str, Any], results: list[dict[str, Any]], labels: list[Label], classifier: LabelClassifier
) -> Segment | None:
    """Return the fake segment with the times of `region` and the notes in `results`, or None if it is not fake."""
    notes = [text for result in results for text in _get_strings(result["value"], "text")]
    if not any(result["value"].keys() & {"labels", "choices"} for result in results):
        labels = [Label(note, optional=True) for note in notes]  # the text is all that describes this region
        notes = []
    track = find_track(" ".join(label.text for label in labels)) or "audio"
    segment = classifier.create_segment(region["value"].get("start"), region["value"].get("end"), labels, track)
    if segment is None:
        return None
    score = region.get("score")
    return replace(
        segment,
        id=get_text(region, "id"),
        score=None if score is None else parse_number(score, "a score"),
        note=": ".join(filter(None, [segment.note, "\n".join(notes)])),
    )


def _get_result_labels(result: dict[str, Any]) -> list[Label]:
    """Return the labels and choices of one `result`. A label such as "Segment" may leave the class to a choice."""
    control_name = get_text(result, "from_name")
    is_optional = not is_verdict_heading(control_name)
    return [
        *(Label(text, optional=True) for text in _get_strings(result["value"], "labels")),
        *(Label(text, control_name, is_optional) for text in _get_strings(result["value"], "choices")),
    ]


def _get_strings(value: dict[str, Any], key: str) -> list[str]:
    """Return the list of strings in `value[key]`, which may be absent."""
    return [require_type(text, str, f'each of "{key}"') for text in require_type(value.get(key, []), list, f'"{key}"')]


def serialize(label_sets: list[LabelSet]) -> str:
    """Return one task per label set. Unreviewed model output becomes a prediction, and the rest an annotation."""
    tasks = []
    for label_set in label_sets:
        # The flat exports overwrite the keys "annotator" and "note", so the data uses other names.
        data: dict[str, Any] = {
            "audio": _LOCAL_FILES_PREFIX + quote(f"{CLIP_DIRECTORY}/{label_set.name}" if label_set.name else ""),
            "clip_name": label_set.name,
            "status": label_set.status,
            "reviewer": label_set.annotator,
            "clip_note": label_set.note,
        }
        if label_set.media:
            data |= {"sha256": label_set.media.sha256, "duration": label_set.media.duration}
        results = []
        for index, segment in enumerate(label_set.segments):
            results += _build_results(segment, segment.id or f"r{index}")
        origins = {segment.origin for segment in label_set.segments}
        is_model_output = label_set.status in ("", "not_reviewed") and origins == {"model"}
        key = "predictions" if is_model_output or label_set.is_undecided else "annotations"
        tasks.append({"data": data, key: [{"result": results}]})
    return format_json(tasks)


def _build_results(segment: Segment, region_id: str) -> list[dict[str, Any]]:
    """Return the label result of `segment`, followed by a text result if it has a note."""
    region = {"id": region_id, "to_name": "audio"}
    times = {"start": segment.start, "end": segment.end}
    label: dict[str, Any] = {
        "from_name": "label",
        "type": "labels",
        "value": times | {"labels": [f"fake {segment.track}"]},
    }
    if segment.score is not None:
        label["score"] = segment.score
    note = {"from_name": "note", "type": "textarea", "value": times | {"text": [segment.note]}}
    return [region | label, region | note] if segment.note else [region | label]
