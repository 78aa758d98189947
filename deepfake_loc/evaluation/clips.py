"""Clips with ground-truth labels."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from deepfake_loc.timeline import Segment

_SPLIT_SYNONYMS = {"dev": "val", "valid": "val", "validation": "val", "eval": "test"}
_ESCAPING_PATH = re.compile(r"^[/\\]|^\w:|(?:^|[/\\])\.\.[/\\]")


@dataclass(frozen=True)
class LabelledClip:
    """One clip of a data set, with its fake `segments`."""

    path: Path
    name: str  # as in the label file
    segments: list[Segment]
    split: str = ""  # train, val or test; empty if the data set does not say
    person: str = ""  # empty if unknown
    groups: dict[str, str] = field(default_factory=dict)  # such as the generator, for metrics by subgroup
    duration: float | None = None  # in seconds; None if unknown
    official_spans: list[tuple[float, float]] | None = None  # what the data set's own evaluator scores, in its order
    sha256: str = ""  # of the media file that was labelled; empty if unknown

    @property
    def spans(self) -> list[tuple[float, float]]:
        """The distinct (start, end) spans that a system has to find, on either track."""
        if self.official_spans is not None:
            return self.official_spans
        return list(dict.fromkeys((segment.start, segment.end) for segment in self.segments))


@dataclass(frozen=True)
class Dataset:
    """The labelled clips of a data set, and what was left out."""

    clips: list[LabelledClip]
    missing_media_count: int = 0  # the number of clips left out because their media file does not exist
    unlabelled_count: int = 0  # the number of clips left out because they have no usable labels
    has_labels: bool = True  # false for a challenge's list of test files
    skipped: dict[str, str] = field(default_factory=dict)  # the name of each file that was not used, and the reason


def has_media(clip: LabelledClip) -> bool:
    """Return whether the media file of `clip` exists. A name that leaves the data set's directory is not followed."""
    return not _ESCAPING_PATH.search(clip.name) and clip.path.is_file()


def normalize_split(name: str) -> str:
    """Convert a data set's name for a split, such as "dev" or "eval", to "train", "val" or "test"."""
    name = name.strip().lower()
    return _SPLIT_SYNONYMS.get(name, name)
