"""From a track's model outputs to its findings, in four stages: propose, score, suppress and threshold."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from deepfake_loc.analysis.calibration import Calibration, apply_linear_model, sigmoid
from deepfake_loc.analysis.candidates import (
    compute_short_span_features,
    propose_long_spans,
    propose_short_spans,
)
from deepfake_loc.analysis.config import ProposeConfig, SuppressConfig
from deepfake_loc.analysis.outputs import TrackOutputs
from deepfake_loc.intervals import compute_iou
from deepfake_loc.timeline import Segment, Track

_TIME_DIGITS = 3
_SCORE_DIGITS = 6


@dataclass(frozen=True)
class Candidates:
    """The spans of one `TrackOutputs` that might be fake, long ones first."""

    spans: np.ndarray  # (N, 2), in frames
    is_long: np.ndarray  # (N,)


@dataclass(frozen=True)
class Detection:
    """A candidate after suppression, with boundaries in fractional frames."""

    start: float
    end: float
    score: float
    is_duplicate: bool


@dataclass(frozen=True)
class TrackDetections:
    """The result of postprocessing one track."""

    frame_scores: dict[int | None, np.ndarray]  # probabilities by face id, or under None for audio; NaN if unexamined
    findings: list[Segment]
    other_proposals: list[Segment]  # best first
    examined_seconds: float  # summed over the faces


def propose_candidates(
    outputs: TrackOutputs, frame_logits: np.ndarray, local_logits: np.ndarray, config: ProposeConfig
) -> Candidates:
    """Stage 1: list the long spans, from `frame_logits`, and the short spans, from the models and `local_logits`."""
    long_spans = propose_long_spans(outputs, frame_logits, config)
    spans = np.concatenate([long_spans, propose_short_spans(outputs, local_logits, config)])
    return Candidates(spans, is_long=np.arange(len(spans)) < len(long_spans))


def score_candidates(
    candidates: Candidates,
    outputs: TrackOutputs,
    frame_logits: np.ndarray,
    local_logits: np.ndarray,
    calibration: Calibration,
) -> np.ndarray:
    """Stage 2: return the logit (N,) that each of `candidates` matches a fake, before the length penalty."""
    config = calibration.postprocessing.score
    short_features = compute_short_span_features(outputs, local_logits, candidates.spans[~candidates.is_long], config)
    return np.r_[
        calibration.compute_long_span_logits(outputs, frame_logits, candidates.spans[candidates.is_long]),
        apply_linear_model(calibration.short_span_weights, short_features),
    ]


def _refine_boundary(frame_index: int, boundary_curve: np.ndarray | None, config: SuppressConfig) -> float:
    """Move the boundary before `frame_index` to the nearby centroid of the squared `boundary_curve`, if given."""
    radius = config.boundary_radius_frames
    if boundary_curve is None or not radius <= frame_index <= len(boundary_curve) - radius:
        return frame_index
    weights = boundary_curve[frame_index - radius : frame_index + radius] ** 2
    offsets = np.arange(-radius, radius) + 0.5
    return frame_index + float(weights @ offsets / (weights.sum() + config.boundary_prior_weight))


def _find_outscored_long_spans(candidates: Candidates, scores: np.ndarray, frame_count: int) -> np.ndarray:
    """Return a mask (N,) of the long `candidates` that contain the centre of a short one with a higher score."""
    best_short_scores = np.zeros(frame_count)
    is_short = ~candidates.is_long
    np.maximum.at(best_short_scores, candidates.spans[is_short].sum(1) // 2, scores[is_short])
    is_outscored = np.zeros(len(scores), bool)
    for index in np.flatnonzero(candidates.is_long):
        start, end = candidates.spans[index]
        is_outscored[index] = best_short_scores[start:end].max() > scores[index]
    return is_outscored


def suppress_duplicates(
    candidates: Candidates, scores: np.ndarray, outputs: TrackOutputs, threshold: float, config: SuppressConfig
) -> list[Detection]:
    """Stage 3: mark each candidate that better ones cover as a duplicate, decay its score, and refine all boundaries.

    Long candidates whose `scores` reach `threshold` rank first, by length, so that a long fake becomes one segment and
    not its best pieces. Long candidates below `threshold` suppress nothing. With `config.prefers_short_spans`, a long
    candidate is a duplicate if a short one in it scores higher, since a few fake words raise their whole utterance.
    """
    spans, is_long = candidates.spans, candidates.is_long
    is_outscored = _find_outscored_long_spans(candidates, scores, outputs.frame_count) & config.prefers_short_spans
    is_above_threshold = (scores >= threshold) & ~is_outscored
    priority_lengths = (spans[:, 1] - spans[:, 0]) * (is_long & is_above_threshold)
    covered_mask = np.zeros(outputs.frame_count, bool)
    decay_exponents = np.ones(outputs.frame_count)
    detections = []
    for index in np.lexsort((-scores, -priority_lengths)):
        start, end = spans[index]
        score = float(scores[index])
        is_duplicate = bool(is_outscored[index] or covered_mask[start:end].mean() > config.max_covered_fraction)
        if is_duplicate:
            score = min(score, threshold) * config.duplicate_decay ** float(decay_exponents[start:end].max())
            decay_exponents[start:end] += not is_long[index]
        else:
            covered_mask[start:end] |= is_above_threshold[index] or not is_long[index]
        refined_start = _refine_boundary(start, outputs.boundary_curve, config)
        refined_end = _refine_boundary(end, outputs.boundary_curve, config)
        detections.append(Detection(refined_start, refined_end, score, is_duplicate))
    return detections


def apply_threshold(detections: list[Detection], threshold: float) -> tuple[list[Detection], list[Detection]]:
    """Stage 4: split `detections` into the findings, which reach `threshold` and are no duplicates, and the rest."""
    findings: list[Detection] = []
    rejected: list[Detection] = []
    for detection in detections:
        is_finding = detection.score >= threshold and not detection.is_duplicate
        (findings if is_finding else rejected).append(detection)
    return findings, rejected


def _convert_to_segments(
    detections: list[Detection], outputs: TrackOutputs, track: Track, face_id: int | None, duration: float
) -> list[Segment]:
    """Convert `detections` from the frames of `outputs` to seconds, clipped to `duration`, dropping empty ones."""

    def convert_to_seconds(frame: float) -> float:
        return min(round(float(outputs.start_frame + frame) / outputs.frame_rate, _TIME_DIGITS), duration)

    segments = []
    for detection in detections:
        start, end = convert_to_seconds(detection.start), convert_to_seconds(detection.end)
        if end > start:
            segments.append(Segment(start, end, round(detection.score, _SCORE_DIGITS), track, face=face_id))
    return segments


def postprocess_track(
    outputs_by_face: Mapping[int | None, TrackOutputs], calibration: Calibration, track: Track, duration: float
) -> TrackDetections:
    """Run the four stages on `ClipOutputs.get_examined_outputs(track)`, for a clip of `duration` seconds."""
    config = calibration.postprocessing
    examined_seconds = sum(float(each.examined_mask.sum()) / each.frame_rate for each in outputs_by_face.values())
    length_penalty = calibration.compute_length_penalty(examined_seconds)
    frame_scores = {}
    finding_segments, other_segments = [], []
    for face_id, outputs in outputs_by_face.items():
        frame_logits, local_logits = calibration.compute_logits(outputs)
        candidates = propose_candidates(outputs, frame_logits, local_logits, config.propose)
        span_logits = score_candidates(candidates, outputs, frame_logits, local_logits, calibration)
        scores = sigmoid(span_logits - length_penalty)
        detections = suppress_duplicates(candidates, scores, outputs, calibration.threshold, config.suppress)
        findings, rejected = apply_threshold(detections, calibration.threshold)
        finding_segments += _convert_to_segments(findings, outputs, track, face_id, duration)
        other_segments += _convert_to_segments(rejected, outputs, track, face_id, duration)

        # A long finding comes from the frame logits, so the score curve must show them there.
        for finding in findings:
            if finding.end - finding.start > config.propose.max_short_span_seconds * outputs.frame_rate:
                frames = slice(round(finding.start), round(finding.end))
                local_logits[frames] = np.maximum(local_logits[frames], frame_logits[frames])
        frame_scores[face_id] = np.where(outputs.examined_mask, sigmoid(local_logits), np.nan).astype(np.float32)

    max_count = max(config.suppress.min_proposal_count, round(config.suppress.proposals_per_second * examined_seconds))
    return TrackDetections(frame_scores, finding_segments, sort_by_score(other_segments)[:max_count], examined_seconds)


def sort_by_score(segments: list[Segment]) -> list[Segment]:
    """Return `segments` in descending order of score."""
    return sorted(segments, key=lambda segment: -(segment.score or 0))


def merge_tracks(audio_findings: list[Segment], visual_findings: list[Segment], min_iou: float) -> list[Segment]:
    """Return the findings of both tracks in time order, with the ids m1, m2 and so on.

    An audio and a visual finding with an IoU of `min_iou` or more become one on track "both", with the boundaries and
    the score of the better one.
    """
    merged, unmatched = [], list(visual_findings)
    for audio in audio_findings:
        ious = [compute_iou((audio.start, audio.end), (visual.start, visual.end)) for visual in unmatched]
        if ious and max(ious) >= min_iou:
            visual = unmatched.pop(int(np.argmax(ious)))
            merged.append(replace(sort_by_score([audio, visual])[0], track="both", face=visual.face))
        else:
            merged.append(audio)
    ordered = sorted(merged + unmatched, key=lambda segment: (segment.start, segment.end))
    return [replace(segment, id=f"m{number}") for number, segment in enumerate(ordered, 1)]
