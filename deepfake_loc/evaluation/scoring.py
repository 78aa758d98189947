"""All metrics of one system on one data set: overall, by subgroup, and with bootstrap confidence intervals."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.clips import LabelledClip, has_media
from deepfake_loc.evaluation.frames import RESOLUTIONS_MS, FrameScores
from deepfake_loc.evaluation.matching import IOU_THRESHOLDS, Matching
from deepfake_loc.evaluation.predictions import Prediction
from deepfake_loc.evaluation.ranking import Ranking
from deepfake_loc.labels.fields import MAX_SECONDS
from deepfake_loc.media.container import probe_media
from deepfake_loc.timeline import AUDIO_FRAME_RATE

RECALL_COUNTS = (1, 2, 5, 10, 20, 30, 50, 100)
DEFAULT_THRESHOLD = 0.5  # the default operating point of a system that gives none
MAX_SUBGROUPS = 100  # a key with more distinct values identifies clips, not groups

_MIN_PEOPLE_FOR_CLUSTER_BOOTSTRAP = 10
_CONFIDENCE_PERCENTILES = (2.5, 97.5)
_CHALLENGE_IOU_KEYS = ("0.5", "0.75", "0.9", "0.95")
_CHALLENGE_RECALL_KEYS = ("5", "10", "20", "30", "50")
_DURATION_TOLERANCE_SECONDS = 1.0  # container headers give approximate durations

type Metrics = dict[str, Any]  # floats and dicts of floats; NaN where a metric is undefined


class Scorer:
    """Matches one prediction per clip with the ground truth once, and computes metrics from that.

    `official` selects the AV-Deepfake1M evaluator's rules, and `threshold` is the operating point of a system that
    gives none. Frame metrics cover only clips with a `duration`, so that every system is scored on the same frames.
    A system that gives only clip scores has only clip metrics.
    """

    def __init__(
        self,
        clips: Sequence[LabelledClip],
        predictions: Sequence[Prediction],
        official: bool = False,
        threshold: float = DEFAULT_THRESHOLD,
    ) -> None:
        self._clips = clips
        predictions = [one.decode(threshold, clip.duration) for clip, one in zip(clips, predictions, strict=True)]
        self.official = official
        self.threshold = threshold
        self.localizes = all(prediction.localizes for prediction in predictions)
        truths = [np.array(clip.spans, float).reshape(-1, 2) for clip in clips]
        findings = [prediction.get_findings(threshold) for prediction in predictions]
        self.matching = Matching(truths, [prediction.proposals for prediction in predictions], official)

        self._frame_mask = np.array([self.localizes and bool(clip.duration) for clip in clips])
        durations = [
            clip.duration or infer_duration(spans, prediction)
            for clip, spans, prediction in zip(clips, truths, predictions, strict=True)
        ]
        self.frames = FrameScores(truths, predictions, findings, np.array(durations), self._frame_mask)

        self._is_fake = np.array([len(spans) > 0 for spans in truths])
        self._is_flagged = np.array(
            [
                len(rows) > 0
                if prediction.clip_score is None or prediction.logits
                else prediction.clip_score >= threshold
                for prediction, rows in zip(predictions, findings, strict=True)
            ]
        )
        self.clip_ranking = Ranking(self._is_fake, np.array([prediction.score for prediction in predictions]))

    def compute_metrics(self, weights: np.ndarray | None = None) -> Metrics:
        """Compute all metrics. With `weights` (clips,), each clip counts that often, and frame EER is only at 20 ms."""
        resolutions_ms = RESOLUTIONS_MS if weights is None else RESOLUTIONS_MS[:1]
        weights = np.ones(len(self._clips)) if weights is None else weights
        span_weights = weights * self.localizes  # without any weight, AP and AR are NaN
        ap = dict(
            zip(map(str, IOU_THRESHOLDS), self.matching.average_precision(IOU_THRESHOLDS, span_weights), strict=True)
        )
        ar = {str(count): self.matching.average_recall(count, span_weights) for count in RECALL_COUNTS}
        metrics = {
            "ap": ap,
            "map": float(np.mean(list(ap.values()))),
            "ar": ar,
            **self._compute_frame_metrics(weights, resolutions_ms),
            "clip": self._compute_clip_metrics(weights),
        }
        if self.official:
            mean_ap = np.mean([ap[key] for key in _CHALLENGE_IOU_KEYS])
            mean_ar = np.mean([ar[key] for key in _CHALLENGE_RECALL_KEYS])
            metrics["challenge_score"] = float((mean_ap + mean_ar) / 2)
        return metrics

    def _compute_frame_metrics(self, weights: np.ndarray, resolutions_ms: Sequence[int]) -> Metrics:
        """Return "frame_eer" at each of `resolutions_ms`, and the "frame" metrics at 20 ms, for clip `weights`."""
        curves = {resolution_ms: self.frames.rankings[resolution_ms].curve(weights) for resolution_ms in resolutions_ms}
        confusion = np.einsum("c,ctf->tf", weights * self._frame_mask, self.frames.confusion)
        (true_negatives, false_positives), (false_negatives, true_positives) = confusion
        return {
            "frame_eer": {str(resolution_ms): curve.equal_error_rate for resolution_ms, curve in curves.items()},
            "frame": {
                "auc": curves[RESOLUTIONS_MS[0]].auc,
                "fnr": _divide_or_nan(false_negatives, false_negatives + true_positives),
                "fpr": _divide_or_nan(false_positives, false_positives + true_negatives),
                "precision": _divide_or_nan(true_positives, true_positives + false_positives),
                "recall": _divide_or_nan(true_positives, true_positives + false_negatives),
                "f1": _divide_or_nan(2 * true_positives, 2 * true_positives + false_positives + false_negatives),
            },
        }

    def _compute_clip_metrics(self, weights: np.ndarray) -> Metrics:
        """Return the clip-level AUC, EER, false alarm rate and miss rate for clip `weights`."""
        curve = self.clip_ranking.curve(weights)
        is_fake, is_flagged = self._is_fake, self._is_flagged
        return {
            "auc": curve.auc,
            "eer": curve.equal_error_rate,
            "false_alarms": _divide_or_nan(weights[~is_fake & is_flagged].sum(), weights[~is_fake].sum()),
            "missed": _divide_or_nan(weights[is_fake & ~is_flagged].sum(), weights[is_fake].sum()),
        }

    def compute_subgroup_metrics(self) -> dict[str, dict[str, Metrics]]:
        """Return metrics by key and value of the clips' `groups`, each with its clip count under "clips".

        A subgroup of only fakes, such as one generator's, is scored together with all genuine clips.
        """
        metrics: dict[str, dict[str, Metrics]] = {}
        for key in sorted({key for clip in self._clips for key in clip.groups}):
            values = np.array([clip.groups.get(key, "") for clip in self._clips])
            distinct_values = np.unique(values).tolist()
            if not 1 < len(distinct_values) <= MAX_SUBGROUPS:
                continue
            for value in filter(None, distinct_values):
                is_member = values == value
                is_scored = is_member | ~self._is_fake if self._is_fake[is_member].all() else is_member
                group_metrics = self.compute_metrics(is_scored.astype(float))
                metrics.setdefault(key, {})[value] = {"clips": int(is_member.sum()), **group_metrics}
        return metrics

    def compute_confidence_intervals(self, sample_count: int, seed: int = 0) -> Metrics:
        """Return the 95% percentile interval of each metric as [low, high], from `sample_count` bootstrap samples."""
        return _compute_percentiles(
            [self.compute_metrics(weights) for weights in self._draw_weights(sample_count, seed)]
        )

    def _draw_weights(self, sample_count: int, seed: int) -> Iterator[np.ndarray]:
        """Yield the (clips,) weights of `sample_count` bootstrap samples.

        One person's clips are correlated, so people are resampled, unless there are too few of them.
        """
        people, cluster_indices = np.unique([clip.person or clip.name for clip in self._clips], return_inverse=True)
        if len(people) < _MIN_PEOPLE_FOR_CLUSTER_BOOTSTRAP:
            cluster_indices = np.arange(len(self._clips))
        cluster_count = cluster_indices.max() + 1
        rng = np.random.default_rng(seed)
        for _ in range(sample_count):
            draw_counts = np.bincount(rng.integers(cluster_count, size=cluster_count), minlength=cluster_count)
            yield draw_counts[cluster_indices].astype(float)

    def find_worst_clips(self, count: int | None = 20) -> list[dict[str, Any]]:
        """Return the `count` clips, or all for None, with the most missed and falsely flagged seconds, worst first."""
        if not self.localizes:
            return []
        missed_seconds = self.frames.confusion[:, 1, 0] / AUDIO_FRAME_RATE
        false_seconds = self.frames.confusion[:, 0, 1] / AUDIO_FRAME_RATE
        return [
            {
                "name": self._clips[index].name,
                "missed_seconds": float(missed_seconds[index]),
                "false_seconds": float(false_seconds[index]),
            }
            for index in np.argsort(-missed_seconds - false_seconds, kind="stable")[:count]
            if missed_seconds[index] or false_seconds[index]
        ]


def fill_durations(clips: Sequence[LabelledClip], systems: Sequence[Sequence[Prediction | None]]) -> list[LabelledClip]:
    """Return `clips` with missing durations read from their media files, or else from results.

    `systems` has each system's prediction for each clip. Results are used only if they supply every duration that is
    still missing, so that the scored frames never depend on which clips a system has analysed.
    """
    clips = [clip if clip.duration else _probe_duration(clip) for clip in clips]
    completed_clips = []
    for index, clip in enumerate(clips):
        if not clip.duration:
            predictions = filter(None, (system[index] for system in systems))
            duration = max((prediction.covered_seconds for prediction in predictions), default=0)
            if not duration:
                return clips
            clip = _set_duration(clip, duration)
        completed_clips.append(clip)
    return completed_clips


def _probe_duration(clip: LabelledClip) -> LabelledClip:
    """Return `clip` with the duration in its media file's header, or unchanged if that cannot be read."""
    duration = None
    if has_media(clip):
        with suppress(InputError):
            duration = probe_media(clip.path).duration
    return _set_duration(clip, duration) if duration else clip


