"""A system's predictions for each clip: read from files, taken from results, and written as a challenge submission."""

import json
import re
import sys
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from deepfake_loc.errors import InputError
from deepfake_loc.evaluation import frame_scores, score_files
from deepfake_loc.evaluation.score_files import ScoreArray, ScoreFormat
from deepfake_loc.files import write_atomically
from deepfake_loc.labels import LabelMap, LabelSet, read_label_sets
from deepfake_loc.labels.fields import parse_number
from deepfake_loc.labels.reading import error_location, pause_garbage_collection, read_json, read_lines
from deepfake_loc.media.container import MEDIA_SUFFIXES
from deepfake_loc.timeline import AUDIO_FRAME_RATE, Analysis, Curve, get_document_kind, segments_to_rows

_SUBMISSION_FILE_NAMES = ("prediction.json", "prediction.txt")
_MAX_SUBMITTED_PROPOSALS = 50  # the challenge's AR counts no more
_SUBMISSION_DECIMALS = 7
_KEPT_OUTPUT_NAME = re.compile(r"(?P<clip>.+)\.(?P<kind>result|comparison)-[0-9a-f]{8}(-\d+)?")
_MAX_END_TO_DURATION_RATIO = 2  # a span that ends later than this is not in seconds


@dataclass(frozen=True, eq=False)
class Prediction:
    """A system's output for one clip. Rows are (score, start, end) in seconds.

    What a system does not give is derived from its `proposals`.
    """

    proposals: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    findings: np.ndarray | None = None  # the rows that the system reports at its own operating point
    frames: np.ndarray | None = None  # the fake score of each 20 ms of the whole clip, on either track; 0 is none
    clip_score: float | None = None
    inconclusive: bool = False
    sha256: str = ""  # of the media file that was analysed; empty if unknown
    localizes: bool = True  # false if the system gives only clip scores
    logits: Curve | None = None  # another model's per-frame output, from which `decode` derives the other fields

    @property
    def covered_seconds(self) -> float:
        """The duration of the per-frame scores, or 0 without any."""
        if self.logits:
            return self.logits.end
        return 0 if self.frames is None else len(self.frames) / AUDIO_FRAME_RATE

    @property
    def score(self) -> float:
        """The clip-level score: `clip_score`, or else the best proposal's score."""
        if self.clip_score is not None:
            return self.clip_score
        return float(self.proposals[:, 0].max()) if len(self.proposals) else 0.0

    def get_findings(self, threshold: float) -> np.ndarray:
        """Return the system's own `findings`, or else its proposals that score at least `threshold`."""
        return self.proposals[self.proposals[:, 0] >= threshold] if self.findings is None else self.findings

    def decode(self, threshold: float, duration: float | None) -> Prediction:
        """Return the prediction with spans, frames and a clip score from its `logits`, or unchanged without those.

        The spans are the runs that reach the probability `threshold`. `duration` is the clip's in seconds, if known.
        """
        if self.logits is None:
            return self
        duration = duration or self.logits.end
        logits = frame_scores.fit_to_duration(self.logits, duration)
        spans = frame_scores.find_spans(logits, threshold, duration)
        frames = frame_scores.resample_for_ranking(logits)
        max_probability = float(frame_scores.compute_probabilities(frames).max(initial=0))
        clip_score = max_probability if self.clip_score is None else self.clip_score
        return replace(self, proposals=spans, findings=spans, frames=frames, clip_score=clip_score, logits=logits)

    @classmethod
    def from_analysis(cls, analysis: Analysis) -> Prediction:
        """Convert a result. Unexamined time scores 0, so an inconclusive clip counts as one with nothing found."""
        return cls(
            proposals=segments_to_rows(analysis.proposals),
            findings=segments_to_rows(analysis.segments),
            frames=merge_frame_scores(filter(None, analysis.scores.values()), analysis.media.duration),
            inconclusive=analysis.verdict == "inconclusive",
            sha256=analysis.media.sha256,
        )


