"""The models' outputs for a whole clip, before any calibration."""

from dataclasses import dataclass, field

import numpy as np

from deepfake_loc.media.faces import NO_VIDEO_REASON
from deepfake_loc.timeline import Gap

# The reasons for a `Gap` that inference gives. Those of face tracking are in `media.faces`.
NO_AUDIO = "There is no audio."
NO_SPEECH = "No speech was found."
NARROWBAND = "The audio has only a telephone's narrow band, too little to judge."
BRIEF_FACE = "The face is in view too briefly to judge."
NO_AUDIO_MODEL = "These weights do not examine audio."
NO_FACE_MODEL = "These weights do not examine faces."


@dataclass(frozen=True)
class BranchOutputs:
    """The outputs of one of HBMNet's stems, at 25 frames a second."""

    frame_logits: np.ndarray
    curves: np.ndarray  # (3, frames): start, end and content probabilities
    boundary_map: np.ndarray  # (L, frames), NaN where the span runs past the end
    # These two are kept only with `keep_intermediates`.
    pass_curves: np.ndarray | None = None  # (2, 4, frames): forward and backward; start, end, content and frame
    distance: np.ndarray | None = None  # eq. 3, of the main stem


@dataclass(frozen=True)
class TrackOutputs:
    """The outputs for the audio, or for one face. Frame indices are relative to `start_frame`."""

    frame_rate: int
    start_frame: int
    source_logits: dict[str, np.ndarray]  # each classifier's logit for every frame
    branches: dict[str, BranchOutputs]  # "audio", or "visual" and "fused"
    hbmnet_proposals: np.ndarray  # (N, 2), in frames, after eq. 9 and Soft-NMS
    examined_mask: np.ndarray
    active_mask: np.ndarray  # examined and, for audio, not in a pause
    # The rest are for audio only.
    boundary_curve: np.ndarray | None = None  # T3-Tracer's boundary probabilities
    frame_correlation: np.ndarray | None = None  # for each frame; see `frame_rate_artifacts`
    harmonic_peaks: np.ndarray | None = None  # for each frame, the score of its window
    utterance_logits: dict[str, np.ndarray] = field(default_factory=dict)  # of each utterance probe, for each frame
    degradation_masks: dict[str, np.ndarray] = field(default_factory=dict)  # the frames that have each degradation
    prn_proposals: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))  # start, end, score after Soft-NMS
    # These two are kept only with `keep_intermediates`.
    scale_boundary_curves: np.ndarray | None = None  # (scales, frames): `boundary_curve` at each of SMDAM's scales
    refinements: np.ndarray | None = None  # (N, 5): start and end before the PRN and after it, and score; no Soft-NMS

    @property
    def start_seconds(self) -> float:
        return self.start_frame / self.frame_rate

    @property
    def frame_count(self) -> int:
        return len(self.examined_mask)


@dataclass(frozen=True)
class ClipOutputs:
    """The outputs for the audio and for every face, and what inference found out about the clip."""

    audio_seconds: float
    video_seconds: float
    audio: TrackOutputs | None  # None if no model ran on it; its `examined_mask` may be false throughout
    faces: dict[int, TrackOutputs]  # by face id
    face_boxes: dict[int, np.ndarray]  # (4, frames), by face id
    gaps: list[Gap]
    is_crowded: bool  # some frame has more faces than are tracked
    is_clipped: bool = False

    @property
    def duration(self) -> float:
        """The decoded length of the longer track, in seconds."""
        return max(self.audio_seconds, self.video_seconds)

    def get_examined_outputs(self, track: str) -> dict[int | None, TrackOutputs]:
        """Return the outputs of `track` that have examined frames: by face id for "visual", under None for "audio"."""
        if track == "visual":
            return dict(self.faces.items())
        return {None: self.audio} if self.audio and self.audio.examined_mask.any() else {}

    def get_unexamined_reason(self, track: str) -> str:
        """Return the reason of the longest gap in `track`, or "" without one. A missing stream is the last resort."""
        gaps = [gap for gap in self.gaps if gap.track == track]
        gap = max(
            gaps, key=lambda gap: (gap.reason not in (NO_AUDIO, NO_VIDEO_REASON), gap.end - gap.start), default=None
        )
        return gap.reason if gap else ""