def _set_duration(clip: LabelledClip, duration: float) -> LabelledClip:
    """Return `clip` with `duration` in seconds. Raise `InputError` if one of its labels starts after that."""
    for start, end in clip.spans:
        if start > duration + _DURATION_TOLERANCE_SECONDS:
            raise InputError(
                f"{clip.name} lasts {duration:g} s, but it has a label from {start:g} to {end:g}. "
                "Times must be in seconds."
            )
    return replace(clip, duration=duration)


def infer_duration(truth: ArrayLike, prediction: Prediction) -> float:
    """Return a lower bound in seconds on a clip's duration from its true (start, end) spans and a `prediction`."""
    last_true_end = np.asarray(truth).max(initial=0)
    if prediction.covered_seconds:
        return max(prediction.covered_seconds, last_true_end)
    return min(max(last_true_end, prediction.proposals[:, 2].max(initial=0)), MAX_SECONDS)


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else float("nan")


def _compute_percentiles(samples: list[Any]) -> Any:
    """Return [low, high] of the `samples` that are not NaN, or NaN if none. Dicts are processed key by key."""
    if isinstance(samples[0], dict):
        return {key: _compute_percentiles([sample[key] for sample in samples]) for key in samples[0]}
    defined_samples = [sample for sample in samples if not np.isnan(sample)]
    return np.percentile(defined_samples, _CONFIDENCE_PERCENTILES).tolist() if defined_samples else float("nan")
