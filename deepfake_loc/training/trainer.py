"""One optimization step for selected parts of a detector, with gradient accumulation and data parallelism."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector

from deepfake_loc.errors import InputError
from deepfake_loc.models.detector import AUDIO_PARTS, Detector, get_module_names
from deepfake_loc.models.hbmnet.model import StemOutput
from deepfake_loc.training.data import Batch
from deepfake_loc.training.distributed import all_gather_list, get_rank, get_world_size
from deepfake_loc.training.losses import (
    Losses,
    compute_auxiliary_losses,
    compute_refiner_losses,
    compute_stem_losses,
    compute_tracer_losses,
)
from deepfake_loc.training.optimization import CombinedOptimizer
from deepfake_loc.training.recipe import Recipe

_MAX_GRADIENT_NORM = 5
_RUN_SEED_STRIDE = 10**9
_MICRO_BATCH_SEED_STRIDE = 0x9E3779B1  # odd and large, since torch's CPU generator reads only a seed's low 32 bits
_BATCH_NORM_TYPES = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d


def derive_step_seed(run_seed: int, step: int) -> int:
    """Return the seed for dropout and proposal sampling at `step` of the run with `run_seed`."""
    return run_seed * _RUN_SEED_STRIDE + step


def average_losses(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    """Return the mean of each named loss over those `rows` that contain it."""
    values_by_name = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            values_by_name[name].append(value)
    return {name: sum(values) / len(values) for name, values in values_by_name.items()}


def find_frozen_modules(detector: Detector, trained_parts: Collection[str], freeze: Collection[str]) -> set[str]:
    """Return the names of the modules to freeze: those in `freeze`, and all that a part outside `trained_parts` uses.

    Training one part therefore never changes the output of another.
    """
    untrained_parts = set(detector.parts) - set(trained_parts)
    shared = {name for part in untrained_parts for name in get_module_names(part, detector.config.preset)}
    return shared | {name for name, _ in detector.named_modules() if name in freeze}


def _prefix_losses(prefix: str, losses: Losses) -> Losses:
    return {f"{prefix}.{name}": loss for name, loss in losses.items()}


class DetectorWithLoss(nn.Module):
    """A detector and the losses of its trained parts, as one module for DistributedDataParallel to wrap.

    The networks run at the recipe's precision and return float32, in which the losses are computed.
    """

    def __init__(self, detector: Detector, parts: Collection[str], recipe: Recipe) -> None:
        super().__init__()
        self.detector = detector
        self._parts = set(parts)
        self._recipe = recipe

    def forward(self, audio_batch: Batch | None, video_batch: Batch | None, seed: int) -> Losses:
        """Return the weighted losses on both batches, by names such as "audio.map". `seed` fixes all randomness."""
        torch.manual_seed(seed)
        losses: Losses = {}
        if audio_batch:
            losses |= self._compute_audio_losses(audio_batch, np.random.default_rng(seed))
        if video_batch:
            losses |= self._compute_video_losses(video_batch)
        return losses

    def _autocast(self, device: torch.device) -> torch.autocast:
        precision = self._recipe.precision
        return torch.autocast(device.type, getattr(torch, precision), enabled=precision != "float32")

    def _compute_audio_losses(self, batch: Batch, rng: np.random.Generator) -> Losses:
        """Return the losses of T3-Tracer, HBMNet's audio stem and the auxiliary classifiers, where they are present."""
        with self._autocast(batch.waveforms.device):
            output = self.detector.forward_audio(batch.waveforms, batch.lengths, self._parts & AUDIO_PARTS)
        spans, lengths, recipe = batch.spans["audio"], batch.lengths, self._recipe
        losses: Losses = {}
        if output.tracer and self.detector.t3tracer:
            refiner = self.detector.t3tracer.refiner
            refiner_losses = compute_refiner_losses(refiner, output.tracer, spans, lengths, recipe, rng)
            tracer_losses = compute_tracer_losses(output.tracer, spans, lengths, recipe)
            losses |= _prefix_losses("t3tracer", tracer_losses | refiner_losses)
        if output.stem:
            losses |= self._compute_stem_losses("audio", output.stem, batch)
        if output.branch_logits is not None:
            losses |= compute_auxiliary_losses(output.branch_logits, spans, lengths, recipe)
        return losses

    def _compute_video_losses(self, batch: Batch) -> Losses:
        """Return the losses of HBMNet's visual and fused stems, where they are trained."""
        assert batch.face_features is not None
        with self._autocast(batch.waveforms.device):
            audio_features = None
            if "hbmnet.fused" in self._parts:
                audio_features = self.detector.forward_audio(batch.waveforms, batch.lengths, ["hbmnet.fused"]).encoded
            output = self.detector.forward_video(batch.face_features, batch.lengths, audio_features, self._parts)
        losses: Losses = {}
        for stem, stem_output in (("visual", output.stem), ("fused", output.fused)):
            if stem_output:
                losses |= self._compute_stem_losses(stem, stem_output, batch)
        return losses

    def _compute_stem_losses(self, stem: str, output: StemOutput, batch: Batch) -> Losses:
        """Return the losses of the HBMNet stem named `stem` against its own labels in `batch`, prefixed by its name."""
        direction_count = self.detector.config.hbmnet.pass_count
        losses = compute_stem_losses(output, batch.spans[stem], batch.lengths, self._recipe, direction_count)
        return _prefix_losses(stem, losses)


class _MicroBatch(NamedTuple):
    audio_batch: Batch | None
    video_batch: Batch | None
    seed: int


