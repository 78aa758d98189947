"""Face detection, tracking and cropping in one pass, with a bounded lookahead.

`FaceDetector` detects faces a few times per second. Between detections, optical flow on the upper face propagates
each track. Detections only correct the slow drift of the flow, so that the crop is stable on the face.
"""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count, pairwise, takewhile
from typing import NamedTuple

import cv2
import numpy as np

from deepfake_loc.media.face_detector import (
    EYE_LANDMARKS,
    MIN_SCANNED_FACE_PIXELS,
    MOUTH_LANDMARKS,
    FaceDetection,
    FaceDetector,
    crop_square,
    is_same_face,
    load_default_detector,
    scale_image,
)

MAX_FACES = 6  # per frame; the largest are kept
MIN_FACE_PIXELS = 40
CROP_MARGIN = 1.3  # the side of a crop divided by the side of the detected box

NO_VIDEO_REASON = "There is no video."
NO_FACE_REASON = "No face that is large enough and looks towards the camera was found."
COVERED_MOUTH_REASON = "Something covers the mouth, such as a caption, a sticker or a hand."

# A scan searches the whole frame for new faces. A check searches the neighbourhood of one track.
_SCAN_SHORT_SIDE_PIXELS = 360
_SCAN_INTERVAL_FRAMES = 24
_FULL_SCAN_INTERVAL_FRAMES = 4 * _SCAN_INTERVAL_FRAMES  # only a full scan finds faces far smaller than those tracked
_PARTIAL_SCAN_SIZE_RATIO = 2.5  # any other scan goes down to the smallest tracked size divided by this
_CHECK_INTERVAL_FRAMES = 4
_UNCONFIRMED_CHECK_INTERVAL_FRAMES = 2
_MAX_BACKWARD_GAP_FRAMES = 8
_LOOKAHEAD_FRAMES = 42
_CONFIRMED_TIMEOUT_FRAMES = 28  # the longest that a track survives without a detection
_UNCONFIRMED_TIMEOUT_FRAMES = 6
_MAX_EXTRAPOLATED_FRAMES = 8  # past a track's last detection

_MAX_SCAN_CANDIDATES = 40
_MIN_DETECTION_SCORE = 0.3  # for a scan's candidate, and to continue a track
_MIN_INITIAL_SCORE = 0.85  # to start a track
_MIN_STRONG_SCORE = 0.985
_MIN_STRONG_DETECTIONS = 3  # confirm a track
_MIN_COVERED_SCORE = 0.6
_HISTORY_LENGTH = 60  # of a track's detections and checks
_MEDIAN_DETECTION_COUNT = 3
_POSITION_SIGMA_FRAMES = 16
_SIZE_SIGMA_FRAMES = 30
_LANDMARK_SIGMA_FRAMES = 3

_CUT_THUMBNAIL_SIZE = (32, 24)
_MIN_CUT_DIFFERENCE = 14  # mean absolute difference in grey levels, beyond twice that of the previous frame

# Offsets from the centre in face sizes. The lips and jaw are excluded, because they move independently of the head.
_FLOW_POINTS = np.array([(x, y) for x in (-0.22, -0.08, 0.08, 0.22) for y in (-0.2, -0.08, 0.04)], np.float32)
_MIN_FLOW_REGION_PIXELS = 16
_FLOW_WINDOW_RANGE_PIXELS = (9, 21)

_CROP_SHIFT_DOWN = 0.08  # in face sizes, to include the chin
_CROP_RESIZE_TOLERANCE = 0.1  # each change of the crop's side shifts the resampling grid, so small ones are ignored
_MIN_LEVELLED_DEGREES = 15  # a smaller tilt is not worth interpolating the crop
_ROTATION_MARGIN = 1.42  # a square of this side contains a unit square at any angle


@dataclass(frozen=True)
class Face:
    """One tracked face in one frame."""

    id: int
    box: tuple[float, float, float, float]  # left, top, width and height, as fractions of the frame
    landmarks: np.ndarray  # (5, 2), as fractions of the frame; see `FaceDetection.landmarks`
    crop: np.ndarray  # square BGR image, cut at whole pixels so that interpolation cannot modulate its sharpness
    is_mouth_covered: bool


@dataclass(frozen=True)
class FaceFrame:
    """The faces of one frame, largest first."""

    faces: list[Face]
    reason: str = ""  # why `faces` is empty
    is_crowded: bool = False  # more than MAX_FACES are visible


class _Detection(NamedTuple):
    frame_index: int
    drift_x: float  # the detected centre minus the centre that optical flow predicts
    drift_y: float
    size: float


