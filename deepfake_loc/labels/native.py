"""The native JSON format: `format_version`, `media` and `segments` as in a result, or a list of clips under `clips`."""

from collections.abc import Iterator
from dataclasses import asdict, fields, replace
from typing import Any

from deepfake_loc.errors import InputError
from deepfake_loc.labels.fields import normalize_heading, parse_number, parse_seconds, parse_track
from deepfake_loc.labels.label_set import STATUSES, LabelSet
from deepfake_loc.labels.reading import error_location, format_json, get_text, limit_count, require_type
from deepfake_loc.labels.vocabulary import (
    Label,
    LabelClassifier,
    classify_known_label,
    get_clip_status,
    is_description_heading,
    is_transcript_heading,
    is_verdict_heading,
)
from deepfake_loc.timeline import FORMAT_VERSION, Media, Segment

_SEGMENT_KEYS = frozenset(field.name for field in fields(Segment))
_DIFFERENCE_KEYS = _SEGMENT_KEYS | {"kind", "original_start", "original_end"}  # of a comparison's segment
_STATUS_BY_VERDICT = {
    **dict.fromkeys(("signs_found", "no_signs_found", "differences_found", "no_differences_found"), ""),
    **dict.fromkeys(("inconclusive", "unrelated"), "unsure"),
}


def parse_document(document: dict[str, Any], classifier: LabelClassifier) -> Iterator[LabelSet]:
    """Yield the label set of each clip in a native label file, a result or a comparison."""
    if parse_number(document.get("format_version", FORMAT_VERSION), "a format version") > FORMAT_VERSION:
        raise InputError("this was written by a newer release of deepfake-loc.")
    if "clips" not in document:
        yield _parse_clip(document, classifier)
    for index, clip in enumerate(require_type(document.get("clips", []), list, '"clips"'), 1):
        with error_location(f"clip {index}"):
            yield _parse_clip(require_type(clip, dict, "the clip"), classifier)


def _parse_clip(clip: dict[str, Any], classifier: LabelClassifier) -> LabelSet:
    """Parse one clip's object. An inconclusive result, a passage's, or an unrelated comparison is "unsure"."""
    segments = []
    for index, record in enumerate(limit_count(require_type(clip.get("segments"), list, '"segments"')), 1):
        with error_location(f"segment {index}"):
            require_type(record, dict, "the segment")
            own_keys = _DIFFERENCE_KEYS if "original_start" in record else _SEGMENT_KEYS
            extra_fields = {key: value for key, value in record.items() if key not in own_keys}
            record = {normalize_heading(key): value for key, value in extra_fields.items()} | record
            if segment := parse_segment(record, find_labels(extra_fields), classifier):
                segments.append(segment)

    status = get_text(clip, "status")
    if (verdict := get_text(clip, "verdict")) in _STATUS_BY_VERDICT:
        status = "unsure" if clip.get("passage") else _STATUS_BY_VERDICT[verdict] or status
    elif status not in STATUSES:
        labels = find_labels({key: value for key, value in clip.items() if is_verdict_heading(key)})
        status = get_clip_status(classifier.classify([*labels, Label(status)]), segments)
    media = _parse_media(require_type(clip["media"], dict, '"media"')) if clip.get("media") else None
    return LabelSet(segments, media, status, get_text(clip, "annotator"), get_text(clip, "note"))


def _parse_media(record: dict[str, Any]) -> Media:
    """Parse a `media` object, in which every key is optional."""
    flags = {key: record.get(key) is True for key in ("has_audio", "has_video", "truncated")}
    with error_location('"media"'):
        duration = parse_seconds(record.get("duration") or 0)
        return Media(get_text(record, "name"), get_text(record, "sha256"), duration, **flags)


def find_labels(record: dict[str, Any]) -> list[Label]:
    """Return the values of the JSON object `record` that are labels, by their key or by being a known word."""
    labels = []
    for key, value in record.items():
        is_verdict = is_verdict_heading(key)
        for item in value if isinstance(value, list) else [value]:
            text = require_type("" if item is None else str(item), str, f'"{key}"')
            is_known_word = not is_transcript_heading(key) and classify_known_label(text)
            if is_verdict or is_description_heading(key) or is_known_word:
                labels.append(Label(text, key, optional=not is_verdict))
    return labels


def parse_segment(record: dict[str, Any], labels: list[Label], classifier: LabelClassifier) -> Segment | None:
    """Parse a JSON object or table row with the keys of `Segment`. Return None if its `labels` are real or ignored.

    In a hand-written record, which has no `origin`, a note such as "real" is the label if there is no other.
    """
    origin: Any = get_text(record, "origin").strip().lower()
    note = get_text(record, "note")
    if not (origin or any(label.text.strip() for label in labels)):
        note_class = classifier.look_up(note)
        if note_class and note_class.label_class != "fake":
            labels = [Label(note)]
    track = parse_track(get_text(record, "track"))
    segment = classifier.create_segment(
        record.get("start"), record.get("end"), labels, track, get_text(record, "author")
    )
    if segment is None:
        return None
    score, face = record.get("score"), record.get("face")
    return replace(
        segment,
        score=None if score in (None, "") else parse_number(score, "a score"),
        id=get_text(record, "id"),
        origin=origin if origin in ("model", "human") else "import",
        note=": ".join(filter(None, [segment.note, note])),
        face=None if face in (None, "") else int(parse_number(face, "a face id")),
        source=(get_text(record, "source") or get_text(record, "audio_source")) if origin else "",
    )


def serialize(label_sets: list[LabelSet]) -> str:
    """Return `label_sets` as native JSON: one clip at the top level, or any other number under `clips`."""
    clips = [
        {
            "media": label_set.media and asdict(label_set.media),
            "status": label_set.status,
            "annotator": label_set.annotator,
            "note": label_set.note,
            "segments": [vars(segment) for segment in label_set.segments],
        }
        for label_set in label_sets
    ]
    content = clips[0] if len(clips) == 1 else {"clips": clips}
    return format_json({"format_version": FORMAT_VERSION, **content})
