"""The sizes of both models, the switches for their papers' ablations, and the constants of inference.

A checkpoint stores every field, so changing a default here changes no existing checkpoint's results.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from deepfake_loc.errors import InputError
from deepfake_loc.intervals import SOFT_NMS_IOU_THRESHOLD, SOFT_NMS_SIGMA


@dataclass(frozen=True)
class HBMNetConfig:
    """HBMNet's sizes, then its ablation switches. An output whose module is switched off is 0.5 throughout."""

    width: int = 128  # of each modality's features
    heads: int = 8
    dropout: float = 0.1
    durations: int = 60  # L: the longest proposal, in frames
    samples: int = 10  # N: points sampled from each proposal
    map_widths: tuple[int, int] = (512, 128)  # after the N samples are collapsed, and in the 2D convolutions
    unet_width: int = 512

    fusion: Literal["attention", "concatenation"] = "attention"
    cpg: bool = True
    fpg: bool = True
    inference: Literal["both", "cpg", "fpg"] = "both"  # the generators that run in evaluation mode
    content: bool = True  # the FPG's third curve
    bidirectional: bool = True

    def __post_init__(self) -> None:
        if not {"both": self.cpg or self.fpg, "cpg": self.cpg, "fpg": self.fpg}[self.inference]:
            raise InputError("hbmnet.cpg, hbmnet.fpg and hbmnet.inference leave nothing that proposes spans.")
        if self.width % self.heads:
            raise InputError("hbmnet.width must be a multiple of hbmnet.heads.")

    @property
    def pass_count(self) -> int:
        """The number of passes over a clip that eq. 3 and 7 sum: forward, and backward if `bidirectional`."""
        return 2 if self.bidirectional else 1


@dataclass(frozen=True)
class T3TracerConfig:
    """T3-Tracer's sizes, then its ablation switches."""

    encoder: str = "facebook/wav2vec2-xls-r-300m"  # the `paper` front end: a hub name or a directory
    encoder_config: dict[str, Any] = field(default_factory=dict)  # its architecture, kept so that it rebuilds offline
    bins: int = 128  # S
    channels: tuple[int, ...] = (32, 32, 64, 64, 128, 128)  # of the six residual blocks; the last is C
    width: int = 128  # of the features from FA-FAM on
    cores: int = 3
    core_width: int = 64
    scales: tuple[int, ...] = (3, 5, 7)  # SMDAM's window widths, in frames
    refiner_channels: tuple[int, int] = (32, 64)
    refiner_width: int = 256

    ffa: bool = True
    afa: bool = True
    smdam: bool = True
    anomaly_gate: bool = True  # G of eq. 2
    gated_fusion: bool = True  # in FFA and AFA; otherwise a plain sum
    branches: Literal["both", "frames", "differences"] = "both"  # SMDAM's

    def __post_init__(self) -> None:
        if self.width % 2 or not all(size % 2 for size in self.scales):
            raise InputError("t3tracer.width must be even, and each of t3tracer.scales odd.")


@dataclass(frozen=True)
class ModelConfig:
    """Everything that is needed to rebuild a `Detector`."""

    preset: Literal["paper", "compact"]
    hbmnet: HBMNetConfig = field(default_factory=HBMNetConfig)
    t3tracer: T3TracerConfig = field(default_factory=T3TracerConfig)
    pitch_views: bool = False  # whether the `compact` audio front end has the pitch branches from `pretrain`


PRESETS = {
    "paper": ModelConfig("paper"),
    "compact": ModelConfig(
        "compact",
        HBMNetConfig(width=48, heads=2, dropout=0.0, map_widths=(16, 8), unet_width=48),
        T3TracerConfig(
            encoder="",
            bins=8,
            channels=(12, 12, 12, 12, 16, 16),
            width=64,
            core_width=8,
            refiner_channels=(4, 8),
            refiner_width=64,
        ),
    ),
}


@dataclass(frozen=True)
class DecodingConfig:
    """How each model's outputs for one window become proposals."""

    max_cells: int = 200  # the best cells of a boundary map, which enter Soft-NMS
    max_proposals: int = 10  # per model and window, after Soft-NMS
    soft_nms_sigma: float = SOFT_NMS_SIGMA
    soft_nms_iou_threshold: float = SOFT_NMS_IOU_THRESHOLD
    coarse_logit_levels: tuple[float, ...] = (-1.5, 0.0, 1.5)  # runs of T3-Tracer's logits above these enter the PRN
    coarse_min_frames: int = 4


@dataclass(frozen=True)
class SpeechConfig:
    """Which audio is examined. Frames are counted at 50 Hz."""

    probability_threshold: float = 0.5  # of the voice activity detector
    min_clip_speech_frames: int = 15
    context_radius_frames: int = 40  # a frame is examined if this radius holds `min_context_speech_frames`
    min_context_speech_frames: int = 5
    narrowband_ratio_db: float = -35  # audio with less power at 4.6-7 kHz, relative to 2-3.3 kHz, is narrowband
    examines_narrowband: bool = False  # only weights that were trained and calibrated on telephone speech do


@dataclass(frozen=True)
class QualityConfig:
    """The limits below which a track counts as noisy or compressed."""

    min_dynamic_range_db: float = 33
    min_audio_bit_rate: float = 50_000
    min_video_bit_rate: float = 160_000  # at `reference_pixel_count`
    reference_pixel_count: int = 640 * 360
    pixel_count_exponent: float = 0.75  # larger frames need fewer bits per pixel


@dataclass(frozen=True)
class FrameRateConfig:
    """The frame rates that `analysis.frame_rate_artifacts` tests, and its guards against benign periodic signals.

    Scores are about standard normal for noise.
    """

    # Common sample rates divided by common hop lengths. A decoder at half of a rate also shows at that rate.
    correlation_rates_hz: tuple[float, ...] = (50, 62.5, 75, 80, 22_050 / 256, 93.75)
    min_lag_seconds: float = 0.025
    max_lag_seconds: float = 0.6
    max_score: float = 8
    max_patch_score: float = 5  # a closer match is a copy, as in packet loss concealment, and is ignored
    echo_scores: tuple[float, float] = (3, 8)  # a lag whose mean or mean square stands out by more is an echo
    mains_rate_hz: float = 50  # one of `correlation_rates_hz`
    buzz_score: float = 10  # a higher score at `mains_rate_hz` is mains buzz
    buzz_radius_frames: int = 35  # at 50 Hz
    max_score_near_buzz: float = 2

    peak_rates_hz: tuple[float, ...] = (40, 22_050 / 512, 50, 62.5, 80, 22_050 / 256, 93.75)
    peak_band_hz: tuple[float, float] = (300, 7600)
    equipment_rates_hz: tuple[float, ...] = (60, 75, 100)  # mains and recorder buffers leave these in genuine speech
    loop_shifts_hz: tuple[float, float] = (6, 11)  # syllables widen a peak by up to 6 Hz; beyond that lies a loop's
    loop_chance_score: float = 3
    loop_weight: float = 2


@dataclass(frozen=True)
class InferenceConfig:
    """The constants that apply before postprocessing. A calibration is valid only with those it was fitted with."""

    decoding: DecodingConfig = field(default_factory=DecodingConfig)
    speech: SpeechConfig = field(default_factory=SpeechConfig)
    quality: QualityConfig = field(default_factory=QualityConfig)
    frame_rate: FrameRateConfig = field(default_factory=FrameRateConfig)
