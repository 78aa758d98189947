"""Image-level imitations of face generators: changes of lip motion, and generators' pixel artifacts.

Each function takes the face crops of one span and returns as many crops of the same size.
"""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d

from deepfake_loc.models.frontends.face_features import apply_gaussian_blur, create_flow_estimator, warp_by_flow
from deepfake_loc.synthesis.sampling import choose_item, sample_int, sample_noise
from deepfake_loc.synthesis.video.canvas import (
    Frames,
    blend_frames,
    build_face_coordinates,
    sample_blend_mask,
    sample_noise_field,
    to_uint8,
    transform_image,
)

_FLOW_SIDE = 64  # optical flow is estimated at this size
_FLOW_MOUTH_REGION = slice(34, 51), slice(21, 43)
_PCA_PATCH_STRIDE = 7  # the patch basis is fitted to one patch in this many


def replace_mouth(frames: Frames, donor_frames: Frames, rng: Generator) -> Frames:
    """Blend the mouth of each of `donor_frames` into `frames`, aligned to the face and matched in mean colour."""
    mask = sample_blend_mask(rng, len(frames[0]), choose_item(rng, ["mouth", "jaw"]))
    interior = (mask > 0.5).astype(np.uint8)
    mouths = []
    for frame, donor in zip(frames, _align_frames(donor_frames, frames, ignore_mouth=True), strict=True):
        colour_offset = np.subtract(cv2.mean(frame, interior), cv2.mean(donor, interior))
        mouths.append(cv2.add(donor, tuple(colour_offset)))  # type: ignore[call-overload]
    return blend_frames(frames, mouths, mask)


def transfer_texture(frames: Frames, references: Frames, rng: Generator) -> Frames:
    """Give each of `frames` the fine texture of the reference of the same index, keeping its pose and lips."""
    sigma = rng.uniform(1.5, 5)
    strength = rng.uniform(0.5, 1)
    textured = []
    for frame, reference in zip(frames, _align_frames(references, frames, ignore_mouth=False), strict=True):
        difference = cv2.subtract(reference, frame, dtype=cv2.CV_32F)
        textured.append(to_uint8(frame + strength * (difference - apply_gaussian_blur(difference, sigma))))
    return textured


def warp_lips(frames: Frames, rng: Generator) -> Frames:
    """Warp the lips in `frames` open, shut and wide, at the rate of speech."""
    side = len(frames[0])
    x, y = build_face_coordinates(side)
    y -= rng.uniform(0.19, 0.25)
    mouth_window = np.exp(-((x / 0.22) ** 2) - (y / 0.2) ** 2)[..., None]
    unit_flow = mouth_window * np.dstack([4 * x, np.tanh(20 * y) + 0.4])
    amplitudes = 2 * gaussian_filter1d(sample_noise(rng, len(frames), 2), 1.5, 0) + 0.6 * sample_noise(rng, 2)
    amplitudes *= rng.uniform(0.008, 0.024) * side
    return [warp_by_flow(frame, unit_flow * amplitude) for frame, amplitude in zip(frames, amplitudes, strict=True)]


def reduce_resolution(frames: Frames, rng: Generator) -> Frames:
    """Downscale `frames` to 30 to 80% of their side, and upscale them again."""
    side = len(frames[0])
    small_side = round(side * rng.uniform(0.3, 0.8))
    interpolation = choose_item(rng, [cv2.INTER_LINEAR, cv2.INTER_CUBIC])
    downscaled = (cv2.resize(frame, (small_side, small_side), interpolation=cv2.INTER_AREA) for frame in frames)
    return [cv2.resize(frame, (side, side), interpolation=interpolation) for frame in downscaled]


def soften_frames(frames: Frames, rng: Generator) -> Frames:
    """Mix `frames` with a Gaussian blur of themselves, at a random strength."""
    return _apply_unsharp_mask(frames, amount=-rng.uniform(0.5, 1), sigma=rng.uniform(0.6, 1.8))


def sharpen_frames(frames: Frames, rng: Generator) -> Frames:
    """Apply an unsharp mask of random strength to `frames`."""
    return _apply_unsharp_mask(frames, amount=rng.uniform(0.3, 1.5), sigma=rng.uniform(0.6, 1.8))


def smooth_skin(frames: Frames, rng: Generator) -> Frames:
    """Remove skin texture from `frames` with a bilateral filter, which keeps edges."""
    sigma_colour = rng.uniform(8, 35)
    return [cv2.bilateralFilter(frame, 5, sigma_colour, 3) for frame in frames]


