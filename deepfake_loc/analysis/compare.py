"""The result of `compare`. Times are in seconds: of the original if named `original_*`, otherwise of the suspect."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from deepfake_loc.files import write_atomically
from deepfake_loc.timeline import FORMAT_VERSION, Gap, Media, Segment, Track, open_saved_document

EditKind = Literal["replaced", "inserted", "removed", "reordered"]
ComparisonVerdict = Literal["differences_found", "no_differences_found", "unrelated", "inconclusive"]


@dataclass(frozen=True, kw_only=True)
class Difference(Segment):
    """An edit. A removal has zero length in the suspect, and new material has zero length in the original."""

    kind: EditKind
    original_start: float
    original_end: float


@dataclass(frozen=True)
class Piece:
    """A span of one track of the suspect that matches a contiguous span of the original."""

    start: float
    end: float
    original_start: float
    original_end: float
    track: Track

    def original_time(self, time: float) -> float:
        """Map `time` in the suspect to the time in the original, by linear interpolation over the piece."""
        fraction = (time - self.start) / (self.end - self.start)
        return self.original_start + fraction * (self.original_end - self.original_start)


@dataclass(frozen=True)
class Change:
    """An effect of re-uploading, such as cropping, which is not an edit. The unit of `value` depends on `kind`."""

    kind: str
    track: Track
    description: str
    value: float | None = None


@dataclass(frozen=True)
class Comparison:
    """How a suspect clip differs from an original."""

    media: Media  # the suspect
    original: Media
    verdict: ComparisonVerdict
    reason: str  # why the verdict is inconclusive; otherwise empty
    segments: list[Difference]  # in time order
    pieces: list[Piece]
    changes: list[Change]
    uncompared: list[Gap]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the comparison in the form of its JSON file."""
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    def save(self, path: str | Path) -> None:
        """Write the comparison to `path` as JSON, atomically."""
        with write_atomically(Path(path)) as temporary_path:
            temporary_path.write_text(json.dumps(self.to_dict(), allow_nan=False), encoding="utf-8")

    @classmethod
    def load(cls, path: str | Path) -> Comparison:
        """Read the JSON file at `path`. Raise InputError if it is not a comparison."""
        with open_saved_document(Path(path), "comparison") as saved:
            return cls(
                media=Media(**saved["media"]),
                original=Media(**saved["original"]),
                verdict=saved["verdict"],
                reason=saved["reason"],
                segments=[Difference(**row) for row in saved["segments"]],
                pieces=[Piece(**row) for row in saved["pieces"]],
                changes=[Change(**row) for row in saved["changes"]],
                uncompared=[Gap(**row) for row in saved["uncompared"]],
                notes=saved["notes"],
            )
