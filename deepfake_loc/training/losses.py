"""The losses of HBMNet and T3-Tracer, with the papers' equation numbers.

Throughout, `spans` has each clip's fake spans as (count, 2) and `lengths` is (batch,), both in frames at 25 per second.
Losses are returned by name, already weighted, and padding never contributes to them.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from deepfake_loc.intervals import compute_pairwise_iou
from deepfake_loc.models.detector import AUDIO_UPSAMPLE_FACTOR
from deepfake_loc.models.hbmnet.cpg import make_valid_cell_mask
from deepfake_loc.models.hbmnet.fpg import CONTENT_INDEX
from deepfake_loc.models.hbmnet.model import StemOutput
from deepfake_loc.models.layers import make_frame_mask
from deepfake_loc.models.t3tracer.model import TracerOutput
from deepfake_loc.models.t3tracer.prn import ProposalRefiner, encode_offsets, propose_coarse_spans
from deepfake_loc.training.recipe import Recipe
from deepfake_loc.training.targets import compute_boundary_targets, compute_frame_coverage, compute_stem_targets

Losses = dict[str, Tensor]

_CONTENT_ALPHA = 0.5  # focal weight of fake frames
_LABEL_SMOOTHING = 0.01  # with `Recipe.soft_targets`, frame targets stay this far from 0 and 1

# The PRN's training proposals, in frames at 50 per second.
_MAX_MODEL_PROPOSALS = 4
_EDGE_JITTER_STD = 0.12  # as a fraction of a true span's length
_RANDOM_PROPOSAL_FRAMES = 8, 60
_MIN_PROPOSAL_FRAMES = 2
_POSITIVE_IOU = 0.5
_OFFSET_SCALE = 10  # makes the smooth L1 loss linear from an offset error of 0.1


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where the broadcast `mask` is 1, or 0 if it is 0 everywhere."""
    return (values * mask).sum() / mask.expand_as(values).sum().clamp(min=1)


def _stack_arrays(arrays: Sequence[np.ndarray], device: torch.device) -> Tensor:
    return torch.from_numpy(np.stack(arrays)).to(device)