def merge_frame_scores(curves: Iterable[Curve], duration: float) -> np.ndarray:
    """Return the maximum of `curves` in each 20 ms frame of `duration` seconds, with 0 where all are NaN or absent."""
    scores = np.zeros(round(duration * AUDIO_FRAME_RATE), np.float32)
    center_times = (np.arange(len(scores)) + 0.5) / AUDIO_FRAME_RATE
    for curve in curves:
        indices = np.floor((center_times - curve.start) * curve.rate).astype(int)
        in_range = (indices >= 0) & (indices < len(curve.values))
        scores[in_range] = np.fmax(scores[in_range], curve.values[indices[in_range]])
    return scores


def read_predictions(
    path: str | Path, fps: float = 1, label_map: LabelMap | None = None, score_format: ScoreFormat | None = None
) -> dict[str, Prediction]:
    """Read predictions by clip name from a challenge submission or its files, results, per-frame scores, or labels.

    Times in a `prediction.json` are divided by `fps`, for files that count frames. `label_map` is for a label file.
    `score_format` supplies what a file of per-frame scores does not state.
    """
    path, score_format = Path(path), score_format or ScoreFormat()
    if path.is_dir():
        files = [path / name for name in _SUBMISSION_FILE_NAMES if (path / name).exists()]
        return _read_submission(files, fps, score_format) if files else _read_directory(path, score_format)
    is_numpy_file = path.suffix.lower() in score_files.NUMPY_SUFFIXES
    if zipfile.is_zipfile(path) and not is_numpy_file:
        members = [zipfile.Path(path, name) for name in _SUBMISSION_FILE_NAMES]
        if members := [member for member in members if member.exists()]:
            return _read_submission(members, fps, score_format)
        is_numpy_file = score_files.holds_numpy_files(path)
    elif path.suffix.lower() in (".json", ".txt"):
        return _read_submission([path], fps, score_format)
    if is_numpy_file:
        with error_location(path.name):
            return convert_frame_scores(score_files.read_numpy_file(path, path.stem), score_format)
    label_sets = read_label_sets(path, label_map)
    with error_location(path.name):
        return convert_labels_to_predictions(label_sets, path.stem)


def convert_frame_scores(arrays: Iterable[ScoreArray], score_format: ScoreFormat) -> dict[str, Prediction]:
    """Return a prediction for each of `arrays`, by clip name, as `frame_scores.convert_to_curves` interprets them."""
    return {
        name: Prediction(logits=logits, inconclusive=bool(np.isnan(logits.values).all()))
        for name, logits in frame_scores.convert_to_curves(arrays, score_format).items()
    }


def _read_directory(directory: Path, score_format: ScoreFormat) -> dict[str, Prediction]:
    """Read the results under `directory` or, if there are none, its per-frame scores. Name skipped JSON on stderr."""
    skipped_names: set[str] = set()
    predictions = _read_results(directory, skipped_names)
    if not predictions:
        with error_location(directory.resolve().name):
            predictions = convert_frame_scores(score_files.read_score_directory(directory, skipped_names), score_format)
    for name in sorted(skipped_names):
        print(f"Skipped {name}: not a result for a whole clip.", file=sys.stderr)
    return predictions


def _read_results(directory: Path, skipped_names: set[str]) -> dict[str, Prediction]:
    """Read each result `<clip name>.json` under `directory`, by clip name.

    A clip without that result falls back to `<clip name>.result-<hash>.json`, which `compare` leaves, if it is unique.
    Reports and other kept outputs are ignored. The name of any other JSON file is added to `skipped_names`.
    """
    predictions = {}
    kept_result_paths = defaultdict(list)
    for path in sorted(directory.rglob("[!.]*.json")):
        if path.match("*.report/result.json") or path.is_dir():
            continue
        name = path.relative_to(directory).as_posix().removesuffix(".json")
        if kept_name := _KEPT_OUTPUT_NAME.fullmatch(name):
            if kept_name["kind"] == "result":
                kept_result_paths[kept_name["clip"]].append(path)
        elif prediction := _read_result(path, directory, skipped_names):
            predictions[name] = prediction
    for name, paths in kept_result_paths.items():
        if name in predictions:
            continue
        if len(paths) > 1:
            print(f"Skipped {len(paths)} earlier results for {name}: analyse it again.", file=sys.stderr)
        elif prediction := _read_result(paths[0], directory, skipped_names):
            predictions[name] = prediction
    return predictions


