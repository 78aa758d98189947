"""Sliding-window inference: running both models over a clip of any length, and joining their outputs."""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from deepfake_loc.analysis.audio_inference import AudioInference, AudioWindowResult
from deepfake_loc.analysis.device_check import move_to_checked_device
from deepfake_loc.analysis.focus import OUT_OF_FOCUS_REASON, find_focused_frames, measure_sharpness
from deepfake_loc.analysis.outputs import (
    BRIEF_FACE,
    NARROWBAND,
    NO_AUDIO,
    NO_AUDIO_MODEL,
    NO_SPEECH,
    BranchOutputs,
    ClipOutputs,
    TrackOutputs,
)
from deepfake_loc.analysis.windows import MIN_INPUT_FRAMES, OverlapAddBuffer, Window, prefetch_items, read_windows
from deepfake_loc.intervals import soft_nms
from deepfake_loc.media.selection import MediaInput
from deepfake_loc.models.config import DecodingConfig, InferenceConfig, SpeechConfig
from deepfake_loc.models.detector import AUDIO_UPSAMPLE_FACTOR, SAMPLES_PER_VIDEO_FRAME, Detector
from deepfake_loc.models.frontends.compact import AudioFrontend
from deepfake_loc.models.frontends.face_features import FACE_FEATURE_EXTRACTORS, flip_face_features
from deepfake_loc.models.hbmnet.decode import score_cells, select_top_cells
from deepfake_loc.models.hbmnet.fpg import CONTENT_INDEX
from deepfake_loc.models.hbmnet.model import StemOutput
from deepfake_loc.models.layers import fuse_batch_norms
from deepfake_loc.models.probes import FRAME_PROBES, UTTERANCE_PROBES
from deepfake_loc.models.t3tracer.model import TracerOutput
from deepfake_loc.models.t3tracer.prn import ProposalRefiner, decode_offsets, propose_coarse_spans
from deepfake_loc.timeline import AUDIO_FRAME_RATE, SAMPLE_RATE, VIDEO_FRAME_RATE, Gap, Track

_CLIPPING_AMPLITUDE = 0.98
_MAX_CLIPPED_FRACTION = 0.01  # of the samples

SourceLogits = dict[str, np.ndarray]  # see `TrackOutputs.source_logits`


@dataclass(frozen=True)
class WindowLogits:
    """The frame logits of one window, for progress reports. Frames are counted at 25 Hz."""

    end_frame: int
    chunks: dict[Track, list[tuple[int, SourceLogits]]]  # the first frame and the logits of the audio and of each face


def _convert_to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.float().cpu().numpy()


