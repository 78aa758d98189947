"""The inputs of the visual front ends. They have no learned parameters, so each frame's are computed once."""

import cv2
import numpy as np

CROP_SIZE = 128  # pixels
MAP_SIZE = 32
GRAYSCALE_SIZE = 112

# The channels of the `compact` maps, in order.
COLOUR_CHANNELS = slice(0, 3)  # Y, Cr and Cb
DETAIL_CHANNELS = slice(3, 6)  # log energy in three spatial frequency bands, finest first
CHANGE_CHANNELS = slice(6, 10)  # log energy of the motion-compensated residual (fine, coarse, chroma) and raw change
SIGNED_CHANNELS = slice(10, 15)  # that residual in Y, Cr and Cb, and the optical flow in x and y relative to the eyes
FLOW_X_CHANNEL = 13
MAP_CHANNEL_COUNT = 15

_EYE_REGION = np.s_[16:32, 20:44]  # of the half-size crop
_MAX_MAP_VALUE = 127
# These gains bring each kind of channel to the range of int8.
_COLOUR_GAINS = np.array([1, 2, 2], np.float32)
LOG_ENERGY_GAIN = 14
_SIGNED_GAIN = 30
_FLOW_GAIN = 4
_ENERGY_FLOOR = 0.03


def apply_gaussian_blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """Blur `image` with a Gaussian of `sigma` pixels, truncated at 2.5 sigma."""
    kernel_size = 2 * round(2.5 * sigma) + 1
    return cv2.GaussianBlur(image, (kernel_size, kernel_size), sigma)