def _compute_bce(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the elementwise binary cross-entropy, with `targets` broadcast to the shape of `logits`."""
    return F.binary_cross_entropy_with_logits(logits, targets.expand_as(logits), reduction="none")


def compute_focal_loss(logits: Tensor, targets: Tensor, alpha: Tensor | float, gamma: float) -> Tensor:
    """Return the elementwise focal loss (HBMNet eq. 6, in the form of Lin et al., 2017) for `targets` in [0, 1].

    `alpha` weights positives and 1 - `alpha` negatives. `gamma` is the exponent that down-weights easy elements.
    """
    probabilities = logits.sigmoid()
    error_probabilities = targets * (1 - probabilities) + (1 - targets) * probabilities
    class_weights = alpha * targets + (1 - alpha) * (1 - targets)
    return class_weights * error_probabilities**gamma * _compute_bce(logits, targets)


def compute_stem_losses(
    output: StemOutput, spans: Sequence[np.ndarray], lengths: Tensor, recipe: Recipe, direction_count: int
) -> Losses:
    """Return the terms of HBMNet eq. 1 for one stem's `output`, weighted by `recipe`.

    They are "map" (eq. 5), "fine" (eq. 7) and, for the main stem, "contrastive" (eq. 2). "frame" is an additional
    focal loss on the frame classifier. `direction_count` is 2 for a bidirectional stem, and otherwise 1.
    """
    duration_count, frame_count = output.boundary_map.shape[1:]
    mask = make_frame_mask(lengths, frame_count)
    targets = [compute_stem_targets(clip_spans, frame_count, duration_count) for clip_spans in spans]
    target_curves = _stack_arrays([target.curves for target in targets], mask.device)
    target_map = _stack_arrays([target.boundary_map for target in targets], mask.device)
    target_content = target_curves[:, CONTENT_INDEX]

    map_loss = _compute_masked_mean((output.boundary_map - target_map) ** 2, make_valid_cell_mask(mask, duration_count))
    alpha = mask.new_tensor([recipe.edge_alpha, recipe.edge_alpha, _CONTENT_ALPHA])[:, None]
    curve_losses = compute_focal_loss(output.fine_logits, target_curves, alpha, recipe.focal_gamma)
    curve_count = target_curves.shape[1]  # eq. 7 sums over curves and directions
    frame_losses = compute_focal_loss(output.frame_logits, target_content, _CONTENT_ALPHA, recipe.focal_gamma)
    losses = {
        "map": recipe.map_weight * map_loss,
        "fine": recipe.focal_weight * (direction_count * curve_count) * _compute_masked_mean(curve_losses, mask),
        "frame": recipe.focal_weight * recipe.classifier_weight * _compute_masked_mean(frame_losses, mask[:, 0]),
    }
    if output.distance is not None:
        real_losses = output.distance**2
        fake_losses = F.relu(recipe.margin - output.distance) ** 2
        contrastive_losses = torch.lerp(real_losses, fake_losses, target_content)
        losses["contrastive"] = recipe.contrastive * _compute_masked_mean(contrastive_losses, mask[:, 0])
    return losses


def _compute_audio_frame_targets(
    spans: Sequence[np.ndarray], lengths: Tensor, frame_count: int
) -> tuple[Tensor, Tensor]:
    """Return the fake fraction of each 20 ms frame and the mask of valid frames, each (batch, frame_count)."""
    fractions = [compute_frame_coverage(AUDIO_UPSAMPLE_FACTOR * clip_spans, frame_count) for clip_spans in spans]
    mask = make_frame_mask(AUDIO_UPSAMPLE_FACTOR * lengths, frame_count)[:, 0]
    return _stack_arrays(fractions, lengths.device), mask


def compute_auxiliary_losses(logits: Tensor, spans: Sequence[np.ndarray], lengths: Tensor, recipe: Recipe) -> Losses:
    """Return "views": the frame BCE summed over the compact audio front end's branch classifiers.

    `logits` is (batch, branches, frames at 50 per second).
    """
    _, branch_count, frame_count = logits.shape
    targets, mask = _compute_audio_frame_targets(spans, lengths, frame_count)
    mean_loss = _compute_masked_mean(_compute_bce(logits, targets[:, None]), mask[:, None])
    return {"views": recipe.view_weight * branch_count * mean_loss}


def compute_tracer_losses(output: TracerOutput, spans: Sequence[np.ndarray], lengths: Tensor, recipe: Recipe) -> Losses:
    """Return the terms of T3-Tracer eq. 17, weighted by `recipe`: "frame" (13), "boundary" (14) and "pairs" (16)."""
    frame_count = output.frame_logits.shape[1]
    fake_fractions, mask = _compute_audio_frame_targets(spans, lengths, frame_count)
    is_fake = fake_fractions > 0.5
    clip_boundaries = [
        compute_boundary_targets(AUDIO_UPSAMPLE_FACTOR * clip_spans, AUDIO_UPSAMPLE_FACTOR * int(length), frame_count)
        for clip_spans, length in zip(spans, lengths, strict=True)
    ]
    boundary_targets = _stack_arrays(clip_boundaries, mask.device)
    if recipe.soft_targets:
        frame_targets = _LABEL_SMOOTHING + (1 - 2 * _LABEL_SMOOTHING) * fake_fractions
    else:
        frame_targets = is_fake.float()
        boundary_targets = (boundary_targets > 0.5).float()

    def compute_frame_loss(logits: Tensor, targets: Tensor) -> Tensor:
        errors = _compute_bce(logits, targets) if recipe.frame_loss == "bce" else (logits.sigmoid() - targets) ** 2
        return _compute_masked_mean(errors, mask)

    unit_features = F.normalize(output.frame_features, dim=-1)
    similarities = unit_features @ unit_features.mT  # eq. 15, for every pair of frames in a clip
    is_same_class = is_fake[:, :, None] == is_fake[:, None]
    pair_losses = torch.where(is_same_class, 1 - similarities, F.relu(similarities - recipe.pair_margin)) ** 2
    return {
        "frame": compute_frame_loss(output.frame_logits, frame_targets),
        "boundary": recipe.boundary_weight * compute_frame_loss(output.boundary_logits, boundary_targets),
        "pairs": recipe.pair_weight * _compute_masked_mean(pair_losses, mask[:, :, None] * mask[:, None]),
    }


def _sample_proposals(frame_logits: np.ndarray, true_spans: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return (count, 2) proposals to train the PRN on: the model's own, jittered `true_spans`, and a random one.

    `frame_logits` is one clip's, without padding. Spans are in its frames, at 50 per second.
    """
    frame_count = len(frame_logits)
    jittered_spans = true_spans + np.diff(true_spans) * rng.normal(0, _EDGE_JITTER_STD, true_spans.shape)
    random_span = rng.uniform(0, frame_count) + np.array([[0, rng.uniform(*_RANDOM_PROPOSAL_FRAMES)]])
    model_spans = rng.permutation(propose_coarse_spans(frame_logits))[:_MAX_MODEL_PROPOSALS]
    proposals = np.concatenate([model_spans, jittered_spans, random_span]).clip(0, frame_count)
    return proposals[proposals[:, 1] - proposals[:, 0] >= _MIN_PROPOSAL_FRAMES]


def compute_refiner_losses(
    refiner: ProposalRefiner,
    output: TracerOutput,
    spans: Sequence[np.ndarray],
    lengths: Tensor,
    recipe: Recipe,
    rng: np.random.Generator,
) -> Losses:
    """Run `refiner`, the PRN, on proposals drawn with `rng`, and return its losses. No gradient reaches `output`.

    "verification" is the BCE of whether a proposal has an IoU of 0.5 with a true span, and "regression" is the smooth
    L1 loss on the offsets of those that do. The result is empty if there is no proposal.
    """
    rows = []
    for clip_index, logits in enumerate(output.frame_logits.detach().float().cpu().numpy()):
        frame_count = AUDIO_UPSAMPLE_FACTOR * int(lengths[clip_index])
        true_spans = AUDIO_UPSAMPLE_FACTOR * spans[clip_index]
        for proposal in _sample_proposals(logits[:frame_count], true_spans, rng):
            iou = compute_pairwise_iou(proposal, true_spans)
            is_positive = iou.max(initial=0) >= _POSITIVE_IOU
            target_span = true_spans[iou.argmax()] if is_positive else proposal
            rows.append([clip_index, is_positive, *proposal, *target_span])
    if not rows:
        return {}
    table = torch.tensor(np.array(rows, np.float32), device=lengths.device)
    clip_indices, labels, proposals, target_spans = table.split([1, 1, 2, 2], dim=1)
    refinement = refiner(output.fused_features.detach(), clip_indices[:, 0].long(), proposals)
    target_offsets = encode_offsets(proposals, target_spans)
    offset_losses = F.smooth_l1_loss(
        _OFFSET_SCALE * refinement.offsets, _OFFSET_SCALE * target_offsets, reduction="none"
    )
    return {
        "verification": _compute_bce(refinement.logits, labels[:, 0]).mean(),
        "regression": recipe.regression_weight * _compute_masked_mean(offset_losses, labels),
    }
