"""A small convolutional face detector with five landmarks. `training.face_detector` trains its weights.

It runs in NumPy, so that a process can track faces without importing torch.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import safetensors.numpy
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit

DEFAULT_WEIGHTS_PATH = Path(__file__).parent.parent / "weights" / "face-detector.safetensors"

# (output channels, stride) of each 3 x 3 convolution with ReLU. A 1 x 1 convolution follows them.
LAYERS = (16, 2), (24, 2), (48, 2), (48, 1), (48, 1), (48, 1)
CELL_PIXELS = 8  # the product of the strides
FACE_SIZE_RANGE_PIXELS = 22, 48  # the network detects these sizes, and an image pyramid the larger ones
REFERENCE_FACE_PIXELS = 32

# The output channels of a cell. Offsets are from the cell's centre, in cells.
FACE_LOGIT_CHANNEL = 0
COVERED_LOGIT_CHANNEL = 1
LOG_SIZE_CHANNEL = 2  # relative to REFERENCE_FACE_PIXELS
POINT_CHANNELS = slice(3, 15)  # x and y of the face's centre, then of each landmark
OUTPUT_CHANNEL_COUNT = 15

# Rows of `FaceDetection.landmarks`. Each pair is ordered from left to right in the image.
EYE_LANDMARKS = slice(0, 2)
NOSE_LANDMARK = 2
MOUTH_LANDMARKS = slice(3, 5)

_LOG_INTENSITIES = np.log(np.arange(256, dtype=np.float32) + 8)
_MEAN_WINDOW_PIXELS = 15, 15
_CONTRAST_WINDOW_PIXELS = 25, 25
_CONTRAST_FLOOR = 0.03

_PYRAMID_STEP = 1.7
MIN_SCANNED_FACE_PIXELS = 24  # the smallest face is scaled to this
_SAME_FACE_DISTANCE = 0.55  # between centres, in sizes of the larger face
_PATCH_PIXELS = 72
_PATCH_FACE_PIXELS = 39
_PATCH_SEARCH_CELLS = np.s_[2:8, 2:8]
_AVERAGING_TEMPERATURE = 1.5  # in logits


class FaceDetection(NamedTuple):
    """A face in one image. Positions are (x, y), and all lengths are in pixels of that image."""

    center: np.ndarray
    size: float  # the side of a square from the forehead to below the lips
    landmarks: np.ndarray  # (5, 2): the eyes, the tip of the nose and the corners of the mouth
    score: float  # the probability of a face
    covered_score: float  # the probability that something covers its mouth


def is_same_face(center: np.ndarray, size: float, other_center: np.ndarray, other_size: float) -> bool:
    """Return whether two squares, each given by its centre (x, y) and its side, overlap too much to be two faces."""
    return bool(np.abs(center - other_center).max() < _SAME_FACE_DISTANCE * max(size, other_size))


def normalize_contrast(image: np.ndarray) -> np.ndarray:
    """Map a uint8 BGR `image` to float32 log intensities with zero local mean and about unit local contrast.

    The result hardly depends on the brightness or colour of the light or of the skin.
    """
    log_image = cv2.LUT(image, _LOG_INTENSITIES)
    detail = cv2.subtract(log_image, cv2.blur(log_image, _MEAN_WINDOW_PIXELS))
    contrast = cv2.blur(cv2.cvtColor(np.abs(detail), cv2.COLOR_BGR2GRAY), _CONTRAST_WINDOW_PIXELS)
    return detail / (contrast[..., None] + _CONTRAST_FLOOR)


def compute_cell_centers(row_count: int, column_count: int) -> np.ndarray:
    """Return the pixel position (x, y) of each output cell, as (`row_count`, `column_count`, 2)."""
    return CELL_PIXELS * np.indices((column_count, row_count), np.float32).T


def _decode_cell(outputs: np.ndarray, cell_center: np.ndarray, scale: float, origin: np.ndarray) -> FaceDetection:
    """Decode one cell's `outputs` (15,), for a network input that is the image from `origin` on, times `scale`."""
    points = origin + (cell_center + CELL_PIXELS * outputs[POINT_CHANNELS].reshape(-1, 2)) / scale
    return FaceDetection(
        center=points[0],
        size=float(REFERENCE_FACE_PIXELS * np.exp(outputs[LOG_SIZE_CHANNEL]) / scale),
        landmarks=points[1:],
        score=float(expit(outputs[FACE_LOGIT_CHANNEL])),
        covered_score=float(expit(outputs[COVERED_LOGIT_CHANNEL])),
    )


def crop_square(image: np.ndarray, center: np.ndarray, side: int) -> np.ndarray:
    """Return the `side` x `side` pixels of `image` around `center` (x, y), with reflection padding past its edges."""
    return _crop_with_border(image, center, side, cv2.BORDER_REFLECT)[0]


