"""Benign video augmentation, applied to genuine and fake clips alike."""

import cv2
import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d

from deepfake_loc.models.frontends.face_features import apply_gaussian_blur
from deepfake_loc.synthesis.sampling import choose_item, sample_int, sample_log_uniform, sample_noise
from deepfake_loc.synthesis.video.canvas import CROP_SCALE, Frames, sample_noise_field, to_uint8, transform_image
from deepfake_loc.synthesis.video.generators import reduce_resolution
from deepfake_loc.synthesis.video.occluders import sample_occluder
from deepfake_loc.synthesis.writing import H264, recompress_frames

_UNIT_GAIN = 100  # the uint8 value that stands for a gain of 1 while hair and glasses are drawn
_EYE_POSITIONS = (0.38, 0.39), (0.62, 0.39)  # x and y, as fractions of the crop's side
_MOTION_KERNEL_SIZE = 9
_MOTION_KERNEL_POINTS = 24
_MOUTH_OFFSET_DOWN = 0.18  # from the crop's centre, in face widths
_EVENT_FRAME_RANGE = 8, 40


class AppearanceAugmentation:
    """A random change of face shape, colour, lighting and sharpness that is constant over one clip.

    It maps square crops of `source_side` pixels to crops of `side` pixels.
    """

    def __init__(self, rng: Generator, source_side: int, side: int) -> None:
        scale_xy = source_side / side / rng.uniform(0.94, 1.12) * np.exp(rng.normal(0, 0.04, 2))
        rotation = cv2.getRotationMatrix2D((0, 0), rng.normal(0, 5), 1)[:, :2]
        rotation = rotation * [choose_item(rng, [-1, 1]), 1]  # mirrored half of the time
        grid = np.indices((side, side)).T - side / 2 + rng.normal(0, 0.012 * side, 2)
        grid += rng.uniform(0, 0.015) * side * sample_noise_field(rng, side, 5, 2)
        self._sampling_grid = (grid @ rotation.T * scale_xy + source_side / 2).astype(np.float32)

        channel_mix = (np.eye(3) + rng.normal(0, 0.05, (3, 3))) * rng.uniform(0.6, 1.2)
        self._colour_matrix = np.c_[channel_mix, np.full(3, rng.uniform(-15, 20))]
        levels = np.linspace(0, 1, 256) ** sample_log_uniform(rng, 0.7, 1.5)
        self._tone_curve = to_uint8(255 * (levels - rng.uniform(-0.08, 0.1) * np.sin(2 * np.pi * levels)))

        log_light = sample_noise_field(rng, side, sample_int(rng, 2, 4), 1)
        log_light = log_light + rng.uniform(0, 0.8) * sample_noise_field(rng, side, 3, 3)
        light_strength = rng.uniform(0, 0.35) * (rng.random() < 0.6)
        self._light_gain = np.exp(light_strength * log_light) * _sample_hair_and_glasses(rng, side)

        # A negative sharpness blurs. It varies across the crop, as with a shallow depth of field.
        sharpness = rng.uniform(0.3, 1.5) * (rng.random() < 0.35)
        sharpness_field = sharpness + 0.5 * (rng.random() < 0.35) * sample_noise_field(rng, side, 3, 1)
        self._sharpness = np.maximum(sharpness_field, -1).repeat(3, 2)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Return the augmented copy of one uint8 BGR crop."""
        image = cv2.remap(image, self._sampling_grid, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)  # type: ignore[call-overload]
        image = cv2.LUT(cv2.transform(image, self._colour_matrix), self._tone_curve)
        detail = cv2.subtract(image, apply_gaussian_blur(image, 1), dtype=cv2.CV_32F)
        return to_uint8((image + self._sharpness * detail) * self._light_gain)


def sample_h264_settings(rng: Generator, min_crf: int, max_crf: int) -> H264:
    """Draw x264 settings with a CRF from `min_crf` to `max_crf`."""
    return H264(
        keyframe_interval=choose_item(rng, [12, 25, 30, 50, 250, 250, 250]),
        crf=sample_int(rng, min_crf, max_crf),
        b_frames=choose_item(rng, [0, 2, 3, 3]),
        preset=choose_item(rng, ["superfast", "veryfast", "medium"]),
    )


def add_sensor_noise(frames: Frames, rng: Generator) -> Frames:
    """Add luminance noise to `frames`, taken for each frame from a random offset into one noise image."""
    side = len(frames[0])
    noise = (rng.uniform(1, 4) * sample_noise(rng, 2 * side, side, 1)).round().repeat(3, 2).astype(np.int16)
    offsets = rng.integers(side, size=len(frames))
    return [
        cv2.add(frame, noise[offset : offset + side], dtype=cv2.CV_8U)
        for frame, offset in zip(frames, offsets, strict=True)
    ]


def add_benign_events(frames: Frames, rng: Generator) -> Frames:
    """Add random transient events to `frames`, such as motion or occlusion, that a detector must not flag."""
    events = (
        (_add_camera_motion, 0.4),
        (_add_head_motion, 0.15),
        (_add_exposure_change, 0.2),
        (_add_defocus, 0.2),
        (_add_shadow, 0.08),
        (_add_occluder, 0.25),
        (_add_quality_change, 0.08),
        (_add_frame_rate_change, 0.1),
        (_add_freeze, 0.08),
    )
    for add_event, probability in events:
        if rng.random() < probability:
            frames = add_event(frames, rng)
    return frames


def _sample_event_span(rng: Generator, frame_count: int) -> slice:
    """Draw a span of 8 to 40 frames, about as long as a fake's, that lies within `frame_count` frames."""
    length = min(frame_count, sample_int(rng, *_EVENT_FRAME_RANGE))
    start = sample_int(rng, 0, frame_count - length)
    return slice(start, start + length)