@dataclass
class _Track:
    """The state of one face. Positions are (x, y), and all lengths are in pixels of the downscaled frame."""

    flow_centers: dict[int, np.ndarray]  # by frame index: the centre according to optical flow alone
    detections: list[_Detection] = field(default_factory=list)  # the most recent ones, in frame order
    landmark_offsets: dict[int, np.ndarray] = field(default_factory=dict)  # of `detections`: (5, 2), in face sizes
    covered_checks: list[tuple[int, bool]] = field(default_factory=list)  # (frame index, is covered), in frame order
    drift: np.ndarray = field(init=False)  # `drift` and `size` are medians of the latest detections
    size: float = field(init=False)
    strong_detection_count: int = 0
    is_active: bool = True
    id: int = 0  # this and the crop's geometry are set at the first frame in which the track is visible
    crop_side: int = 0  # in pixels of the original frame
    crop_degrees: float = 0

    def add_check(self, frame_index: int, face: FaceDetection) -> None:
        """Record the detector's result `face` for that frame. If it is a detection, update `drift` and `size`."""
        is_covered = face.covered_score >= _MIN_COVERED_SCORE
        self.covered_checks = sorted([*self.covered_checks[-_HISTORY_LENGTH:], (frame_index, is_covered)])
        if face.score < _MIN_DETECTION_SCORE:
            return
        drift_x, drift_y = face.center - self.flow_centers[frame_index]
        detection = _Detection(frame_index, drift_x, drift_y, face.size)
        self.detections = sorted([*self.detections[-_HISTORY_LENGTH:], detection])
        offsets = self.landmark_offsets | {frame_index: (face.landmarks - face.center) / face.size}
        self.landmark_offsets = {each.frame_index: offsets[each.frame_index] for each in self.detections}
        median = np.median(self.detections[-_MEDIAN_DETECTION_COUNT:], axis=0)
        self.drift, self.size = median[1:3], median[3]
        self.strong_detection_count += face.score >= _MIN_STRONG_SCORE

    def predict_box(self, frame_index: int) -> tuple[np.ndarray, float]:
        """Return (centre, size) at `frame_index` from optical flow and the latest detections."""
        return self.flow_centers[frame_index] + self.drift, self.size

    def smooth_box(self, frame_index: int) -> tuple[np.ndarray, float]:
        """Return (centre, size) at `frame_index` from a Gaussian-weighted mean of earlier and later detections."""
        detections = np.array(self.detections)
        lags = detections[:, 0] - frame_index
        drift = _compute_gaussian_weights(lags, _POSITION_SIGMA_FRAMES) @ detections[:, 1:3]
        size = float(_compute_gaussian_weights(lags, _SIZE_SIGMA_FRAMES) @ detections[:, 3])
        return self.flow_centers[frame_index] + drift, size

    def smooth_landmark_offsets(self, frame_index: int, sigma_frames: float) -> np.ndarray:
        """Return the mean (5, 2) of `landmark_offsets` under a Gaussian of `sigma_frames` around `frame_index`."""
        weights = _compute_gaussian_weights(np.array(list(self.landmark_offsets)) - frame_index, sigma_frames)
        return np.einsum("d,dpc->pc", weights, list(self.landmark_offsets.values()))

    def is_mouth_covered(self, frame_index: int) -> bool:
        """Return whether `frame_index` lies in a run of two or more covered checks, or before the next check outside.

        The run thus includes every frame in which the cover may have been there.
        """
        previous = bisect_right(self.covered_checks, (frame_index, True)) - 1
        nearby_checks = self.covered_checks[max(0, previous - 1) : previous + 3]
        return any(first and second for (_, first), (_, second) in pairwise(nearby_checks))

    @property
    def is_confirmed(self) -> bool:
        return self.strong_detection_count >= _MIN_STRONG_DETECTIONS

    def is_visible(self, frame_index: int) -> bool:
        """Return whether the track is confirmed and covers `frame_index`, which is not long past its last detection."""
        return (
            self.is_confirmed
            and frame_index in self.flow_centers
            and frame_index <= self.detections[-1].frame_index + _MAX_EXTRAPOLATED_FRAMES
        )


def _compute_gaussian_weights(lags: np.ndarray, sigma: float) -> np.ndarray:
    """Return a Gaussian of `sigma` at `lags`, normalized to a sum of 1."""
    exponents = -0.5 * (lags / sigma) ** 2
    weights = np.exp(exponents - exponents.max())
    return weights / weights.sum()