def warp_by_flow(image: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Sample `image` at each pixel's position plus its (x, y) displacement in `flow` (height, width, 2)."""
    return cv2.remap(image, flow, None, cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]


def create_flow_estimator() -> cv2.DISOpticalFlow:
    """Create OpenCV's fastest dense optical flow estimator, set to work at the full resolution of its input."""
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    estimator.setFinestScale(0)
    return estimator


def _resize_square(image: np.ndarray, size: int) -> np.ndarray:
    """Resize a square `image` to `size` pixels a side, halving it repeatedly first to avoid aliasing."""
    while len(image) >= 2 * size:
        half_size = len(image) // 2
        image = cv2.resize(image[: 2 * half_size, : 2 * half_size], (half_size, half_size))
    return cv2.resize(image, (size, size))


def _compute_log_energy(image: np.ndarray) -> np.ndarray:
    """Return the scaled log of the local mean square of a square `image`, as a (32, 32) map."""
    return LOG_ENERGY_GAIN * np.log(_resize_square(image * image, MAP_SIZE) + _ENERGY_FLOOR)


class FaceMapExtractor:
    """The `compact` input: colour, texture and motion maps. An instance takes the crops of one face track in order."""

    def __init__(self) -> None:
        self._flow_estimator = create_flow_estimator()
        self._previous: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def __call__(self, crop: np.ndarray) -> np.ndarray:
        """Map a square BGR `crop` to int8 maps (32, 32, 15). The temporal channels of the first crop are zero."""
        ycrcb = cv2.cvtColor(_resize_square(crop, CROP_SIZE), cv2.COLOR_BGR2YCrCb).astype(np.float32)
        luma = np.ascontiguousarray(ycrcb[..., 0])
        half_ycrcb = cv2.resize(ycrcb, (CROP_SIZE // 2, CROP_SIZE // 2))
        half_luma = half_ycrcb[..., 0].astype(np.uint8)

        maps = np.zeros((MAP_SIZE, MAP_SIZE, MAP_CHANNEL_COUNT), np.float32)
        maps[..., COLOUR_CHANNELS] = (_resize_square(half_ycrcb, MAP_SIZE) - 128) * _COLOUR_GAINS
        fine_blur = apply_gaussian_blur(luma, sigma=0.8)
        medium_blur = apply_gaussian_blur(luma, sigma=1.8)
        coarse_blur = apply_gaussian_blur(medium_blur, sigma=3)
        bands = luma - fine_blur, fine_blur - medium_blur, medium_blur - coarse_blur
        maps[..., DETAIL_CHANNELS] = np.dstack([_compute_log_energy(band) for band in bands])

        if self._previous:
            previous_luma, previous_half_ycrcb, previous_half_luma = self._previous
            flow = self._flow_estimator.calc(half_luma, previous_half_luma, None)  # type: ignore[call-overload]
            luma_residual = luma - warp_by_flow(previous_luma, 2 * cv2.resize(flow, (CROP_SIZE, CROP_SIZE)))
            colour_residual = half_ycrcb - warp_by_flow(previous_half_ycrcb, flow)
            coarse_residual = apply_gaussian_blur(luma_residual, sigma=1.2)
            chroma_residual = np.hypot(colour_residual[..., 1], colour_residual[..., 2])
            changes = luma_residual - coarse_residual, coarse_residual, chroma_residual, luma - previous_luma
            maps[..., CHANGE_CHANNELS] = np.dstack([_compute_log_energy(change) for change in changes])
            eye_flow = np.array(cv2.mean(flow[_EYE_REGION])[:2], np.float32)
            relative_flow = _resize_square(flow, MAP_SIZE) - eye_flow
            signed = np.dstack([_resize_square(colour_residual, MAP_SIZE), _FLOW_GAIN * relative_flow])
            maps[..., SIGNED_CHANNELS] = _SIGNED_GAIN * np.arcsinh(signed)
        self._previous = luma, half_ycrcb, half_luma
        return maps.round().clip(-_MAX_MAP_VALUE, _MAX_MAP_VALUE).astype(np.int8)


class GrayscaleExtractor:
    """The `paper` input: grayscale pixels."""

    def __call__(self, crop: np.ndarray) -> np.ndarray:
        """Map a square BGR `crop` to uint8 (112, 112)."""
        return _resize_square(cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY), GRAYSCALE_SIZE)


# By preset. Each face track needs an instance of its own.
FACE_FEATURE_EXTRACTORS: dict[str, type[FaceMapExtractor | GrayscaleExtractor]] = {
    "compact": FaceMapExtractor,
    "paper": GrayscaleExtractor,
}


def flip_face_features(features: np.ndarray) -> np.ndarray:
    """Mirror either preset's `features` (frames, height, width[, channels]) horizontally, optical flow included."""
    flipped = features[:, :, ::-1].copy()
    if flipped.ndim == 4:
        flipped[..., FLOW_X_CHANNEL] *= -1
    return flipped


def augment_face_features(features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Randomly scale, shift and mirror either preset's `features` (frames, height, width[, channels]) as a whole.

    The energy channels of the `compact` maps also get random offsets, which simulate other lighting and focus.
    """
    size = features.shape[1]
    scales = rng.uniform(0.88, 1.12, (2, 1))
    shifts = rng.normal(0, 1.2, (2, 1))
    source_positions = (np.arange(size) - size / 2) * scales + size / 2 + shifts
    for axis, indices in enumerate(source_positions.round().astype(int), 1):
        features = features.take(indices, axis, mode="clip")
    if features.ndim == 4:
        energy_channels = slice(DETAIL_CHANNELS.start, CHANGE_CHANNELS.stop)
        spatial_offsets = cv2.resize(rng.normal(0, rng.uniform(0, 9), (4, 4)), (size, size))[..., None]
        global_offset = rng.normal(0, 5)
        channel_offsets = rng.normal(0, 3, energy_channels.stop - energy_channels.start)
        offsets = np.zeros((size, size, MAP_CHANNEL_COUNT), np.int16)
        offsets[..., energy_channels] = spatial_offsets + global_offset + channel_offsets
        features = (features + offsets).clip(-_MAX_MAP_VALUE, _MAX_MAP_VALUE).astype(np.int8)
    return flip_face_features(features) if rng.random() < 0.5 else features