def _sample_event_envelope(rng: Generator, frame_count: int, min_ramp_frames: float = 1) -> np.ndarray:
    """Draw a (frame_count,) trapezoid from 0 to 1 that lasts 8 to 70 frames and may begin before the clip."""
    start = rng.uniform(-10, frame_count - _EVENT_FRAME_RANGE[0])
    ramp_frames = sample_log_uniform(rng, min_ramp_frames, 12)
    end = start + sample_log_uniform(rng, 8, 70)
    indices = np.arange(frame_count)
    return np.clip((indices - start) / ramp_frames, 0, 1) * np.clip((end - indices) / ramp_frames, 0, 1)


def _add_camera_motion(frames: Frames, rng: Generator) -> Frames:
    """Shake `frames` along a smooth random path of rotation, zoom and translation."""
    frame_count = len(frames)
    path = gaussian_filter1d(rng.normal(0, 1, (frame_count, 4)), rng.uniform(1.5, 6), 0)
    path *= rng.uniform(0.5, 4) * (0.3 + _sample_event_envelope(rng, frame_count, min_ramp_frames=3))[:, None]
    path[:, 1] += (rng.random() < 0.2) * rng.uniform(-4, 6) * np.arange(frame_count) / frame_count  # a steady zoom
    return [
        transform_image(frame, degrees=3 * pose[0], scale=1 + 0.03 * pose[1], shift_pixels=2 * pose[2:])
        for frame, pose in zip(frames, path, strict=True)
    ]


def _add_head_motion(frames: Frames, rng: Generator) -> Frames:
    """Add one fast rotation and translation to `frames`, with motion blur."""
    side = len(frames[0])
    path = gaussian_filter1d(rng.normal(0, 1, (len(frames), 3)), rng.uniform(3, 6), 0)
    path *= _sample_event_envelope(rng, len(frames), min_ramp_frames=3)[:, None]
    path *= rng.uniform(0.1, 0.35) * side
    displacements = np.gradient(path[:, 1:], axis=0) * rng.uniform(0.5, 1.2)
    return [
        _apply_motion_blur(transform_image(frame, 80 * pose[0] / side, 1, pose[1:]), displacement)
        for frame, pose, displacement in zip(frames, path, displacements, strict=True)
    ]


def _add_exposure_change(frames: Frames, rng: Generator) -> Frames:
    """Change the exposure and white balance of part of `frames`, at times with a one-frame flash."""
    envelope = _sample_event_envelope(rng, len(frames))
    gains = 1 + envelope[:, None] * (rng.normal(0, 0.08) + rng.normal(0, 0.03, 3)) * sample_log_uniform(rng, 1, 3)
    flash_index = sample_int(rng, 0, len(frames) - 1)
    gains[flash_index] *= 1 + 0.4 * (rng.random() < 0.25)
    return [cv2.transform(frame, np.diag(gain)) for frame, gain in zip(frames, gains, strict=True)]


def _add_defocus(frames: Frames, rng: Generator) -> Frames:
    """Blur part of `frames`, as when a camera loses focus."""
    sigmas = _sample_event_envelope(rng, len(frames)) * sample_log_uniform(rng, 0.5, 3)
    return [
        apply_gaussian_blur(frame, sigma) if sigma > 0.3 else frame for frame, sigma in zip(frames, sigmas, strict=True)
    ]


def _add_shadow(frames: Frames, rng: Generator) -> Frames:
    """Fade a smooth pattern of light and shade in and out over part of `frames`."""
    shadow = 0.12 * sample_noise_field(rng, len(frames[0]), 3, 1)
    envelope = _sample_event_envelope(rng, len(frames))
    return [to_uint8(frame * (1 + np.float32(depth) * shadow)) for frame, depth in zip(frames, envelope, strict=True)]


