"""A file's provenance and the model's identity, as table rows of a term and a value. None of it is a verdict."""

from collections.abc import Mapping
from typing import Any

from deepfake_loc.media.provenance import is_declaration, merge_tags
from deepfake_loc.reporting.formatting import TRACK_NAMES, format_span_list, format_timestamp

Rows = list[tuple[str, str]]

PROVENANCE_CAUTION = (
    "These are facts about the file, not verdicts. Anyone can write or strip a tag, platforms rewrite them, "
    "and calls and screen recordings have timestamp gaps by nature."
)
_STREAM_DETAIL_TEMPLATES = {
    "profile": "{profile}",
    "height": "stored as {width} \N{MULTIPLICATION SIGN} {height}",
    "frame_rate": "{frame_rate:g} frames a second",
    "sample_rate": "{sample_rate:,} Hz",
    "channels": "channels: {channels}",
    "bit_rate": "{bit_rate:,} bit/s",
}


def build_provenance_rows(provenance: Mapping[str, Any]) -> Rows:
    """List the container, streams, all tags and Content Credentials of `provenance`, from `Provenance.to_dict`.

    Its declarations are not included: they are shown beside the verdict.
    """
    streams = provenance["streams"]
    tags = merge_tags(provenance["tags"], streams)
    listed_keys = provenance["encoders"].keys() | provenance["dates"].keys()
    is_image = any(stream["kind"] == "image" for stream in streams)
    stated_length = f"stated length {format_timestamp(provenance['duration'])}" if provenance["duration"] else ""
    gap_lines = [
        f"{stream['gap_count']} in stream {stream['index']} ({stream['kind']}): {format_span_list(stream['gaps'])}"
        for stream in streams
        if stream["gap_count"]
    ]
    return [
        ("File", f"{provenance['name']}, {provenance['size']:,} bytes"),
        ("SHA-256", provenance["sha256"]),
        ("Container", _join_present(provenance["container"], stated_length)),
        *((f"{stream['kind'].capitalize()}, stream {stream['index']}", _format_stream(stream)) for stream in streams),
        ("Encoder and device tags", _format_tags(provenance["encoders"])),
        ("Dates in tags", _format_tags(provenance["dates"])),
        ("Other tags", _format_tags({key: text for key, text in tags.items() if key not in listed_keys})),
        *([] if is_image else [("Timestamp gaps", "\n".join(gap_lines) or "None found")]),
        *_build_credential_rows(provenance["credentials"]),
    ]


def get_declarations(provenance: Mapping[str, Any] | None, result: Mapping[str, Any] | None = None) -> list[str]:
    """Return the text of each claim that the content was generated, once, from a `provenance` and a `result`'s notes.

    Either may be missing, since separate jobs produce them. Records of release 0.3.0 have no declarations.
    """
    texts = [declaration["description"] for declaration in (provenance or {}).get("declarations", [])]
    return list(dict.fromkeys([*texts, *filter(is_declaration, result["notes"] if result else [])]))


def build_model_rows(result: Mapping[str, Any]) -> Rows:
    """List the version, weights and thresholds that reproduce `result`, from `Analysis.to_dict`."""
    model = result["model"]
    thresholds = [f"{TRACK_NAMES[track]} {report['threshold']:.3f}" for track, report in result["tracks"].items()]
    rows = [
        ("deepfake-loc", _join_present(model.get("version"), model.get("preset"))),
        ("Weights' SHA-256", model.get("weights_sha256", "")),
        ("Threshold", ", ".join(thresholds)),
    ]
    return [(term, value) for term, value in rows if value]


def _build_credential_rows(credentials: Mapping[str, Any]) -> Rows:
    """List the state of a file's Content Credentials (C2PA), and each claim that they make."""
    rows = [
        ("Content Credentials", credentials["meaning"]),
        ("Claimed signer", _join_present(credentials["signer"], credentials["signed_at"])),
        ("Claimed software", credentials["generator"]),
        ("Claimed actions", "\n".join(_join_present(*action.values()) for action in credentials["actions"])),
        ("Claimed ingredients", "\n".join(credentials["ingredients"])),
        ("Validator's remarks", "\n".join(credentials["problems"])),
    ]
    return [(term, value) for term, value in rows if value]


def _format_stream(stream: Mapping[str, Any]) -> str:
    """Describe one `stream` of a provenance record in a line: its codec, known details and start time."""
    details = {"width": 0} | stream["details"]
    parts = [template.format_map(details) for key, template in _STREAM_DETAIL_TEMPLATES.items() if key in details]
    start_text = f"starts at {format_timestamp(stream['start'])}" if stream["start"] else ""
    return _join_present(stream["codec"], *parts, start_text)


def _format_tags(tags: Mapping[str, str]) -> str:
    return "\n".join(f"{key} = {text}" for key, text in tags.items()) or "None"


def _join_present(*parts: str | None) -> str:
    """Join the non-empty `parts` with commas."""
    return ", ".join(filter(None, parts))
