"""Training examples for the face detector: images that a teacher labels, cut into augmented tiles."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from deepfake_loc.errors import InputError
from deepfake_loc.media import face_detector
from deepfake_loc.media.face_detector import (
    CELL_PIXELS,
    EYE_LANDMARKS,
    FACE_SIZE_RANGE_PIXELS,
    MOUTH_LANDMARKS,
    NOSE_LANDMARK,
    FaceDetection,
    FaceDetector,
    is_same_face,
    scale_image,
)
from deepfake_loc.synthesis.sampling import choose_item, sample_int, sample_log_uniform, sample_noise
from deepfake_loc.synthesis.video.occluders import sample_occluder

TILE_PIXELS = 64
MIN_TEACHER_SCORE = 0.75  # a weaker detection is neither a face nor background

_MIN_IGNORED_SCORE = 0.3
_TEACHER_LONG_SIDE_PIXELS = 384
_TEACHER_SIZE_MULTIPLE = 32
# Fitted to the boxes of OpenCV's frontal-face cascades, on whose crops released checkpoints were trained.
_SIZE_PER_TEACHER_SIZE = 1.18

_MIN_SOURCE_FACE_PIXELS = 24
_MAX_YAW_WEIGHT = 6
_FACE_TILE_FRACTION = 0.45
_HARD_NEGATIVE_FRACTION = 0.75  # of the other tiles, once there are any
_MINED_SIDE_PIXELS = 256
_MIN_MINED_SCORE = 0.15
_POSITIVE_RADIUS_PIXELS = 6
_REGRESSION_RADIUS_PIXELS = 11
_IGNORED_RADIUS = 0.4  # in face sizes
_MAX_IGNORED_FACE_PIXELS = 70  # the parts of a larger face are background
_COVERED_OPACITY_RANGE = 0.03, 0.15  # the mouth's mean opacity: visible below, covered above, and ignored between
_OCCLUDER_COUNT = 2000
_MIRRORED_POINT_ORDER = [0, 2, 1, 3, 5, 4]
_TILE_CELLS = TILE_PIXELS // CELL_PIXELS
_CELL_CENTERS = face_detector.compute_cell_centers(_TILE_CELLS, _TILE_CELLS)
_PIXEL_GRID = np.ascontiguousarray(np.indices((TILE_PIXELS, TILE_PIXELS), np.float32).T)


class Teacher:
    """The YuNet face detector in the ONNX file `model_path`, with its boxes converted to our convention."""

    def __init__(self, model_path: Path) -> None:
        if not model_path.is_file():
            raise InputError(f"There is no YuNet model at {model_path}.")
        self._model = cv2.FaceDetectorYN.create(str(model_path), "", (0, 0), _MIN_IGNORED_SCORE)

    def detect_faces(self, image: np.ndarray) -> list[FaceDetection]:
        """Return the faces in a uint8 BGR `image`, including weak detections. `covered_score` is always 0."""
        scale = min(1, _TEACHER_LONG_SIDE_PIXELS / max(image.shape[:2]))
        scaled = scale_image(image, scale)
        pad_bottom, pad_right = (-length % _TEACHER_SIZE_MULTIPLE for length in scaled.shape[:2])
        padded = cv2.copyMakeBorder(scaled, 0, pad_bottom, 0, pad_right, cv2.BORDER_CONSTANT)
        self._model.setInputSize(padded.shape[1::-1])
        _, rows = self._model.detect(padded)
        faces = []
        for row in [] if rows is None else rows:
            corner, extent, *landmarks = row[:-1].reshape(-1, 2) / scale
            size = _SIZE_PER_TEACHER_SIZE * float(np.sqrt(extent.prod()))
            faces.append(FaceDetection(corner + extent / 2, size, np.array(landmarks), float(row[-1]), 0))
        return faces


def estimate_yaw(landmarks: np.ndarray) -> float:
    """Return the nose's sideways offset from the face's midline, in lengths of that line from the eyes to the mouth.

    It is 0 for a frontal face, and about 0.4 for a profile. `landmarks` is (5, 2).
    """
    eyes = landmarks[EYE_LANDMARKS].mean(0)
    down_x, down_y = landmarks[MOUTH_LANDMARKS].mean(0) - eyes
    nose_x, nose_y = landmarks[NOSE_LANDMARK] - eyes
    return float(abs(nose_x * down_y - nose_y * down_x) / (down_x**2 + down_y**2 + 1e-6))


@dataclass(frozen=True)
class LabelledImage:
    """An image with the teacher's detections."""

    image: np.ndarray  # uint8 BGR
    faces: list[FaceDetection]
    group: str  # images of one group, such as the frames of a video, share a sampling weight


