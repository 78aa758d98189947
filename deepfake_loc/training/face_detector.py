"""Distillation of the face detector in `media.face_detector` from a teacher's labels."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import safetensors.numpy
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import trange

from deepfake_loc.errors import InputError
from deepfake_loc.files import write_atomically
from deepfake_loc.media import face_detector
from deepfake_loc.media.container import find_media_files
from deepfake_loc.media.video import stream_video
from deepfake_loc.models.layers import fuse_batch_norms, make_conv2d_block
from deepfake_loc.models.muon import Muon
from deepfake_loc.training.face_examples import LabelledImage, Teacher, Tile, TileSampler
from deepfake_loc.training.losses import Losses

_IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png"}
_MAX_SHORT_SIDE_PIXELS = 480
_FRAMES_PER_SECOND = 1.5
_MAX_FRAMES_PER_VIDEO = 14

_MOSAIC_TILES = 7  # a batch is one square mosaic of tiles, so that few cells see the convolutions' zero padding
_NEW_TILES_PER_STEP = 12
_MIN_REPLAY_TILES = 1000
_REPLAY_CAPACITY = 30_000
_PRIORITY_RANGE = 0.2, 5
_FIRST_MINING_STEP = 1000
_MINING_INTERVAL_STEPS = 200
_MINED_REGION_COUNT = 400
_MUON_LEARNING_RATE = 0.015
_ADAM_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.02
_WARMUP_STEPS = 50
_DECAY_FRACTION = 0.6  # of the steps, at the end
_INITIAL_FACE_LOGIT = -4
_COVERED_LOSS_WEIGHT = 0.25
_SIZE_LOSS_WEIGHT = 1
_POINT_LOSS_WEIGHT = 0.7
_LOG_INTERVAL_STEPS = 200


def _read_images(directory: Path) -> Iterator[tuple[np.ndarray, str]]:
    """Yield each image under `directory` and a few frames of each video, with the name of its sampling group.

    Images whose names differ only after the last hyphen form one group, as do the frames of a video.
    """
    for path in sorted(directory.rglob("*")):
        if path.suffix.lower() in _IMAGE_SUFFIXES:
            image = cv2.imread(str(path))
            if image is None:
                raise InputError(f"{path} cannot be decoded as an image.")
            scale = min(1, _MAX_SHORT_SIDE_PIXELS / min(image.shape[:2]))
            yield face_detector.scale_image(image, scale), path.stem.rsplit("-", 1)[0]
    for path in find_media_files(directory):
        frames = islice(stream_video(path, _MAX_SHORT_SIDE_PIXELS, _FRAMES_PER_SECOND), _MAX_FRAMES_PER_VIDEO)
        yield from ((frame, str(path)) for frame in frames if frame is not None)


def label_images(directory: Path, teacher: Teacher) -> list[LabelledImage]:
    """Run `teacher` on the images, and on frames of the videos, under `directory`."""
    return [LabelledImage(image, teacher.detect_faces(image), group) for image, group in _read_images(directory)]


def build_network() -> nn.Sequential:
    """Build the trainable form of the detector, which has a batch norm after each 3 x 3 convolution."""
    blocks, in_channels = [], 3
    for out_channels, stride in face_detector.LAYERS:
        blocks.append(make_conv2d_block(in_channels, out_channels, stride=(stride, stride)))
        in_channels = out_channels
    head = nn.Conv2d(in_channels, face_detector.OUTPUT_CHANNEL_COUNT, 1)
    assert head.bias is not None
    head.bias.data[face_detector.FACE_LOGIT_CHANNEL] = _INITIAL_FACE_LOGIT
    return nn.Sequential(*blocks, head).to(memory_format=torch.channels_last)


def run_network(network: nn.Module, image: np.ndarray) -> Tensor:
    """Return what `FaceDetector.compute_outputs` does for the uint8 BGR `image`, with gradients."""
    inputs = torch.from_numpy(face_detector.normalize_contrast(image))
    return network(inputs[None].permute(0, 3, 1, 2))[0].permute(1, 2, 0)


def export_tensors(network: nn.Sequential) -> dict[str, np.ndarray]:
    """Return the weights of `network`, with its batch norms fused, as `FaceDetector` takes them."""
    fused = fuse_batch_norms(deepcopy(network).eval())
    convolutions = [module for module in fused.modules() if isinstance(module, nn.Conv2d)]
    tensors = {}
    for index, convolution in enumerate(convolutions):
        assert convolution.bias is not None
        tensors[f"{index}.weight"] = convolution.weight.detach().permute(2, 3, 1, 0).flatten(0, 2).contiguous().numpy()
        tensors[f"{index}.bias"] = convolution.bias.detach().numpy()
    return tensors


def save_network(network: nn.Sequential, path: Path) -> None:
    """Write `export_tensors(network)` to the safetensors file `path`."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(export_tensors(network)))


def _join_tiles(tiles: Sequence[np.ndarray]) -> np.ndarray:
    """Arrange `_MOSAIC_TILES` squared arrays (side, side, channels) as one square array."""
    side, _, channel_count = tiles[0].shape
    grid = np.reshape(tiles, (_MOSAIC_TILES, _MOSAIC_TILES, side, side, channel_count))
    return grid.swapaxes(1, 2).reshape(_MOSAIC_TILES * side, _MOSAIC_TILES * side, channel_count)