class _ScaledFrame(NamedTuple):
    image: np.ndarray  # BGR
    gray: np.ndarray


class _Tracker:
    """Maintains the face tracks of a sequence of downscaled frames."""

    def __init__(self, detector: FaceDetector) -> None:
        self.tracks: list[_Track] = []
        self._detector = detector
        self._shot_frames: deque[_ScaledFrame] = deque(maxlen=_SCAN_INTERVAL_FRAMES + 1)  # the latest, since the cut
        self._shot_start_index = 0
        self._previous_thumbnail: np.ndarray | None = None
        self._previous_difference = 0.0

    def update_tracks(self, frame_index: int, image: np.ndarray, min_face_size: float) -> None:
        """Advance the tracks to the BGR frame `image`, and detect faces from `min_face_size` pixels up."""
        gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        if self._detect_cut(gray):
            self._shot_frames.clear()
            self._shot_start_index = frame_index
            for track in self.tracks:
                track.is_active = False
        frames_since_cut = frame_index - self._shot_start_index
        for track in self.tracks:
            if not track.is_active:
                continue
            motion = _estimate_motion(self._shot_frames[-1].gray, gray, *track.predict_box(frame_index - 1))
            track.flow_centers[frame_index] = track.flow_centers[frame_index - 1] + motion
            check_interval = _CHECK_INTERVAL_FRAMES if track.is_confirmed else _UNCONFIRMED_CHECK_INTERVAL_FRAMES
            if frames_since_cut % check_interval == 0:
                self._check_track(track, frame_index, image)
        self._shot_frames.append(_ScaledFrame(image, gray))

        tracked_sizes = [track.size for track in self.tracks if track.is_active and track.is_confirmed]
        scan_interval = _SCAN_INTERVAL_FRAMES if tracked_sizes else _SCAN_INTERVAL_FRAMES // 2
        if frames_since_cut % scan_interval == 0:
            if tracked_sizes and frames_since_cut % _FULL_SCAN_INTERVAL_FRAMES:  # small sizes dominate a scan's cost
                min_face_size = max(min_face_size, min(tracked_sizes) / _PARTIAL_SCAN_SIZE_RATIO)
            self._scan_frame(frame_index, image, min_face_size)

    def discard_frames_before(self, frame_index: int) -> None:
        """Drop the state of the frame before `frame_index`, and every inactive track that has no later frame."""
        for track in self.tracks:
            track.flow_centers.pop(frame_index - 1, None)
        self.tracks = [
            track for track in self.tracks if track.is_active or max(track.flow_centers, default=0) > frame_index
        ]

    def _detect_cut(self, gray: np.ndarray) -> bool:
        """Return whether the next frame, `gray`, starts a new shot. Call this once for each frame, in order."""
        thumbnail = cv2.resize(gray, _CUT_THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
        previous_thumbnail, self._previous_thumbnail = self._previous_thumbnail, thumbnail
        if previous_thumbnail is None:
            return True
        difference = float(cv2.absdiff(previous_thumbnail, thumbnail).mean())
        threshold = _MIN_CUT_DIFFERENCE + 2 * self._previous_difference
        self._previous_difference = difference
        return difference > threshold

    def _check_track(self, track: _Track, frame_index: int, image: np.ndarray) -> None:
        """Re-detect `track` near its predicted position in `image`, and deactivate it if it is lost or a duplicate."""
        track.add_check(frame_index, self._detector.refine_face(image, *track.predict_box(frame_index)))
        timeout = _CONFIRMED_TIMEOUT_FRAMES if track.is_confirmed else _UNCONFIRMED_TIMEOUT_FRAMES
        older_tracks = takewhile(lambda other: other is not track, self.tracks)
        is_duplicate = _overlaps_track(
            (other for other in older_tracks if other.is_active and other.is_confirmed),
            frame_index,
            *track.predict_box(frame_index),
        )
        if is_duplicate or frame_index - track.detections[-1].frame_index >= timeout:
            track.is_active = False

    def _scan_frame(self, frame_index: int, image: np.ndarray, min_face_size: float) -> None:
        """Start a track for each face in `image`, of at least `min_face_size` pixels, that no active track covers."""
        candidates = self._detector.detect_faces(image, min_face_size, _MIN_DETECTION_SCORE)
        for candidate in sorted(candidates[:_MAX_SCAN_CANDIDATES], key=lambda face: -face.size)[: 2 * MAX_FACES]:
            active_tracks = [track for track in self.tracks if track.is_active]
            if _overlaps_track(active_tracks, frame_index, candidate.center, candidate.size):
                continue
            face = self._detector.refine_face(image, candidate.center, candidate.size)
            is_new = not _overlaps_track(active_tracks, frame_index, face.center, face.size)
            if is_new and face.score >= _MIN_INITIAL_SCORE:
                self.tracks.append(self._start_track(frame_index, face))

    def _start_track(self, frame_index: int, face: FaceDetection) -> _Track:
        """Return a track for the new `face`, extended backwards over the buffered frames that also show it."""
        frames = self._shot_frames
        track = _Track({frame_index: face.center})
        track.add_check(frame_index, face)
        for lag in range(1, len(frames)):
            index = frame_index - lag
            later_center = track.flow_centers[index + 1]
            center = later_center + _estimate_motion(frames[-lag].gray, frames[-lag - 1].gray, later_center, face.size)
            is_lost = track.detections[0].frame_index - index > _MAX_BACKWARD_GAP_FRAMES
            visible_tracks = (other for other in self.tracks if other.is_visible(index))
            if is_lost or _overlaps_track(visible_tracks, index, center, face.size):
                break
            track.flow_centers[index] = center
            if lag % _CHECK_INTERVAL_FRAMES == 0:
                track.add_check(index, self._detector.refine_face(frames[-lag - 1].image, center, face.size))
        first_index = track.detections[0].frame_index
        track.flow_centers = {index: point for index, point in track.flow_centers.items() if index >= first_index}
        return track


def _overlaps_track(tracks: Iterable[_Track], frame_index: int, center: np.ndarray, size: float) -> bool:
    """Return whether one of `tracks` predicts, at `frame_index`, the same face as a box of `size` at `center`."""
    return any(is_same_face(center, size, *track.predict_box(frame_index)) for track in tracks)


def _estimate_motion(source: np.ndarray, target: np.ndarray, center: np.ndarray, size: float) -> np.ndarray:
    """Return the (x, y) displacement in pixels of the upper face from the greyscale frame `source` to `target`.

    `center` and `size` locate the face in `source`. The estimate is the median of sparse Lucas-Kanade flow.
    """
    corner = np.maximum(0, center - size).astype(int)
    region = np.s_[corner[1] : int(center[1] + size) + 1, corner[0] : int(center[0] + size) + 1]
    if min(center) < 0 or min(source[region].shape) < _MIN_FLOW_REGION_PIXELS:
        return np.zeros(2)
    points = (center - corner + size * _FLOW_POINTS).astype(np.float32)
    window_side = int(np.clip(size / 5, *_FLOW_WINDOW_RANGE_PIXELS))
    moved_points, _, _ = cv2.calcOpticalFlowPyrLK(
        source[region], target[region], points, points.copy(), winSize=(window_side, window_side)
    )
    return np.median(moved_points - points, axis=0)


def _update_crop_side(side: int, target_side: float) -> int:
    """Move `side` by 1% towards `target_side`, both in pixels, unless it is already within the tolerance."""
    if abs(target_side / side - 1) <= _CROP_RESIZE_TOLERANCE:
        return side
    return side + int(np.sign(target_side - side)) * max(1, side // 100)


def _estimate_roll(landmarks: np.ndarray) -> float:
    """Return the clockwise tilt, in degrees, of the line from the eyes to the mouth of `landmarks` (5, 2)."""
    down_x, down_y = landmarks[MOUTH_LANDMARKS].mean(0) - landmarks[EYE_LANDMARKS].mean(0)
    return float(np.degrees(np.arctan2(-down_x, down_y)))


def _crop_levelled(image: np.ndarray, center: np.ndarray, size: float, side: int, degrees: float) -> np.ndarray:
    """Return `side` x `side` pixels around the face of `size` at `center`, rotated anticlockwise by `degrees`.

    The rotation follows a whole-pixel crop, so a constant `degrees` interpolates every frame alike.
    """
    down = np.array([-np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])
    crop_center = center + _CROP_SHIFT_DOWN * size * down
    if not degrees:
        return crop_square(image, crop_center, side)
    outer_side = round(_ROTATION_MARGIN * side)
    transform = cv2.getRotationMatrix2D((outer_side / 2, outer_side / 2), degrees, 1)
    transform[:, 2] = transform[:, 2] - (outer_side - side) / 2
    outer_crop = crop_square(image, crop_center, outer_side)
    return cv2.warpAffine(outer_crop, transform, (side, side), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def track_faces(
    images: Iterable[np.ndarray | None], margin: float = CROP_MARGIN, detector: FaceDetector | None = None
) -> Iterator[FaceFrame]:
    """Yield one `FaceFrame` for each of the BGR `images`, which are as `stream_video` yields them.

    `margin` is the side of a crop divided by that of the face, and `detector` is by default the shipped one. A face
    keeps its id until it is lost or the shot ends. If it is tilted when it appears, all its crops are levelled by
    that angle.
    """
    tracker = _Tracker(detector or load_default_detector())
    lookahead: deque[tuple[int, np.ndarray]] = deque()
    face_ids = count(1)
    scale = 1.0  # from the image to the tracker's frame

    def crop_faces(frame_index: int, image: np.ndarray) -> FaceFrame:
        """Return the faces of a frame that leaves the lookahead buffer, and release the tracker's state for it."""
        boxes = [(track, *track.smooth_box(frame_index)) for track in tracker.tracks if track.is_visible(frame_index)]
        image_size = np.array(image.shape[1::-1])
        faces = []
        for track, scaled_center, scaled_size in sorted(boxes, key=lambda box: -box[2])[:MAX_FACES]:
            center, size = scaled_center / scale, scaled_size / scale
            if not track.id:
                roll = _estimate_roll(track.smooth_landmark_offsets(frame_index, _SIZE_SIGMA_FRAMES))
                track.id, track.crop_side = next(face_ids), round(margin * size)
                track.crop_degrees = roll if abs(roll) >= _MIN_LEVELLED_DEGREES else 0
            track.crop_side = _update_crop_side(track.crop_side, margin * size)
            left, top = ((center - size / 2) / image_size).tolist()
            width, height = (size / image_size).tolist()
            landmarks = center + size * track.smooth_landmark_offsets(frame_index, _LANDMARK_SIGMA_FRAMES)
            face = Face(
                id=track.id,
                box=(left, top, width, height),
                landmarks=landmarks / image_size,
                crop=_crop_levelled(image, center, size, track.crop_side, track.crop_degrees),
                is_mouth_covered=track.is_mouth_covered(frame_index),
            )
            faces.append(face)
        tracker.discard_frames_before(frame_index)
        return FaceFrame(faces, "" if faces else NO_FACE_REASON, len(boxes) > MAX_FACES)

    for frame_index, image in enumerate(images):
        if image is None:
            yield FaceFrame([], NO_VIDEO_REASON)
            continue
        scale = min(1, _SCAN_SHORT_SIDE_PIXELS / min(image.shape[:2]))
        min_face_size = max(MIN_SCANNED_FACE_PIXELS, MIN_FACE_PIXELS * scale)
        tracker.update_tracks(frame_index, scale_image(image, scale), min_face_size)
        lookahead.append((frame_index, image))
        if len(lookahead) > _LOOKAHEAD_FRAMES:
            yield crop_faces(*lookahead.popleft())
    while lookahead:
        yield crop_faces(*lookahead.popleft())


def drop_covered_faces(frames: Iterable[FaceFrame]) -> Iterator[FaceFrame]:
    """Yield `frames` without the faces whose mouth is covered, which no model can judge.

    Faces are numbered afresh, and one that reappears gets a new id, so that each id still has consecutive frames.
    """
    new_ids = count(1)
    ids: dict[int, int] = {}  # by the original id
    for frame in frames:
        faces = [face for face in frame.faces if not face.is_mouth_covered]
        ids = {face.id: ids.get(face.id) or next(new_ids) for face in faces}
        reason = COVERED_MOUTH_REASON if frame.faces and not faces else frame.reason
        yield FaceFrame([replace(face, id=ids[face.id]) for face in faces], reason, frame.is_crowded)


def collect_face_tracks(
    frames: Iterable[FaceFrame], make_extractor: Callable[[], Callable[[np.ndarray], np.ndarray]] = lambda: np.asarray
) -> list[tuple[int, list[np.ndarray]]]:
    """Group `frames` by face, and return (index of the first frame, features of each crop) for every face.

    `make_extractor` is called once per face, so the function that it returns may keep state between that face's
    crops. By default the features are the crops themselves.
    """
    tracks: dict[int, tuple[int, list[np.ndarray]]] = {}
    extractors: dict[int, Callable[[np.ndarray], np.ndarray]] = defaultdict(make_extractor)
    for frame_index, frame in enumerate(frames):
        for face in frame.faces:
            _, features = tracks.setdefault(face.id, (frame_index, []))
            features.append(extractors[face.id](face.crop))
    return list(tracks.values())