def imitate_face_restoration(frames: Frames, rng: Generator) -> Frames:
    """Smooth the skin in `frames` and sharpen the edges, as a face restorer or a diffusion model does."""
    return _apply_unsharp_mask(smooth_skin(frames, rng), amount=rng.uniform(0.4, 1.6), sigma=rng.uniform(0.8, 2.5))


def misalign_frames(frames: Frames, rng: Generator) -> Frames:
    """Apply a small fixed similarity transform to `frames`, at times with a face detector's jitter."""
    side = len(frames[0])
    degrees = rng.normal(0, 0.3)
    scale = rng.normal(1, 0.006)
    shift_pixels = rng.normal(0, 0.003 * side, 2)
    jitter_pixels = rng.uniform(0, 0.002 * side) * (rng.random() < 0.4)
    return [
        transform_image(frame, degrees, scale, shift_pixels + rng.normal(0, jitter_pixels, 2), cv2.INTER_CUBIC)
        for frame in frames
    ]


def apply_elastic_warp(frames: Frames, rng: Generator) -> Frames:
    """Warp `frames` by a smooth random flow, which is partly fixed and partly new in each frame."""
    side = len(frames[0])
    grid_size = sample_int(rng, 6, 24)
    variation = rng.uniform(0, 0.7)
    amplitude_pixels = rng.uniform(0.002, 0.007) * side
    fixed_flow = sample_noise_field(rng, side, grid_size, 2)
    return [
        warp_by_flow(frame, amplitude_pixels * (fixed_flow + variation * sample_noise_field(rng, side, grid_size, 2)))
        for frame in frames
    ]


def shift_colours(frames: Frames, rng: Generator) -> Frames:
    """Change the contrast of `frames` slightly, and add a smooth colour cast."""
    contrast_change = rng.uniform(-0.08, 0.08)
    cast = 2 * (sample_noise(rng, 3) + sample_noise(rng, 1)) - contrast_change * frames[0].mean((0, 1), np.float32)
    cast = cast + rng.uniform(0, 2) * sample_noise_field(rng, len(frames[0]), 6, 3)
    return [to_uint8(frame * np.float32(1 + contrast_change) + cast) for frame in frames]


