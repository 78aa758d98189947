"""The papers' ablations at `compact` size, on synthesized clips, with the rows of docs/models.md.

    python benchmarks/ablations.py SPEECH VIDEO --work DIR

SPEECH and VIDEO are outputs of forge. The front ends are those of --weights, frozen, and their features are computed
once. Every row trains the modules after them from scratch. A finished row is kept in --work and not trained again.
"""

import argparse
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from deepfake_loc.evaluation.clips import LabelledClip
from deepfake_loc.evaluation.metrics import average_precision, average_recall, equal_error_rate
from deepfake_loc.evaluation.subsets import sample
from deepfake_loc.files import compute_sha256
from deepfake_loc.intervals import soft_nms
from deepfake_loc.models.checkpoint import DEFAULT_WEIGHTS_PATH, Checkpoint, resolve_weights_path
from deepfake_loc.models.detector import AUDIO_UPSAMPLE_FACTOR, SAMPLES_PER_VIDEO_FRAME, Detector
from deepfake_loc.models.hbmnet.decode import score_cells, select_top_cells
from deepfake_loc.models.t3tracer.prn import decode_offsets, propose_coarse_spans
from deepfake_loc.timeline import Segment
from deepfake_loc.training.config import RunConfig, load_settings
from deepfake_loc.training.data import Batch, ExcerptSampler, crop_spans
from deepfake_loc.training.initialization import initialize_model
from deepfake_loc.training.optimization import compute_linear_lr_factor
from deepfake_loc.training.run import read_labelled_clips
from deepfake_loc.training.targets import compute_frame_coverage
from deepfake_loc.training.trainer import Trainer, derive_step_seed

FRONT_ENDS = "sound_views", "face"
EXCERPT_FRAMES = 40
MAX_CLIP_FRAMES = 512
MAX_CANDIDATE_CELLS = 300  # of the boundary map, before Soft-NMS
MAX_PROPOSALS = 10
CPG = "hbmnet.fpg=false"
CONCATENATION = f"{CPG} hbmnet.fusion=concatenation"

# Each row's settings, and what its paper found: EER and mAP on PartialSpoof.
T3TRACER_ROWS = {
    "Full model": ("", "7.41", "57.3"),
    "Full model, another seed": ("seed=1", "", ""),
    "No FFA": ("t3tracer.ffa=false", "8.53", "55.1"),
    "No AFA": ("t3tracer.afa=false", "7.64", "55.9"),
    "No SMDAM": ("t3tracer.smdam=false", "7.92", "55.3"),
    "One core": ("t3tracer.cores=1", "7.94", "56.6"),
    "No anomaly gate": ("t3tracer.anomaly_gate=false", "7.53", "57.2"),
    "Sums for gated fusion": ("t3tracer.gated_fusion=false", "7.66", "56.1"),
    "Differences alone": ("t3tracer.branches=differences", "7.65", "56.7"),
    "Frames alone": ("t3tracer.branches=frames", "7.56", "56.5"),
    "One scale": ("t3tracer.scales=[5]", "7.83", "56.2"),
}
# AP at 0.5 and 0.75, and AR@10, on a subset of AV-Deepfake1M.
HBMNET_ROWS = {
    "Full model": ("", "96.5", "92.7", "88.3"),
    "Full model, another seed": ("seed=1", "", "", ""),
    "Video alone": ('model=["hbmnet.visual"]', "65.6", "57.6", "59.5"),
    "Audio alone": ('model=["hbmnet.audio"]', "63.6", "61.5", "60.5"),
    "Both trained, CPG scores": ("hbmnet.inference=cpg", "96.0", "81.1", "74.7"),
    "Both trained, FPG scores": ("hbmnet.inference=fpg", "81.3", "75.1", "86.7"),
    "FPG alone": ("hbmnet.cpg=false", "78.6", "73.3", "86.6"),
    "CPG alone": (CPG, "95.8", "69.8", "67.6"),
    "CPG alone, concatenation": (CONCATENATION, "94.7", "62.3", "68.1"),
    "The same, no frame losses": (
        f"{CONCATENATION} training.contrastive=0 training.classifier_weight=0",
        "94.5",
        "58.1",
        "65.8",
    ),
    "One direction": ("hbmnet.bidirectional=false", "95.8", "87.5", "86.3"),
    "One direction, no content": ("hbmnet.bidirectional=false hbmnet.content=false", "95.5", "86.9", "86.6"),
    "A third of the data": ("training.data_share=0.33", "88.1", "83.7", "85.7"),
}


@dataclass(frozen=True)
class ClipFeatures:
    """The frozen front ends' outputs for one clip, with its labels."""

    audio: torch.Tensor  # (channels, frames at 50 per second)
    face: torch.Tensor | None  # (channels, frames at 25 per second)
    spans: dict[str, np.ndarray]  # by stem: (count, 2), in frames at 25 per second

    @property
    def frame_count(self) -> int:
        return self.audio.shape[1] // AUDIO_UPSAMPLE_FACTOR

    def sample_excerpt(self, rng: np.random.Generator) -> ClipFeatures:
        """Return a random crop of `EXCERPT_FRAMES` frames."""
        start = int(rng.integers(self.frame_count - EXCERPT_FRAMES + 1))
        end = start + EXCERPT_FRAMES
        return ClipFeatures(
            self.audio[:, AUDIO_UPSAMPLE_FACTOR * start : AUDIO_UPSAMPLE_FACTOR * end],
            None if self.face is None else self.face[:, start:end],
            {stem: crop_spans(spans, start, EXCERPT_FRAMES) for stem, spans in self.spans.items()},
        )


