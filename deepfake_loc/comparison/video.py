"""Video comparison: find the spans in which whole frames, or only faces, differ from the reference."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from deepfake_loc.analysis.compare import Change
from deepfake_loc.comparison.buffers import VideoBuffer
from deepfake_loc.comparison.edits import Alignment, TrackComparison
from deepfake_loc.comparison.frames import FrameMatcher, has_overlay
from deepfake_loc.comparison.search import decode_viterbi
from deepfake_loc.comparison.video_alignment import (
    MIN_EDIT_SECONDS,
    VideoAlignment,
    align_video,
    map_to_reference_frames,
)
from deepfake_loc.intervals import find_runs
from deepfake_loc.media.faces import track_faces
from deepfake_loc.timeline import VIDEO_FRAME_RATE, Gap

_MIN_SPAN_FRAMES = 5
_SPAN_SWITCH_PENALTY = 1.2
_FACE_ERROR_THRESHOLD = 2.3  # for a frame to extend a face edit
_MIN_MEDIAN_FACE_ERROR = 3.0  # over a span, for it to be an edit
_MIN_FULL_RESOLUTION_SPAN_FRAMES = 13  # at full resolution, re-encoding can reach that median over fewer frames
_REPLACED_FRAME_MISMATCH = 0.4  # a frame with this fraction of mismatched detail shows something else
_SAME_FOOTAGE_MISMATCH = 0.15
_MAX_LISTED_OVERLAYS = 5
_ALIGNMENT_PROGRESS = 0.3  # of the whole video comparison
_NO_FACE_REASON = "Only whole frames were compared here: no face is large enough, in view and clear of captions."


@dataclass(frozen=True, eq=False)
class _FrameMeasurements:
    """Each array has one value per query frame."""

    mismatch_fractions: np.ndarray
    canvas_face_errors: np.ndarray  # on the downsampled canvas; NaN where no face was compared
    face_errors: np.ndarray  # the higher of that and, for a small face, the error at full resolution
    is_blank: np.ndarray  # of one colour, or before the video starts
    has_overlay: np.ndarray


def compare_video(
    query: VideoBuffer, reference: VideoBuffer, audio_result: TrackComparison, on_progress: Callable[[float], None]
) -> TrackComparison:
    """Align `query` with `reference`, guided by `audio_result`, and list the edits.

    `on_progress` receives the completed fraction.
    """
    video_alignment = align_video(query, reference, audio_result, lambda done: on_progress(_ALIGNMENT_PROGRESS * done))
    if not video_alignment:
        return TrackComparison()
    offsets, speed = video_alignment.offsets, video_alignment.speed
    measurements = _measure_frames(query, reference, video_alignment, on_progress)
    mismatch_fractions, face_errors = measurements.mismatch_fractions, measurements.face_errors

    is_replaced = _decode_spans((mismatch_fractions - _REPLACED_FRAME_MISMATCH) * 5)
    # Without matching audio, only a close match shows that this is the same footage and not another recording.
    max_mismatch = _REPLACED_FRAME_MISMATCH if audio_result.pieces else _SAME_FOOTAGE_MISMATCH
    is_same = ~is_replaced & ~measurements.is_blank & (mismatch_fractions < max_mismatch)
    if is_same.sum() < min(VIDEO_FRAME_RATE, query.frame_count / 2):
        return TrackComparison()
    for start, end in find_runs(measurements.is_blank):
        if start == 0 or end == query.frame_count:  # a fade, or a video stream that starts late
            is_replaced[start:end] = False
            for errors in (measurements.canvas_face_errors, face_errors):
                errors[start:end] = np.minimum(errors[start:end], 1)
    is_face_edit = detect_face_edits(measurements.canvas_face_errors, face_errors)
    is_replaced, is_face_edit = _classify_edited_spans(is_replaced, is_face_edit, offsets)

    alignment = Alignment(
        track="visual",
        frame_rate=VIDEO_FRAME_RATE,
        offsets=np.where(is_replaced, np.nan, offsets),
        similarities=np.fmin(1 - mismatch_fractions, 1 / np.maximum(face_errors / 2, 1)),
        speed=speed,
        reference_duration=reference.duration,
        min_edit_seconds=MIN_EDIT_SECONDS,
    )
    differences = alignment.find_differences()
    for start_frame, end_frame in find_runs(is_face_edit):
        start_seconds, end_seconds = start_frame / VIDEO_FRAME_RATE, end_frame / VIDEO_FRAME_RATE
        reference_span = offsets[start_frame] + speed * start_seconds, offsets[end_frame - 1] + speed * end_seconds
        differences.append(
            alignment.create_difference(
                "replaced", start_seconds, end_seconds, *reference_span, note="Only the face differs."
            )
        )
    uncompared = [
        Gap(start / VIDEO_FRAME_RATE, end / VIDEO_FRAME_RATE, "visual", _NO_FACE_REASON)
        for start, end in _find_long_runs(np.isnan(face_errors) & ~is_replaced)
    ]
    changes = video_alignment.registration.describe_changes()
    changes += _describe_overlays(measurements.has_overlay & ~is_replaced & ~is_face_edit)
    return TrackComparison(alignment.find_pieces(), differences, changes, uncompared, speed)


def _measure_frames(
    query: VideoBuffer, reference: VideoBuffer, alignment: VideoAlignment, on_progress: Callable[[float], None]
) -> _FrameMeasurements:
    """Compare every frame of `query` with its frame of `reference` under `alignment`. Faces are found in the latter."""
    frame_count = query.frame_count
    matcher = FrameMatcher(query, reference, alignment.registration)
    expected_indices = map_to_reference_frames(alignment.offsets, np.arange(frame_count), alignment.speed).tolist()
    stored_indices = (
        (matcher.get_reference_neighbours(index, 0) or reference.stored_indices)[0] for index in expected_indices
    )
    measurements = _FrameMeasurements(
        mismatch_fractions=np.ones(frame_count),
        canvas_face_errors=np.full(frame_count, np.nan),
        face_errors=np.full(frame_count, np.nan),
        is_blank=np.array([index not in query for index in range(frame_count)]),
        has_overlay=np.zeros(frame_count, bool),
    )
    for index, tracked in enumerate(track_faces(reference.read(index, colour=True) for index in stored_indices)):
        on_progress(_ALIGNMENT_PROGRESS + (1 - _ALIGNMENT_PROGRESS) * index / frame_count)
        if index in query and (match := matcher.match_frame(index, expected_indices[index])):
            measurements.mismatch_fractions[index] = match.mismatch_fraction
            face_errors = matcher.score_faces(match, [face.box for face in tracked.faces])
            measurements.canvas_face_errors[index], measurements.face_errors[index] = face_errors
            measurements.is_blank[index] = match.is_blank
            measurements.has_overlay[index] = has_overlay(match)
    return measurements


def _decode_spans(frame_scores: np.ndarray) -> np.ndarray:
    """Return a mask of the spans over which `frame_scores`, clipped to 1 either way, stay positive for a few frames."""
    state_scores = np.stack([np.zeros_like(frame_scores), frame_scores.clip(-1, 1)], 1)
    return decode_viterbi(state_scores, _SPAN_SWITCH_PENALTY) == 1


def detect_face_edits(canvas_errors: np.ndarray, face_errors: np.ndarray) -> np.ndarray:
    """Return a mask of the frames in which a face was edited, given both errors of `FrameMatcher.score_faces` for each.

    A span that stands out only in `face_errors`, which include those at full resolution, must last half a second.
    """
    is_edited_on_canvas = _find_high_error_spans(canvas_errors, min_frames=1)
    return is_edited_on_canvas | _find_high_error_spans(face_errors, _MIN_FULL_RESOLUTION_SPAN_FRAMES)


def _find_high_error_spans(face_errors: np.ndarray, min_frames: int) -> np.ndarray:
    """Return a mask of the spans of `min_frames` or more whose median of `face_errors` re-encoding cannot explain."""
    is_edited = _decode_spans(np.log(np.nan_to_num(face_errors, nan=1) / _FACE_ERROR_THRESHOLD) * 3)
    for start, end in find_runs(is_edited):
        median_error = np.nanmedian(face_errors[start:end])
        is_edited[start:end] = end - start >= min_frames and median_error >= _MIN_MEDIAN_FACE_ERROR
    return is_edited


def _classify_edited_spans(
    is_replaced: np.ndarray, is_face_edit: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return both frame masks, with each span of their union assigned to one of them, or to neither if too short.

    Other footage of the same scene differs in little but the face. A jump in `offsets` across the span reveals it.
    """
    replaced_frames, edited_faces = np.zeros((2, len(offsets)), bool)
    for start, end in _find_long_runs(is_face_edit | is_replaced):
        has_jump = np.ptp(offsets[[max(0, start - 1), min(end, len(offsets) - 1)]]) >= MIN_EDIT_SECONDS
        if has_jump or is_replaced[start:end].mean() > 0.3:
            replaced_frames[start:end] = True
        else:
            edited_faces[start:end] = is_face_edit[start:end]
    return replaced_frames, edited_faces


def _find_long_runs(mask: np.ndarray) -> list[tuple[int, int]]:
    """Return the start and end index of each run of at least five true values in `mask`."""
    return [(start, end) for start, end in find_runs(mask) if end - start >= _MIN_SPAN_FRAMES]


def _describe_overlays(overlay_mask: np.ndarray) -> list[Change]:
    """Return one change that lists the spans of the frame mask `overlay_mask`, or nothing if it has none."""
    runs = _find_long_runs(overlay_mask)
    if not runs:
        return []
    times = ", ".join(
        f"{start / VIDEO_FRAME_RATE:.1f} to {end / VIDEO_FRAME_RATE:.1f} s"
        for start, end in runs[:_MAX_LISTED_OVERLAYS]
    )
    if len(runs) > _MAX_LISTED_OVERLAYS:
        times += " and later"
    description = (
        f"Part of the frame differs, as under a caption or a logo ({times})."
        " An object that was altered away from any face looks the same, so look at it."
    )
    return [Change("overlay", "visual", description, sum(end - start for start, end in runs) / VIDEO_FRAME_RATE)]
