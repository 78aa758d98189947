"""The data types of a result, and its files. Times are seconds from the start of playback, and 1 means fake."""

import json
import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from deepfake_loc.errors import InputError
from deepfake_loc.files import write_atomically
from deepfake_loc.intervals import compute_iou

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

FORMAT_VERSION = 1
SAMPLE_RATE = 16_000
VIDEO_FRAME_RATE = 25  # frames per second of the video and of HBMNet
AUDIO_FRAME_RATE = 50  # frames per second of T3-Tracer and of the audio score

OUTSIDE_PASSAGE_REASON = "It is outside the chosen passage."

Track = Literal["audio", "visual", "both"]
Verdict = Literal["signs_found", "no_signs_found", "inconclusive"]
DocumentKind = Literal["result", "comparison"]

_DOCUMENT_KEYS: dict[DocumentKind, set[str]] = {
    "result": {"format_version", "media", "verdict", "segments", "proposals", "scores", "tracks", "model"},
    "comparison": {"format_version", "media", "verdict", "segments", "original", "pieces"},
}
_ARRAY_GROUPS = ("curves", "maps", "faces")
_ARCHIVE_MEMBER_PATTERN = re.compile(rf"(time/)?({'|'.join(_ARRAY_GROUPS)})/.+\.npy")
# A zip file's first local header is 30 bytes long, and the member's name follows.
_ARCHIVE_HEADER_PATTERN = re.compile(rf"PK\x03\x04.{{26}}({'|'.join(_ARRAY_GROUPS)})/".encode(), re.DOTALL)
_ARCHIVE_HEADER_BYTES = 4096
_FRAME_TOLERANCE = 1e-6  # in frames, so that rounding error at a frame boundary adds no frame
_MAX_REPR_SEGMENTS = 3


@dataclass(frozen=True)
class Segment:
    """A span that is, or may be, fake. Segments may overlap, and a removal has zero length."""

    start: float
    end: float
    score: float | None = None
    track: Track = "audio"
    id: str = ""
    origin: Literal["model", "human", "import"] = "model"
    author: str = ""
    note: str = ""
    face: int | None = None  # the id of the face behind a video finding
    source: str = ""  # the `SourceReport.name` behind an audio finding, if the clip has several audio sources

    def iou(self, other: Segment) -> float:
        """Return the temporal intersection over union with `other`, whatever the tracks."""
        return compute_iou((self.start, self.end), (other.start, other.end))


@dataclass(frozen=True, eq=False)
class Curve:
    """A time series at `rate` frames per second, along the last axis of `values`.

    Frame i covers `start + i / rate` to `start + (i + 1) / rate` seconds, and NaN marks time that was not examined.
    A boundary map has shape (durations, starts): cell [d, i] is the span that starts with frame i and lasts d + 1
    frames. Face boxes have shape (4, frames): left, top, width and height as fractions of the upright frame.
    """

    rate: float
    values: np.ndarray
    start: float = 0.0

    @property
    def end(self) -> float:
        return self.start + self.values.shape[-1] / self.rate

    def between(self, start: float, end: float) -> Curve:
        """Return a view of the frames that overlap the span from `start` to `end` seconds."""
        first = max(0, math.floor((start - self.start) * self.rate + _FRAME_TOLERANCE))
        last = max(first, math.ceil((end - self.start) * self.rate - _FRAME_TOLERANCE))
        return Curve(self.rate, self.values[..., first:last], self.start + first / self.rate)


@dataclass(frozen=True)
class Gap:
    """Time that was not examined, and why."""

    start: float
    end: float
    track: Track
    reason: str


@dataclass(frozen=True)
class Media:
    """The identity and the decoded extent of a clip. `duration` is in seconds."""

    name: str
    sha256: str
    duration: float
    has_audio: bool = False
    has_video: bool = False
    truncated: bool = False  # the file decodes to less than its header states


@dataclass(frozen=True)
class TrackReport:
    """The verdict on the audio or on the video, with its threshold and error rates."""

    verdict: Verdict
    reason: str  # why the verdict is inconclusive; otherwise empty
    examined_seconds: float
    threshold: float
    # Measured fractions from 0 to 1: false_alarms (genuine clips flagged), missed (partly faked clips not caught),
    # missed_whole (wholly generated clips not flagged) and frame_eer.
    error_rates: dict[str, float]
    measured_on: str  # describes the clips on which `error_rates` were measured


@dataclass(frozen=True)
class Passage:
    """The time range that was chosen for analysis, in seconds of the whole clip."""

    start: float
    end: float