def compute_losses(outputs: Tensor, targets: Tensor, weights: Tensor) -> Losses:
    """Return the weighted losses (rows, columns) of `outputs` (rows, columns, 15). See `Tile` for the others."""
    face_weights, covered_weights, regression_weights = weights.unbind(2)
    cross_entropies = F.binary_cross_entropy_with_logits(outputs, targets, reduction="none")
    errors = F.smooth_l1_loss(outputs, targets, reduction="none", beta=0.05)
    return {
        "face": face_weights * cross_entropies[..., face_detector.FACE_LOGIT_CHANNEL],
        "covered": _COVERED_LOSS_WEIGHT * covered_weights * cross_entropies[..., face_detector.COVERED_LOGIT_CHANNEL],
        "size": _SIZE_LOSS_WEIGHT * regression_weights * errors[..., face_detector.LOG_SIZE_CHANNEL],
        "points": _POINT_LOSS_WEIGHT * regression_weights * errors[..., face_detector.POINT_CHANNELS].mean(2),
    }


class _ReplayBuffer:
    """Keeps the latest tiles, since drawing one costs more than training on it, and replays the hard ones more."""

    def __init__(self, sampler: TileSampler, rng: np.random.Generator) -> None:
        self._rng = rng
        self._sampler = sampler
        self._tiles: dict[int, Tile] = {}
        self._priorities = np.zeros(_REPLAY_CAPACITY)
        self._drawn_count = 0
        self._batch_indices: list[int] = []

    def sample_batch(self) -> list[Tile]:
        """Return the tiles of one mosaic: some new ones, and earlier ones in proportion to their priorities."""
        batch_size = _MOSAIC_TILES**2
        new_count = _NEW_TILES_PER_STEP if self._drawn_count >= _MIN_REPLAY_TILES else batch_size
        cumulative = self._priorities.cumsum()
        replayed = cumulative.searchsorted(cumulative[-1] * self._rng.random(batch_size - new_count), "right").tolist()
        new = [(self._drawn_count + offset) % _REPLAY_CAPACITY for offset in range(new_count)]
        self._tiles |= {index: self._sampler.sample_tile() for index in new}
        self._drawn_count += new_count
        self._batch_indices = self._rng.permutation(new + replayed).tolist()
        return [self._tiles[index] for index in self._batch_indices]

    def update_priorities(self, cell_losses: Tensor) -> None:
        """Set the priorities of the latest batch from the `cell_losses` (rows, columns) of its mosaic."""
        tile_losses = cell_losses.detach().reshape(_MOSAIC_TILES, -1, len(cell_losses)).sum(1)
        tile_losses = tile_losses.reshape(_MOSAIC_TILES**2, -1).sum(1)
        self._priorities[self._batch_indices] = tile_losses.clamp(*_PRIORITY_RANGE).numpy()


def train_network(network: nn.Sequential, images: Sequence[LabelledImage], step_count: int, seed: int = 0) -> None:
    """Train `network` in place for `step_count` steps, each on 49 tiles of `images` that are drawn from `seed`."""
    rng = np.random.default_rng(seed)
    sampler = TileSampler(images, rng)
    replay_buffer = _ReplayBuffer(sampler, rng)
    kernels = [parameter for parameter in network[:-1].parameters() if parameter.ndim > 1]
    others = [parameter for parameter in network.parameters() if all(parameter is not kernel for kernel in kernels)]
    optimizers = Muon(kernels, _MUON_LEARNING_RATE, _WEIGHT_DECAY), torch.optim.Adam(others, _ADAM_LEARNING_RATE)

    def compute_rate_factor(step: int) -> float:
        return min(1, (step + 1) / _WARMUP_STEPS, (step_count - step) / (_DECAY_FRACTION * step_count))

    schedulers = [torch.optim.lr_scheduler.LambdaLR(optimizer, compute_rate_factor) for optimizer in optimizers]
    network.train()
    progress = trange(step_count, desc="training the face detector", mininterval=10)
    for step in progress:
        if step >= _FIRST_MINING_STEP and step % _MINING_INTERVAL_STEPS == 0:
            sampler.mine_hard_negatives(face_detector.FaceDetector(export_tensors(network)), _MINED_REGION_COUNT)
        image, targets, weights = map(_join_tiles, zip(*replay_buffer.sample_batch(), strict=True))
        losses = compute_losses(run_network(network, image), torch.from_numpy(targets), torch.from_numpy(weights))
        cell_losses = torch.stack(list(losses.values())).sum(0)
        replay_buffer.update_priorities(cell_losses)
        network.zero_grad()
        cell_losses.mean().backward()
        for optimizer, scheduler in zip(optimizers, schedulers, strict=True):
            optimizer.step()
            scheduler.step()
        if step % _LOG_INTERVAL_STEPS == 0:
            progress.set_postfix({name: loss.mean().item() for name, loss in losses.items()}, refresh=False)
