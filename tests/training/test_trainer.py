from dataclasses import replace

import numpy as np
import pytest
import torch

from deepfake_loc.models.config import PRESETS
from deepfake_loc.models.detector import PARTS, SAMPLES_PER_VIDEO_FRAME, Detector
from deepfake_loc.training.data import Batch
from deepfake_loc.training.recipe import RECIPES
from deepfake_loc.training.targets import compute_frame_coverage
from deepfake_loc.training.trainer import Trainer
from tests.models.factories import build_detector, make_random_faces

FRAME_COUNT = 8
SPANS = [np.array([[1.0, 4]]), np.array([[4.0, 7]])]
FACE_SIDE_PIXELS = 32  # the face ResNet pools globally, so a small crop trains the same parameters


def make_batch(preset):
    """Noise for audio and faces, with a tone and a darker face in the fake spans."""
    waveforms = 0.05 * torch.randn(2, FRAME_COUNT * SAMPLES_PER_VIDEO_FRAME)
    faces = make_random_faces(preset, 2, FRAME_COUNT)[:, :, :FACE_SIDE_PIXELS, :FACE_SIDE_PIXELS]
    for clip_index, spans in enumerate(SPANS):
        start, end = spans[0].astype(int)
        tone = 0.2 * torch.arange((end - start) * SAMPLES_PER_VIDEO_FRAME).sin()
        waveforms[clip_index, start * SAMPLES_PER_VIDEO_FRAME : end * SAMPLES_PER_VIDEO_FRAME] += tone
        faces[clip_index, start:end] //= 4
    return Batch(waveforms, faces, torch.tensor([FRAME_COUNT] * 2), dict.fromkeys(("audio", "visual", "fused"), SPANS))


def overfit_batch(preset, parts, step_count, with_video):
    """Train on one batch, check that the loss halves and every parameter has a gradient, and return both."""
    detector = build_detector(preset, parts, is_narrow=True)
    trainer = Trainer(detector, parts, RECIPES[preset].model_copy(update={"learning_rate": 5e-4, "encoder_rate": 5e-4}))
    batch = make_batch(preset)
    losses = [trainer.train_step(batch, batch if with_video else None, 1, step) for step in range(step_count)]
    assert sum(losses[-1].values()) < 0.5 * sum(losses[0].values())
    assert [name for name, parameter in detector.named_parameters() if parameter.grad is None] == []
    return detector, batch


@pytest.mark.parametrize("preset", PRESETS)
def test_train_step_overfits_t3tracer(preset):
    detector, batch = overfit_batch(preset, ["t3tracer"], 25, with_video=False)
    predictions = detector.forward_audio(batch.waveforms, batch.lengths).tracer.frame_logits > 0
    assert predictions.tolist() == [
        (compute_frame_coverage(2 * spans, 2 * FRAME_COUNT) > 0).tolist() for spans in SPANS
    ]


@pytest.mark.parametrize("preset", PRESETS)
def test_train_step_overfits_hbmnet(preset):
    detector, batch = overfit_batch(preset, ["hbmnet.audio", "hbmnet.visual", "hbmnet.fused"], 20, with_video=True)
    audio = detector.forward_audio(batch.waveforms, batch.lengths)
    video = detector.forward_video(batch.face_features, batch.lengths, audio.encoded)
    for stem in (audio.stem, video.stem, video.fused):
        assert (stem.curves[:, 2] > 0.5).tolist() == [
            (compute_frame_coverage(spans, FRAME_COUNT) > 0).tolist() for spans in SPANS
        ]


def test_train_step_leaves_modules_shared_with_untrained_parts_unchanged():
    detector = build_detector("compact")
    before = {name: tensor.clone() for name, tensor in detector.state_dict().items()}
    Trainer(detector, ["hbmnet.fused"], RECIPES["compact"]).train_step(None, make_batch("compact"), 1, 0)
    changed = {name.split(".")[0] for name, tensor in detector.state_dict().items() if not tensor.equal(before[name])}
    assert changed == {"fused_stem"}


def test_train_step_in_mixed_precision_gives_nearly_the_float32_losses():
    batch = make_batch("compact")
    losses = {}
    for precision in ("float32", "bfloat16", "float16"):
        trainer = Trainer(
            build_detector("compact"), PARTS, RECIPES["compact"].model_copy(update={"precision": precision})
        )
        losses[precision] = trainer.train_step(batch, batch, 1, 0)
        assert all(tensor.isfinite().all() for tensor in trainer.detector.state_dict().values())
    expected = losses.pop("float32")
    for mixed_losses in losses.values():
        assert mixed_losses != expected
        assert sum(mixed_losses.values()) == pytest.approx(sum(expected.values()), rel=0.05)


@pytest.mark.parametrize(
    ("train_pitch", "freeze", "is_updated"), [(False, [], False), (True, [], True), (True, ["sound_views"], False)]
)
def test_train_step_updates_the_pitch_branches_only_on_request(train_pitch, freeze, is_updated):
    detector = Detector(replace(PRESETS["compact"], pitch_views=True), ["hbmnet.audio"])
    pitch = detector.sound_views.pitch
    initial = {name: tensor.clone() for name, tensor in pitch.state_dict().items()}
    recipe = RECIPES["compact"].model_copy(update={"train_pitch": train_pitch})
    Trainer(detector, detector.parts, recipe, freeze).train_step(make_batch("compact"), None, 1, 0)
    assert {not torch.equal(tensor, initial[name]) for name, tensor in pitch.state_dict().items()} == {is_updated}