def _crop_with_border(image: np.ndarray, center: np.ndarray, side: int, border: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the crop of `crop_square` with OpenCV's `border` type, and the (x, y) of its corner in `image`."""
    image_size = np.array(image.shape[1::-1])
    corner = np.round(center - side / 2).astype(int).clip(1 - side, image_size - 1)
    pad_left, pad_top = np.maximum(0, -corner)
    pad_right, pad_bottom = np.maximum(0, corner + side - image_size)
    region = image[corner[1] + pad_top : corner[1] + side, corner[0] + pad_left : corner[0] + side]
    return cv2.copyMakeBorder(region, pad_top, pad_bottom, pad_left, pad_right, border), corner


def scale_image(image: np.ndarray, scale: float) -> np.ndarray:
    """Resize `image` by `scale`, halving it repeatedly first to avoid aliasing."""
    while scale <= 0.5 and min(image.shape[:2]) > 1:
        image, scale = cv2.resize(image, None, fx=0.5, fy=0.5), 2 * scale
    return image if scale == 1 else cv2.resize(image, None, fx=scale, fy=scale)


class FaceDetector:
    """Detects faces in uint8 BGR images with the weights `tensors`, named "0.weight", "0.bias" and so on."""

    def __init__(self, tensors: Mapping[str, np.ndarray]) -> None:
        self._layers = [(tensors[f"{index}.weight"], tensors[f"{index}.bias"]) for index in range(len(LAYERS) + 1)]

    def compute_outputs(self, image: np.ndarray) -> np.ndarray:
        """Run the network on `image` (height, width, 3), and return (height / 8, width / 8, 15), rounded up."""
        features = normalize_contrast(image)
        for (weight, bias), (_, stride) in zip(self._layers, LAYERS, strict=False):
            height, width, channel_count = features.shape
            padded = np.zeros((height + 2, width + 2, channel_count), np.float32)
            padded[1:-1, 1:-1] = features
            windows = sliding_window_view(padded, (3, 3, channel_count))[::stride, ::stride]
            features = np.maximum(windows.reshape(-1, len(weight)) @ weight + bias, 0).reshape(*windows.shape[:2], -1)
        weight, bias = self._layers[-1]
        return features @ weight + bias

    def detect_faces(self, image: np.ndarray, min_size: float, min_score: float) -> list[FaceDetection]:
        """Return the faces in `image` from about `min_size` pixels up that reach `min_score`, best first."""
        candidates = []
        scale = MIN_SCANNED_FACE_PIXELS / min_size
        while scale * min(image.shape[:2]) >= MIN_SCANNED_FACE_PIXELS:
            outputs = self.compute_outputs(scale_image(image, scale))
            scores = expit(outputs[..., FACE_LOGIT_CHANNEL])
            is_peak = (scores >= min_score) & (scores == cv2.dilate(scores, np.ones((3, 3), np.uint8)))
            cell_centers = compute_cell_centers(*scores.shape)
            candidates += [
                _decode_cell(cell_outputs, cell_center, scale, np.zeros(2))
                for cell_outputs, cell_center in zip(outputs[is_peak], cell_centers[is_peak], strict=True)
            ]
            scale /= _PYRAMID_STEP
        faces: list[FaceDetection] = []
        for face in sorted(candidates, key=lambda candidate: -candidate.score):
            if not any(is_same_face(face.center, face.size, other.center, other.size) for other in faces):
                faces.append(face)
        return faces

    def refine_face(self, image: np.ndarray, center: np.ndarray, size: float) -> FaceDetection:
        """Return the best detection, however weak, within about half a face of a square of side `size` at `center`."""
        side = round(size * _PATCH_PIXELS / _PATCH_FACE_PIXELS)
        scale = _PATCH_PIXELS / side
        patch, corner = _crop_with_border(image, center, side, cv2.BORDER_REPLICATE)
        outputs = self.compute_outputs(scale_image(patch, scale))
        cell_centers = compute_cell_centers(*outputs.shape[:2])[_PATCH_SEARCH_CELLS].reshape(-1, 2)
        outputs = outputs[_PATCH_SEARCH_CELLS].reshape(-1, OUTPUT_CHANNEL_COUNT)
        # Several cells see each face. Their weighted mean is steadier from frame to frame than the best one alone.
        logits = outputs[:, FACE_LOGIT_CHANNEL]
        weights = np.exp((logits - logits.max()) / _AVERAGING_TEMPERATURE)
        weights /= weights.sum()
        face = _decode_cell(weights @ outputs, weights @ cell_centers, scale, corner + 0.5 / scale - 0.5)
        return face._replace(score=float(expit(logits.max())))


@cache
def load_default_detector() -> FaceDetector:
    """Load the shipped detector once."""
    return FaceDetector(safetensors.numpy.load_file(DEFAULT_WEIGHTS_PATH))
