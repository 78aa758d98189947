"""The report: one self-contained HTML file, with its excerpts, key frames, timeline image and result beside it."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from deepfake_loc.analysis.transcript import Transcript, Word, mark_words
from deepfake_loc.media.playable import is_browser_playable
from deepfake_loc.media.selection import MediaSelection
from deepfake_loc.media.stills import extract_key_frames
from deepfake_loc.reporting import formatting
from deepfake_loc.reporting.comparison_summary import summarize_comparison
from deepfake_loc.reporting.directory import PAGE_NAME, RESULT_NAME, TIMELINE_NAME, install_report, write_page
from deepfake_loc.reporting.excerpts import ExcerptReader, get_excerpt_span, open_transcoded_span
from deepfake_loc.reporting.metadata_rows import build_model_rows
from deepfake_loc.reporting.rendering import render_page
from deepfake_loc.reporting.summary import summarize_result
from deepfake_loc.reporting.timeline_image import write_timeline_image
from deepfake_loc.store.custody import Custody
from deepfake_loc.timeline import Analysis, Curve, Segment, SourceReport

_MAX_EXCERPTS = 20  # each of the findings, the marked spans and the differences; the rest are only listed
_QUOTE_CONTEXT_SECONDS = 2.0
_MIN_SEEK_SECONDS = 15  # for an excerpt that starts earlier, the clip is transcoded from its start
_VIDEO_STILL_FRACTIONS = 0.1, 0.5, 0.9  # of a span that concerns the video


@dataclass(frozen=True)
class ReportMedia:
    """A file to cut excerpts from."""

    path: Path
    playable_path: Path | None = None  # a complete copy by `write_playable`, if one exists already


@dataclass(frozen=True)
class ReportInputs:
    """Everything that a report shows."""

    source: ReportMedia
    analysis: Analysis
    provenance: Mapping[str, Any]  # as `Provenance.to_dict` returns it
    transcript: Transcript | None = None
    corrected: Sequence[Segment] | None = None  # a person's version of the segments; None if there is none
    notes: str = ""
    original: ReportMedia | None = None
    comparison: Mapping[str, Any] | None = None  # with `original`, as `Comparison.to_dict` returns it
    custody: Custody = field(default_factory=Custody)
    passages: Sequence[Analysis] = ()  # the results of passages that were analysed by themselves, beside `analysis`


@dataclass
class _ReportItem:
    """A segment as the report shows it. `_attach_media` fills in the excerpt and the stills."""

    segment: Segment
    excerpt_stem: str
    words: list[Word] = field(default_factory=list)
    audio_source: SourceReport | None = None
    excerpt_path: Path | None = None
    excerpt_span: tuple[float, float] = (0, 0)  # in seconds
    stills: list[tuple[float, bytes]] = field(default_factory=list)  # each a time in seconds and a JPEG

    @property
    def requested_span(self) -> tuple[float, float]:
        """The excerpt's span in seconds, before it is limited to the clip's end."""
        return get_excerpt_span(self.segment.start, self.segment.end)


def write_report(inputs: ReportInputs, output_directory: Path, on_progress: Callable[[], None] = lambda: None) -> Path:
    """Write report.html and the files beside it to `output_directory`, and return the page's path.

    An earlier report on the same clip is replaced. If any other file has one of the names, this raises InputError
    and replaces nothing. `on_progress` is called often, and may raise to cancel.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=output_directory) as staging_directory:
        _write_report_files(inputs, Path(staging_directory), on_progress)
        install_report(Path(staging_directory), output_directory, inputs.analysis.media.sha256)
    return output_directory / PAGE_NAME


def _write_report_files(inputs: ReportInputs, directory: Path, on_progress: Callable[[], None]) -> None:
    """Write all of a report's files to the empty `directory`."""
    analysis = inputs.analysis
    result = analysis.to_dict()
    summary = summarize_result(result, inputs.comparison)
    words = inputs.transcript.words if inputs.transcript else []

    corrections = sorted(inputs.corrected or [], key=lambda segment: segment.start)
    corrections_by_extent = {_get_extent(segment): segment for segment in corrections}
    finding_extents = {_get_extent(segment) for segment in analysis.segments}
    marked_segments = [segment for segment in corrections if _get_extent(segment) not in finding_extents]
    edits = inputs.comparison["segments"] if inputs.comparison else []
    edit_segments = [Segment(edit["start"], edit["end"], track=edit["track"], note=edit["note"]) for edit in edits]
    original_segments = [Segment(edit["original_start"], edit["original_end"], track=edit["track"]) for edit in edits]

    findings = _build_items("finding", analysis.segments, words, analysis.sources)
    marked = _build_items("marked", marked_segments, words)
    differences = _build_items("difference", edit_segments, words)
    originals = _build_items("original", original_segments, [])
    illustrated = [*_select_strongest(findings), *marked[:_MAX_EXCERPTS], *differences[:_MAX_EXCERPTS]]
    _attach_media(illustrated, inputs.source, analysis.faces, directory, on_progress)
    if inputs.original:
        _attach_media(originals[:_MAX_EXCERPTS], inputs.original, {}, directory, on_progress)
    passages = []
    for number, passage in enumerate(inputs.passages, 1):
        items = _build_items(f"passage-{number}-finding", passage.segments, words, passage.sources)
        _attach_media(_select_strongest(items), inputs.source, passage.faces, directory, on_progress)
        passages.append((summarize_result(passage.to_dict()), items))
    write_timeline_image(directory / TIMELINE_NAME, analysis, summary, marked_segments, edit_segments)
    (directory / RESULT_NAME).write_text(json.dumps(result), encoding="utf-8")

    reviewed_findings = findings if inputs.corrected is not None else []
    html = render_page(
        "report.html",
        inputs.provenance,
        inputs.custody,
        result,
        inputs=inputs,
        media=analysis.media,
        summary=summary,
        finding_times=formatting.format_span_list(result["segments"]),
        difference_times=formatting.format_span_list(edits),
        findings=findings,
        marked=marked,
        reviews=[(item, corrections_by_extent.get(_get_extent(item.segment))) for item in reviewed_findings],
        comparison_summary=summarize_comparison(inputs.comparison) if inputs.comparison else None,
        difference_pairs=list(zip(differences, originals, strict=True)),
        passages=passages,
        key_frames=_write_key_frames(inputs, directory, on_progress) if analysis.media.has_video else [],
        words=mark_words(words, [segment for segment in analysis.segments if not segment.source]),
        timeline_path=directory / TIMELINE_NAME,
        model_rows=build_model_rows(result),
        created_at=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    )
    write_page(directory, html)