@dataclass(frozen=True)
class SourceReport:
    """The verdict on one of several audio sources: a stream, or one channel of a stream."""

    name: str  # such as "left channel" or "audio stream 2"
    stream: int  # the index among the decodable audio streams
    channel: int | None  # the index within the stream, or None for its mix
    title: str  # the stream's tag, which is untrusted text
    verdict: Verdict
    reason: str  # why the verdict is inconclusive; otherwise empty
    examined_seconds: float


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """The result for one clip. docs/reference.md lists the names of the curves and maps."""

    media: Media
    verdict: Verdict
    segments: list[Segment]  # the findings, in time order
    proposals: list[Segment]  # all candidates, best first
    scores: dict[str, Curve | None]  # "audio" and "visual": the probability that each frame is fake
    tracks: dict[str, TrackReport] = field(default_factory=dict)  # "audio" and "visual"
    reason: str = ""  # why the verdict is inconclusive; otherwise empty
    unexamined: list[Gap] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what a reader must know about this file and this method
    model: dict[str, str] = field(default_factory=dict)  # version, preset and weights_sha256
    curves: dict[str, Curve] = field(default_factory=dict)
    maps: dict[str, Curve] = field(default_factory=dict)
    faces: dict[int, Curve] = field(default_factory=dict)  # the boxes of each examined face, by its id
    passage: Passage | None = None  # None if the whole clip was analysed
    sources: list[SourceReport] = field(default_factory=list)  # empty if the audio is the mix of a single stream

    def __repr__(self) -> str:
        spans = [
            f"{segment.start:.2f}-{segment.end:.2f} s {segment.track}{segment.source and f' ({segment.source})'}"
            for segment in self.segments
        ]
        if len(spans) > _MAX_REPR_SEGMENTS:
            spans[_MAX_REPR_SEGMENTS:] = [f"{len(spans) - _MAX_REPR_SEGMENTS} more"]
        findings = f": {', '.join(spans)}" if spans else ""
        passage = f"{self.passage.start:.2f}-{self.passage.end:.2f} s of " if self.passage else ""
        return f"<Analysis of {self.media.name!r} ({passage}{self.media.duration:.1f} s), {self.verdict}{findings}>"

    # The two display methods import their modules on call: those are in higher layers, and one of them loads Plotly.
    def plot(self) -> Figure:
        """Return a Plotly figure of the scores, the findings, the start, end and content curves and the maps."""
        return import_module("deepfake_loc.figures.result").plot_result(self)

    def _repr_html_(self) -> str:
        """Return the HTML that a notebook shows. It has no script, so it also displays when saved or shared."""
        return import_module("deepfake_loc.reporting.notebook").render_result_html(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the result's JSON file: everything but the arrays of the curves, maps and faces."""
        return {
            "format_version": FORMAT_VERSION,
            "media": asdict(self.media),
            "verdict": self.verdict,
            "reason": self.reason,
            "passage": self.passage and asdict(self.passage),
            "segments": [asdict(segment) for segment in self.segments],
            "sources": [asdict(source) for source in self.sources],
            "tracks": {name: asdict(report) for name, report in self.tracks.items()},
            "unexamined": [asdict(gap) for gap in self.unexamined],
            "faces": [{"id": face, "start": boxes.start, "end": boxes.end} for face, boxes in self.faces.items()],
            "notes": self.notes,
            "model": self.model,
            "proposals": [asdict(segment) for segment in self.proposals],
            "scores": {
                name: curve and {"rate": curve.rate, "values": to_json_values(curve.values)}
                for name, curve in self.scores.items()
            },
        }

    def save(self, path: str | Path) -> None:
        """Write the JSON to `path`, and the arrays beside it with the suffix `.npz`.

        Raises `InputError`, and writes nothing, if that `.npz` is an unrelated file.
        """
        path = Path(path)
        arrays_path = path.with_suffix(".npz")
        if path.suffix.lower() == ".npz":
            raise InputError(f"{path} is where the arrays would be saved. Give a path that ends in .json.")
        if path.suffix != ".json" and arrays_path.exists() and not path.exists():
            raise InputError(f"{arrays_path} belongs to another file than {path.name}. Give a path that ends in .json.")
        check_arrays_replaceable(arrays_path)
        with write_atomically(path) as temporary_json, write_atomically(arrays_path) as temporary_arrays:
            np.savez(temporary_arrays, **pack_timed_arrays(self.curves, self.maps, self.faces))
            temporary_json.write_text(json.dumps(self.to_dict(), allow_nan=False), encoding="utf-8")
            path.unlink(missing_ok=True)  # or a kill between the two renames would pair the old JSON with new arrays

    @classmethod
    def load(cls, path: str | Path, arrays: bool = True) -> Analysis:
        """Read the result that `save` wrote to `path`, or raise `InputError` if it is another file or damaged.

        If `arrays` is false or the `.npz` is absent, the result has no curves, maps or faces.
        """
        path = Path(path)
        with open_saved_document(path, "result") as saved:
            groups = read_timed_arrays(path.with_suffix(".npz")) if arrays else {group: {} for group in _ARRAY_GROUPS}
            return cls(
                media=Media(**saved["media"]),
                verdict=saved["verdict"],
                segments=[Segment(**row) for row in saved["segments"]],
                proposals=[Segment(**row) for row in saved["proposals"]],
                scores={
                    name: curve and Curve(curve["rate"], np.array(curve["values"], np.float32))
                    for name, curve in saved["scores"].items()
                },
                tracks={name: TrackReport(**row) for name, row in saved["tracks"].items()},
                reason=saved["reason"],
                unexamined=[Gap(**row) for row in saved["unexamined"]],
                notes=saved["notes"],
                model=dict(saved["model"]),
                curves=groups["curves"],
                maps=groups["maps"],
                faces={int(face): boxes for face, boxes in groups["faces"].items()},
                passage=Passage(**saved["passage"]) if saved.get("passage") else None,
                sources=[SourceReport(**row) for row in saved.get("sources", ())],
            )


def get_document_kind(document: object) -> DocumentKind | None:
    """Return which of our JSON formats the parsed `document` has, judged by its keys. A label file has neither."""
    keys = document.keys() if isinstance(document, dict) else set()
    return next((kind for kind, required_keys in _DOCUMENT_KEYS.items() if required_keys <= keys), None)


@contextmanager
def open_saved_document(path: Path, kind: DocumentKind) -> Iterator[dict[str, Any]]:
    """Yield the parsed JSON at `path`. Raise `InputError` if it is not of `kind` or the block finds it malformed."""
    try:
        document = json.loads(path.read_bytes())
        if document["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path.name} was written by a newer release of deepfake-loc.")
        actual_kind = get_document_kind(document)
        if actual_kind not in (kind, None):
            command = "analyze" if kind == "result" else "compare"
            raise InputError(
                f"{path.name} is a {actual_kind}, not a deepfake-loc {kind}. `deepfake-loc {command}` writes a {kind}."
            )
        yield document
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path.name} is not a deepfake-loc {kind}, or is damaged.") from error


