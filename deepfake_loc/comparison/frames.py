"""Pixel-level comparison of one query frame with the corresponding reference frame, and of the faces in it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from deepfake_loc.comparison.buffers import VideoBuffer
from deepfake_loc.comparison.registration import (
    Box,
    Registration,
    detect_keypoints,
    detect_keypoints_with_mirror,
    estimate_affine,
    extract_detail,
)

# The residual that re-encoding explains: some grey levels, plus a fraction of the local contrast.
_CODEC_NOISE_GREY_LEVELS = 1.2
_CODEC_NOISE_FRACTION = 0.12
_MIN_TYPICAL_ERROR = 0.4
_OUTLIER_RATIO = 2.0  # to the frame's typical error
_MAX_BLANK_STD_GREY_LEVELS = 10
_REGISTRATION_RETRY_FRAMES = 12
_MIN_TEXT_WIDTH_PIXELS = 30

# On the downsampled canvas, the band-pass filter removes most of a small face's lips and teeth.
_SMALL_FACE_PIXELS = 64  # the width on that canvas, below which a face is also scored at full resolution
_MIN_SUSPICIOUS_FACE_ERROR = 1.5  # a face with a lower error on that canvas is not scored again
_FULL_RESOLUTION_WEIGHT = 0.9  # re-encoding alone gives higher face errors at full resolution


@dataclass(frozen=True, eq=False)
class FrameMatch:
    """A query frame compared with its closest reference frame. Arrays have the shape of the canvas."""

    query_index: int
    reference_index: int
    mismatch_fraction: float  # of the detailed pixels
    error_map: np.ndarray  # the residual, as a multiple of what re-encoding explains; 0 under text
    typical_error: float  # the 70th percentile of `error_map` over the detailed pixels
    text_mask: np.ndarray  # True under an added caption or logo
    is_blank: bool  # the query frame is of one colour


class FrameMatcher:
    """Compares frames in order and updates `registration`, since the query may pan, zoom or reframe each shot."""

    def __init__(self, query: VideoBuffer, reference: VideoBuffer, registration: Registration) -> None:
        self.query = query
        self.reference = reference
        self.registration = registration
        self.get_reference_detail = lru_cache(maxsize=64)(self._compute_reference_detail)
        self._consecutive_mismatches = 0

    def clone(self) -> FrameMatcher:
        """Return a matcher that starts from the current registration and updates it independently."""
        return FrameMatcher(self.query, self.reference, self.registration)

    def _compute_reference_detail(self, registration: Registration, index: int) -> np.ndarray:
        return extract_detail(registration.warp_reference(self.reference.read(index)))

    def get_reference_neighbours(self, index: int, radius: int) -> list[int]:
        """Return the stored reference frames within `radius` of `index`, which is first clamped to the stored range."""
        stored = self.reference.stored_indices
        index = min(max(index, stored[0]), stored[-1])
        return [other for other in range(index - radius, index + radius + 1) if other in self.reference]

    def match_frame(self, query_index: int, expected_index: int) -> FrameMatch | None:
        """Compare a query frame with the closest reference frame within 2 of `expected_index`, or return None if none.

        After a poor match the frames are registered again, and a clearly better registration is kept.
        """
        candidates = self.get_reference_neighbours(expected_index, 2)
        if not candidates:
            return None
        match = self._compare(self.registration, query_index, candidates)
        if match.typical_error < 1 or match.is_blank:
            self._consecutive_mismatches = 0
            return match
        self._consecutive_mismatches += 1
        # Registration is costly, and seldom succeeds right after it has failed.
        if self._consecutive_mismatches <= 2 or self._consecutive_mismatches % _REGISTRATION_RETRY_FRAMES == 0:
            registration = self._register_again(match)
            new_match = self._compare(registration, query_index, candidates)
            if new_match.typical_error < min(0.7 * match.typical_error, 1.5):
                self.registration = registration
                self._consecutive_mismatches = 0
                return new_match
        return match

    def _register_again(self, match: FrameMatch) -> Registration:
        """Return the registration refined on the frames of `match`, starting from keypoints if they differ much."""
        query_frame = cv2.cvtColor(self.query.read(match.query_index, colour=True), cv2.COLOR_BGR2GRAY)
        reference_frame = self.reference.read(match.reference_index)
        registration = self.registration
        if match.mismatch_fraction > 0.2:
            _, matrix = estimate_affine(detect_keypoints_with_mirror(query_frame), detect_keypoints(reference_frame))
            if matrix is not None:
                registration = replace(registration, matrix=matrix)
        return registration.refine(query_frame, reference_frame)

    def _compare(self, registration: Registration, query_index: int, candidates: list[int]) -> FrameMatch:
        """Compare a query frame, under `registration`, with the closest of the reference frames `candidates`."""
        colour_frame = self.query.read(query_index, colour=True)
        query_image = registration.warp_query(cv2.cvtColor(colour_frame, cv2.COLOR_BGR2GRAY))
        query_detail = extract_detail(query_image)

        def compute_distance(index: int) -> float:
            return compute_truncated_error(query_detail, self.get_reference_detail(registration, index))[::2, ::2].sum()

        reference_index = min(candidates, key=compute_distance)
        reference_detail = self.get_reference_detail(registration, reference_index)
        contrast = _compute_local_rms(reference_detail)
        is_detailed = registration.valid_mask & (contrast > max(1.5, np.median(contrast[::3, ::3])))
        is_edge = is_detailed & (np.abs(reference_detail) > contrast)
        gain = 1.0
        if is_edge.any():
            gain = float(np.clip(np.median(query_detail[is_edge] / reference_detail[is_edge]), 0.25, 2))
        # At another frame rate the query shows instants between reference frames, so values up to halfway are allowed.
        halfway_details = [
            (reference_detail + self.get_reference_detail(registration, index)) / 2
            for index in self.get_reference_neighbours(reference_index, 1)
        ]
        lower, upper = gain * np.min(halfway_details, 0), gain * np.max(halfway_details, 0)
        residual = query_detail - np.clip(query_detail, lower, upper)

        residual_rms = _compute_local_rms(residual)
        error_map = residual_rms / (_CODEC_NOISE_GREY_LEVELS + _CODEC_NOISE_FRACTION * gain * contrast)
        stroke_mask = _detect_text_strokes(registration, colour_frame, residual)
        text_mask = _expand_strokes_to_text_lines(stroke_mask, error_map) & registration.valid_mask
        is_visible = registration.valid_mask & ~text_mask
        error_map *= is_visible
        is_scored = is_visible & (is_detailed | (residual_rms > 3))
        if is_scored.sum() < 0.02 * registration.valid_mask.sum() + 1:
            mismatch_fraction = float(text_mask.mean() > 0.5)
            typical_error = 0.0
        else:
            mismatch_fraction = float(np.mean(residual_rms[is_scored] > 0.5 * gain * contrast[is_scored] + 0.5))
            typical_error = float(np.quantile(error_map[is_scored], 0.7))
        is_blank = bool(query_image.std() < _MAX_BLANK_STD_GREY_LEVELS)
        return FrameMatch(
            query_index, reference_index, mismatch_fraction, error_map, typical_error, text_mask, is_blank
        )

    def score_faces(self, match: FrameMatch, face_boxes: Sequence[Box]) -> tuple[float, float]:
        """Return the highest face error in the latest `match`: on its canvas, and at either resolution.

        `face_boxes` are left, top, width and height in fractions of the reference. Only a small face that differs on
        the canvas is also scored at full resolution. Both errors are NaN if no face is visible.
        """
        canvas_errors, full_resolution_errors = [math.nan], []
        full_resolution_match = None
        for box in face_boxes:
            canvas_box = self.registration.project_box(box)
            error = _compute_face_error(match, canvas_box)
            canvas_errors.append(error)
            left, _, right, _ = canvas_box
            if right - left < _SMALL_FACE_PIXELS and error >= _MIN_SUSPICIOUS_FACE_ERROR:
                registration = self.registration.full_resolution
                if full_resolution_match is None:
                    full_resolution_match = self._compare(registration, match.query_index, [match.reference_index])
                error = _compute_face_error(full_resolution_match, registration.project_box(box))
                full_resolution_errors.append(_FULL_RESOLUTION_WEIGHT * error)
        return float(np.fmax.reduce(canvas_errors)), float(np.fmax.reduce(canvas_errors + full_resolution_errors))


def _detect_text_strokes(registration: Registration, colour_frame: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """Return a canvas mask of thin white, saturated or black marks in `colour_frame` that `residual` shows are new."""
    _, saturation, value = cv2.split(cv2.cvtColor(colour_frame, cv2.COLOR_BGR2HSV))
    is_white = (value >= 225) & (saturation <= 30)
    is_vivid = (value >= 210) & (saturation >= 150)
    # Letters consist of vertical strokes, unlike a row of teeth or the gap between the lips.
    is_light = (is_white | is_vivid) & (cv2.morphologyEx(value, cv2.MORPH_TOPHAT, np.ones((1, 15), np.uint8)) > 50)
    is_dark = (value <= 30) & (cv2.morphologyEx(value, cv2.MORPH_BLACKHAT, np.ones((1, 5), np.uint8)) > 80)
    is_light, is_dark = (registration.warp_query(mask.astype(np.uint8) * 255) > 60 for mask in (is_light, is_dark))
    return (is_light & (residual > 20)) | (is_dark & (residual < -15))


def _expand_strokes_to_text_lines(stroke_mask: np.ndarray, error_map: np.ndarray) -> np.ndarray:
    """Return a mask of one rectangle per line of strokes, grown over adjacent rows that `error_map` shows to differ.

    Those rows are the text's outline or background box.
    """
    text_mask = np.zeros_like(stroke_mask)
    line_mask = cv2.dilate(stroke_mask.astype(np.uint8), np.ones((3, 21), np.uint8))
    for left, top, width, height, _ in cv2.connectedComponentsWithStats(line_mask)[2][1:]:
        if width < _MIN_TEXT_WIDTH_PIXELS:
            continue
        row_errors = np.median(error_map[:, left : left + width], axis=1)
        row_differs = row_errors > max(1, 2 * np.median(error_map[::3, ::3]))
        row_is_near = np.abs(np.arange(len(error_map)) - top - height / 2) < height + 10
        rows = np.flatnonzero(row_differs & row_is_near)
        first_row, end_row = rows.min(initial=top - 3) - 2, rows.max(initial=top + height + 2) + 3
        text_mask[max(0, first_row) : end_row, max(0, left - 6) : left + width + 6] = True
    return text_mask


def compute_truncated_error(query_detail: np.ndarray, reference_detail: np.ndarray) -> np.ndarray:
    """Return the squared difference per pixel, capped at 8 grey levels so that a caption cannot dominate a sum."""
    return np.minimum((query_detail - reference_detail) ** 2, 8**2)


def _compute_local_rms(image: np.ndarray) -> np.ndarray:
    """Return the root mean square of `image` over the 7 x 7 window around each pixel."""
    return np.sqrt(cv2.blur(image * image, (7, 7)).clip(0))


def _compute_face_error(match: FrameMatch, box: Box) -> float:
    """Return the error of the worst mouth-sized patch of a face, relative to the frame's typical error.

    `box` is left, top, right and bottom on the canvas of `match`. Re-encoding alone gives 1 to about 2.5. The result
    is NaN if the mouth is outside the frame or under text.
    """
    left, top, right, _ = box
    side = right - left

    def get_slice(origin: float, start_fraction: float, end_fraction: float) -> slice:
        return slice(max(0, round(origin + start_fraction * side)), max(0, round(origin + end_fraction * side)))

    mouth_text_mask = match.text_mask[get_slice(top, 0.7, 0.9), get_slice(left, 0.3, 0.7)]
    if not mouth_text_mask.size or mouth_text_mask.mean() > 0.5:
        return math.nan
    rows, columns = get_slice(top, 0.15, 1.05), get_slice(left, 0.15, 0.85)
    background_errors = match.error_map.copy()
    background_errors[rows, columns] = 0
    background_error = float(np.quantile(background_errors[::2, ::2], 0.95))
    typical_error = max(_MIN_TYPICAL_ERROR, min(match.typical_error, background_error))

    # A flat region that is nearly as wide as the face, or wider, is a caption or a banner.
    errors = match.error_map[rows].copy()
    outlier_mask = (errors > 2 * _OUTLIER_RATIO * typical_error).astype(np.uint8)
    outlier_mask = cv2.morphologyEx(outlier_mask, cv2.MORPH_CLOSE, np.ones((3, 11), np.uint8)).astype(np.uint8)
    for x, y, width, height, _ in cv2.connectedComponentsWithStats(outlier_mask)[2][1:]:
        if width > 0.8 * side and width > 2 * height:
            errors[max(0, y - 4) : y + height + 4, max(0, x - 4) : x + width + 4] = 0
    patch_errors = cv2.blur(errors, (max(3, round(0.25 * side)), max(3, round(0.12 * side))))
    return max(1, float(patch_errors[:, columns].max() / typical_error))


def has_overlay(match: FrameMatch) -> bool:
    """Return whether text, or anything else that differs strongly, covers part of the frame of `match`."""
    is_outlier = match.error_map > 3 * _OUTLIER_RATIO * max(_MIN_TYPICAL_ERROR, match.typical_error)
    return bool(match.text_mask.any() or np.mean(is_outlier) > 0.002)
