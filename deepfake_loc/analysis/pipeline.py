"""The whole analysis, from a media file to its result."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from deepfake_loc import __version__
from deepfake_loc.analysis.calibration import load_calibrations, sigmoid
from deepfake_loc.analysis.frame_rate_artifacts import make_artifact_curve
from deepfake_loc.analysis.inference import InferenceRunner, WindowLogits
from deepfake_loc.analysis.outputs import ClipOutputs, TrackOutputs
from deepfake_loc.analysis.passage import (
    add_context,
    check_passage_times,
    measure_clip_ends,
    resolve_passage,
    shift_to_clip_clock,
)
from deepfake_loc.analysis.postprocessing import merge_tracks, sort_by_score
from deepfake_loc.analysis.quality import detect_degradations
from deepfake_loc.analysis.sources import (
    AudioSource,
    SourceRunner,
    describe_sources,
    intersect_audio_gaps,
)
from deepfake_loc.analysis.speech import VoiceActivityDetector
from deepfake_loc.analysis.track_results import (
    NO_CALIBRATION,
    build_source_report,
    build_track_result,
    compute_max_curve,
    decide_verdict,
    merge_source_results,
    restore_source,
)
from deepfake_loc.errors import InputError
from deepfake_loc.files import compute_sha256
from deepfake_loc.media.container import MediaInfo, probe_media
from deepfake_loc.media.faces import MAX_FACES, NO_VIDEO_REASON
from deepfake_loc.media.in_memory import ClipInput, open_as_path
from deepfake_loc.media.provenance import read_declarations
from deepfake_loc.media.selection import MediaSelection
from deepfake_loc.models.checkpoint import Checkpoint, resolve_weights_path
from deepfake_loc.models.detector import select_device
from deepfake_loc.models.hbmnet.fpg import CURVE_NAMES
from deepfake_loc.timeline import (
    AUDIO_FRAME_RATE,
    VIDEO_FRAME_RATE,
    Analysis,
    Curve,
    Gap,
    Media,
    Passage,
    Track,
)

_FRAME_RATES: dict[Track, int] = {"audio": AUDIO_FRAME_RATE, "visual": VIDEO_FRAME_RATE}
_LONG_CLIP_NOTE = (
    "A long clip has more chances of a false alarm, so a finding in it must be stronger, and more fakes are "
    "missed. If you doubt one passage, select it and analyse it by itself, or use --start and --end."
)
_CUTS_NOTE = (
    "A plain cut or a reordering is not synthesis and is not detected. "
    "If you can find the original recording, compare the two, in the app or with deepfake-loc compare."
)


@dataclass(frozen=True)
class Progress:
    """The state of a running analysis, after one of its windows."""

    seconds: float  # analysed so far, summed over the audio sources
    total: float | None  # in seconds, which grows with each further audio source; None if the file does not say
    scores: dict[str, Curve]  # provisional, for the latest window of "audio" and "visual"; empty for further sources


def analyze(
    clip: ClipInput,
    *,
    sample_rate: int | None = None,
    start: float | None = None,
    end: float | None = None,
    weights: str | Path | None = None,
    device: str | None = None,
) -> Analysis:
    """Find the seconds of the speech or the face in `clip` that show signs of synthesis.

    Args:
        clip: A path, the bytes of a media file, a binary file object, or an array of audio samples.
        sample_rate: In Hz; required for an array, whose shape is (samples,) or has the channels as its shorter axis.
        start: With `end`, the seconds of the passage to analyse by itself. The result keeps the whole clip's times.
        end: By default the clip's end.
        weights: A checkpoint or a training run's directory, by default the shipped one.
        device: "cpu", "cuda" or "mps", by default a GPU if there is one.

    Raises:
        InputError: If `clip` or the passage cannot be analysed.
    """
    analyzer = Analyzer(weights, device) if weights else _load_default_analyzer(device)
    return analyzer(clip, sample_rate=sample_rate, start=start, end=end)


@cache
def _load_default_analyzer(device: str | None) -> Analyzer:
    """Load the shipped weights once for each `device`."""
    return Analyzer(None, device)


class Analyzer:
    """Loads calibrated weights once, to analyse any number of clips. The arguments are those of `analyze`."""

    def __init__(self, weights: str | Path | None = None, device: str | None = None) -> None:
        path = resolve_weights_path(weights)
        checkpoint = Checkpoint.load(path)
        if not checkpoint.calibration:
            raise InputError(f"{path} has not been calibrated, so it can give no verdict. Run deepfake-loc calibrate.")
        self._calibrations = load_calibrations(checkpoint)
        self.runner = InferenceRunner(checkpoint.build_detector(), select_device(device), checkpoint.inference)
        self._voice_detector = VoiceActivityDetector()
        self._model_info = {
            "version": __version__,
            "preset": checkpoint.config.preset,
            "weights_sha256": compute_sha256(path),
        }

    def __call__(
        self,
        clip: ClipInput,
        on_progress: Callable[[Progress], None] | None = None,
        *,
        sample_rate: int | None = None,
        start: float | None = None,
        end: float | None = None,
    ) -> Analysis:
        """Analyse `clip`, calling `on_progress` after each window. An exception in it stops the analysis."""
        check_passage_times(start, end)
        with open_as_path(clip, sample_rate) as path:
            media_info = probe_media(path)
            if start is None and end is None:
                outputs, sources = self._run_sources(MediaSelection(path), media_info.duration, on_progress)
                return self.build_analysis(path, media_info, outputs, sources)
            audio_end, video_end = measure_clip_ends(path)
            media = _describe_media(path, media_info, audio_end, video_end)
            passage = resolve_passage(start, end, media.name, media.duration)
            input_range = add_context(passage, media.duration)
            offset, input_seconds = input_range.start, input_range.end - input_range.start
            outputs, sources = self._run_sources(
                MediaSelection(path, offset, input_range.end), input_seconds, on_progress
            )
            bounds = Passage(passage.start - offset, passage.end - offset)
            analysis = self._postprocess_clip(media, media_info, outputs, sources, input_seconds, bounds)
            return shift_to_clip_clock(analysis, offset, passage)

    def build_analysis(
        self, path: Path, media_info: MediaInfo, outputs: ClipOutputs, sources: Sequence[AudioSource] = ()
    ) -> Analysis:
        """Postprocess the `outputs` of `runner` for the whole file `path`, whose header is `media_info`.

        The audio is that of `sources` or, without any, that of `outputs`.
        """
        sources = sources or [AudioSource("", "", MediaSelection(path), outputs)]
        audio_end = max((source.outputs or outputs).audio_seconds for source in sources)
        media = _describe_media(path, media_info, audio_end, outputs.video_seconds)
        return self._postprocess_clip(media, media_info, outputs, sources, media.duration, Passage(0, media.duration))

    def _run_sources(
        self, selection: MediaSelection, pass_seconds: float | None, on_progress: Callable[[Progress], None] | None
    ) -> tuple[ClipOutputs, list[AudioSource]]:
        """Run the models on `selection`, in one pass of `pass_seconds` for the default mix and each other source."""
        speech_config = self.runner.config.speech
        finished_seconds = 0.0

        def report_window(window: WindowLogits) -> None:
            if on_progress:
                scores = {} if finished_seconds else self._compute_provisional_scores(window, selection.start)
                seconds = finished_seconds + window.end_frame / VIDEO_FRAME_RATE
                on_progress(Progress(seconds, pass_seconds and finished_seconds + pass_seconds, scores))

        def report_speech_search() -> None:
            if on_progress:
                on_progress(Progress(finished_seconds, pass_seconds and finished_seconds + pass_seconds, {}))

        def run_inference(source_selection: MediaSelection) -> ClipOutputs:
            nonlocal finished_seconds
            outputs = self.runner(source_selection, report_window)
            finished_seconds += math.ceil(outputs.duration * VIDEO_FRAME_RATE) / VIDEO_FRAME_RATE
            return outputs

        def detect_speech(waveform: np.ndarray) -> np.ndarray:
            return self._voice_detector(waveform) > speech_config.probability_threshold

        runner = SourceRunner(run_inference, detect_speech, speech_config.min_clip_speech_frames, report_speech_search)
        return runner.run_sources(selection)

    def _postprocess_clip(
        self,
        media: Media,
        media_info: MediaInfo,
        outputs: ClipOutputs,
        sources: Sequence[AudioSource],
        duration: float,
        bounds: Passage,
    ) -> Analysis:
        """Build the result for `duration` seconds of `media`, from the faces in `outputs` and the audio `sources`.

        Findings, scores and verdicts are limited to `bounds`, which count from the start of those seconds.
        """
        path, quality_config = sources[0].selection.path, self.runner.config.quality
        degradations = detect_degradations(path, outputs, quality_config)
        calibration = self._calibrations.get("audio")
        if calibration and outputs.faces:
            calibration = calibration.adjust_for_face()
        examined_count = sum(source.is_examined for source in sources)
        source_results = []
        for source in sources:
            audio_degradations = degradations["audio"]
            if source.outputs and source.outputs is not outputs:
                audio_degradations = detect_degradations(path, source.outputs, quality_config)["audio"]
            source_results.append(
                build_track_result("audio", source, calibration, audio_degradations, bounds, duration, examined_count)
            )
        audio = merge_source_results(source_results, duration)
        default_mix = AudioSource("", "", MediaSelection(path), outputs)
        visual = build_track_result(
            "visual", default_mix, self._calibrations.get("visual"), degradations["visual"], bounds, duration
        )
        results = {"audio": audio, "visual": visual}
        scores = {track: compute_max_curve(result.score_curves.values(), duration) for track, result in results.items()}

        merge_iou = (calibration or NO_CALIBRATION).postprocessing.suppress.track_merge_iou
        segments = merge_tracks(audio.findings, visual.findings, merge_iou)
        segments = [restore_source(segment, audio.findings) for segment in segments]
        verdict = decide_verdict(has_findings=bool(segments), was_examined=any(scores.values()))
        audio_outputs = [source.outputs for source in sources if source.outputs]
        visual_gaps = [gap for gap in outputs.gaps if gap.track == "visual"]
        if outputs.duration < duration:  # another audio stream is longer
            visual_gaps.append(Gap(outputs.duration, duration, "visual", NO_VIDEO_REASON))
        curves, maps = _collect_model_curves({"audio": audio_outputs, "visual": [outputs]}, duration)
        face_scores = visual.score_curves
        return Analysis(
            media=media,
            verdict=verdict,
            segments=segments,
            proposals=sort_by_score(segments + audio.other_proposals + visual.other_proposals),
            scores=scores,
            tracks={track: result.report for track, result in results.items()},
            reason=f"{audio.report.reason} {visual.report.reason}" if verdict == "inconclusive" else "",
            unexamined=intersect_audio_gaps(audio_outputs, duration) + visual_gaps,
            notes=_build_notes(media, media_info, outputs, sources, audio.is_long or visual.is_long),
            model=self._model_info,
            curves=curves | {f"face.{face_id}": curve for face_id, curve in face_scores.items()},
            maps=maps,
            faces={
                face_id: Curve(VIDEO_FRAME_RATE, boxes, outputs.faces[face_id].start_seconds)
                for face_id, boxes in outputs.face_boxes.items()
                if face_id in face_scores
            },
            sources=[
                build_source_report(source, result.report)
                for source, result in zip(sources, source_results, strict=True)
                if source.name
            ],
        )

    def _compute_provisional_scores(self, window: WindowLogits, offset_seconds: float) -> dict[str, Curve]:
        """Return each track's scores for `window` from the networks' logits alone, delayed by `offset_seconds`."""
        scores: dict[str, Curve] = {}
        for track, calibration in self._calibrations.items():
            frame_rate = _FRAME_RATES[track]
            curves = []
            for start_frame, source_logits in window.chunks[track]:
                frame_logits = calibration.compute_frame_logits(source_logits, frame_rate)
                frame_correlation = np.zeros_like(frame_logits) if track == "audio" else None
                local_logits = calibration.compute_local_logits(frame_logits, frame_rate, None, frame_correlation)
                curves.append(Curve(frame_rate, sigmoid(local_logits), start_frame / VIDEO_FRAME_RATE))
            start_seconds = min((curve.start for curve in curves), default=0)
            if max_curve := compute_max_curve(curves, window.end_frame / VIDEO_FRAME_RATE, start_seconds):
                scores[track] = replace(max_curve, start=offset_seconds + start_seconds)
        return scores


def _describe_media(path: Path, media_info: MediaInfo, audio_end: float, video_end: float) -> Media:
    """Identify the file `path`, whose tracks decode to `audio_end` and `video_end` seconds, or raise if both are 0."""
    duration = max(audio_end, video_end)
    _check_decoded(path, duration)
    is_truncated = media_info.is_truncated_at(duration)
    return Media(path.name, compute_sha256(path), duration, audio_end > 0, video_end > 0, is_truncated)


def _check_decoded(path: Path, decoded_seconds: float) -> None:
    if not decoded_seconds:
        raise InputError(f"{path.name} is damaged: none of its audio or video can be decoded.")


def require_duration(path: Path, outputs: ClipOutputs) -> float:
    """Return the decoded seconds in the `outputs` for the file `path`. Raises `InputError` if there are none."""
    _check_decoded(path, outputs.duration)
    return outputs.duration


def _list_track_curves(outputs: TrackOutputs) -> dict[str, Curve]:
    """Return the uncalibrated curves and boundary maps of `outputs`, under their names in a result."""
    arrays = {}
    for name, branch in outputs.branches.items():
        arrays[f"hbmnet.{name}"] = branch.boundary_map
        arrays[f"hbmnet.{name}.frame"] = sigmoid(branch.frame_logits)
        for curve_name, values in zip(CURVE_NAMES, branch.curves, strict=True):
            arrays[f"hbmnet.{name}.{curve_name}"] = values
    curves = {name: Curve(VIDEO_FRAME_RATE, values, outputs.start_seconds) for name, values in arrays.items()}
    return curves | list_audio_curves(outputs)


def list_audio_curves(outputs: TrackOutputs) -> dict[str, Curve]:
    """Return those of T3-Tracer's two curves and the frame-rate artifact curve that `outputs` has, by name."""
    curves = {}
    if outputs.boundary_curve is not None:
        curves["t3tracer.frame"] = Curve(AUDIO_FRAME_RATE, sigmoid(outputs.source_logits["t3tracer"]))
        curves["t3tracer.boundary"] = Curve(AUDIO_FRAME_RATE, outputs.boundary_curve)
    if outputs.frame_correlation is not None and outputs.harmonic_peaks is not None:
        curves["grid"] = make_artifact_curve(outputs.frame_correlation, outputs.harmonic_peaks)
    return curves


