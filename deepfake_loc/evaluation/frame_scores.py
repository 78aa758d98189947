"""Interpret another model's per-frame scores as curves of fake logits, and derive spans and 20 ms frames from them.

Logits keep the order of confident scores, which all round to 1 as float32 probabilities.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.score_files import ScoreArray, ScoreFormat, ScoreScale
from deepfake_loc.intervals import find_runs
from deepfake_loc.labels.fields import MAX_SECONDS
from deepfake_loc.labels.reading import error_location
from deepfake_loc.timeline import AUDIO_FRAME_RATE, Curve

_MAX_RATE = 48_000  # frames per second: one score for each audio sample
_PROBABILITY_TOLERANCE = 1e-6  # rounding error of a float32 probability
_ROW_SUM_TOLERANCE = 0.02  # of two class probabilities that were rounded to two decimals
_LENGTH_TOLERANCE_FRAMES = 2  # a front end's window costs a frame or two
_LENGTH_TOLERANCE_SECONDS = 0.2  # a container's duration differs this much from its audio's
_FRAME_TOLERANCE = 1e-6  # a time this close to a frame boundary, in frames, is on it


class UnknownScoreFormatError(InputError):
    """Per-frame scores of `column_count` columns cannot be read without the `missing_fields` of ScoreFormat."""

    def __init__(self, missing_fields: list[str], column_count: int) -> None:
        class_values = "fake or real" if column_count == 1 else "real,fake or fake,real"
        requests = {
            "rate": "their frames per second (--score-rate, as in 50)",
            "classes": f"the class that each column scores (--score-classes {class_values})",
            "scale": "their scale (--score-scale probability, logit or log-probability)",
        }
        needs = " and ".join(requests[name] for name in missing_fields)
        super().__init__(
            f"these are per-frame scores in {column_count} column(s), and the file does not state {needs}."
        )
        self.missing_fields = missing_fields
        self.column_count = column_count


def convert_to_curves(arrays: Iterable[ScoreArray], options: ScoreFormat) -> dict[str, Curve]:
    """Return the fake logits of each of one system's `arrays`, by clip name. NaN marks a frame without a score.

    `options` adds to what the files state. The rate and the classes are never inferred, and the scale only where
    the values allow just one. Raises UnknownScoreFormatError for what is then unknown.
    """
    scores_by_name: dict[str, tuple[np.ndarray, ScoreFormat]] = {}
    for array in arrays:
        with error_location(array.clip_name or "the scores"):
            if array.clip_name in scores_by_name:
                raise InputError("there are several arrays for this clip. Keep one.")
            score_format = options.merge(array.stated_format)
            scores_by_name[array.clip_name] = _reshape_to_columns(array.values, score_format), score_format
    inferred_scale = _infer_scale([columns for columns, known in scores_by_name.values() if not known.scale])
    curves = {}
    for name, (columns, known) in scores_by_name.items():
        rate, classes, scale = known.rate, known.classes, known.scale or inferred_scale
        if rate is None or classes is None or scale is None:
            known_fields = {"rate": rate, "classes": classes, "scale": scale}
            raise UnknownScoreFormatError([key for key in known_fields if known_fields[key] is None], columns.shape[1])
        with error_location(name or "the scores"):
            if not len(columns) / MAX_SECONDS < rate <= _MAX_RATE:
                raise InputError(f"{rate:g} frames per second is not a possible rate for {len(columns)} frames.")
            curves[name] = Curve(rate, _compute_fake_logits(columns, classes, scale))
    return curves


def _reshape_to_columns(values: np.ndarray, score_format: ScoreFormat) -> np.ndarray:
    """Return `values` as (frames, 1 or 2), without batch axes of size 1. Raise InputError for any other shape."""
    class_count = len(score_format.classes or ())
    squeezed = np.atleast_1d(values.squeeze())
    if not values.size:
        columns = np.zeros((0, class_count or 1))
    elif squeezed.ndim == 1:
        is_one_frame = class_count == squeezed.size == 2 and values.ndim > 1
        columns = squeezed[None] if is_one_frame else squeezed[:, None]
    elif squeezed.ndim == 2 and 2 in squeezed.shape:
        columns = squeezed if squeezed.shape[1] == 2 else squeezed.T
    else:
        raise InputError(
            f"expected the shape (frames,) or (frames, 2), not {values.shape}. A row for each clip needs an array "
            'of their "names" beside the "scores".'
        )
    if class_count not in (0, columns.shape[1]):
        classes = ",".join(score_format.classes or ())
        raise InputError(
            f'the scores have {columns.shape[1]} column(s), and the classes "{classes}" name {class_count}.'
        )
    return columns


def _infer_scale(arrays: Sequence[np.ndarray]) -> ScoreScale | None:
    """Return the only scale that fits all (frames, columns) `arrays`, or None if several do.

    One column of a single sign outside 0 to 1 may be logits, percentages or log-probabilities. For two columns,
    logits and log-probabilities give the same softmax.
    """
    low = min((np.fmin.reduce(array, None, float, initial=np.inf) for array in arrays), default=0)
    high = max((np.fmax.reduce(array, None, float, initial=-np.inf) for array in arrays), default=0)
    column_pairs = [array for array in arrays if array.shape[1] == 2]
    if low >= -_PROBABILITY_TOLERANCE and high <= 1 + _PROBABILITY_TOLERANCE:
        is_normalized = not any((abs(pairs.sum(1) - 1) > _ROW_SUM_TOLERANCE).any() for pairs in column_pairs)
        return "probability" if is_normalized else None
    has_both_signs = low < -_PROBABILITY_TOLERANCE and high > _PROBABILITY_TOLERANCE
    return "logit" if column_pairs or has_both_signs else None


def _compute_fake_logits(columns: np.ndarray, classes: tuple[str, ...], scale: ScoreScale) -> np.ndarray:
    """Convert (frames, columns) scores of `classes` on `scale` to (frames,) float32 logits of the class "fake"."""
    values = columns.astype(np.float64)
    with np.errstate(all="ignore"):
        if scale != "logit":
            probabilities = values if scale == "probability" else np.exp(values)
            if (outliers := values[abs(probabilities - 0.5) > 0.5 + _PROBABILITY_TOLERANCE]).size:
                raise InputError(f"{outliers[0]:g} is not a {scale}.")
            values = np.log(values.clip(0, 1)) if scale == "probability" else values.clip(max=0)
        if len(classes) == 2:
            logits = values[:, 0] - values[:, 1]
        else:
            logits = values[:, 0] if scale == "logit" else values[:, 0] - np.log(-np.expm1(values[:, 0]))
        return (logits if classes[0] == "fake" else -logits).astype(np.float32)


def compute_probabilities(logits: np.ndarray) -> np.ndarray:
    """Return the sigmoid of `logits` in float64. NaN stays NaN."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits.astype(np.float64)))