def _add_occluder(frames: Frames, rng: Generator) -> Frames:
    """Show a caption, sticker, hand or other object on or near the mouth in part of `frames`, still or moving in."""
    face_size = len(frames[0]) / CROP_SCALE
    offset = np.array([0, _MOUTH_OFFSET_DOWN]) + rng.normal(0, choose_item(rng, [0.05, 0.25]), 2)
    occluder = sample_occluder(rng)
    entry_offset = rng.normal([0, 0.8], 0.4) * (rng.random() < 0.4)
    envelope = _sample_event_envelope(rng, len(frames))
    centers = len(frames[0]) / 2 + face_size * (offset + (1 - envelope[:, None]) * entry_offset)
    return [
        occluder.composite(frame, center, face_size)[0] if level > 0 else frame
        for frame, center, level in zip(frames, centers, envelope, strict=True)
    ]


def _add_quality_change(frames: Frames, rng: Generator) -> Frames:
    """Compress a span of `frames` harder or at a lower resolution, as an adaptive stream does."""
    span = _sample_event_span(rng, len(frames))
    changed = reduce_resolution(frames[span], rng) if rng.random() < 0.4 else frames[span]
    return frames[: span.start] + recompress_frames(changed, sample_h264_settings(rng, 24, 36)) + frames[span.stop :]


def _add_frame_rate_change(frames: Frames, rng: Generator) -> Frames:
    """Halve or third the frame rate in a span of `frames`, by repeating frames or by blending them."""
    span, step = _sample_event_span(rng, len(frames)), sample_int(rng, 2, 3)
    is_blended = rng.random() < 0.3
    changed = list(frames)
    for index in range(span.start, span.stop):
        previous = index - (index - span.start) % step
        weight = is_blended * (index - previous) / step
        following = frames[min(previous + step, len(frames) - 1)]
        changed[index] = cv2.addWeighted(frames[previous], 1 - weight, following, weight, 0)
    return changed


def _add_freeze(frames: Frames, rng: Generator) -> Frames:
    """Repeat one of `frames` in place of the next one to three, as a stalled stream does."""
    start = sample_int(rng, 1, len(frames) - 4)
    length = sample_int(rng, 1, 3)
    return frames[:start] + [frames[start - 1]] * length + frames[start + length :]


def _apply_motion_blur(image: np.ndarray, displacement_pixels: np.ndarray) -> np.ndarray:
    """Blur `image` along the line `displacement_pixels` (x, y), limited to 8 pixels on each axis."""
    limit = _MOTION_KERNEL_SIZE - 1
    offsets = np.outer(displacement_pixels[::-1].clip(-limit, limit), np.linspace(-0.5, 0.5, _MOTION_KERNEL_POINTS))
    kernel = np.zeros((_MOTION_KERNEL_SIZE, _MOTION_KERNEL_SIZE), np.float32)
    np.add.at(kernel, tuple((_MOTION_KERNEL_SIZE / 2 + offsets).astype(int)), 1 / _MOTION_KERNEL_POINTS)
    return cv2.filter2D(image, -1, kernel)


def _sample_hair_and_glasses(rng: Generator, side: int) -> np.ndarray:
    """Draw a (side, side, 1) gain that is 1 except on occasional strands of hair and rims of glasses."""
    gain = np.full((side, side), _UNIT_GAIN, np.uint8)
    strand_count = sample_int(rng, 3, 30) * (rng.random() < 0.25)
    for _ in range(strand_count):
        centre = tuple((side * (0.5 + rng.normal(0, 0.04, 2))).astype(int))
        axes = int(side * rng.uniform(0.24, 0.42)), int(side * rng.uniform(0.3, 0.5))
        start_degrees = rng.uniform(130, 370)
        tilt_degrees = rng.normal(0, 10)
        end_degrees = start_degrees + rng.uniform(15, 70)
        shade = sample_int(rng, 30, 220)
        cv2.ellipse(gain, centre, axes, tilt_degrees, start_degrees, end_degrees, shade, 1, cv2.LINE_AA)
    if rng.random() < 0.15:
        axes = int(side * rng.uniform(0.09, 0.11)), int(side * rng.uniform(0.05, 0.09))
        shade = sample_int(rng, 15, 70)
        thickness = max(1, side // 110)
        for x, y in _EYE_POSITIONS:
            cv2.ellipse(gain, (round(x * side), round(y * side)), axes, 0, 0, 360, shade, thickness, cv2.LINE_AA)
    return gain[..., None] / np.float32(_UNIT_GAIN)