@torch.no_grad()
def compute_features(
    clips: Sequence[LabelledClip], detector: Detector, cache_directory: Path, with_faces: bool
) -> list[ClipFeatures]:
    """Run `detector`'s front ends on each of `clips`, and drop the clips that are shorter than an excerpt."""
    assert detector.sound_views and detector.face
    sampler = ExcerptSampler(clips, detector.config.preset, 0, cache_directory, with_faces)
    features = []
    for index in range(len(clips)):
        batch = Batch.collate(sampler.sample_batch(index, 1, MAX_CLIP_FRAMES), torch.device("cpu"))
        face = None if batch.face_features is None else detector.face(batch.face_features)[0]
        spans = {stem: spans[0] for stem, spans in batch.spans.items()}
        features.append(ClipFeatures(detector.sound_views(batch.waveforms)[0], face, spans))
    return [clip for clip in features if clip.frame_count >= EXCERPT_FRAMES]


def inject_features(detector: Detector, clips: Sequence[ClipFeatures]) -> Batch:
    """Patch `detector`'s front ends to output the features of equally long `clips`, and return a dummy batch."""
    for module, name in ((detector.sound_views, "audio"), (detector.face, "face")):
        if module:
            module.forward = lambda *_, name=name: torch.stack([getattr(clip, name) for clip in clips])
    frame_count = clips[0].frame_count
    spans = {stem: [clip.spans[stem] for clip in clips] for stem in clips[0].spans}
    zeros = torch.zeros(len(clips), frame_count * SAMPLES_PER_VIDEO_FRAME)
    return Batch(zeros, zeros[:, :frame_count], torch.full([len(clips)], frame_count), spans)


def train_on_features(config: RunConfig, clips: Sequence[ClipFeatures]) -> Detector:
    """Train the detector that `config` describes on random excerpts of `clips`, and return it in evaluation mode."""
    detector = initialize_model(config).detector
    recipe = config.recipe
    rng = np.random.default_rng(config.seed)
    trainer = Trainer(detector, config.parts, recipe, config.freeze)
    clips = clips[: math.ceil(recipe.data_share * len(clips))]
    for step in range(config.steps):
        excerpts = [clips[index].sample_excerpt(rng) for index in rng.integers(len(clips), size=recipe.batch)]
        batch = inject_features(detector, excerpts)
        audio_batch, video_batch = (None, batch) if detector.face else (batch, None)
        lr_factor = compute_linear_lr_factor(step, config.steps)
        trainer.train_step(audio_batch, video_batch, lr_factor, derive_step_seed(config.seed, step))
    return detector.eval()


def select_proposals(spans: np.ndarray, scores: np.ndarray) -> list[Segment]:
    """Return the `MAX_PROPOSALS` best of (count, 2) `spans` after Soft-NMS on `scores`."""
    indices, decayed_scores = soft_nms(spans, scores, MAX_PROPOSALS)
    return [Segment(*spans[index].tolist(), float(score)) for index, score in zip(indices, decayed_scores, strict=True)]


def get_true_segments(clips: Sequence[ClipFeatures]) -> list[list[Segment]]:
    """Return each clip's distinct fake spans over both tracks, in frames."""
    return [[Segment(*span) for span in np.unique(clip.spans["fused"], axis=0).tolist()] for clip in clips]


@torch.no_grad()
def score_t3tracer(detector: Detector, clips: Sequence[ClipFeatures]) -> list[float]:
    """Return T3-Tracer's frame EER on `clips`, and the mAP of the PRN's spans at IoU 0.5 to 0.95."""
    assert detector.t3tracer
    logits, labels, proposals = [], [], []
    for clip in clips:
        batch = inject_features(detector, [clip])
        output = detector.forward_audio(batch.waveforms, batch.lengths).tracer
        logits.append(output.frame_logits[0].numpy())
        labels.append(compute_frame_coverage(AUDIO_UPSAMPLE_FACTOR * clip.spans["audio"], len(logits[-1])) > 0.5)
        coarse_spans = torch.from_numpy(propose_coarse_spans(logits[-1]))
        if not len(coarse_spans):
            proposals.append([])
            continue
        clip_indices = torch.zeros(len(coarse_spans), dtype=torch.long)
        refinement = detector.t3tracer.refiner(output.fused_features, clip_indices, coarse_spans)
        spans = decode_offsets(coarse_spans, refinement.offsets).numpy() / AUDIO_UPSAMPLE_FACTOR
        proposals.append(select_proposals(spans.clip(0, clip.frame_count), refinement.logits.sigmoid().numpy()))
    precisions = [average_precision(get_true_segments(clips), proposals, iou / 100) for iou in range(50, 100, 5)]
    return [equal_error_rate(np.concatenate(labels), np.concatenate(logits)), float(np.mean(precisions))]