class Tile(NamedTuple):
    """A training input with its targets, in the layout of the detector's outputs."""

    image: np.ndarray  # uint8 (64, 64, 3)
    targets: np.ndarray  # (8, 8, 15)
    weights: np.ndarray  # (8, 8, 3): of the face logit, of the covered logit, and of the regression channels


def _compute_bump(points: np.ndarray, center: np.ndarray, radius: float) -> np.ndarray:
    """Return a Gaussian of `radius` around `center` at `points` (..., 2), as (..., 1) with a peak of 1."""
    offsets = (points - center.astype(np.float32)) / np.float32(radius)
    return np.exp(-(offsets[..., :1] ** 2) - offsets[..., 1:] ** 2)


def _sample_rotation(rng: Generator, degrees_std: float) -> np.ndarray:
    """Draw a 2 x 2 matrix that rotates, stretches slightly, and mirrors half of the time."""
    rotation = cv2.getRotationMatrix2D((0, 0), rng.normal(0, degrees_std), 1)[:, :2]
    return rotation * np.exp(rng.normal(0, 0.06, 2)) * [choose_item(rng, [-1, 1]), 1]


def _degrade_tile(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Apply a random tone curve, coloured light, blur, noise and JPEG compression to a uint8 BGR `image`."""
    saturation = choose_item(rng, [0, 0.6, 1, 1, 1, 1.4])
    gains = sample_log_uniform(rng, 0.35, 1.4) * np.exp(rng.normal(0, choose_item(rng, [0.08, 0.08, 0.5]), (3, 1)))
    mixing = gains * (saturation * np.eye(3) + (1 - saturation) / 3)
    tone_curve = (255 * np.linspace(0, 1, 256) ** sample_log_uniform(rng, 0.6, 1.7)).astype(np.uint8)
    image = cv2.transform(cv2.LUT(image, tone_curve), np.c_[mixing, np.full(3, rng.uniform(-5, 25))])
    if rng.random() < 0.3:
        image = cv2.GaussianBlur(image, (5, 5), rng.uniform(0.3, 1.4), sigmaY=rng.uniform(0.3, 1.4))
    if rng.random() < 0.2:
        image = cv2.add(image, rng.uniform(1, 5) * sample_noise(rng, *image.shape), dtype=cv2.CV_8U)
    if rng.random() < 0.15:
        _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, sample_int(rng, 30, 90)])
        image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return image


def _draw_glasses(image: np.ndarray, eyes: np.ndarray, face_size: float, rng: Generator) -> np.ndarray:
    """Return `image` with rims, or tinted lenses, around `eyes` (2, 2)."""
    drawn = image.copy()
    axes = round(face_size * rng.uniform(0.13, 0.18)), round(face_size * rng.uniform(0.07, 0.13))
    colour, thickness = [choose_item(rng, [10, 10, 40, 220])] * 3, choose_item(rng, [1, 1, cv2.FILLED])
    for x, y in eyes:
        cv2.ellipse(drawn, (round(x), round(y)), axes, 0, 0, 360, colour, thickness, cv2.LINE_AA)
    opacity = rng.uniform(0.4, 1)
    return cv2.addWeighted(drawn, opacity, image, 1 - opacity, 0)


class TileSampler:
    """Draws augmented tiles from `images`: a face of a size that the network detects, or an arbitrary region."""

    def __init__(self, images: Sequence[LabelledImage], rng: Generator) -> None:
        self._rng = rng
        self._images = images
        self._hard_negatives: list[tuple[int, np.ndarray, np.ndarray]] = []  # image index, tile's matrix, centre
        self._faces = [
            (index, face)
            for index, labelled in enumerate(images)
            for face in labelled.faces
            if face.score >= MIN_TEACHER_SCORE and face.size >= _MIN_SOURCE_FACE_PIXELS
        ]
        if not self._faces:
            raise InputError(f"The teacher finds no face in the {len(images)} training images.")
        self._pyramids = [[scale_image(each.image, 0.5**level) for level in range(4)] for each in images]
        self._occluders = [sample_occluder(rng) for _ in range(min(_OCCLUDER_COUNT, len(images)))]
        group_sizes = Counter(labelled.group for labelled in images)
        image_weights = np.array([group_sizes[labelled.group] ** -0.5 for labelled in images])
        # Turned faces are rare in talking-head videos.
        face_weights = [
            image_weights[index] * min(_MAX_YAW_WEIGHT, 1 + 60 * estimate_yaw(face.landmarks) ** 2)
            for index, face in self._faces
        ]
        self._image_cdf = np.cumsum(image_weights) / np.sum(image_weights)
        self._face_cdf = np.cumsum(face_weights) / np.sum(face_weights)

    def sample_tile(self) -> Tile:
        """Draw one tile."""
        rng = self._rng
        if rng.random() < _FACE_TILE_FRACTION:
            tile = self._sample_face()
        elif self._hard_negatives and rng.random() < _HARD_NEGATIVE_FRACTION:
            tile = self._sample_hard_negative()
        else:
            tile = self._sample_region()
        return tile._replace(image=_degrade_tile(tile.image, rng)) if rng.random() < 0.75 else tile

    def mine_hard_negatives(self, detector: FaceDetector, region_count: int) -> None:
        """Scan `region_count` rotated regions with `detector`, and keep its false positives to draw tiles from."""
        rng, side = self._rng, _MINED_SIDE_PIXELS
        grid = np.ascontiguousarray(np.indices((side, side), np.float32).T)
        for index in self._image_cdf.searchsorted(rng.random(region_count)).tolist():
            labelled = self._images[index]
            image_size = np.array(labelled.image.shape[1::-1])
            scale = sample_log_uniform(rng, min(1, side / image_size.min()), 1.2)
            matrix = scale * _sample_rotation(rng, choose_item(rng, [3, 90]))
            offset = side / 2 - matrix @ (rng.uniform(0.25, 0.75, 2) * image_size)
            region = self._warp_image(index, matrix, offset, grid)
            for found in detector.detect_faces(region, face_detector.MIN_SCANNED_FACE_PIXELS, _MIN_MINED_SCORE):
                center = np.linalg.solve(matrix, found.center - offset)
                if not any(is_same_face(center, found.size / scale, face.center, face.size) for face in labelled.faces):
                    self._hard_negatives.append((index, matrix / found.size, center))

    def _sample_hard_negative(self) -> Tile:
        """Draw a false positive of `mine_hard_negatives`, at the size and position that a face might have."""
        index, matrix_per_pixel, center = choose_item(self._rng, self._hard_negatives)
        size = sample_log_uniform(self._rng, *FACE_SIZE_RANGE_PIXELS)
        matrix = size * _sample_rotation(self._rng, 6) @ matrix_per_pixel
        offset = TILE_PIXELS / 2 + self._rng.uniform(-8, 8, 2) - matrix @ center
        return self._create_background_tile(index, matrix, offset, self._warp_image(index, matrix, offset, _PIXEL_GRID))

    def _warp_image(self, index: int, matrix: np.ndarray, offset: np.ndarray, grid: np.ndarray) -> np.ndarray:
        """Sample image `index` under the map `matrix @ point + offset`, at the positions `grid` (rows, columns, 2)."""
        inverse = np.linalg.inv(matrix)
        level = int(np.clip(np.log2(abs(np.linalg.det(inverse))) / 2 + 0.3, 0, len(self._pyramids[index]) - 1))
        to_level = np.c_[inverse, 0.5 - inverse @ offset] / 2**level - [0, 0, 0.5]
        positions = cv2.transform(grid, to_level)
        source = self._pyramids[index][level]
        return cv2.remap(source, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]

    def _create_background_tile(self, index: int, matrix: np.ndarray, offset: np.ndarray, image: np.ndarray) -> Tile:
        """Label the warped `image` as background, except near the teacher's detections in image `index`."""
        weights = np.zeros((_TILE_CELLS, _TILE_CELLS, 3), np.float32)
        weights[..., 0] = 1
        scale = np.sqrt(abs(np.linalg.det(matrix)))
        for face in self._images[index].faces:
            if scale * face.size < _MAX_IGNORED_FACE_PIXELS:
                distances = np.abs(_CELL_CENTERS - (matrix @ face.center + offset)).max(2)
                weights[distances < max(CELL_PIXELS, _IGNORED_RADIUS * scale * face.size)] = 0
        targets = np.zeros((_TILE_CELLS, _TILE_CELLS, face_detector.OUTPUT_CHANNEL_COUNT), np.float32)
        return Tile(image, targets, weights)

    def _sample_region(self) -> Tile:
        """Draw an arbitrary region, at any scale and often at any angle, as background."""
        rng = self._rng
        index = int(self._image_cdf.searchsorted(rng.random()))
        image_size = np.array(self._images[index].image.shape[1::-1])
        scale = sample_log_uniform(rng, min(1, TILE_PIXELS / image_size.min()), 1.3)
        matrix = scale * _sample_rotation(rng, choose_item(rng, [5, 90]))
        offset = TILE_PIXELS / 2 - matrix @ (rng.uniform(0.08, 0.92, 2) * image_size)
        tile = self._create_background_tile(index, matrix, offset, self._warp_image(index, matrix, offset, _PIXEL_GRID))
        if rng.random() < 0.15:
            occluder = choose_item(rng, self._occluders)
            image, _ = occluder.composite(tile.image, rng.uniform(0, TILE_PIXELS, 2), rng.uniform(20, 100))
            return tile._replace(image=image)
        return tile

    def _sample_face(self) -> Tile:
        """Draw a face with a random pose and shading, and at times another background, glasses or an occluder."""
        rng = self._rng
        index, face = self._faces[int(self._face_cdf.searchsorted(rng.random()))]
        size = sample_log_uniform(rng, *FACE_SIZE_RANGE_PIXELS)
        matrix = size / face.size * _sample_rotation(rng, choose_item(rng, [7, 7, 22]))
        center = TILE_PIXELS / 2 + rng.uniform(-8, 8, 2)
        offset = center - matrix @ face.center
        points = np.vstack([face.center, face.landmarks]) @ matrix.T + offset
        if np.linalg.det(matrix) < 0:
            points = points[_MIRRORED_POINT_ORDER]

        # Displacing the middle of the face against its outline imitates a turn or a nod of the head.
        turn = (size * rng.normal(0, [0.1, 0.05]).clip(-0.22, 0.22)).astype(np.float32)
        bump = _compute_bump(_PIXEL_GRID, center, 0.5 * size)
        image = self._warp_image(index, matrix, offset, _PIXEL_GRID - turn * bump)
        landmarks = points[1:]
        for _ in range(3):  # inverts the displacement by fixed-point iteration
            landmarks = points[1:] + turn * _compute_bump(landmarks, center, 0.5 * size)
        tile = self._create_background_tile(index, matrix, offset, image)

        if rng.random() < 0.35 and (background := self._sample_region()).weights[..., 0].all():
            opacity = np.clip(8 * _compute_bump(_PIXEL_GRID, center, size * rng.uniform(0.5, 0.7))[..., 0] - 2, 0, 1)
            image = cv2.blendLinear(image, background.image, opacity, 1 - opacity)
        if rng.random() < 0.4:
            shadow = _compute_bump(_PIXEL_GRID, center + rng.normal(0, 0.25 * size, 2), 0.7 * size)
            image = cv2.convertScaleAbs(image * (1 - rng.uniform(-0.3, 0.8) * shadow))
        if rng.random() < 0.15:
            image = _draw_glasses(image, landmarks[EYE_LANDMARKS], size, rng)
        mouth_opacity = 0.0
        if rng.random() < 0.3:
            image, mouth_opacity = self._add_occluder(image, landmarks[MOUTH_LANDMARKS].mean(0), size)
        _add_face_targets(tile, np.vstack([center, landmarks]), size, mouth_opacity)
        return tile._replace(image=image)

    def _add_occluder(self, image: np.ndarray, mouth: np.ndarray, face_size: float) -> tuple[np.ndarray, float]:
        """Draw an occluder on or near `mouth` (x, y). Returns the new image, and the mean opacity over the mouth."""
        position = mouth + face_size * self._rng.normal(0, choose_item(self._rng, [0.06, 0.06, 0.35]), 2)
        image, opacity = choose_item(self._rng, self._occluders).composite(image, position, face_size)
        mouth_size = round(0.36 * face_size), round(0.16 * face_size)
        return image, float(cv2.getRectSubPix(opacity, mouth_size, mouth.tolist()).mean())


def _add_face_targets(tile: Tile, points: np.ndarray, size: float, mouth_opacity: float) -> None:
    """Write a face of side `size`, with the centre and landmarks `points` (6, 2), into the targets of `tile`."""
    distances = np.abs(_CELL_CENTERS - points[0]).max(2)
    is_positive, is_near = distances <= _POSITIVE_RADIUS_PIXELS, distances <= _REGRESSION_RADIUS_PIXELS
    max_visible_opacity, min_covered_opacity = _COVERED_OPACITY_RANGE
    offsets = (points - _CELL_CENTERS[:, :, None]) / CELL_PIXELS
    tile.targets[..., face_detector.FACE_LOGIT_CHANNEL] = is_positive
    tile.targets[..., face_detector.COVERED_LOGIT_CHANNEL] = mouth_opacity >= min_covered_opacity
    tile.targets[..., face_detector.LOG_SIZE_CHANNEL] = np.log(size / face_detector.REFERENCE_FACE_PIXELS)
    tile.targets[..., face_detector.POINT_CHANNELS] = offsets.reshape(_TILE_CELLS, _TILE_CELLS, -1)
    tile.weights[is_positive, 0] = 1
    tile.weights[is_near, 1] = not max_visible_opacity < mouth_opacity < min_covered_opacity
    tile.weights[is_near, 2] = 1