class _TrackAccumulator:
    """Joins the windows' outputs for the audio, or for one face. Every `start_frame` is counted at 25 Hz."""

    def __init__(self, upsample_factor: int, config: DecodingConfig, keep_intermediates: bool) -> None:
        """The track has `upsample_factor` frames for each of HBMNet's."""
        self.end_frame = 0
        self._upsample_factor = upsample_factor
        self._config = config
        self._keep_intermediates = keep_intermediates
        self._source_logits: dict[str, OverlapAddBuffer] = defaultdict(OverlapAddBuffer)
        self._degradations: dict[str, OverlapAddBuffer] = defaultdict(OverlapAddBuffer)
        self._curves: dict[str, OverlapAddBuffer] = defaultdict(OverlapAddBuffer)
        # By branch, and then by field of `BranchOutputs`.
        self._branches: dict[str, dict[str, OverlapAddBuffer]] = defaultdict(lambda: defaultdict(OverlapAddBuffer))
        self._hbmnet_proposals = [np.zeros((0, 2))]
        self._prn_proposals = [np.zeros((0, 3))]
        self._refinements = [np.zeros((0, 5))]

    def add_source_logits(self, start_frame: int, source_logits: SourceLogits) -> None:
        """Append a window's logits of each classifier."""
        for name, logits in source_logits.items():
            self._source_logits[name].add_chunk(self._upsample_factor * start_frame, logits)

    def add_curve(self, name: str, start_frame: int, values: np.ndarray) -> None:
        """Append a window's `values` (..., frames at the track's rate) to the curve `name`."""
        self._curves[name].add_chunk(self._upsample_factor * start_frame, values)

    def add_degradations(self, start_frame: int, frame_count: int, degradations: dict[str, bool]) -> None:
        """Append whether a window of `frame_count` frames, at the track's rate, has each of `degradations`."""
        for name, is_present in degradations.items():
            values = np.full(frame_count, is_present, np.float32)
            self._degradations[name].add_chunk(self._upsample_factor * start_frame, values)

    def get_degradation_masks(self) -> dict[str, np.ndarray]:
        """Return, for each degradation that was added, the mask of the frames that have it."""
        return {name: buffer.get_values() > 0.5 for name, buffer in self._degradations.items()}

    def get_curve(self, name: str) -> np.ndarray:
        """Return the joined values of the curve `name`, which must have been added."""
        return self._curves[name].get_values()

    def find_curve(self, name: str) -> np.ndarray | None:
        """Return the joined values of the curve `name`, or None if it was not added."""
        return self.get_curve(name) if name in self._curves else None

    def _apply_soft_nms(self, spans: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the best of one model's `spans` for a window, and their decayed `scores`."""
        config = self._config
        indices, decayed_scores = soft_nms(
            spans, scores, config.max_proposals, config.soft_nms_sigma, config.soft_nms_iou_threshold
        )
        return spans[indices], decayed_scores

    def add_stem_output(self, branch: str, start_frame: int, output: StemOutput) -> SourceLogits:
        """Append and decode a window's `output` of HBMNet's `branch`, and return its frame and content logits.

        The batch holds augmented copies of the one window, and is averaged.
        """
        frame_logits = _convert_to_numpy(output.frame_logits.mean((0, 1)))
        content_logits = _convert_to_numpy(output.fine_logits.mean((0, 1))[CONTENT_INDEX])
        curves = _convert_to_numpy(output.curves.mean(0))
        boundary_map = _convert_to_numpy(output.boundary_map.mean(0))
        spans, _ = self._apply_soft_nms(*select_top_cells(score_cells(boundary_map, curves), self._config.max_cells))
        self._hbmnet_proposals.append(self._upsample_factor * (start_frame + spans))

        last_frames = np.indices(boundary_map.shape).sum(0)
        boundary_map[last_frames >= len(frame_logits)] = np.nan
        fields = {"frame_logits": frame_logits, "curves": curves, "boundary_map": boundary_map.astype(np.float16)}
        if self._keep_intermediates:
            pass_logits = torch.cat([output.fine_logits, output.frame_logits[:, :, None]], 2)
            fields["pass_curves"] = _convert_to_numpy(pass_logits.sigmoid().mean(1))
            if output.distance is not None:
                fields["distance"] = _convert_to_numpy(output.distance.mean(0))
        for field, values in fields.items():
            self._branches[branch][field].add_chunk(start_frame, values)
        return {
            "hbmnet.frame": frame_logits.repeat(self._upsample_factor),
            "hbmnet.content": content_logits.repeat(self._upsample_factor),
        }

    def add_tracer_output(self, start_frame: int, output: TracerOutput, refiner: ProposalRefiner) -> SourceLogits:
        """Append a window's `output` of T3-Tracer, decode it with `refiner`, and return its frame logits."""
        frame_logits = _convert_to_numpy(output.frame_logits[0])
        self.add_curve("boundary", start_frame, _convert_to_numpy(output.boundary_logits[0].sigmoid()))
        if self._keep_intermediates:
            self.add_curve("scale_boundaries", start_frame, _convert_to_numpy(output.scale_logits[:, 0].sigmoid()))

        coarse_spans = propose_coarse_spans(
            frame_logits, self._config.coarse_logit_levels, self._config.coarse_min_frames
        )
        if len(coarse_spans):
            proposals = torch.from_numpy(coarse_spans).to(output.frame_logits.device)
            batch_indices = proposals.new_zeros(len(proposals), dtype=torch.long)
            refinement = refiner(output.fused_features, batch_indices, proposals)
            refined_spans = _convert_to_numpy(decode_offsets(proposals, refinement.offsets)).clip(0, len(frame_logits))
            scores = _convert_to_numpy(refinement.logits.sigmoid())
            kept_spans, kept_scores = self._apply_soft_nms(refined_spans, scores)
            offset = self._upsample_factor * start_frame
            self._prn_proposals.append(np.c_[offset + kept_spans, kept_scores])
            if self._keep_intermediates:
                self._refinements.append(np.c_[offset + coarse_spans, offset + refined_spans, scores])
        return {"t3tracer": frame_logits}

    def build_outputs(
        self, examined_mask: np.ndarray | None = None, active_mask: np.ndarray | None = None
    ) -> TrackOutputs:
        """Return everything that was added. By default all frames are examined and active."""
        extent = next(iter(self._source_logits.values()))
        all_frames = np.ones(extent.end - extent.start, bool)
        return TrackOutputs(
            frame_rate=self._upsample_factor * VIDEO_FRAME_RATE,
            start_frame=extent.start,
            source_logits={name: buffer.get_values() for name, buffer in self._source_logits.items()},
            branches={
                branch: BranchOutputs(**{field: buffer.get_values() for field, buffer in buffers.items()})
                for branch, buffers in sorted(self._branches.items())
            },
            hbmnet_proposals=np.concatenate(self._hbmnet_proposals) - extent.start,
            examined_mask=all_frames if examined_mask is None else examined_mask,
            active_mask=all_frames if active_mask is None else active_mask,
            boundary_curve=self.find_curve("boundary"),
            frame_correlation=self.find_curve("frame_correlation"),
            harmonic_peaks=self.find_curve("harmonic_peaks"),
            utterance_logits={name: self.get_curve(name) for name in UTTERANCE_PROBES if name in self._curves},
            degradation_masks=self.get_degradation_masks(),
            prn_proposals=np.concatenate(self._prn_proposals),
            scale_boundary_curves=self.find_curve("scale_boundaries"),
            refinements=np.concatenate(self._refinements) if self._keep_intermediates else None,
        )


class InferenceRunner:
    """Runs a detector on any number of clips."""

    def __init__(self, detector: Detector, device: torch.device, config: InferenceConfig | None = None) -> None:
        """Fuse the batch norms of `detector`, which can then no longer be trained or saved, and move it to `device`.

        For a calibrated checkpoint, `config` must be its `inference`. The default is what a new calibration uses.
        """
        self.detector, self.device = move_to_checked_device(fuse_batch_norms(detector.eval()), device)
        self.config = config or InferenceConfig()
        self.audio_inference = AudioInference(self.detector, self.device, self.config)

    @torch.inference_mode()
    def __call__(
        self,
        path: MediaInput,
        on_window: Callable[[WindowLogits], None] | None = None,
        keep_intermediates: bool = False,
    ) -> ClipOutputs:
        """Return the models' outputs for the clip at `path`, calling `on_window` after each window.

        With `keep_intermediates` they include the arrays that no verdict needs.
        """
        has_face_model = "hbmnet.visual" in self.detector.parts
        create_extractor = FACE_FEATURE_EXTRACTORS[self.detector.config.preset] if has_face_model else None
        accumulator = _ClipAccumulator(self, keep_intermediates)
        with self.audio_inference.open_thread_pool() as (submit_window, worker_count):
            submitted = ((window, submit_window(window)) for window in read_windows(path, create_extractor))
            with closing(prefetch_items(submitted, worker_count)) as prefetched:
                for window, wait_for_audio in prefetched:
                    window_logits = accumulator.add_window(window, wait_for_audio())
                    if on_window:
                        on_window(window_logits)
        return accumulator.build_outputs()


class _ClipAccumulator:
    """Takes the windows of one clip in order, runs the video parts on them, and joins all outputs."""

    def __init__(self, runner: InferenceRunner, keep_intermediates: bool) -> None:
        decoding = runner.config.decoding
        self._runner = runner
        self._audio = _TrackAccumulator(AUDIO_UPSAMPLE_FACTOR, decoding, keep_intermediates)
        self._faces: dict[int, _TrackAccumulator] = defaultdict(
            lambda: _TrackAccumulator(1, decoding, keep_intermediates)
        )
        self._visual_gap_reasons: list[str] = []  # for each frame of the clip, in case no face is examined in it
        self._sample_count = self._clipped_sample_count = self._video_frame_count = 0
        self._is_crowded = False

    def add_window(self, window: Window, audio_result: AudioWindowResult | None) -> WindowLogits:
        """Add `window` with the result for its audio, and return the logits of the audio and of each of its faces."""
        new_frames = window.frames[-window.new_frame_count :]
        for frame in new_frames:
            self._video_frame_count += frame.has_video
            self._is_crowded |= frame.is_crowded
            self._visual_gap_reasons.append(frame.no_face_reason or BRIEF_FACE)
        new_samples = np.concatenate([frame.samples for frame in new_frames])
        self._sample_count += len(new_samples)
        self._clipped_sample_count += int(np.count_nonzero(np.abs(new_samples) > _CLIPPING_AMPLITUDE))

        chunks: dict[Track, list[tuple[int, SourceLogits]]] = {"audio": [], "visual": []}
        encoded_audio = None
        if audio_result and window.start_frame + audio_result.frame_count > self._audio.end_frame:
            chunks["audio"].append((window.start_frame, self._add_audio(window.start_frame, audio_result)))
            encoded_audio = audio_result.model_output.encoded
        for face_id in dict.fromkeys(face_id for frame in window.frames for face_id in frame.face_features):
            if chunk := self._add_face(face_id, window, encoded_audio):
                chunks["visual"].append(chunk)
        return WindowLogits(window.start_frame + len(window.frames), chunks)

    def _add_audio(self, start_frame: int, result: AudioWindowResult) -> SourceLogits:
        """Add the audio `result` of the window at `start_frame`, and return each classifier's logits."""
        output, tracer = result.model_output, self._runner.detector.t3tracer
        source_logits = {}
        if output.branch_logits is not None:
            branch_groups = output.branch_logits[0].split(AudioFrontend.BRANCH_COUNT)
            for name, logits in zip(("views", "pitch"), branch_groups, strict=False):
                source_logits[name] = _convert_to_numpy(logits.mean(0))
        if output.tracer and tracer:
            source_logits |= self._audio.add_tracer_output(start_frame, output.tracer, tracer.refiner)
        if output.stem:
            source_logits |= self._audio.add_stem_output("audio", start_frame, output.stem)
        source_logits |= {name: logits for name, logits in result.probe_logits.items() if name in FRAME_PROBES}
        self._audio.add_source_logits(start_frame, source_logits)
        measurements = {
            "speech": result.speech_probabilities,
            "frame_correlation": result.frame_correlation,
            "harmonic_peaks": result.harmonic_peaks,
            **{name: logits for name, logits in result.probe_logits.items() if name in UTTERANCE_PROBES},
        }
        for name, values in measurements.items():
            self._audio.add_curve(name, start_frame, np.full_like(result.speech_probabilities, values))
        self._audio.add_degradations(start_frame, len(result.speech_probabilities), result.degradations)
        self._audio.end_frame = start_frame + result.frame_count
        return source_logits

    def _add_face(self, face_id: int, window: Window, encoded_audio: Tensor | None) -> tuple[int, SourceLogits] | None:
        """Run the video parts on one face of `window` and on its mirror image, and add their mean output.

        Returns the face's first frame and logits, or None if it is too brief or has no frames that are new.
        """
        indices = [index for index, frame in enumerate(window.frames) if face_id in frame.face_features]
        face_slice = slice(indices[0], indices[-1] + 1)
        frames = window.frames[face_slice]
        start_frame = window.start_frame + face_slice.start
        end_frame = start_frame + len(frames)
        if len(frames) < MIN_INPUT_FRAMES or (face_id in self._faces and end_frame <= self._faces[face_id].end_frame):
            return None

        features = np.stack([frame.face_features[face_id] for frame in frames])
        batch = torch.from_numpy(np.stack([features, flip_face_features(features)])).to(self._runner.device)
        lengths = torch.full([len(batch)], len(frames), device=self._runner.device)
        if encoded_audio is not None:
            encoded_audio = _slice_encoded_audio(encoded_audio, face_slice).repeat_interleave(len(batch), 0)
        output = self._runner.detector.forward_video(batch, lengths, encoded_audio)
        assert output.stem is not None

        accumulator = self._faces[face_id]
        source_logits = accumulator.add_stem_output("visual", start_frame, output.stem)
        accumulator.add_source_logits(start_frame, source_logits)
        if output.fused:
            accumulator.add_stem_output("fused", start_frame, output.fused)
        boxes = np.array([frame.face_boxes[face_id] for frame in frames], np.float32)
        accumulator.add_curve("boxes", start_frame, boxes.T)
        if self._runner.detector.is_compact:  # the other preset's features have no detail channels
            accumulator.add_curve("sharpness", start_frame, measure_sharpness(features))
        accumulator.end_frame = end_frame
        return start_frame, source_logits

    def _build_face_outputs(self) -> tuple[dict[int, TrackOutputs], list[str]]:
        """Return the outputs by face id, and for each frame of the clip why no face was examined in it, or ""."""
        gap_reasons = np.array(self._visual_gap_reasons, object)
        faces = {}
        for face_id, accumulator in self._faces.items():
            sharpness = accumulator.find_curve("sharpness")
            focused_mask = None if sharpness is None else find_focused_frames(sharpness)
            outputs = faces[face_id] = accumulator.build_outputs(focused_mask, focused_mask)
            face_reasons = gap_reasons[outputs.start_frame : accumulator.end_frame]
            face_reasons[:] = np.where(outputs.examined_mask | (face_reasons == ""), "", OUT_OF_FOCUS_REASON)
        return faces, gap_reasons.tolist()

    def build_outputs(self) -> ClipOutputs:
        """Decide which audio frames are examined, and return the outputs of all windows that were added."""
        audio_gap_reasons = np.full(AUDIO_UPSAMPLE_FACTOR * len(self._visual_gap_reasons), NO_AUDIO, object)
        audio_frame_count = math.ceil(AUDIO_UPSAMPLE_FACTOR * self._sample_count / SAMPLES_PER_VIDEO_FRAME)
        has_audio_model = self._runner.audio_inference.has_audio_model
        audio_gap_reasons[:audio_frame_count] = NO_SPEECH if has_audio_model else NO_AUDIO_MODEL

        audio_outputs = None
        if self._audio.end_frame:
            config = self._runner.config.speech
            speech_mask = self._audio.get_curve("speech") > config.probability_threshold
            narrowband_mask = self._audio.get_degradation_masks()["narrowband"]
            near_speech_mask = _find_frames_near_speech(speech_mask, config)
            examined_mask = near_speech_mask & (~narrowband_mask | config.examines_narrowband)
            audio_gap_reasons[np.flatnonzero(near_speech_mask)] = NARROWBAND
            audio_gap_reasons[np.flatnonzero(examined_mask)] = ""
            audio_outputs = self._audio.build_outputs(examined_mask, examined_mask & speech_mask)

        audio_seconds = self._sample_count / SAMPLE_RATE
        video_seconds = self._video_frame_count / VIDEO_FRAME_RATE
        duration = max(audio_seconds, video_seconds)
        audio_gaps = _group_into_gaps(audio_gap_reasons.tolist(), AUDIO_FRAME_RATE, "audio", duration)
        faces, visual_gap_reasons = self._build_face_outputs()
        visual_gaps = _group_into_gaps(visual_gap_reasons, VIDEO_FRAME_RATE, "visual", duration)
        return ClipOutputs(
            audio_seconds=audio_seconds,
            video_seconds=video_seconds,
            audio=audio_outputs,
            faces=faces,
            face_boxes={face_id: accumulator.get_curve("boxes") for face_id, accumulator in self._faces.items()},
            gaps=audio_gaps + visual_gaps,
            is_crowded=self._is_crowded,
            is_clipped=self._clipped_sample_count > _MAX_CLIPPED_FRACTION * self._sample_count,
        )


def _find_frames_near_speech(speech_mask: np.ndarray, config: SpeechConfig) -> np.ndarray:
    """Return a mask of the frames with enough of `speech_mask` around them; all false if the clip has too little."""
    radius = config.context_radius_frames
    nearby_counts = np.convolve(speech_mask, np.ones(2 * radius + 1))[radius : radius + len(speech_mask)]
    return (nearby_counts >= config.min_context_speech_frames) & (speech_mask.sum() >= config.min_clip_speech_frames)


def _slice_encoded_audio(encoded_audio: Tensor, frames: slice) -> Tensor:
    """Take `frames`, in forward time, from both passes of `encoded_audio` (2, channels, frames), padding with zeros."""
    forward_time = torch.stack([encoded_audio[0], encoded_audio[1].flip(-1)])
    sliced = F.pad(forward_time, (0, max(0, frames.stop - forward_time.shape[-1])))[..., frames]
    return torch.stack([sliced[0], sliced[1].flip(-1)])


def _group_into_gaps(frame_reasons: list[str], frame_rate: int, track: Track, duration: float) -> list[Gap]:
    """Return a `Gap` on `track` for each run of equal, non-empty `frame_reasons`, clipped to `duration` seconds."""
    gaps, start_frame = [], 0
    for reason, run in groupby(frame_reasons):
        end_frame = start_frame + sum(1 for _ in run)
        if reason and start_frame / frame_rate < duration:
            gaps.append(Gap(start_frame / frame_rate, min(end_frame / frame_rate, duration), track, reason))
        start_frame = end_frame
    return gaps
