"""Evaluate one system, and format the summary as JSON data or as a table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.clips import Dataset, LabelledClip
from deepfake_loc.evaluation.predictions import (
    Prediction,
    check_time_unit,
    describe_length_mismatches,
    match_predictions,
)
from deepfake_loc.evaluation.scoring import DEFAULT_THRESHOLD, Metrics, Scorer, fill_durations

_DEFAULT_BOOTSTRAP_SAMPLES = 200
_MAX_CLIPS_FOR_DEFAULT_BOOTSTRAP = 5000
_MAX_NAMES_IN_NOTE = 5

METRIC_KEYS_BY_TITLE = {
    **{f"AP@{iou}": ("ap", iou) for iou in ("0.5", "0.75", "0.9", "0.95")},
    "mAP": ("map",),
    **{f"AR@{count}": ("ar", count) for count in ("1", "5", "10", "20", "30", "50")},
    "Challenge score": ("challenge_score",),
    **{f"EER {ms} ms": ("frame_eer", ms) for ms in ("20", "40", "80", "160", "320", "640")},
    **{f"Frame {key.upper()}": ("frame", key) for key in ("auc", "fnr", "fpr", "f1")},
    **{f"Frame {key}": ("frame", key) for key in ("precision", "recall")},
    **{f"Clip {key.upper()}": ("clip", key) for key in ("auc", "eer")},
    "False alarms": ("clip", "false_alarms"),
    "Fakes missed": ("clip", "missed"),
}
_GROUP_COLUMN_TITLES = ("AP@0.5", "mAP", "AR@10", "EER 20 ms", "Clip AUC", "False alarms", "Fakes missed")
_COLUMN_PADDING = 4


@dataclass(frozen=True)
class AlignedPredictions:
    """One system's predictions in the order of a data set's clips."""

    predictions: list[Prediction | None]  # None where there is none, or its hash differs from the labels'
    mismatched_names: list[str]  # the clips whose prediction was made from another file
    unused_count: int  # the number of predictions that match no clip

    def fill_missing(self) -> list[Prediction]:
        """Return `predictions` with an empty prediction in place of each None."""
        return [prediction or Prediction() for prediction in self.predictions]


def evaluate(
    dataset: Dataset,
    predictions: dict[str, Prediction],
    *,
    official: bool = False,
    threshold: float = DEFAULT_THRESHOLD,
    bootstrap: int | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Score `predictions`, by clip name, on `dataset`. Return every metric, with None where one is undefined.

    A clip without a prediction counts as one with nothing found. `official` and `threshold` are as for `Scorer`.
    `bootstrap` is the number of bootstrap samples, drawn with `seed`: by default 200, or 0 above 5,000 clips.
    """
    aligned = align_predictions(dataset.clips, predictions)
    dataset = replace(dataset, clips=fill_durations(dataset.clips, [aligned.predictions]))
    check_time_unit(aligned.fill_missing(), [clip.duration for clip in dataset.clips])
    scorer = Scorer(dataset.clips, aligned.fill_missing(), official, threshold)
    return build_summary(dataset, aligned, scorer, bootstrap, seed)


def align_predictions(clips: Sequence[LabelledClip], predictions: Mapping[str, Prediction]) -> AlignedPredictions:
    """Match `predictions` with `clips` by name, and drop each one whose SHA-256 differs from its clip's.

    Raise `InputError` if none is left.
    """
    matched = match_predictions([clip.name for clip in clips], predictions)
    unused_count = len(predictions) - (len(matched) - matched.count(None))
    if not any(matched):
        example = f"The labels have {clips[0].name}, and the predictions {next(iter(predictions), 'nothing')}."
        raise InputError(f"No prediction is for a labelled clip. {example}")
    mismatched_names = []
    for index, (clip, prediction) in enumerate(zip(clips, matched, strict=True)):
        if prediction and prediction.sha256 and clip.sha256 and prediction.sha256.lower() != clip.sha256.lower():
            matched[index] = None
            mismatched_names.append(clip.name)
    if not any(matched):
        raise InputError(_describe_hash_mismatch(mismatched_names))
    return AlignedPredictions(matched, mismatched_names, unused_count)


def _describe_hash_mismatch(names: list[str]) -> str:
    """Return the message for clips `names` whose predictions were made from other files than were labelled."""
    return f"Not scored, because the result's SHA-256 differs from the labels': {_format_names(names)}."


def _format_names(names: Sequence[str]) -> str:
    """Join the first few `names`, and count the rest."""
    listing = ", ".join(islice(names, _MAX_NAMES_IN_NOTE))
    return listing if len(names) <= _MAX_NAMES_IN_NOTE else f"{listing} and {len(names) - _MAX_NAMES_IN_NOTE:,} more"


def build_summary(
    dataset: Dataset, aligned: AlignedPredictions, scorer: Scorer, bootstrap: int | None = None, seed: int = 0
) -> dict[str, Any]:
    """Return what `evaluate` returns, from a `scorer` of the `aligned` predictions on `dataset`."""
    clips = dataset.clips
    if bootstrap is None:
        bootstrap = _DEFAULT_BOOTSTRAP_SAMPLES if len(clips) <= _MAX_CLIPS_FOR_DEFAULT_BOOTSTRAP else 0
    counts = {
        "clips": len(clips),
        "genuine": sum(not clip.spans for clip in clips),
        "segments": sum(len(clip.spans) for clip in clips),
        "inconclusive": sum(prediction.inconclusive for prediction in filter(None, aligned.predictions)),
        "without_prediction": aligned.predictions.count(None),
        "hash_mismatches": len(aligned.mismatched_names),
        "unused_predictions": aligned.unused_count,
        "missing_media": dataset.missing_media_count,
        "unlabelled": dataset.unlabelled_count,
    }
    return replace_nan_with_none(
        {
            **scorer.compute_metrics(),
            "rules": "official" if scorer.official else "standard",
            "counts": counts,
            "intervals": scorer.compute_confidence_intervals(bootstrap, seed) if bootstrap else None,
            "groups": scorer.compute_subgroup_metrics(),
            "worst": scorer.find_worst_clips(),
            "skipped": dataset.skipped,
            "notes": _build_notes(dataset, aligned, scorer),
        }
    )


