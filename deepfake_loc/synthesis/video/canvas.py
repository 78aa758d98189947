"""The square crop around a face on which video synthesis works, with masks and noise fields of its size."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from deepfake_loc.synthesis.sampling import choose_item, sample_noise

CROP_SCALE = 1.6  # the crop's side, in widths of the detected face

Frames = list[np.ndarray]  # uint8 BGR crops of shape (side, side, 3)


class _Region(NamedTuple):
    """The geometry of a blending mask, in face widths from the crop's centre."""

    centre_y: float
    half_width_range: tuple[float, float]
    half_height_range: tuple[float, float]


_REGIONS = {
    "mouth": _Region(0.23, (0.17, 0.28), (0.11, 0.2)),
    "jaw": _Region(0.23, (0.28, 0.44), (0.2, 0.34)),
    "face": _Region(0.0, (0.36, 0.55), (0.46, 0.62)),
    "head": _Region(0.0, (0.6, 1.2), (0.7, 1.2)),
}


def to_uint8(image: np.ndarray) -> np.ndarray:
    """Round `image` and clip it to the range 0 to 255."""
    return cv2.convertScaleAbs(np.maximum(image, 0))


def build_face_coordinates(side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return x and y of each pixel of a `side` by `side` crop, in face widths from its centre (mouth: y = 0.22)."""
    y, x = (np.indices((side, side), np.float32) / side - 0.5) * CROP_SCALE
    return x, y


def sample_noise_field(rng: Generator, side: int, grid_size: int, channels: int) -> np.ndarray:
    """Draw (side, side, channels) smooth noise, interpolated from a `grid_size` by `grid_size` normal grid."""
    grid = sample_noise(rng, grid_size, grid_size, channels)
    return cv2.resize(grid, (side, side), interpolation=cv2.INTER_CUBIC).reshape(side, side, channels)


def sample_blend_mask(rng: Generator, side: int, region: str) -> np.ndarray:
    """Draw a (side, side) mask from 0 to 1 over the "mouth", "jaw", "face" or "head", with a random edge."""
    centre_y, half_width_range, half_height_range = _REGIONS[region]
    x, y = build_face_coordinates(side)
    distance_x = np.abs(x / rng.uniform(*half_width_range))
    distance_y = np.abs((y - centre_y - rng.normal(0, 0.015)) / rng.uniform(*half_height_range))
    norm_order = choose_item(rng, [2, 2, 3, 12])  # from an ellipse to almost a rectangle
    distance = (distance_x**norm_order + distance_y**norm_order) ** (1 / norm_order)
    depth = 1 - distance + 0.04 * sample_noise_field(rng, side, 5, 1)[..., 0]
    feather_width = rng.uniform(0.02, 0.5)
    return np.clip(depth / feather_width + 0.5, 0, 1).astype(np.float32)


def blend_frames(backgrounds: Sequence[np.ndarray], foregrounds: Sequence[np.ndarray], mask: np.ndarray) -> Frames:
    """Blend each of `foregrounds` over the background of the same index, with `mask` as its opacity."""
    background_mask = 1 - mask
    return [
        cv2.blendLinear(foreground, background, mask, background_mask)
        for foreground, background in zip(foregrounds, backgrounds, strict=True)
    ]


def transform_image(
    image: np.ndarray, degrees: float, scale: float, shift_pixels: np.ndarray, interpolation: int = cv2.INTER_LINEAR
) -> np.ndarray:
    """Rotate and scale a square `image` about its centre, then translate it by `shift_pixels` (x, y)."""
    centre = len(image) / 2
    matrix = cv2.getRotationMatrix2D((centre, centre), degrees, scale)
    matrix[:, 2] += shift_pixels
    return cv2.warpAffine(image, matrix, image.shape[:2], flags=interpolation, borderMode=cv2.BORDER_REFLECT)
