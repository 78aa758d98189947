"""The result of each track: the video, each audio source, and the audio sources combined."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from deepfake_loc.analysis.calibration import Calibration
from deepfake_loc.analysis.outputs import TrackOutputs
from deepfake_loc.analysis.passage import crop_segments
from deepfake_loc.analysis.postprocessing import TrackDetections, postprocess_track
from deepfake_loc.analysis.sources import AudioSource, rank_gap_reason
from deepfake_loc.timeline import Curve, Passage, Segment, SourceReport, Track, TrackReport, Verdict

NO_CALIBRATION = Calibration({}, {}, {})  # for a track that the checkpoint does not cover; it is given no outputs
_NOT_CALIBRATED_REASON = "These weights were not calibrated for it."


@dataclass(frozen=True)
class TrackResult:
    """The postprocessed outputs of the video, or of one audio source."""

    findings: list[Segment]
    other_proposals: list[Segment]
    score_curves: dict[int | None, Curve]  # by face id, or under None for audio
    report: TrackReport
    is_long: bool


def build_track_result(
    track: Track,
    source: AudioSource,
    calibration: Calibration | None,
    degradations: Collection[str],
    bounds: Passage,
    duration: float,
    source_count: int = 1,
) -> TrackResult:
    """Postprocess `track` of the outputs of `source`, which last up to `duration` seconds, within `bounds`.

    The threshold is stricter for `degradations`, and for each of `source_count` examined audio sources. Without a
    `calibration`, the track is not examined.
    """
    outputs = source.outputs
    outputs_by_face = outputs.get_examined_outputs(track) if outputs and calibration else {}
    calibration = calibration or NO_CALIBRATION
    if degradations:
        calibration = calibration.adjust_for_degradation()
    input_seconds = sum(float(each.examined_mask.sum()) / each.frame_rate for each in outputs_by_face.values())
    shared_calibration = share_false_alarm_rate(calibration, input_seconds, source_count)
    detections = postprocess_track(outputs_by_face, shared_calibration, track, duration)
    findings, other_proposals = (
        [replace(segment, source=source.name) for segment in crop_segments(segments, bounds)]
        for segments in (detections.findings, detections.other_proposals)
    )
    score_curves = _make_score_curves(outputs_by_face, detections, bounds)
    scores = compute_max_curve(score_curves.values(), duration)
    error_rates, measured_on = calibration.select_error_rates(degradations, source_count * input_seconds)
    unexamined_reason = outputs.get_unexamined_reason(track) if outputs else source.skip_reason
    report = TrackReport(
        verdict=decide_verdict(has_findings=bool(findings), was_examined=scores is not None),
        reason="" if scores else unexamined_reason or _NOT_CALIBRATED_REASON,
        examined_seconds=_count_examined_seconds(scores),
        threshold=calibration.threshold,
        error_rates=error_rates,
        measured_on=measured_on,
    )
    return TrackResult(findings, other_proposals, score_curves, report, calibration.is_long_clip(input_seconds))


def share_false_alarm_rate(calibration: Calibration, examined_seconds: float, source_count: int) -> Calibration:
    """Return `calibration` for one of `source_count` audio sources, of which `examined_seconds` were examined.

    The length penalty holds the false alarm rate constant when there are n times as many chances of one. Dividing the
    reference length adds the penalty for `source_count` times as many, so the sources' rates sum to the clip's.
    """
    if source_count <= 1 or not examined_seconds:
        return calibration
    return replace(calibration, reference_seconds=min(calibration.reference_seconds, examined_seconds) / source_count)


def decide_verdict(has_findings: bool, was_examined: bool) -> Verdict:
    if has_findings:
        return "signs_found"
    return "no_signs_found" if was_examined else "inconclusive"


def _make_score_curves(
    outputs_by_face: Mapping[int | None, TrackOutputs], detections: TrackDetections, bounds: Passage
) -> dict[int | None, Curve]:
    """Return the frame scores of `detections` within `bounds`, for each key of `outputs_by_face` that has any there."""
    curves = {}
    for face_id, outputs in outputs_by_face.items():
        curve = Curve(outputs.frame_rate, detections.frame_scores[face_id], outputs.start_seconds)
        cropped = curve.between(bounds.start, bounds.end)
        if np.isfinite(cropped.values).any():
            curves[face_id] = cropped
    return curves


def _count_examined_seconds(scores: Curve | None) -> float:
    return float(np.isfinite(scores.values).sum() / scores.rate) if scores else 0.0


def merge_source_results(results: Sequence[TrackResult], duration: float) -> TrackResult:
    """Combine the `results` of the audio sources into that of the audio track, which lasts `duration` seconds.

    Its error rates are those of the examined source with the most misses.
    """
    examined = [result for result in results if result.score_curves]
    scores = compute_max_curve((result.score_curves[None] for result in examined), duration)
    if scores is None:
        return min(results, key=lambda result: rank_gap_reason(result.report.reason))
    findings = [segment for result in examined for segment in result.findings]
    worst_report = max((result.report for result in examined), key=lambda report: report.error_rates.get("missed", 0))
    return TrackResult(
        findings=findings,
        other_proposals=[segment for result in examined for segment in result.other_proposals],
        score_curves={None: scores},
        report=replace(
            worst_report,
            verdict=decide_verdict(has_findings=bool(findings), was_examined=True),
            examined_seconds=_count_examined_seconds(scores),
        ),
        is_long=any(result.is_long for result in examined),
    )


def restore_source(segment: Segment, audio_findings: Sequence[Segment]) -> Segment:
    """Give a merged `segment` that kept its visual finding's fields the source of the closest of `audio_findings`."""
    if segment.track != "both" or segment.source:
        return segment
    return replace(segment, source=max(audio_findings, key=segment.iou).source)


def build_source_report(source: AudioSource, report: TrackReport) -> SourceReport:
    stream, channel = source.selection.stream or 0, source.selection.channel
    return SourceReport(
        source.name, stream, channel, source.title, report.verdict, report.reason, report.examined_seconds
    )


def compute_max_curve(curves: Iterable[Curve], end: float, start: float = 0) -> Curve | None:
    """Return the framewise maximum of `curves`, which share a rate, from `start` to `end` seconds.

    It is NaN where no curve has a value, and None if there are no curves.
    """
    max_curve = None
    for curve in curves:
        if max_curve is None:
            frame_count = int(np.ceil((end - start) * curve.rate - 1e-6))
            dtype = np.promote_types(curve.values.dtype, np.float16)
            max_curve = Curve(curve.rate, np.full((*curve.values.shape[:-1], frame_count), np.nan, dtype), start)
        overlap = max_curve.between(curve.start, curve.end).values
        np.fmax(overlap, curve.values[..., : overlap.shape[-1]], out=overlap)
    return max_curve
