"""The metadata of LAV-DF and AV-Deepfake1M: a JSON list with one entry per clip."""

from collections.abc import Iterator
from typing import Any

from deepfake_loc.errors import InputError
from deepfake_loc.labels.fields import parse_number, parse_seconds, parse_span
from deepfake_loc.labels.label_set import LabelSet, build_media
from deepfake_loc.labels.reading import error_location, format_json, get_text, limit_count, require_type
from deepfake_loc.timeline import SAMPLE_RATE, VIDEO_FRAME_RATE, Segment, Track

type Span = tuple[float, float]  # start and end in seconds

_TRACK_BY_MODIFY_TYPE: dict[str, Track] = {
    "audio_modified": "audio",
    "visual_modified": "visual",
    "both_modified": "both",
}


def is_entry(value: Any) -> bool:
    """Return whether the JSON `value` is an AV-Deepfake1M or LAV-DF entry."""
    return isinstance(value, dict) and ("fake_segments" in value or "fake_periods" in value)


def parse_entries(entries: list[Any]) -> Iterator[LabelSet]:
    """Yield the label set of each entry. A modified clip without spans gets the status "has_fakes"."""
    for index, entry in enumerate(entries, 1):
        with error_location(f"entry {index}"):
            require_type(entry, dict, "the entry")
            media = build_media(get_text(entry, "file"), "", parse_duration(entry))
            segments = parse_segments(entry)
            yield LabelSet(segments, media, "has_fakes" if _get_modified_track(entry) and not segments else "")


def parse_duration(entry: dict[str, Any]) -> float:
    """Return the clip's duration in seconds from `duration` or the frame counts of `entry`, or 0 if it has neither."""
    if entry.get("duration"):
        return parse_seconds(entry["duration"])
    frame_count = parse_number(entry.get("video_frames") or 0)
    sample_count = parse_number(entry.get("audio_frames") or 0)
    return parse_seconds(frame_count / VIDEO_FRAME_RATE or sample_count / SAMPLE_RATE)


def parse_spans(entry: dict[str, Any], key: str = "") -> list[Span]:
    """Return the spans in `entry[key]` in listed order. The default `key` is what the official evaluator scores."""
    key = key or ("fake_periods" if "fake_periods" in entry else "fake_segments")
    pairs = require_type(entry.get(key), list, f'"{key}"')
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise InputError(f'"{key}" must hold pairs of start and end.')
    return [parse_span(*pair) for pair in limit_count(pairs)]


def _get_modified_track(entry: dict[str, Any]) -> Track | None:
    """Return the track that LAV-DF's `modify_*` flags or AV-Deepfake1M's `modify_type` name, or None."""
    if "fake_periods" not in entry:
        return _TRACK_BY_MODIFY_TYPE.get(get_text(entry, "modify_type"))
    if entry.get("modify_video"):
        return "both" if entry.get("modify_audio") else "visual"
    return "audio" if entry.get("modify_audio") else None


def parse_segments(entry: dict[str, Any]) -> list[Segment]:
    """Return the fake segments of `entry` in time order.

    AV-Deepfake1M may fill the span list of a track that was not modified, so `modify_type` overrides that list.
    """
    modified_track = _get_modified_track(entry)
    audio_spans: set[Span] = set()
    visual_spans: set[Span] = set()
    if modified_track != "visual" and entry.get("audio_fake_segments"):
        audio_spans.update(parse_spans(entry, "audio_fake_segments"))
    if modified_track != "audio" and entry.get("visual_fake_segments"):
        visual_spans.update(parse_spans(entry, "visual_fake_segments"))

    tracks: dict[Span, Track] = dict.fromkeys(audio_spans, "audio")
    tracks |= {span: "both" if span in audio_spans else "visual" for span in visual_spans}
    track_spans = list(tracks)
    for start, end in parse_spans(entry):
        if (start, end) not in tracks and not any(other[0] < end and start < other[1] for other in track_spans):
            tracks[start, end] = modified_track or "audio"
    return [Segment(*span, track=track, origin="import") for span, track in sorted(tracks.items())]


def _get_unique_spans(label_set: LabelSet, track: Track | None = None) -> list[Span]:
    """Return the sorted distinct spans of `label_set`, or only those that affect `track`."""
    segments = (segment for segment in label_set.segments if track is None or segment.track in (track, "both"))
    return sorted({(segment.start, segment.end) for segment in segments})


def _build_common_fields(label_set: LabelSet) -> dict[str, Any]:
    """Return the keys that the entries of both data sets share."""
    return {
        "file": label_set.name,
        "original": None,
        "split": "train",
        "video_frames": round(label_set.duration * VIDEO_FRAME_RATE),
        "audio_frames": round(label_set.duration * SAMPLE_RATE),
    }


def serialize_lav_df(label_sets: list[LabelSet]) -> str:
    """Return JSON with exactly the keys of LAV-DF's loader. All modified tracks of a clip share its periods."""
    entries = []
    for label_set in label_sets:
        spans = _get_unique_spans(label_set)
        entries.append(
            {
                **_build_common_fields(label_set),
                "n_fakes": len(spans),
                "fake_periods": spans,
                "duration": label_set.duration,
                "modify_video": bool(_get_unique_spans(label_set, "visual")),
                "modify_audio": bool(_get_unique_spans(label_set, "audio")),
                "audio_channels": 1,
            }
        )
    return format_json(entries)


def serialize_av_deepfake1m(label_sets: list[LabelSet]) -> str:
    """Return JSON with exactly the keys of AV-Deepfake1M's loader."""
    entries = []
    for label_set in label_sets:
        audio_spans = _get_unique_spans(label_set, "audio")
        visual_spans = _get_unique_spans(label_set, "visual")
        modified_track = "both" if audio_spans and visual_spans else "audio" if audio_spans else "visual"
        entries.append(
            {
                **_build_common_fields(label_set),
                "modify_type": f"{modified_track}_modified" if label_set.segments else "real",
                "audio_model": None,
                "fake_segments": _get_unique_spans(label_set),
                "audio_fake_segments": audio_spans,
                "visual_fake_segments": visual_spans,
            }
        )
    return format_json(entries)
