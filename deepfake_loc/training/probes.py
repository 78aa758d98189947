"""Training the probes of a `compact` checkpoint, on features that its frozen front end computes once per clip."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import tqdm

from deepfake_loc.analysis.quality import find_compressed_tracks
from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.clips import LabelledClip
from deepfake_loc.labels import LabelMap
from deepfake_loc.media.audio import read_audio
from deepfake_loc.models.checkpoint import Checkpoint
from deepfake_loc.models.config import QualityConfig
from deepfake_loc.models.detector import PROBES_PART, select_device
from deepfake_loc.models.frontends.compact import AudioFrontend
from deepfake_loc.models.frontends.periodicity_features import LONG_WINDOW
from deepfake_loc.models.probes import (
    COMPRESSION_PROBE,
    FRAME_PROBES,
    UTTERANCE_PROBES,
    AudioProbes,
    compute_probe_inputs,
)
from deepfake_loc.timeline import SAMPLE_RATE
from deepfake_loc.training.calibration_samples import MIN_WHOLE_FAKE_FRACTION
from deepfake_loc.training.run import TRAINING_SPLITS, read_labelled_clips
from deepfake_loc.training.run_directory import describe_clips
from deepfake_loc.training.targets import compute_frame_coverage

_EXCERPT_SAMPLES = LONG_WINDOW.length
_MAX_EXCERPTS_PER_CLIP = 8
_MIN_EXCERPT_COUNT = 10  # of genuine excerpts, and of faked ones, for each probe


@dataclass(frozen=True)
class ProbeRecipe:
    """The AdamW settings of one probe, under a one-cycle schedule."""

    epochs: float
    batch_size: int
    learning_rate: float
    weight_decay: float
    label_smoothing: float = 0


RECIPES = {
    "frame_frontend": ProbeRecipe(epochs=6, batch_size=16, learning_rate=4e-3, weight_decay=0.2),
    "frame_periodicity": ProbeRecipe(epochs=6, batch_size=32, learning_rate=1e-2, weight_decay=0.05),
    "utterance_frontend": ProbeRecipe(16, batch_size=128, learning_rate=3e-3, weight_decay=0.1, label_smoothing=0.04),
    "utterance_periodicity": ProbeRecipe(
        16, batch_size=128, learning_rate=1e-2, weight_decay=0.05, label_smoothing=0.04
    ),
    COMPRESSION_PROBE: ProbeRecipe(16, batch_size=128, learning_rate=3e-3, weight_decay=0.1, label_smoothing=0.04),
}


@dataclass(frozen=True)
class ProbeExample:
    """The features and labels of one 3.84 s excerpt."""

    inputs: Mapping[str, Tensor]  # by probe name, as in `ProbeInputs` without the batch axis
    fake_spans: np.ndarray  # (N, 2), as fractions of the excerpt
    is_compressed: bool = False  # by the bit rate of its file


def extract_examples(
    frontend: AudioFrontend, clips: Sequence[LabelledClip], device: torch.device
) -> Iterator[ProbeExample]:
    """Yield up to 8 consecutive excerpts from the start of each of `clips`. A clip under 3.84 s yields none."""
    for clip in tqdm(clips, "extracting features", disable=None):
        waveform = read_audio(clip.path)
        is_compressed = "audio" in find_compressed_tracks(clip.path, QualityConfig())
        seconds = np.array([(fake.start, fake.end) for fake in clip.segments if fake.track != "visual"]).reshape(-1, 2)
        for index in range(min(len(waveform) // _EXCERPT_SAMPLES, _MAX_EXCERPTS_PER_CLIP)):
            excerpt = torch.tensor(waveform[None, index * _EXCERPT_SAMPLES :][:, :_EXCERPT_SAMPLES], device=device)
            with torch.no_grad():
                inputs = vars(compute_probe_inputs(excerpt, frontend(excerpt)))
            fake_spans = (seconds * SAMPLE_RATE / _EXCERPT_SAMPLES - index).clip(0, 1)
            features = {name: values[0].half().cpu() for name, values in inputs.items()}
            yield ProbeExample(features, fake_spans, is_compressed)


def group_examples(examples: Iterable[ProbeExample]) -> dict[str, list[tuple[Tensor, Tensor]]]:
    """Return, by probe name, the input and each step's fake fraction for the `examples` that the probe learns from.

    Genuine excerpts serve every probe, wholly fake ones the utterance probes, and partly fake ones the frame probes.
    The compression probe learns from all excerpts, with `is_compressed` as its target.
    """
    rows: dict[str, list[tuple[Tensor, Tensor]]] = defaultdict(list)
    for example in examples:
        fake_fraction = np.diff(example.fake_spans).sum()
        is_wholly_fake = fake_fraction > MIN_WHOLE_FAKE_FRACTION
        for name, inputs in example.inputs.items():
            if fake_fraction == 0 or is_wholly_fake == (name in UTTERANCE_PROBES):
                targets = compute_frame_coverage(example.fake_spans * len(inputs), len(inputs))
                rows[name].append((inputs, torch.tensor(targets, dtype=torch.float32)))
        rows[COMPRESSION_PROBE].append((example.inputs["utterance_frontend"], torch.tensor([example.is_compressed])))
    return rows


def fit_probe(probe: nn.Module, rows: Sequence[tuple[Tensor, Tensor]], recipe: ProbeRecipe) -> int:
    """Train `probe` in place on `rows` of input and target with binary cross-entropy, and return the step count."""
    step_count = max(1, math.ceil(recipe.epochs * len(rows) / recipe.batch_size))
    optimizer = torch.optim.AdamW(probe.parameters(), weight_decay=recipe.weight_decay)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, recipe.learning_rate, total_steps=step_count)
    probe.train()
    for _ in range(step_count):
        batch = [rows[index] for index in torch.randint(len(rows), (recipe.batch_size,)).tolist()]
        inputs, targets = (torch.stack(column).float() for column in zip(*batch, strict=True))
        smoothed_targets = targets + recipe.label_smoothing * (0.5 - targets)
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(probe(inputs), smoothed_targets).backward()
        optimizer.step()
        schedule.step()
    probe.eval()
    return step_count


def add_probes(
    checkpoint: Checkpoint, examples: Iterable[ProbeExample], data_summary: Mapping[str, object], seed: int
) -> Checkpoint:
    """Return `checkpoint`, uncalibrated, with new probes trained on `examples`. `data_summary` goes in its history."""
    rows_by_probe = group_examples(examples)
    for names, kind in ((FRAME_PROBES, "partly"), (UTTERANCE_PROBES, "wholly")):
        fake_count = sum(bool(targets.any()) for _, targets in rows_by_probe[names[0]])
        genuine_count = len(rows_by_probe[names[0]]) - fake_count
        if min(fake_count, genuine_count) < _MIN_EXCERPT_COUNT:
            raise InputError(
                f"The probes need {_MIN_EXCERPT_COUNT} genuine and {_MIN_EXCERPT_COUNT} {kind} faked training excerpts "
                f"of 3.84 s, but there are {genuine_count} and {fake_count}."
            )
    torch.manual_seed(seed)
    probes = AudioProbes(frontend_channels=rows_by_probe["frame_frontend"][0][0].shape[-1])
    step_count = sum(fit_probe(probe, rows_by_probe[name], RECIPES[name]) for name, probe in probes.named_children())
    run = {"parts": [PROBES_PART], "steps": step_count, "seed": seed, "data": [data_summary]}
    return replace(
        checkpoint,
        tensors=checkpoint.tensors | probes.state_dict(prefix=f"{PROBES_PART}."),
        steps=checkpoint.steps | {PROBES_PART: step_count},
        calibration={},
        history=[*checkpoint.history, run],
    )


def train_probes(
    weights: Path | None,
    data_paths: Sequence[Path],
    output_path: Path,
    device_name: str | None = None,
    seed: int = 0,
    label_map: LabelMap | None = None,
) -> None:
    """Train probes for `weights` (None for the shipped ones) on the training split of `data_paths`.

    Writes an uncalibrated checkpoint to `output_path`, which must not exist. The features are computed on the device
    `device_name`, and held in memory at about 90 kB per excerpt. `label_map` is as for `read_labels`.
    """
    if output_path.exists():
        raise InputError(f"{output_path} already exists. Nothing was changed: choose another --out.")
    checkpoint = Checkpoint.load(weights)
    frontend = checkpoint.build_detector().sound_views
    if frontend is None:
        raise InputError(f"{weights} has no compact audio front end, whose features the probes read.")
    device = select_device(device_name)
    clips = read_labelled_clips(data_paths, TRAINING_SPLITS, label_map, report_skipped=True)
    examples = extract_examples(frontend.to(device), clips, device)
    add_probes(checkpoint, examples, describe_clips("probe training", clips), seed).save(output_path)