@torch.no_grad()
def score_hbmnet(detector: Detector, clips: Sequence[ClipFeatures]) -> list[float]:
    """Return AP at IoU 0.5 and 0.75, and AR@10, of eq. 9's spans against the fakes of both tracks in `clips`."""
    proposals = []
    for clip in clips:
        batch = inject_features(detector, [clip])
        audio = detector.forward_audio(batch.waveforms, batch.lengths, detector.parts)
        video = detector.forward_video(batch.face_features, batch.lengths, audio.encoded) if detector.face else None
        stem = (video.fused or video.stem) if video else audio.stem
        cell_scores = score_cells(stem.boundary_map[0].numpy(), stem.curves[0].numpy())
        proposals.append(select_proposals(*select_top_cells(cell_scores, MAX_CANDIDATE_CELLS)))
    true_segments = get_true_segments(clips)
    precisions = [average_precision(true_segments, proposals, iou) for iou in (0.5, 0.75)]
    return [*precisions, average_recall(true_segments, proposals, MAX_PROPOSALS)]


def print_ablation_table(
    part: str,
    rows: dict[str, tuple[str, ...]],
    metric_names: Sequence[str],
    score_detector: Callable[[Detector, Sequence[ClipFeatures]], list[float]],
    data_path: Path,
    args: argparse.Namespace,
) -> None:
    """Train `part` on `data_path` for each of `rows`, and print its metrics beside the paper's as a Markdown table."""
    weights_hash = compute_sha256(resolve_weights_path(args.weights))[:8]
    path_prefix = args.work / f"{part}-{data_path.name}-{weights_hash}-{args.clips}"

    @cache
    def load_features(split: str) -> list[ClipFeatures]:
        path = Path(f"{path_prefix}-{split}.pt")
        if not path.exists():
            # The boundary map ends at 2.4 s, so clips that are fake from end to end are left out.
            clips = [clip for clip in read_labelled_clips([data_path], [split]) if clip.groups.get("edit") != "whole"]
            clips = sample(clips, args.clips if split == "train" else args.clips // 2)
            detector = Checkpoint.load(args.weights).build_detector()
            saved_rows = [
                (clip.audio, clip.face, {stem: torch.tensor(spans) for stem, spans in clip.spans.items()})
                for clip in compute_features(clips, detector, args.cache or args.work, part != "t3tracer")
            ]
            torch.save(saved_rows, path)
        return [
            ClipFeatures(audio, face, {stem: spans.numpy() for stem, spans in spans_by_stem.items()})
            for audio, face, spans_by_stem in torch.load(path)
        ]

    @cache
    def train_variant(assignments: tuple[str, ...]) -> Detector:
        options = {"take": FRONT_ENDS, "freeze": FRONT_ENDS}
        settings = load_settings([], [f'model=["{part}"]', f"steps={args.steps}", *assignments], options)
        config = RunConfig.from_settings(settings, data_paths=[], output_directory=args.work, init_paths=[args.weights])
        return train_on_features(config, load_features("train"))

    results_path = Path(f"{path_prefix}-{args.steps}.json")
    results = json.loads(results_path.read_text()) if results_path.exists() else {}
    print("\n| " + " | ".join(["Row", *metric_names, *(f"Paper's {name}" for name in metric_names)]) + " |")
    print("|---" * (1 + 2 * len(metric_names)) + "|")
    for name, (assignments, *published_values) in rows.items():
        if assignments not in results:
            if assignments.startswith("hbmnet.inference"):  # the full model's weights, decoded differently
                full_model = train_variant(())
                hbmnet_config = replace(full_model.config.hbmnet, inference=assignments.partition("=")[2])
                model_config = replace(full_model.config, hbmnet=hbmnet_config)
                detector = Checkpoint(model_config, full_model.state_dict(), {part: args.steps}).build_detector()
            else:
                detector = train_variant(tuple(assignments.split()))
            results[assignments] = score_detector(detector, load_features("val"))
            results_path.write_text(json.dumps(results))
        measured_values = [f"{100 * value:.1f}" for value in results[assignments]]
        print("| " + " | ".join([name, *measured_values, *published_values]) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("speech", type=Path)
    parser.add_argument("video", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--weights", type=Path, default=DEFAULT_WEIGHTS_PATH)
    parser.add_argument("--cache", type=Path, help="the face crops of an earlier run")
    parser.add_argument("--only", choices=["hbmnet", "t3tracer"])
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--clips", type=int, default=600, help="to train on; half as many are scored")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    torch.set_flush_denormal(True)
    if args.only != "t3tracer":
        print_ablation_table(
            "hbmnet.fused", HBMNET_ROWS, ["AP@0.5", "AP@0.75", "AR@10"], score_hbmnet, args.video, args
        )
    if args.only != "hbmnet":
        print_ablation_table("t3tracer", T3TRACER_ROWS, ["EER", "mAP"], score_t3tracer, args.speech, args)


if __name__ == "__main__":
    main()
