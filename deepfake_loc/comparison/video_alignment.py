"""Alignment of the query's video with the reference's: first in space, then in time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise

import cv2
import numpy as np

from deepfake_loc.analysis.compare import Piece
from deepfake_loc.comparison.buffers import VideoBuffer
from deepfake_loc.comparison.edits import TrackComparison
from deepfake_loc.comparison.frames import FrameMatcher, compute_truncated_error
from deepfake_loc.comparison.registration import (
    Registration,
    create_scaling_matrix,
    detect_keypoints,
    detect_keypoints_with_mirror,
    estimate_affine,
    extract_detail,
)
from deepfake_loc.comparison.search import (
    CANDIDATE_SPEEDS,
    OFFSET_TOLERANCE_SECONDS,
    Anchors,
    TimeScale,
    WindowSearch,
    cluster_offsets,
    decode_viterbi,
    iterate_blocks,
)
from deepfake_loc.timeline import VIDEO_FRAME_RATE

MIN_EDIT_SECONDS = 0.19  # just under five frames

_MAX_KEYFRAMES = 600
_MIN_MOTION_SIMILARITY = 0.6  # another recording in the same studio looks alike, but does not move alike
_THUMBNAIL_SIDE_PIXELS = 24
_MOTION_COMPONENT_COUNT = 32
_MOTION_CHUNK_FRAMES = 2000
_OFFSET_SWITCH_PENALTY = 2.5


@dataclass(frozen=True, eq=False)
class VideoAlignment:
    """The best position of every query frame in the reference, whether or not it matches there."""

    registration: Registration
    offsets: np.ndarray  # (frames,), in seconds
    speed: float


def align_video(
    query: VideoBuffer, reference: VideoBuffer, audio_result: TrackComparison, on_progress: Callable[[float], None]
) -> VideoAlignment | None:
    """Align `query` with `reference`, starting from the pieces of `audio_result` if it has any.

    Returns None if there are none and the motion does not match. `on_progress` receives the completed fraction.
    """
    audio_time_pairs = [
        (time, piece.original_time(time))
        for piece in audio_result.pieces
        for time in np.linspace(piece.start, piece.end, 4)[1:3]
    ]
    heartbeat = partial(on_progress, 0)
    registration = _find_registration(query, reference, audio_time_pairs, heartbeat)
    anchors = _find_motion_anchors(query, reference, registration, audio_result, heartbeat)
    speed = anchors.scale.speed
    if not audio_time_pairs:
        if anchors.similarity <= _MIN_MOTION_SIMILARITY:
            return None
        time_pairs = list(zip(anchors.times, anchors.offsets + speed * anchors.times, strict=True))
        registration = _find_registration(query, reference, time_pairs, heartbeat)
    matcher = FrameMatcher(query, reference, registration)
    offsets = _decode_offsets(matcher, anchors, audio_result.pieces, on_progress)
    _remove_false_cuts(matcher, offsets, speed, partial(on_progress, 1))
    return VideoAlignment(registration, offsets, speed)


def map_to_reference_frames(offsets: np.ndarray | float, query_frames: np.ndarray, speed: float) -> np.ndarray:
    """Return the index of the reference frame at the centre of each of `query_frames`, given `offsets` in seconds."""
    return np.floor(offsets * VIDEO_FRAME_RATE + speed * (query_frames + 0.5)).astype(int)


def _find_registration(
    query: VideoBuffer, reference: VideoBuffer, time_pairs: list[tuple[float, float]], heartbeat: Callable[[], None]
) -> Registration:
    """Register the clips by keypoints, on a few of `time_pairs` (query and reference seconds) and then on keyframes.

    If no pair of frames shows the same scene, the query is assumed to be the whole reference, rescaled.
    """
    frame_pairs = [
        (int(query_time * VIDEO_FRAME_RATE), int(reference_time * VIDEO_FRAME_RATE))
        for query_time, reference_time in time_pairs[:: len(time_pairs) // 4 + 1]
    ]
    trials = [
        ([query_index], reference_index)
        for query_index, reference_index in frame_pairs
        if query_index in query and reference_index in reference
    ]
    sufficient_inliers = 15 if trials else 50
    probe_indices = [query.stored_indices[len(query.stored_indices) * sixth // 6] for sixth in (3, 1, 5)]
    keyframe_stride = max(VIDEO_FRAME_RATE, len(reference.stored_indices) // _MAX_KEYFRAMES)
    trials += [(probe_indices, reference_index) for reference_index in reference.stored_indices[::keyframe_stride]]

    get_query_keypoints = cache(lambda index: detect_keypoints_with_mirror(query.read(index)))
    best_inliers = 0
    best_matrix = create_scaling_matrix(query.size, reference.size)[:2]
    best_pair = None
    for query_indices, reference_index in trials:
        heartbeat()
        reference_keypoints = detect_keypoints(reference.read(reference_index))
        for query_index in query_indices:
            inliers, matrix = estimate_affine(get_query_keypoints(query_index), reference_keypoints)
            if matrix is not None and inliers > best_inliers:
                best_inliers, best_matrix, best_pair = inliers, matrix, (query_index, reference_index)
        if best_inliers >= sufficient_inliers:
            break
    registration = Registration.from_matrix(best_matrix, query.size, reference.size)
    return registration.refine(query.read(best_pair[0]), reference.read(best_pair[1])) if best_pair else registration


def _compute_motion(thumbnails: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the change of each of `thumbnails[indices]` from its predecessor, saturated so that no cut dominates."""
    return np.tanh((thumbnails[indices].astype(np.float32) - thumbnails[(indices - 1).clip(0)]) / 6)