def is_array_archive(path: Path) -> bool:
    """Return whether `path` is the `.npz` of a result, or what an interrupted write has left of one."""
    if not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile, NotImplementedError, ValueError:
        with path.open("rb") as file:
            header = file.read(_ARCHIVE_HEADER_BYTES)
        return not any(header) or bool(_ARCHIVE_HEADER_PATTERN.match(header))
    return all(map(_ARCHIVE_MEMBER_PATTERN.fullmatch, names))


def check_arrays_replaceable(path: Path) -> None:
    """Raise `InputError` if there is a file at `path` that is not the `.npz` of a result."""
    if path.exists(follow_symlinks=False) and not is_array_archive(path):
        raise InputError(
            f"{path} does not hold the arrays of a deepfake-loc result, so it is not replaced. "
            "Move it, or save the result elsewhere."
        )


def pack_timed_arrays(*groups: Mapping[Any, Curve]) -> dict[str, Any]:
    """Flatten `groups` (curves, maps and faces, in that order) into the members of an `.npz`.

    Each curve becomes `GROUP/NAME` for its values, and `time/GROUP/NAME` for its rate and start.
    """
    arrays = {}
    for group, curves in zip(_ARRAY_GROUPS, groups, strict=False):
        for name, curve in curves.items():
            arrays[f"{group}/{name}"] = curve.values
            arrays[f"time/{group}/{name}"] = np.array([curve.rate, curve.start])
    return arrays


def read_timed_arrays(path: Path) -> dict[str, dict[str, Curve]]:
    """Read what `pack_timed_arrays` packed from the `.npz` at `path`, by group and name. An absent file is empty."""
    groups: dict[str, dict[str, Curve]] = {group: {} for group in _ARRAY_GROUPS}
    if not path.exists():
        return groups
    try:
        with path.open("rb") as file, np.load(file) as archive:
            for key in archive:
                group, name = key.split("/", 1)
                if group in groups:
                    rate, start = archive[f"time/{key}"].tolist()
                    groups[group][name] = Curve(rate, archive[key], start)
    except (ValueError, KeyError, TypeError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path.name} does not hold the arrays of a deepfake-loc result, or is damaged.") from error
    return groups


def to_json_values(values: np.ndarray, digits: int = 4) -> list[Any]:
    """Convert `values` to nested lists of floats rounded to `digits` decimals, with None for NaN."""
    rounded = values.astype(np.float64).round(digits).astype(object)
    rounded[np.isnan(values)] = None
    return rounded.tolist()


def segments_to_rows(segments: Iterable[Segment]) -> np.ndarray:
    """Return `segments` as an (N, 3) array of score, start and end. A segment without a score gets 1."""
    rows = [(1 if segment.score is None else segment.score, segment.start, segment.end) for segment in segments]
    return np.array(rows, float).reshape(-1, 3)
