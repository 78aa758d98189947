"""ELAN's EAF, read and written with pympi. A media link only supplies the clip's name and is never opened."""

import mimetypes
import re
from bisect import bisect_right
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from urllib.parse import quote, unquote
from xml.parsers import expat

from pympi import Elan

from deepfake_loc.errors import InputError
from deepfake_loc.labels.fields import MS_PER_SECOND, find_track, parse_number, parse_seconds, parse_span
from deepfake_loc.labels.label_set import LabelSet, build_media
from deepfake_loc.labels.reading import check_label_count, error_location
from deepfake_loc.labels.tiers import build_tiers, create_tier_label, is_point_tier
from deepfake_loc.labels.vocabulary import (
    Classification,
    Label,
    LabelClassifier,
    is_transcript_heading,
    is_verdict_heading,
)
from deepfake_loc.timeline import Segment, Track

_INVALID_XML_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


@dataclass
class _Annotation:
    """A time-aligned annotation, with its own label and those of its dependent annotations."""

    start_ms: int | None  # None for an unaligned time slot
    end_ms: int | None
    labels: list[Label]
    tier_name: str
    track: Track
    is_span: bool  # false if it only describes its parent, or if labelled children replace it


def read_file(path: Path, classifier: LabelClassifier) -> list[LabelSet]:
    """Read an EAF file into one label set. Labels on a dependent tier apply to their parent annotation."""
    line_numbers = _find_annotation_lines(path)
    try:
        eaf = Elan.Eaf(str(path), suppress_version_warning=True)
    except (KeyError, ValueError, IndexError) as error:
        raise InputError(f"this is not an ELAN file, or a part of it is missing or damaged ({error}).") from error
    media_link = eaf.media_descriptors[0] if eaf.media_descriptors else {}
    origin_ms = parse_number(media_link.get("TIME_ORIGIN", 0), "a time origin")

    annotations = _collect_aligned_annotations(eaf)
    _attach_reference_labels(eaf, annotations)
    _attach_subdivisions(eaf, annotations, classifier)
    segments = []
    for annotation_id, annotation in annotations.items():
        with error_location(f"line {line_numbers[annotation_id]}"):
            author = eaf.tiers[annotation.tier_name][2].get("ANNOTATOR", "")
            if annotation.is_span and (segment := _create_segment(annotation, origin_ms, author, classifier)):
                segments.append(segment)
    segments.sort(key=lambda segment: segment.start)

    properties = {key: value or "" for key, value in eaf.properties}
    name = properties.get("clip") or PureWindowsPath(unquote(media_link.get("MEDIA_URL", ""))).name
    media = build_media(name, properties.get("sha256", ""), parse_seconds(properties.get("duration") or 0))
    status, annotator, note = (properties.get(key, "") for key in ("status", "annotator", "note"))
    if status in ("has_fakes", "no_fake"):  # editing annotations in ELAN does not update this property
        status = "has_fakes" if segments else "no_fake" if _has_held_annotations(properties) else status
    return [LabelSet(segments, media, status, annotator, note)]


def _has_held_annotations(properties: dict[str, str]) -> bool:
    """Return whether the header `properties` show that the file has ever held an annotation."""
    return properties.get("lastUsedAnnotationId", "") not in ("", "0", "1")


def _collect_aligned_annotations(eaf: Elan.Eaf) -> dict[str, _Annotation]:
    """Return the time-aligned annotations by id. Those on transcript tiers are not spans and have no label."""
    annotations = {}
    for tier_name, (aligned, _, attributes, _) in eaf.tiers.items():
        track = find_track(tier_name) or find_track(attributes.get("PARENT_REF", "")) or "audio"
        is_span = not is_transcript_heading(tier_name)
        for annotation_id, (start_slot, end_slot, text, _) in aligned.items():
            labels = [create_tier_label(text, tier_name, not is_verdict_heading(tier_name))] if is_span else []
            start_ms, end_ms = eaf.timeslots.get(start_slot), eaf.timeslots.get(end_slot)
            annotations[annotation_id] = _Annotation(start_ms, end_ms, labels, tier_name, track, is_span)
    return annotations


def _attach_reference_labels(eaf: Elan.Eaf, annotations: dict[str, _Annotation]) -> None:
    """Add the text of each reference annotation to the labels of its time-aligned ancestor in `annotations`."""
    parent_ids = {
        key: reference[0] for _, references, _, _ in eaf.tiers.values() for key, reference in references.items()
    }
    for tier_name, (_, references, _, _) in eaf.tiers.items():
        if is_transcript_heading(tier_name):
            continue
        is_verdict = is_verdict_heading(tier_name)
        for ancestor_id, text, _, _ in references.values():
            for _ in eaf.tiers:  # a chain of references passes each tier at most once
                if ancestor_id not in parent_ids:
                    break
                ancestor_id = parent_ids[ancestor_id]
            if ancestor := annotations.get(ancestor_id):
                ancestor.labels.append(Label(text, tier_name, optional=not is_verdict))
                ancestor.is_span |= is_verdict and bool(text.strip())