def _collect_model_curves(
    outputs_by_track: Mapping[Track, Sequence[ClipOutputs]], duration: float
) -> tuple[dict[str, Curve], dict[str, Curve]]:
    """Return `Analysis.curves` and `Analysis.maps` for `duration` seconds of `outputs_by_track`.

    Each is the maximum over the audio sources or the faces, and NaN where none was examined.
    """
    curves_by_name: dict[str, list[Curve]] = defaultdict(list)
    for track, all_outputs in outputs_by_track.items():
        for outputs in all_outputs:
            # The models also run on the audio's gaps, whereas a face has no outputs in a gap.
            gaps = [gap for gap in outputs.gaps if gap.track == track == "audio"]
            for track_outputs in outputs.get_examined_outputs(track).values():
                for name, curve in _list_track_curves(track_outputs).items():
                    curves_by_name[name].append(_mask_gaps(curve, gaps))
    curves: dict[str, Curve] = {}
    maps: dict[str, Curve] = {}
    for name in list(curves_by_name):
        max_curve = compute_max_curve(curves_by_name.pop(name), duration)
        assert max_curve is not None
        (curves if max_curve.values.ndim == 1 else maps)[name] = max_curve
    return curves, maps


def _mask_gaps(curve: Curve, gaps: Sequence[Gap]) -> Curve:
    """Return `curve` with NaN in the frames that overlap `gaps`. The original is not modified."""
    masked = replace(curve, values=curve.values.copy()) if gaps else curve
    for gap in gaps:
        masked.between(gap.start, gap.end).values[:] = np.nan
    return masked


def _build_notes(
    media: Media, media_info: MediaInfo, outputs: ClipOutputs, sources: Sequence[AudioSource], is_long: bool
) -> list[str]:
    """Return the caveats for the reader of a result: those about the file of `sources`, then the one about cuts."""
    notes = [declaration.description for declaration in read_declarations(sources[0].selection.path)]
    if media.truncated:
        notes.append(
            f"The file is truncated or damaged: it should last {media_info.duration:.1f} s, "
            f"but only the first {media.duration:.1f} s could be decoded and analysed."
        )
    notes += describe_sources(sources)
    if is_long:
        notes.append(_LONG_CLIP_NOTE)
    if any(source.outputs and source.outputs.is_clipped for source in sources):
        notes.append("The audio is heavily clipped, which can hide a fake.")
    if outputs.is_crowded:
        notes.append(f"More than {MAX_FACES} faces are on screen at times. Only the {MAX_FACES} largest were examined.")
    return [*notes, _CUTS_NOTE]
