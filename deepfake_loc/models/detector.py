"""Both models with their front ends, as parts that are trained and saved separately or together."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from deepfake_loc.errors import InputError
from deepfake_loc.models.config import ModelConfig
from deepfake_loc.models.frontends.compact import AudioFrontend, FaceFrontend
from deepfake_loc.models.frontends.paper import FaceResNet, MelSENet, SpeechEncoder
from deepfake_loc.models.hbmnet.encoder import TCN
from deepfake_loc.models.hbmnet.model import Stem, StemOutput
from deepfake_loc.models.layers import TemporalContext, make_frame_mask, reverse_frames, run_frontend
from deepfake_loc.models.probes import AudioProbes
from deepfake_loc.models.t3tracer.model import T3Tracer, TracerOutput
from deepfake_loc.timeline import AUDIO_FRAME_RATE, SAMPLE_RATE, VIDEO_FRAME_RATE

SAMPLES_PER_VIDEO_FRAME = SAMPLE_RATE // VIDEO_FRAME_RATE
AUDIO_UPSAMPLE_FACTOR = AUDIO_FRAME_RATE // VIDEO_FRAME_RATE  # T3-Tracer frames per HBMNet frame
PARTS = ("t3tracer", "hbmnet.audio", "hbmnet.visual", "hbmnet.fused")
PROBES_PART = "probes"  # optional, and trained apart from `PARTS`; see `models.probes`
AUDIO_PARTS = {"t3tracer", "hbmnet.audio"}
VIDEO_PARTS = {"hbmnet.visual", "hbmnet.fused"}

_TRACER_CONTEXT_CHANNELS = 96
_FACE_CONTEXT_CHANNELS = 64


def select_device(name: str | None = None) -> torch.device:
    """Return the device called `name`, or by default a GPU (CUDA or MPS) if there is one, else the CPU.

    Raises `InputError` if `name` is not a device of this machine.
    """
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    try:
        device = torch.device(name or accelerator or "cpu")
    except RuntimeError as error:
        raise InputError(f"There is no device called {name}. Give cpu, cuda or mps.") from error
    device_count = torch.accelerator.device_count() if accelerator and accelerator.type == device.type else 0
    if device.type != "cpu" and (device.index or 0) >= device_count:
        raise InputError(f"PyTorch finds no GPU {name}. Give --device cpu.")
    return device


def get_module_names(part: str, preset: str) -> set[str]:
    """Return the names of the `Detector` children that `part`, one of `PARTS` or `PROBES_PART`, runs through."""
    if preset == "compact":  # both models share the audio front end
        tracer_encoder = {"sound_views", "tracer_context"}
        audio_encoder = {"sound_views", "audio_context"}
        visual_encoder = {"face", "face_context", "tcn"}
    else:
        tracer_encoder = {"speech_encoder"}
        audio_encoder = {"senet"}
        visual_encoder = {"face", "tcn"}
    return {
        "t3tracer": {*tracer_encoder, "t3tracer"},
        "hbmnet.audio": {*audio_encoder, "audio_stem"},
        "hbmnet.visual": {*visual_encoder, "visual_stem"},
        "hbmnet.fused": {*audio_encoder, *visual_encoder, "fused_stem"},
        PROBES_PART: {"sound_views", "probes"},
    }[part]


@dataclass(frozen=True)
class AudioOutput:
    """The outputs of the parts that need only audio. A field is None if its part did not run."""

    tracer: TracerOutput | None
    stem: StemOutput | None  # HBMNet's audio branch
    branch_logits: Tensor | None  # (batch, branches, frames at 50 Hz), from the `compact` front end's own classifiers
    encoded: Tensor | None  # HBMNet's F^a: (2 * batch, channels, frames), forward passes and then backward passes
    frontend_features: Tensor | None  # (batch, channels, frames at 50 Hz), from the `compact` front end


@dataclass(frozen=True)
class VideoOutput:
    """The outputs of the parts that need a face. A field is None if its part did not run."""

    stem: StemOutput | None  # HBMNet's visual branch
    fused: StemOutput | None  # HBMNet's main stem


class Detector(nn.Module):
    """The modules that `parts` need, sized by `config`. The attribute of any other module is None."""

    def __init__(self, config: ModelConfig, parts: Collection[str] = PARTS) -> None:
        super().__init__()
        self.parts = tuple(part for part in (*PARTS, PROBES_PART) if part in parts)
        self.is_compact = config.preset == "compact"
        required = {name for part in parts for name in get_module_names(part, config.preset)}
        hbmnet_channels = config.hbmnet.width

        self.sound_views = AudioFrontend(config.pitch_views) if "sound_views" in required else None
        self.speech_encoder = SpeechEncoder(config.t3tracer) if "speech_encoder" in required else None
        self.tracer_context = None
        self.t3tracer = None
        if self.speech_encoder:
            self.t3tracer = T3Tracer(self.speech_encoder.out_channels, config.t3tracer)
            tracer_config = replace(config.t3tracer, encoder_config=self.speech_encoder.get_architecture())
            config = replace(config, t3tracer=tracer_config)
        elif "t3tracer" in required:
            self.tracer_context = TemporalContext(AudioFrontend.out_channels, _TRACER_CONTEXT_CHANNELS, (1, 3, 9))
            self.t3tracer = T3Tracer(_TRACER_CONTEXT_CHANNELS, config.t3tracer, config.t3tracer.channels[0])

        self.senet = MelSENet() if "senet" in required else None
        self.audio_context = None
        if "audio_context" in required:
            self.audio_context = TemporalContext(AudioFrontend.out_channels, hbmnet_channels, (1, 2, 4))

        self.face = (FaceFrontend if self.is_compact else FaceResNet)() if "face" in required else None
        self.face_context = None
        if "face_context" in required:
            self.face_context = TemporalContext(FaceFrontend.out_channels, _FACE_CONTEXT_CHANNELS, (1, 2, 4, 8))
        face_channels = _FACE_CONTEXT_CHANNELS if self.is_compact else FaceResNet.out_channels
        self.tcn = TCN(face_channels, hbmnet_channels) if "tcn" in required else None

        self.audio_stem = Stem(config.hbmnet, modality_count=1) if "audio_stem" in required else None
        self.visual_stem = Stem(config.hbmnet, modality_count=1) if "visual_stem" in required else None
        self.fused_stem = Stem(config.hbmnet, modality_count=2) if "fused_stem" in required else None
        self.probes = None
        if self.sound_views and "probes" in required:
            self.probes = AudioProbes(self.sound_views.feature_channels)

        self.config = config
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)

    def forward_audio(self, waveforms: Tensor, lengths: Tensor, parts: Collection[str] = PARTS) -> AudioOutput:
        """Run those of `parts` that need only audio, and the audio encoder of HBMNet's main stem.

        `waveforms` is (batch, frames * 640) at 16 kHz, and `lengths` (batch,) counts unpadded frames at 25 Hz.
        """
        frame_count = waveforms.shape[1] // SAMPLES_PER_VIDEO_FRAME
        audio_frame_count = AUDIO_UPSAMPLE_FACTOR * frame_count
        sample_counts = lengths * SAMPLES_PER_VIDEO_FRAME
        mask = make_frame_mask(lengths, frame_count)
        audio_mask = make_frame_mask(AUDIO_UPSAMPLE_FACTOR * lengths, audio_frame_count)

        features = branch_logits = None
        if self.sound_views:
            with torch.autocast(waveforms.device.type, enabled=False):  # phase features need float32
                features = run_frontend(self.sound_views, waveforms, sample_counts, audio_frame_count)
            branch_logits = self.sound_views.classify_branches(features).float()

        tracer_output = None
        if self.t3tracer and "t3tracer" in parts:
            if self.speech_encoder:
                tracer_input = run_frontend(self.speech_encoder, waveforms, sample_counts, audio_frame_count)
            else:
                assert self.tracer_context and self.sound_views and features is not None
                tracer_input = self.tracer_context(self.sound_views.project_features(features), audio_mask)
            tracer_output = self.t3tracer(tracer_input, audio_mask)

        encoded = None
        if {"hbmnet.audio", "hbmnet.fused"} & set(parts):
            if self.senet:
                encoded = _run_frontend_bidirectionally(self.senet, waveforms, sample_counts, frame_count)
            elif self.audio_context and self.sound_views and features is not None:
                pooled = F.avg_pool1d(self.sound_views.project_features(features), AUDIO_UPSAMPLE_FACTOR)
                encoded = self.audio_context(torch.cat([pooled, reverse_frames(pooled, mask)]), mask.repeat(2, 1, 1))
        stem_output = self.audio_stem(encoded, mask=mask) if self.audio_stem and "hbmnet.audio" in parts else None
        return AudioOutput(tracer_output, stem_output, branch_logits, encoded, features)

    def forward_probes(self, waveforms: Tensor, audio_output: AudioOutput) -> dict[str, Tensor]:
        """Return each probe's logits (batch, frames at 50 Hz), or {} if there are no probes.

        `audio_output` is what `forward_audio` returned for `waveforms`, which must have no padding.
        """
        return self.probes(waveforms, audio_output.frontend_features) if self.probes else {}

    def forward_video(
        self, faces: Tensor, lengths: Tensor, encoded_audio: Tensor | None = None, parts: Collection[str] = PARTS
    ) -> VideoOutput:
        """Run those of `parts` that need a face.

        `faces` is (batch, frames, ...) from the preset's face feature extractor, and `lengths` (batch,) counts unpadded
        frames. `encoded_audio` is `AudioOutput.encoded` for the same frames; without it the main stem does not run.
        """
        assert self.face is not None and self.tcn is not None
        frame_count = faces.shape[1]
        mask = make_frame_mask(lengths, frame_count)
        two_pass_mask = mask.repeat(2, 1, 1)
        if self.face_context:
            # The compact front end encodes each frame separately, so the backward pass reuses its features.
            features = run_frontend(self.face, faces, lengths, frame_count)
            features = self.face_context(torch.cat([features, reverse_frames(features, mask)]), two_pass_mask)
        else:
            features = _run_frontend_bidirectionally(self.face, faces, lengths, frame_count)
        encoded_video = self.tcn(features, two_pass_mask)

        visual_output = fused_output = None
        if self.visual_stem and "hbmnet.visual" in parts:
            visual_output = self.visual_stem(encoded_video, mask=mask)
        if self.fused_stem and encoded_audio is not None and "hbmnet.fused" in parts:
            fused_output = self.fused_stem(encoded_audio, encoded_video, mask=mask)
        return VideoOutput(visual_output, fused_output)


def _run_frontend_bidirectionally(frontend: nn.Module, inputs: Tensor, lengths: Tensor, frame_count: int) -> Tensor:
    """Call `run_frontend` on the clips and on their reversals, and return (2 * batch, channels, `frame_count`)."""
    forward = run_frontend(frontend, inputs, lengths, frame_count)
    backward = run_frontend(frontend, inputs, lengths, frame_count, backward=True)
    return torch.cat([forward, backward])