def _attach_subdivisions(eaf: Elan.Eaf, annotations: dict[str, _Annotation], classifier: LabelClassifier) -> None:
    """Resolve time-aligned dependent tiers in `annotations`.

    The annotations of a tier that says fake or real replace their parent. Those of any other tier describe it.
    """
    for tier_name, (aligned, _, attributes, _) in eaf.tiers.items():
        parent_tier = eaf.tiers.get(attributes.get("PARENT_REF"))
        if parent_tier is None or is_transcript_heading(tier_name):
            continue
        children = [annotations[key] for key in aligned]
        has_verdicts = is_verdict_heading(tier_name) or any(
            classifier.look_up(label.text) for child in children for label in child.labels
        )
        parents = sorted((annotations[key] for key in parent_tier[0]), key=lambda parent: parent.start_ms or 0)
        parent_starts_ms = [parent.start_ms or 0 for parent in parents]
        start_ms = 0
        for child in children if parents else ():
            start_ms = start_ms if child.start_ms is None else child.start_ms
            parent = parents[max(bisect_right(parent_starts_ms, start_ms) - 1, 0)]
            if has_verdicts:
                parent.is_span = False
            else:
                parent.labels += child.labels
                child.is_span = False


def _create_segment(
    annotation: _Annotation, origin_ms: float, author: str, classifier: LabelClassifier
) -> Segment | None:
    """Return the fake segment of `annotation`, shifted by `origin_ms`, or None if it is real or ignored."""
    found = classifier.classify(annotation.labels) or Classification("fake")
    if found.label_class != "fake":
        return None
    if annotation.start_ms is None or annotation.end_ms is None:
        raise InputError("the annotation's time slot is unaligned. Align it in ELAN.")
    end_ms = annotation.start_ms if is_point_tier(annotation.tier_name) else annotation.end_ms
    start, end = parse_span((annotation.start_ms + origin_ms) / MS_PER_SECOND, (end_ms + origin_ms) / MS_PER_SECOND)
    return Segment(start, end, track=found.track or annotation.track, origin="import", author=author, note=found.note)


def _find_annotation_lines(path: Path) -> dict[str, int]:
    """Return the line number of each time-aligned annotation by its id.

    This pass also refuses invalid XML, entity definitions and too many annotations before pympi reads the file.
    """
    parser = expat.ParserCreate(namespace_separator="}")
    line_numbers: dict[str, int] = {}

    def record_element(tag: str, attributes: dict[str, str]) -> None:
        if tag == "ALIGNABLE_ANNOTATION":
            line_numbers[attributes.get("ANNOTATION_ID", "")] = parser.CurrentLineNumber
            check_label_count(len(line_numbers))

    def refuse_doctype(*_: object) -> None:
        raise InputError(f"line {parser.CurrentLineNumber}: a DOCTYPE, which can define entities, is not allowed.")

    parser.StartElementHandler = record_element
    parser.StartDoctypeDeclHandler = refuse_doctype
    try:
        parser.Parse(path.read_bytes(), True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise InputError(f"line {parser.ErrorLineNumber}: this is not valid XML ({error}).") from error
    return line_numbers


def serialize(label_sets: list[LabelSet]) -> str:
    """Return the single item of `label_sets` as EAF, with a relative link to a clip in the same directory."""
    (label_set,) = label_sets
    eaf = Elan.Eaf(author=label_set.annotator)
    eaf.remove_tier("default")
    eaf.header.update(MEDIA_FILE="", TIME_UNITS="milliseconds")
    if name := PureWindowsPath(label_set.name).name:
        eaf.add_linked_file(f"file:///{quote(name)}", f"./{name}", mimetypes.guess_type(name)[0] or "unknown")
    properties = {
        "clip": label_set.name,
        "status": label_set.status,
        "annotator": label_set.annotator,
        "note": label_set.note,
    }
    if label_set.media:
        properties |= {"sha256": label_set.media.sha256, "duration": str(label_set.media.duration)}
    eaf.properties = [(key, value) for key, value in properties.items() if value]
    for tier in build_tiers(label_set.segments):
        eaf.add_tier(tier.name, ann=label_set.annotator or None)
        for interval in tier.intervals:
            eaf.add_annotation(tier.name, *interval)
    eaf.add_property("lastUsedAnnotationId", eaf.maxaid)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + _INVALID_XML_CHARACTER.sub(" ", Elan.to_string(eaf))
