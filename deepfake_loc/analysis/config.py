"""The constants of the four postprocessing stages: propose, score, suppress and threshold.

Each track's calibration stores every field, beside the error rates that were measured with them. The defaults are what
`deepfake-loc calibrate` uses, so changing one changes no existing checkpoint's results.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class ProposeConfig:
    """Which spans become candidates."""

    logit_levels: tuple[float, ...] = (-3, -2, -1, 0, 1, 2)  # each run of frame logits above one of these does
    min_span_seconds: float = 0.16
    max_short_span_seconds: float = 2.4  # the boundary map's limit; longer spans are scored from frame logits alone
    min_long_run_seconds: float = 2.4  # for a long span other than the whole examined range
    min_examined_fraction: float = 0.9  # of a short span
    trend_radius_seconds: float = 0.6  # of the moving mean whose runs are the long spans


@dataclass(frozen=True)
class ScoreConfig:
    """How the features of frames and of candidates are computed."""

    audio_smoothing_frames: int = 5  # odd, at 50 Hz
    context_radius_seconds: float = 5  # of the moving mean that removes a speaker's or a recording's offset
    flank_seconds: float = 0.24  # on each side of a short span
    hbmnet_score_floor: float = 1e-3  # added before the logarithm
    long_span_quantile: float = 0.25
    max_brief_span_seconds: float = 3.84  # a shorter long span does not fill the utterance probes' window
    # Genuine speech seldom reaches the lower limit of these, and a score above the upper limit is no more reliable.
    frame_correlation_range: tuple[float, float] = (0.5, 3)
    harmonic_peaks_range: tuple[float, float] = (3, 7)


@dataclass(frozen=True)
class SuppressConfig:
    """How overlapping candidates are reduced to distinct segments."""

    max_covered_fraction: float = 0.25  # a candidate of which better ones cover more is a duplicate
    duplicate_decay: float = 0.1  # the factor on a duplicate's score, applied once more for each earlier duplicate
    prefers_short_spans: bool = True  # a long candidate that contains a better short one is a duplicate
    boundary_radius_frames: int = 4  # how far a boundary may move towards a peak of T3-Tracer's boundary curve
    boundary_prior_weight: float = 0.02  # keeps a boundary where it is if that curve has no peak
    proposals_per_second: float = 1  # of examined time, kept besides the findings
    min_proposal_count: int = 50
    track_merge_iou: float = 0.5  # from which an audio and a visual finding are one; read from the audio track


@dataclass(frozen=True)
class ThresholdConfig:
    """How much more a finding needs in some kinds of clip."""

    degraded_odds_divisor: float = 9  # for long spans: compression and noise raise all logits of a genuine clip
    false_alarm_fraction_with_face: float = 2 / 3  # the audio's part of a clip's false alarms; the face has the rest
    long_clip_seconds: float = 600  # the length for which the error rates of long clips are measured


@dataclass(frozen=True)
class PostprocessingConfig:
    """The constants of each stage, for one track."""

    propose: ProposeConfig = field(default_factory=ProposeConfig)
    score: ScoreConfig = field(default_factory=ScoreConfig)
    suppress: SuppressConfig = field(default_factory=SuppressConfig)
    threshold: ThresholdConfig = field(default_factory=ThresholdConfig)