def _get_extent(segment: Segment) -> tuple[float, float, str]:
    """Return the start, end and track, by which a person's segment is matched to a finding."""
    return segment.start, segment.end, segment.track


def _build_items(
    kind: str, segments: Sequence[Segment], words: Sequence[Word], sources: Sequence[SourceReport] = ()
) -> list[_ReportItem]:
    """Return an item named `kind`-1, `kind`-2, ... for each of `segments`, with the `words` within 2 s of it.

    A segment in one of the audio `sources` gets no words: they are those of the mix, and may be another speaker's.
    """
    sources_by_name = {source.name: source for source in sources}
    items = []
    for number, segment in enumerate(segments, 1):
        start, end = segment.start - _QUOTE_CONTEXT_SECONDS, segment.end + _QUOTE_CONTEXT_SECONDS
        nearby_words = [word for word in words if start < word.end and word.start < end and not segment.source]
        marked_words = mark_words(nearby_words, [segment])
        items.append(_ReportItem(segment, f"{kind}-{number}", marked_words, sources_by_name.get(segment.source)))
    return items


def _select_strongest(findings: list[_ReportItem]) -> list[_ReportItem]:
    """Return those of `findings` that get an excerpt."""
    return sorted(findings, key=lambda item: item.segment.score or 0, reverse=True)[:_MAX_EXCERPTS]


def _write_key_frames(
    inputs: ReportInputs, directory: Path, on_progress: Callable[[], None]
) -> list[tuple[float, Path]]:
    """Write the clip's key frames to `directory`, and return the seconds and the path of each."""
    key_frames = []
    images = extract_key_frames(inputs.source.path, inputs.analysis.media.duration, on_progress)
    for number, (seconds, jpeg) in enumerate(images, 1):
        path = directory / f"key-frame-{number}.jpg"
        path.write_bytes(jpeg)
        key_frames.append((seconds, path))
    return key_frames


def _attach_media(
    items: list[_ReportItem],
    source: ReportMedia,
    faces: Mapping[int, Curve],
    directory: Path,
    on_progress: Callable[[], None],
) -> None:
    """Write an excerpt of `source` to `directory` for each of `items`, and set the item's excerpt and stills.

    A span in the video gets three stills and any other span one. `faces` holds the boxes to draw, by face id.
    """
    for reader_context, reader_items in _group_by_reader(items, source, directory, on_progress):
        with reader_context as reader:
            for item in reader_items:
                segment = item.segment
                start, end = item.requested_span
                item.excerpt_span = start, min(end, reader.end)
                item.excerpt_path = reader.write_excerpt(start, end, directory / item.excerpt_stem)
                if reader.has_video:
                    is_video_span = segment.track != "audio" and segment.end > segment.start
                    face_boxes = None if segment.face is None else faces.get(segment.face)
                    for fraction in _VIDEO_STILL_FRACTIONS if is_video_span else [0.5]:
                        seconds = segment.start + fraction * (min(segment.end, end) - segment.start)
                        item.stills.append((seconds, reader.encode_still(seconds, face_boxes)))
                on_progress()


def _group_by_reader(
    items: list[_ReportItem], source: ReportMedia, temporary_parent: Path, on_progress: Callable[[], None]
) -> Iterator[tuple[AbstractContextManager[ExcerptReader], list[_ReportItem]]]:
    """Yield readers of `source`, each with those of `items` that it covers, so that little is transcoded.

    A finding in one audio stream or channel gets a reader of that alone.
    """
    mixed_items = [item for item in items if not item.audio_source]
    for item in items:
        if audio := item.audio_source:
            selection = MediaSelection(source.path, *item.requested_span, stream=audio.stream, channel=audio.channel)
            yield open_transcoded_span(selection, temporary_parent, on_progress), [item]
    if mixed_items and source.playable_path:
        yield ExcerptReader(source.playable_path), mixed_items
        return
    late_items = [item for item in mixed_items if item.requested_span[0] > _MIN_SEEK_SECONDS]
    if early_items := [item for item in mixed_items if item.requested_span[0] <= _MIN_SEEK_SECONDS]:
        selection = MediaSelection(source.path, end=max(item.requested_span[1] for item in early_items))
        yield open_transcoded_span(selection, temporary_parent, on_progress), early_items
    may_seek = bool(late_items) and is_browser_playable(source.path)
    for item in late_items:
        selection = MediaSelection(source.path, *item.requested_span)
        yield open_transcoded_span(selection, temporary_parent, on_progress, may_seek), [item]
