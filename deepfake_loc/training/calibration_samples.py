"""Model outputs paired with labels: what calibrations are fitted on and measured on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from deepfake_loc.analysis.outputs import ClipOutputs, TrackOutputs
from deepfake_loc.evaluation.clips import LabelledClip
from deepfake_loc.timeline import Segment, Track
from deepfake_loc.training.targets import compute_frame_coverage

TRACKS: tuple[Track, ...] = ("audio", "visual")
MIN_WHOLE_FAKE_FRACTION = 0.9  # a clip with more than this faked counts as wholly generated


@dataclass(frozen=True)
class CalibrationSample:
    """The model outputs and the labels for one track of one clip."""

    outputs_by_face: dict[
        int | None, TrackOutputs
    ]  # from `ClipOutputs.get_examined_outputs`; empty if nothing was examined
    fakes: list[Segment]
    duration: float

    @property
    def labelled_outputs(self) -> TrackOutputs:
        """The outputs that `fakes` refer to. Labels name no face, so the one that is longest in view is taken."""
        return max(self.outputs_by_face.values(), key=lambda outputs: outputs.frame_count)

    @property
    def fake_spans(self) -> np.ndarray:
        """`fakes` as (N, 2), in fractional frames of `labelled_outputs`."""
        seconds = np.array([(fake.start, fake.end) for fake in self.fakes]).reshape(-1, 2)
        return seconds * self.labelled_outputs.frame_rate - self.labelled_outputs.start_frame

    @property
    def frame_labels(self) -> np.ndarray:
        """Whether most of each frame of `labelled_outputs` is fake."""
        return compute_frame_coverage(self.fake_spans, self.labelled_outputs.frame_count) > 0.5

    @property
    def is_wholly_fake(self) -> bool:
        return sum(fake.end - fake.start for fake in self.fakes) > MIN_WHOLE_FAKE_FRACTION * self.duration


def collect_samples(
    run_inference: Callable[[Path], ClipOutputs], clips: Sequence[LabelledClip]
) -> dict[Track, list[CalibrationSample]]:
    """Call `run_inference` on `clips`, and return for each track the clips that have it.

    A clip that is faked only on the other track is left out.
    """
    cases: dict[Track, list[CalibrationSample]] = {track: [] for track in TRACKS}
    for clip in tqdm(clips, "running inference", disable=None):
        outputs = run_inference(clip.path)
        for track, seconds in zip(TRACKS, (outputs.audio_seconds, outputs.video_seconds), strict=True):
            fakes = [fake for fake in clip.segments if fake.track in (track, "both")]
            if seconds and (fakes or not clip.segments):
                cases[track].append(CalibrationSample(outputs.get_examined_outputs(track), fakes, outputs.duration))
    return cases