class Trainer:
    """Trains `parts` of `detector` by `recipe`, leaving the modules named in `freeze` unchanged.

    A step averages over micro-batches that each have their own seed, so it does not depend on the world size.
    """

    def __init__(
        self, detector: Detector, parts: Collection[str], recipe: Recipe, freeze: Collection[str] = ()
    ) -> None:
        self.detector = detector
        self._recipe = recipe
        if detector.sound_views and detector.sound_views.pitch:
            detector.sound_views.pitch.requires_grad_(recipe.train_pitch)
        self.frozen_modules = find_frozen_modules(detector, parts, freeze)
        for name in self.frozen_modules:
            detector.get_submodule(name).requires_grad_(False)
        self._set_train_mode()
        self.optimizer = CombinedOptimizer(detector, recipe)
        device = next(detector.parameters()).device
        self.scaler = torch.GradScaler(device.type, enabled=recipe.precision == "float16")
        self._model = DetectorWithLoss(detector, parts, recipe)
        self._ddp_model = None
        if get_world_size() > 1:
            self._ddp_model = DistributedDataParallel(self._model, broadcast_buffers=False, find_unused_parameters=True)

    def _set_train_mode(self) -> None:
        """Put the detector in training mode, except for frozen modules and, with `fixed_norms`, batch norm."""
        self.detector.train()
        for name, module in self.detector.named_modules():
            if name in self.frozen_modules or (self._recipe.fixed_norms and isinstance(module, _BATCH_NORM_TYPES)):
                module.eval()

    def _split_batches(self, audio_batch: Batch | None, video_batch: Batch | None, seed: int) -> list[_MicroBatch]:
        """Split this process's batches into micro-batches, each seeded by `seed` and its index over all processes."""
        batch = audio_batch or video_batch
        assert batch is not None
        batch_size = len(batch.lengths)
        count = batch_size // (self._recipe.micro_batch or batch_size)
        return [
            _MicroBatch(
                audio_batch and audio_batch.get_micro_batch(index, count),
                video_batch and video_batch.get_micro_batch(index, count),
                seed + _MICRO_BATCH_SEED_STRIDE * (get_rank() * count + index),
            )
            for index in range(count)
        ]

    def train_step(
        self, audio_batch: Batch | None, video_batch: Batch | None, lr_factor: float, seed: int
    ) -> dict[str, float]:
        """Take one optimizer step on either batch or both, at `lr_factor` times the recipe's learning rates.

        Returns each loss averaged over all processes. Raises InputError, before any update, if training has diverged.
        """
        self.detector.zero_grad()
        micro_batches = self._split_batches(audio_batch, video_batch, seed)
        loss_rows = []
        for index in self._iterate_with_averaged_norm_statistics(len(micro_batches)):
            is_last = index == len(micro_batches) - 1
            with self._ddp_model.no_sync() if self._ddp_model and not is_last else nullcontext():
                all_losses = (self._ddp_model or self._model)(*micro_batches[index])
                # The loss of a frozen or disabled module is a constant.
                losses = {name: loss for name, loss in all_losses.items() if loss.requires_grad}
                total_loss = torch.stack(list(losses.values())).sum()
                self.scaler.scale(total_loss / len(micro_batches)).backward()
            loss_rows.append({name: loss.item() for name, loss in losses.items()})
        mean_losses = average_losses(all_gather_list(loss_rows))

        for optimizer in self.optimizer.optimizers:
            self.scaler.unscale_(optimizer)
        gradient_norm = nn.utils.clip_grad_norm_(self.detector.parameters(), _MAX_GRADIENT_NORM).item()
        has_finite_gradient = math.isfinite(gradient_norm)
        # Gradient overflow is routine in float16: the step is skipped and the scaler lowers its scale.
        if not math.isfinite(sum(mean_losses.values())) or not (has_finite_gradient or self.scaler.is_enabled()):
            raise InputError("Training has diverged. Lower the learning rates, or give --precision float32.")
        if has_finite_gradient:
            self.optimizer.step(lr_factor)
        self.scaler.update()
        return mean_losses

    def _iterate_with_averaged_norm_statistics(self, count: int) -> Iterator[int]:
        """Yield the indices of `count` micro-batches, resetting batch norm's running statistics before each.

        Afterwards the statistics are the mean of those that the micro-batches of all processes produced.
        """
        norms = [module for module in self.detector.modules() if isinstance(module, _BATCH_NORM_TYPES)]
        buffers = [buffer for norm in norms if norm.training for buffer in norm.buffers()]
        if count * get_world_size() == 1 or not buffers:
            yield from range(count)
            return

        def load_statistics(vector: Tensor) -> None:
            for buffer, values in zip(buffers, vector.split([buffer.numel() for buffer in buffers]), strict=True):
                buffer.copy_(values.view_as(buffer))

        initial_statistics = parameters_to_vector(buffers)
        statistics_sum = torch.zeros_like(initial_statistics)
        for index in range(count):
            load_statistics(initial_statistics)
            yield index
            statistics_sum += parameters_to_vector(buffers)
        if get_world_size() > 1:
            torch.distributed.all_reduce(statistics_sum)
        load_statistics(statistics_sum / (count * get_world_size()))

    @torch.no_grad()
    def evaluate_losses(self, audio_batch: Batch | None, video_batch: Batch | None) -> dict[str, float]:
        """Return each loss on the batches in evaluation mode, averaged over all processes, without any update."""
        self.detector.eval()
        loss_rows = [
            {name: loss.item() for name, loss in self._model(*micro_batch).items()}
            for micro_batch in self._split_batches(audio_batch, video_batch, seed=0)
        ]
        self._set_train_mode()
        return average_losses(all_gather_list(loss_rows))