def describe_length_mismatch(curve: Curve, duration: float) -> str | None:
    """Describe how `curve` differs in length from a clip of `duration` seconds, or return None if only by rounding."""
    if abs(curve.end - duration) <= max(_LENGTH_TOLERANCE_FRAMES / curve.rate, _LENGTH_TOLERANCE_SECONDS) + 1e-9:
        return None
    return (
        f"{len(curve.values)} frames at {curve.rate:g} per second last {curve.end:.2f} s, and the clip "
        f"{duration:.2f} s, which would be {len(curve.values) / duration:.3g} per second"
    )


def fit_to_duration(curve: Curve, duration: float) -> Curve:
    """Cut `curve` after `duration` seconds. If it is short only by rounding, repeat its last frame up to there."""
    frame_count = math.ceil(duration * curve.rate - _FRAME_TOLERANCE)
    values = curve.values[:frame_count]
    if len(values) and not describe_length_mismatch(curve, duration):
        values = np.pad(values, (0, frame_count - len(values)), mode="edge")
    return Curve(curve.rate, values)


def find_spans(curve: Curve, threshold: float, duration: float) -> np.ndarray:
    """Return (score, start, end) for each run of frames of the logits `curve` whose probability reaches `threshold`.

    The score is the run's mean probability, and no span ends after `duration` seconds.
    """
    probabilities = compute_probabilities(curve.values)
    rows = [
        (probabilities[start:stop].mean(), start / curve.rate, min(stop / curve.rate, duration))
        for start, stop in find_runs(probabilities >= threshold * (1 - _PROBABILITY_TOLERANCE))
    ]
    return np.array(rows, float).reshape(-1, 3)


def resample_for_ranking(curve: Curve) -> np.ndarray:
    """Return for each 20 ms frame the highest logit of `curve` that overlaps it, or -inf if all are NaN.

    A logit of 0 becomes the smallest positive float, because `FrameScores` takes a score of 0 for none.
    """
    logits = np.where(np.isnan(curve.values), -np.inf, curve.values)
    frame_count = math.ceil(curve.end * AUDIO_FRAME_RATE - _FRAME_TOLERANCE)
    edges = np.arange(frame_count + 1) * curve.rate / AUDIO_FRAME_RATE
    first_indices = np.floor(edges[:-1] + _FRAME_TOLERANCE).astype(int).clip(max=len(logits) - 1)
    last_indices = np.ceil(edges[1:] - _FRAME_TOLERANCE).astype(int).clip(max=len(logits)) - 1
    resampled = np.maximum(np.maximum.reduceat(logits, first_indices), logits[last_indices])
    return np.where(resampled == 0, np.finfo(np.float32).tiny, resampled)