def recolour_lips(frames: Frames, rng: Generator) -> Frames:
    """Change the local contrast and colour of the lips and teeth in `frames`."""
    side = len(frames[0])
    channel_gains = 0.2 * sample_noise(rng, 1) + 0.1 * sample_noise(rng, 3)
    gain = channel_gains * apply_gaussian_blur(sample_blend_mask(rng, side, "mouth"), 3)[..., None]
    details = (cv2.subtract(frame, cv2.blur(frame, (side // 6, side // 6)), dtype=cv2.CV_32F) for frame in frames)
    return [to_uint8(frame + gain * detail) for frame, detail in zip(frames, details, strict=True)]


def smooth_over_time(frames: Frames, rng: Generator) -> Frames:
    """Replace `frames` with their exponential moving average."""
    decay = rng.uniform(0.25, 0.6)
    smoothed = [frames[0]]
    for frame in frames[1:]:
        smoothed.append(cv2.addWeighted(smoothed[-1], decay, frame, 1 - decay, 0))
    return smoothed


def add_flicker(frames: Frames, rng: Generator) -> Frames:
    """Add smooth luminance and colour noise that is independent in each of `frames`."""
    side = len(frames[0])
    grid_size = sample_int(rng, 4, 40)
    amplitude = rng.uniform(0.7, 2.5)
    flickering = []
    for frame in frames:
        noise = sample_noise_field(rng, side, grid_size, 1) + 0.4 * sample_noise_field(rng, side, grid_size, 3)
        flickering.append(to_uint8(frame + amplitude * noise))
    return flickering


def add_skin_texture(frames: Frames, rng: Generator) -> Frames:
    """Add pore-like noise to `frames`, which is partly fixed and partly new in each frame."""
    side = len(frames[0])
    amplitude = rng.uniform(1, 4)
    variation = rng.uniform(0, 0.8)
    grid_size = round(side * rng.uniform(0.3, 0.9))
    fixed_texture = sample_noise_field(rng, side, grid_size, 1)
    return [
        to_uint8(frame + amplitude * (fixed_texture + variation * sample_noise_field(rng, side, grid_size, 1)))
        for frame in frames
    ]


def apply_temporal_bottleneck(frames: Frames, rng: Generator) -> Frames:
    """Reconstruct `frames` from a few of their principal components over time."""
    pixels = np.array(frames, np.float32).reshape(len(frames), -1)
    mean = pixels.mean(0)
    pixels -= mean
    component_count = sample_int(rng, 2, 2 + len(frames) // 5)
    basis = np.linalg.eigh(pixels @ pixels.T).eigenvectors[:, -component_count:]
    return [to_uint8(row.reshape(frames[0].shape)) for row in mean + basis @ (basis.T @ pixels)]


def apply_patch_bottleneck(frames: Frames, rng: Generator) -> Frames:
    """Reconstruct each patch of `frames` from a few principal components, as a latent autoencoder does."""
    side = len(frames[0])
    patch_side = choose_item(rng, [4, 4, 8])
    grid_size = round(side * rng.uniform(0.7, 1.3) / patch_side)
    resized_shape = grid_size * patch_side, grid_size * patch_side
    pixels = np.array([cv2.resize(frame, resized_shape, interpolation=cv2.INTER_CUBIC) for frame in frames], np.float32)
    patches = pixels.reshape(-1, grid_size, patch_side, grid_size, patch_side * 3).swapaxes(2, 3)
    patches = patches.reshape(-1, patch_side * patch_side * 3)
    mean = patches[::_PCA_PATCH_STRIDE].mean(0)
    patches -= mean
    subset = patches[::_PCA_PATCH_STRIDE]
    component_count = sample_int(rng, patch_side, 2 * patch_side)
    basis = np.linalg.eigh(subset.T @ subset).eigenvectors[:, -component_count:]
    decoded = (mean + patches @ basis @ basis.T).reshape(-1, grid_size, grid_size, patch_side, patch_side * 3)
    deblocked = (apply_gaussian_blur(to_uint8(image), 0.6) for image in decoded.swapaxes(2, 3).reshape(pixels.shape))
    resized = [cv2.resize(image, (side, side), interpolation=cv2.INTER_CUBIC) for image in deblocked]
    return _apply_unsharp_mask(resized, amount=rng.random(), sigma=1.5)


def _align_frames(sources: Frames, targets: Frames, ignore_mouth: bool) -> Frames:
    """Warp each of `sources` onto the target of the same index by optical flow.

    With `ignore_mouth`, the flow at the mouth is interpolated from around it, so the source keeps its lip shape.
    """

    def to_flow_input(image: np.ndarray) -> np.ndarray:
        return cv2.resize(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), (_FLOW_SIDE, _FLOW_SIDE))

    side = len(targets[0])
    estimator = create_flow_estimator()
    flow_weights = np.ones((_FLOW_SIDE, _FLOW_SIDE, 2), np.float32)
    flow_weights[_FLOW_MOUTH_REGION] = 0.001
    aligned = []
    for source, target in zip(sources, targets, strict=True):
        flow = estimator.calc(to_flow_input(target), to_flow_input(source), None)  # type: ignore[call-overload]
        if ignore_mouth:
            flow = apply_gaussian_blur(flow * flow_weights, 4) / apply_gaussian_blur(flow_weights, 4)
        aligned.append(warp_by_flow(source, cv2.resize(flow, (side, side)) * (side / _FLOW_SIDE)))
    return aligned


def _apply_unsharp_mask(frames: Frames, amount: float, sigma: float) -> Frames:
    """Add `amount` times the detail finer than `sigma` pixels to `frames`. A negative `amount` blurs."""
    return [cv2.addWeighted(frame, 1 + amount, apply_gaussian_blur(frame, sigma), -amount, 0) for frame in frames]


class FaceGenerator(NamedTuple):
    """A function that adds a generator's artifact to face crops, and its relative sampling weight."""

    apply: Callable[[Frames, Generator], Frames]
    weight: float


FACE_GENERATORS = {
    "low-resolution": FaceGenerator(reduce_resolution, 2),
    "soft": FaceGenerator(soften_frames, 1),
    "sharp": FaceGenerator(sharpen_frames, 1),
    "waxy": FaceGenerator(smooth_skin, 1),
    "restored": FaceGenerator(imitate_face_restoration, 2),
    "misplaced": FaceGenerator(misalign_frames, 1.2),
    "elastic": FaceGenerator(apply_elastic_warp, 1),
    "tinted": FaceGenerator(shift_colours, 1.8),
    "other-lips": FaceGenerator(recolour_lips, 1),
    "sluggish": FaceGenerator(smooth_over_time, 1),
    "flickering": FaceGenerator(add_flicker, 0.8),
    "invented-skin": FaceGenerator(add_skin_texture, 1),
    "few-poses": FaceGenerator(apply_temporal_bottleneck, 0.8),
    "latent-patches": FaceGenerator(apply_patch_bottleneck, 1.2),
}