def _build_notes(dataset: Dataset, aligned: AlignedPredictions, scorer: Scorer) -> list[str]:
    """Return a sentence for each thing that was left out of the metrics or may distort them."""
    clips, notes = dataset.clips, []
    if aligned.mismatched_names:
        notes.append(_describe_hash_mismatch(aligned.mismatched_names))
    if missing_count := aligned.predictions.count(None):
        notes.append(
            f"No prediction for {missing_count} of {len(clips)} clips: they count as clips with nothing found."
        )
    if len(splits := {clip.split for clip in clips}) > 1:
        notes.append(f"The splits {', '.join(sorted(splits))} are scored together. Choose one with --split.")
    if not scorer.localizes:
        notes.append("The predictions are clip scores only, so AP, AR and the frame metrics are undefined.")
    elif unknown_count := sum(not clip.duration for clip in clips):
        notes.append(
            f"No duration for {unknown_count} of {len(clips)} clips: the frame metrics leave them out. "
            "Add their media, or a clip_duration column."
        )
    predictions = aligned.fill_missing()
    if any(prediction.logits for prediction in predictions):
        notes.append(
            f"The spans are the runs of frames with a fake probability from {scorer.threshold:g}, scored by their "
            "mean, so AP and AR depend on that threshold."
        )
    if mismatches := describe_length_mismatches(predictions, [clip.duration for clip in clips]):
        names = _format_names([clips[index].name for index in mismatches])
        notes.append(
            f"The per-frame scores have another length than the clip, and time without any is unflagged: {names}."
        )
    if dataset.skipped:
        entries = [f"{name} ({reason})" for name, reason in dataset.skipped.items()]
        notes.append(f"Skipped: {_format_names(entries)}.")
    return notes


def replace_nan_with_none(value: Any) -> Any:
    """Return `value`, a number or nested dicts, with None in place of each NaN."""
    if isinstance(value, dict):
        return {key: replace_nan_with_none(item) for key, item in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value


def format_counts(summary: dict[str, Any]) -> str:
    """Return the first line of the table: the counts of `summary` that are not zero, and its rules."""
    counts = ", ".join(f"{count:,} {key.replace('_', ' ')}" for key, count in summary["counts"].items() if count)
    return f"{counts}. {summary['rules'].capitalize()} rules; figures in percent."


def build_overall_rows(summary: dict[str, Any]) -> list[tuple[str, str, str]]:
    """Return (title, value in percent, confidence interval or "") for each metric of `summary`."""
    rows = []
    for title, keys in METRIC_KEYS_BY_TITLE.items():
        if keys[0] in summary:
            interval = " to ".join(map(format_percent, get_nested(summary["intervals"], keys) or ()))
            rows.append((title, format_percent(get_nested(summary, keys)), interval))
    return rows


def build_group_rows(heading: str, groups: dict[str, Metrics]) -> list[tuple[str, ...]]:
    """Return a header row that begins with `heading`, then the main metrics of each of `groups` in percent."""
    rows: list[tuple[str, ...]] = [(heading, *_GROUP_COLUMN_TITLES)]
    for name, metrics in groups.items():
        clip_count = f" ({metrics['clips']:,})" if "clips" in metrics else ""
        values = (get_nested(metrics, METRIC_KEYS_BY_TITLE[title]) for title in _GROUP_COLUMN_TITLES)
        rows.append((name + clip_count, *map(format_percent, values)))
    return rows


def format_summary(summary: dict[str, Any]) -> str:
    """Return the `summary` from `evaluate` as plain-text tables, followed by its notes."""
    lines = [format_counts(summary), ""]
    for title, value, interval in build_overall_rows(summary):
        lines.append(f"{title:<16}{value:>7}" + (f"   95%: {interval}" if interval else ""))
    for key, groups in summary["groups"].items():
        lines += _format_table(build_group_rows(key, groups))
    if "sweep" in summary:
        lines += _format_table(build_group_rows("condition", summary["sweep"]))
    return "\n".join([*lines, *(f"\n{note}" for note in summary["notes"])])


def _format_table(rows: list[tuple[str, ...]]) -> list[str]:
    """Return a blank line, then the `rows` from `build_group_rows` as aligned lines."""
    name_width = max(len(row[0]) for row in rows)
    widths = [len(title) + _COLUMN_PADDING for title in _GROUP_COLUMN_TITLES]
    return ["", *(name.ljust(name_width) + "".join(map(str.rjust, row, widths, strict=True)) for name, *row in rows)]


def get_nested(metrics: Any, keys: tuple[str, ...]) -> Any:
    """Return `metrics[keys[0]][keys[1]]...`, or None if any level is absent."""
    for key in keys:
        metrics = metrics and metrics.get(key)
    return metrics


def format_percent(fraction: float | None) -> str:
    """Return `fraction` in percent with two decimals, or "-" for None."""
    return "-" if fraction is None else f"{100 * fraction:.2f}"