def _compute_trajectory(thumbnails: np.ndarray, components: np.ndarray) -> np.ndarray:
    """Return the cumulative motion of (frames, pixels) `thumbnails`, projected on (pixels, count) `components`."""
    chunks = np.array_split(np.arange(len(thumbnails)), len(thumbnails) // _MOTION_CHUNK_FRAMES + 1)
    return np.concatenate([_compute_motion(thumbnails, indices) @ components for indices in chunks]).cumsum(0)


def _normalize_motion_windows(windows: np.ndarray) -> np.ndarray:
    """Return the two-tap differences of trajectory `windows` (windows, taps, features), with compressed magnitudes."""
    velocities = windows[:, 2:] - windows[:, :-2]
    return velocities / np.sqrt(np.linalg.norm(velocities, axis=2, keepdims=True) + 0.1)


def _find_motion_anchors(
    query: VideoBuffer,
    reference: VideoBuffer,
    registration: Registration,
    audio_result: TrackComparison,
    heartbeat: Callable[[], None],
) -> Anchors:
    """Locate windows of `query` in `reference` by their motion, since a talking head looks alike at all times.

    The speed is that of `audio_result` if it has pieces, and is otherwise searched for.
    """
    left, top, width, height = cv2.boundingRect(registration.valid_mask.astype(np.uint8))

    def create_thumbnails(video: VideoBuffer, warp: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        thumbnails = np.zeros((video.frame_count, _THUMBNAIL_SIDE_PIXELS**2), np.uint8)
        size = _THUMBNAIL_SIDE_PIXELS, _THUMBNAIL_SIDE_PIXELS
        for index in video.stored_indices if width and height else ():
            heartbeat()
            image = warp(video.read(index))[top : top + height, left : left + width]
            thumbnails[index] = cv2.resize(image, size, interpolation=cv2.INTER_AREA).ravel().round()
        return thumbnails

    query_thumbnails = create_thumbnails(query, registration.warp_query)
    reference_thumbnails = create_thumbnails(reference, registration.warp_reference)
    sample_stride = len(reference.stored_indices) // _MOTION_CHUNK_FRAMES + 1
    motion_sample = _compute_motion(reference_thumbnails, np.array(reference.stored_indices[::sample_stride]))
    components = np.linalg.eigh(motion_sample.T @ motion_sample)[1][:, -_MOTION_COMPONENT_COUNT:]
    query_trajectory = _compute_trajectory(query_thumbnails, components)

    def interpolate_query_trajectory(times: np.ndarray, _: TimeScale) -> np.ndarray:
        frames = np.arange(len(query_trajectory))
        return np.stack([np.interp(times * VIDEO_FRAME_RATE, frames, column) for column in query_trajectory.T], 1)

    search = WindowSearch(
        reference_features=_compute_trajectory(reference_thumbnails, components),
        frame_rate=VIDEO_FRAME_RATE,
        compute_query_features=interpolate_query_trajectory,
        normalize_windows=_normalize_motion_windows,
        query_duration=query.duration,
        heartbeat=heartbeat,
    )
    if audio_result.pieces:
        return search.find_anchors(TimeScale(audio_result.speed))
    best_scale = next(search.rank_scales([TimeScale(speed) for speed in CANDIDATE_SPEEDS]))
    anchors = search.find_anchors(best_scale).refine_speed()
    is_within_noise = abs(anchors.scale.speed - 1) < 0.01 and query.duration < 10
    return anchors.with_scale(TimeScale()) if is_within_noise else anchors


def _get_midpoint_offset(piece: Piece, speed: float) -> float:
    midpoint = (piece.start + piece.end) / 2
    return piece.original_time(midpoint) - speed * midpoint


def _decode_offsets(
    matcher: FrameMatcher, anchors: Anchors, audio_pieces: list[Piece], on_progress: Callable[[float], None]
) -> np.ndarray:
    """Return each query frame's offset: the Viterbi path through those of `audio_pieces` and `anchors`, by block."""
    query = matcher.query
    speed = anchors.scale.speed
    offsets = np.zeros(query.frame_count)
    previous_offsets: list[float] = []
    for frames, core in iterate_blocks(query.frame_count, VIDEO_FRAME_RATE):
        on_progress(frames[0] / query.frame_count)
        start, end = frames[0] / VIDEO_FRAME_RATE, frames[-1] / VIDEO_FRAME_RATE
        candidates = [
            _get_midpoint_offset(piece, speed) for piece in audio_pieces if piece.start < end and piece.end > start
        ]
        candidates += previous_offsets + anchors.get_offsets_near(start, end)
        candidates = cluster_offsets(candidates, OFFSET_TOLERANCE_SECONDS)
        candidates = candidates or [audio_pieces[0].original_start - speed * audio_pieces[0].start]
        scores = np.zeros((len(frames), len(candidates)))
        for row, index in enumerate(frames):
            if len(candidates) > 1 and index in query:
                reference_indices = map_to_reference_frames(np.array(candidates), np.array(index), speed)
                scores[row] = _score_candidate_frames(matcher, index, reference_indices)
        # A slight bias towards earlier candidates keeps a still image at the audio's offset.
        path = decode_viterbi(scores - 0.002 * np.arange(len(candidates)), _OFFSET_SWITCH_PENALTY)
        block_offsets = np.array(candidates)[path[core]]
        offsets[frames[0] :][core] = block_offsets
        previous_offsets = [float(block_offsets[-1])]
    return offsets


def _remove_false_cuts(matcher: FrameMatcher, offsets: np.ndarray, speed: float, heartbeat: Callable[[], None]) -> None:
    """Give each run of `offsets` but the longest its neighbour's offset, if that matches as well once re-registered.

    Under a fixed registration, a pan or a zoom can make another part of the reference look closer.
    """

    def compute_median_error(frames: np.ndarray, offset: float) -> float:
        heartbeat()
        errors = []
        reference_indices = map_to_reference_frames(offset, frames, speed)
        for index, reference_index in zip(frames.tolist(), reference_indices.tolist(), strict=True):
            match = index in matcher.query and matcher.clone().match_frame(index, reference_index)
            errors.append(np.mean(match.error_map**2) if match else np.inf)
        return float(np.median(errors))

    cuts = [0, *(np.flatnonzero(np.abs(np.diff(offsets)) >= MIN_EDIT_SECONDS) + 1), len(offsets)]
    runs_by_length = sorted(pairwise(cuts), key=lambda run: run[1] - run[0])
    for start, end in runs_by_length[:-1]:
        sample_frames = np.linspace(start, end - 1, 7).astype(int)[1:-1]
        current_error = compute_median_error(sample_frames, offsets[(start + end) // 2])
        for neighbour_offset in {offsets[index] for index in (start - 1, end) if 0 <= index < len(offsets)}:
            if compute_median_error(sample_frames, neighbour_offset) < 1.05 * current_error:
                offsets[start:end] = neighbour_offset
                break


def _score_candidate_frames(matcher: FrameMatcher, query_index: int, reference_indices: np.ndarray) -> np.ndarray:
    """Score each of `reference_indices` against a query frame, from -1 to 0 (best), on pixels where they differ."""
    registration = matcher.registration
    query_detail = extract_detail(registration.warp_query(matcher.query.read(query_index)))[::2, ::2]

    def get_closest_detail(reference_index: int) -> np.ndarray:
        neighbours = matcher.get_reference_neighbours(reference_index, 1)
        details = [matcher.get_reference_detail(registration, index)[::2, ::2] for index in neighbours]
        return min(
            details, key=lambda detail: compute_truncated_error(query_detail, detail).sum(), default=-query_detail
        )

    candidate_details = np.stack([get_closest_detail(index) for index in reference_indices.tolist()])
    weights = candidate_details.var(0).clip(0, 16) * registration.valid_mask[::2, ::2]
    errors = (compute_truncated_error(query_detail, candidate_details) * weights).sum((1, 2)) / (weights.sum() + 1e-6)
    costs = np.log(errors + 1)
    return (costs.min() - costs).clip(-1, 0)