def _read_result(path: Path, directory: Path, skipped_names: set[str]) -> Prediction | None:
    """Return the prediction in the result at `path`, which messages name within `directory`.

    For other JSON, or the result of only a passage, add that name to `skipped_names` and return None.
    """
    name = path.relative_to(directory).as_posix()
    try:
        analysis = Analysis.load(path, arrays=False)
        if analysis.passage is None:
            return Prediction.from_analysis(analysis)
    except InputError:
        with error_location(name):
            document = read_json(path)
        if get_document_kind(document) == "result":
            raise
    skipped_names.add(name)
    return None


def convert_labels_to_predictions(label_sets: Iterable[LabelSet], default_name: str = "") -> dict[str, Prediction]:
    """Return the segments of each label set as proposals, by clip name. A segment without a score scores 1.

    `default_name` is for a label set that names no clip. Two sets for one clip raise `InputError`.
    """
    predictions = {}
    for label_set in label_sets:
        name = label_set.name or default_name
        if name in predictions:
            raise InputError(f"there are several sets of labels for {name or 'the clip'}. Keep one for each clip.")
        predictions[name] = Prediction(
            segments_to_rows(label_set.segments),
            inconclusive=label_set.is_undecided,
            sha256=label_set.media.sha256 if label_set.media else "",
        )
    return predictions


@pause_garbage_collection()
def _read_submission(files: list[Any], fps: float, score_format: ScoreFormat) -> dict[str, Prediction]:
    """Read JSON proposals or per-frame scores, a text file of clip scores, or both in that order, from `files`.

    `files` are paths or ZIP members. `fps` and `score_format` are as for `read_predictions`.
    """
    predictions: dict[str, Prediction] = {}
    default = Prediction(localizes=False)
    for file in files:
        with error_location(file.name):
            if file.suffix.lower() == ".json":
                document = read_json(file)
                if score_files.holds_frame_scores(document):
                    arrays = score_files.extract_score_arrays(document, file.stem)
                    predictions = convert_frame_scores(arrays, score_format)
                else:
                    predictions = parse_proposals(document, fps)
                default = Prediction()
                continue
            for name, score in _read_clip_scores(file):
                predictions[name] = replace(predictions.get(name, default), clip_score=score)
    return predictions


def _read_clip_scores(path: Path) -> Iterator[tuple[str, float]]:
    """Yield (clip name, score) for each `name;score` line of `path`. A tab or a comma may replace the semicolon."""
    for location, line in read_lines(path):
        if not (line := line.strip(" ;,\t")):
            continue
        separator = next((candidate for candidate in ";\t" if candidate in line), ",")
        name, _, score_text = line.rpartition(separator)
        with error_location(location):
            if not name:
                raise InputError("expected a clip's name, a semicolon and its probability of being fake.")
            score = parse_number(score_text, "a probability")
        yield name.strip(' "'), score


def parse_proposals(document: Any, fps: float = 1) -> dict[str, Prediction]:
    """Convert a JSON object of clip names and [score, start, end] rows, with times divided by `fps`.

    `document` is emptied on the way, to limit peak memory.
    """
    if not isinstance(document, dict) or "format_version" in document:
        raise InputError("expected clip names, each with rows of [score, start, end]. For results, give their folder.")
    predictions = {}
    for name in list(document):
        try:
            rows = np.array(document.pop(name) or np.zeros((0, 3)), float)
        except TypeError, ValueError, OverflowError:
            rows = np.zeros(0)
        if rows.shape[1:] != (3,) or not np.isfinite(rows).all():
            raise InputError(f"{name}: each row must be three numbers: score, start and end.")
        rows[:, 1:] /= fps
        predictions[name] = Prediction(rows)
    return predictions


