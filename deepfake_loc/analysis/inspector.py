"""Running both models on a clip and keeping their intermediate outputs, for research."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from deepfake_loc.analysis.calibration import sigmoid
from deepfake_loc.analysis.inference import InferenceRunner, WindowLogits
from deepfake_loc.analysis.inside import Inside
from deepfake_loc.analysis.outputs import BranchOutputs, ClipOutputs, TrackOutputs
from deepfake_loc.analysis.pipeline import Analyzer, compute_max_curve, list_audio_curves, require_duration
from deepfake_loc.files import compute_sha256
from deepfake_loc.media.container import probe_media
from deepfake_loc.models.checkpoint import Checkpoint, resolve_weights_path
from deepfake_loc.models.detector import select_device
from deepfake_loc.models.hbmnet.decode import score_cells
from deepfake_loc.models.hbmnet.fpg import CURVE_NAMES
from deepfake_loc.timeline import AUDIO_FRAME_RATE, VIDEO_FRAME_RATE, Curve, segments_to_rows


def look_inside(clip: str | Path, *, weights: str | Path | None = None, device: str | None = None) -> Inside:
    """Return every map, curve and proposal of both models for the file `clip`. The arguments are those of `analyze`.

    Except for the spans "findings" and "proposals", nothing is calibrated or suppressed, and audio that a verdict
    leaves unexamined, such as pauses and telephone speech, is included.
    """
    return Inspector(weights, device)(clip)


class Inspector:
    """Loads weights once, to look inside any number of clips. Uncalibrated weights work too, but give no findings."""

    def __init__(self, weights: str | Path | None = None, device: str | None = None) -> None:
        checkpoint = Checkpoint.load(weights)
        self._weights_sha256 = compute_sha256(resolve_weights_path(weights))
        self._smdam_scales = checkpoint.config.t3tracer.scales
        self._analyzer = Analyzer(weights, device) if checkpoint.calibration else None
        if self._analyzer:
            self._runner = self._analyzer.runner
        else:
            self._runner = InferenceRunner(checkpoint.build_detector(), select_device(device), checkpoint.inference)

    def __call__(self, clip: str | Path, on_progress: Callable[[float, float | None], None] | None = None) -> Inside:
        """See `look_inside`. `on_progress` gets the seconds done so far, and the clip's length if it is known."""
        path = Path(clip)
        media_info = probe_media(path)

        def report_progress(window: WindowLogits) -> None:
            if on_progress:
                on_progress(window.end_frame / VIDEO_FRAME_RATE, media_info.duration)

        outputs = self._runner(path, report_progress, keep_intermediates=True)
        duration = require_duration(path, outputs)

        spans = _list_tracer_spans(outputs.audio) if outputs.audio else {}
        if self._analyzer:
            analysis = self._analyzer.build_analysis(path, media_info, outputs)
            spans["findings"] = segments_to_rows(analysis.segments)
            spans["proposals"] = segments_to_rows(analysis.proposals)

        curves: dict[str, Curve] = {}
        maps: dict[str, Curve] = {}
        curves_by_name = self._list_curves(outputs)
        for name in list(curves_by_name):
            if curve := compute_max_curve(curves_by_name.pop(name), duration):  # popping frees each map once copied
                (maps if curve.values.ndim == 2 else curves)[name] = curve

        about = {
            "name": path.name,
            "sha256": compute_sha256(path),
            "duration": duration,
            "weights_sha256": self._weights_sha256,
            "unexamined_reasons": {
                track: outputs.get_unexamined_reason(track)
                for track in ("audio", "visual")
                if not outputs.get_examined_outputs(track)
            },
        }
        return Inside(about, curves, maps, spans)

    def _list_curves(self, outputs: ClipOutputs) -> dict[str, list[Curve]]:
        """Return all curves and maps of `outputs` by their name in `Inside`; faces in one slot share their names."""
        curves_by_name: dict[str, list[Curve]] = defaultdict(list)
        audio = outputs.audio
        audio_tracks = [("", None, audio)] if audio else []
        for suffix, face_id, track_outputs in [*audio_tracks, *_assign_face_slots(outputs.faces)]:
            for branch_name, branch in track_outputs.branches.items():
                for array_suffix, values in _list_branch_arrays(branch, face_id).items():
                    curve = Curve(VIDEO_FRAME_RATE, values, track_outputs.start_seconds)
                    curves_by_name[f"hbmnet.{branch_name}{suffix}{array_suffix}"].append(curve)
        if audio:
            for name, curve in list_audio_curves(audio).items():
                curves_by_name[name].append(curve)
            if audio.scale_boundary_curves is not None:
                for scale, values in zip(self._smdam_scales, audio.scale_boundary_curves, strict=True):
                    curves_by_name[f"t3tracer.boundary.{scale}"].append(Curve(AUDIO_FRAME_RATE, values))
        return curves_by_name


def _assign_face_slots(faces: dict[int, TrackOutputs]) -> Iterator[tuple[str, int, TrackOutputs]]:
    """Put each of `faces`, longest first, in the first slot that is free for its frames.

    Yields the slot's branch name suffix ("", "2", "3" and so on), the face id and the face's outputs.
    """
    slots: list[list[range]] = []
    for face_id, outputs in sorted(faces.items(), key=lambda item: -item[1].frame_count):
        frames = range(outputs.start_frame, outputs.start_frame + outputs.frame_count)
        is_free = [all(used.stop <= frames.start or frames.stop <= used.start for used in slot) for slot in slots]
        slot_index = is_free.index(True) if any(is_free) else len(slots)
        if slot_index == len(slots):
            slots.append([])
        slots[slot_index].append(frames)
        yield str(slot_index + 1) if slot_index else "", face_id, outputs


def _list_branch_arrays(branch: BranchOutputs, face_id: int | None) -> dict[str, np.ndarray]:
    """Return the maps and curves of `branch`, by the suffix that each adds to the branch's name in `Inside`."""
    assert branch.pass_curves is not None
    cell_scores = score_cells(branch.boundary_map, branch.curves).astype(np.float16)
    arrays = {"": branch.boundary_map, ".scored": cell_scores, ".best": np.fmax.reduce(cell_scores).astype(np.float32)}
    combined_curves = np.r_[branch.curves, sigmoid(branch.frame_logits)[None]]
    for direction, curves in zip(("", ".forward", ".backward"), [combined_curves, *branch.pass_curves], strict=True):
        for name, values in zip((*CURVE_NAMES, "frame"), curves, strict=True):
            arrays[f".{name}{direction}"] = values
    if branch.distance is not None:
        arrays[".distance"] = branch.distance
    if face_id is not None:
        arrays[".face"] = np.full(len(branch.frame_logits), face_id, np.float32)
    return arrays


def _list_tracer_spans(audio: TrackOutputs) -> dict[str, np.ndarray]:
    """Return the PRN's inputs and, row for row, its outputs, as (score, start, end) in seconds; none without T3-Tracer.

    An input's score is the mean probability of its frames.
    """
    if audio.boundary_curve is None or audio.refinements is None:
        return {}
    coarse_spans, refined_spans, refined_scores = np.hsplit(audio.refinements, [2, 4])
    frame_probabilities = sigmoid(audio.source_logits["t3tracer"])
    coarse_scores = [frame_probabilities[start:end].mean() for start, end in coarse_spans.astype(int)]
    return {
        "t3tracer.coarse": np.c_[coarse_scores, coarse_spans / AUDIO_FRAME_RATE],
        "t3tracer.refined": np.c_[refined_scores, refined_spans / AUDIO_FRAME_RATE],
    }