def check_time_unit(predictions: Sequence[Prediction], durations: Sequence[float | None]) -> None:
    """Raise `InputError` if the best proposal of most clips lies past the clip's end, as frames or milliseconds do.

    Also raise it if the per-frame scores of most clips have another length than the clip, as at a wrong rate.
    `durations` has each clip's duration in seconds, or None if it is unknown.
    """
    mismatches = describe_length_mismatches(predictions, durations)
    curve_count = sum(bool(one.logits and duration) for one, duration in zip(predictions, durations, strict=True))
    if len(mismatches) > curve_count / 2:
        raise InputError(
            f"The per-frame scores of {len(mismatches)} of {curve_count} clips have another length than the clip: "
            f"{next(iter(mismatches.values()))}. Correct their rate, or remove any padding."
        )
    overruns, checked_count = [], 0
    for prediction, duration in zip(predictions, durations, strict=True):
        if duration and len(prediction.proposals):
            checked_count += 1
            _, start, end = prediction.proposals[prediction.proposals[:, 0].argmax()]
            if start > duration or end > _MAX_END_TO_DURATION_RATIO * duration:
                overruns.append(f"{start:g} to {end:g} in a clip of {duration:g} s")
    if len(overruns) > checked_count / 2:
        raise InputError(
            f"The predictions lie past the end of their clip, such as {overruns[0]}. Times must be in seconds. For a "
            "prediction.json that counts frames pass --fps 25, and for milliseconds --fps 1000."
        )


def describe_length_mismatches(predictions: Sequence[Prediction], durations: Sequence[float | None]) -> dict[int, str]:
    """Return a description, by index, of each of `predictions` whose logits do not last its clip's duration."""
    return {
        index: description
        for index, (prediction, duration) in enumerate(zip(predictions, durations, strict=True))
        if prediction.logits
        and duration
        and (description := frame_scores.describe_length_mismatch(prediction.logits, duration))
    }


def match_predictions[T](names: list[str], predictions: Mapping[str, T]) -> list[T | None]:
    """Return the prediction for each clip name in `names`, or None.

    Names may differ by leading directories or by the media suffix, if exactly one name on each side fits.
    """
    matched = [predictions.get(name) for name in names]
    unused_names = predictions.keys() - set(names)
    if not unused_names:
        return matched
    clip_paths = {index: _split_clip_name(name) for index, name in enumerate(names) if matched[index] is None}
    prediction_paths = {name: _split_clip_name(name) for name in unused_names if clip_paths}
    for depth in range(max(map(len, clip_paths.values()), default=0), 0, -1):
        names_by_tail = {path[-depth:]: name for name, path in prediction_paths.items()}
        clip_tail_counts = Counter(path[-depth:] for path in clip_paths.values())
        prediction_tail_counts = Counter(path[-depth:] for path in prediction_paths.values())
        for index, clip_path in list(clip_paths.items()):
            tail = clip_path[-depth:]
            if clip_tail_counts[tail] == prediction_tail_counts[tail] == 1:
                name = names_by_tail[tail]
                if tail in (clip_path, prediction_paths[name]):
                    matched[index] = predictions[name]
                    del clip_paths[index], prediction_paths[name]
    return matched


def _split_clip_name(name: str) -> tuple[str, ...]:
    """Return the path components of `name` in NFC, without a media suffix."""
    name = normalize("NFC", name)
    stem, dot, suffix = name.rpartition(".")
    if dot + suffix.lower() in MEDIA_SUFFIXES:
        name = stem
    return tuple(name.replace("\\", "/").split("/"))


def write_submission(predictions: Iterable[tuple[str, Prediction]], path: str | Path) -> None:
    """Write (clip name, prediction) pairs to `path` as the AV-Deepfake1M challenge's ZIP file.

    Its evaluator needs rows in order of score, and at least one row per clip.
    """
    rows_by_name, score_lines = {}, []
    for name, prediction in predictions:
        top_indices = np.argsort(-prediction.proposals[:, 0], kind="stable")[:_MAX_SUBMITTED_PROPOSALS]
        rows_by_name[name] = prediction.proposals[top_indices].round(_SUBMISSION_DECIMALS).tolist() or [[0.0, 0.0, 0.0]]
        score_lines.append(f"{name};{prediction.score:.{_SUBMISSION_DECIMALS}f}\n")
    contents = json.dumps(rows_by_name), "".join(score_lines)
    with (
        write_atomically(Path(path)) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for file_name, content in zip(_SUBMISSION_FILE_NAMES, contents, strict=True):
            archive.writestr(file_name, content)
