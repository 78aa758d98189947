"""The labels of one clip."""

from dataclasses import dataclass

from deepfake_loc.timeline import Media, Segment

STATUSES = ("not_reviewed", "has_fakes", "no_fake", "unsure")


@dataclass(frozen=True)
class LabelSet:
    """The fake segments of one clip. If a file gives only the clip's name, `media` has hash "" and duration 0."""

    segments: list[Segment]
    media: Media | None = None
    status: str = ""  # one of STATUSES; empty if the file does not say
    annotator: str = ""
    note: str = ""

    @property
    def name(self) -> str:
        """The clip's file name, or "" if unknown."""
        return self.media.name if self.media else ""

    @property
    def duration(self) -> float:
        """The clip's duration in seconds or, if that is unknown or shorter, the end of its last segment."""
        return max([self.media.duration if self.media else 0.0, *(segment.end for segment in self.segments)])

    @property
    def is_untimed_fake(self) -> bool:
        """Whether the clip is labelled fake as a whole, without a segment that says where."""
        return self.status == "has_fakes" and not self.segments

    @property
    def is_undecided(self) -> bool:
        """Whether the clip has no segments but is not known to be genuine: unreviewed, unsure, or an untimed fake."""
        return not self.segments and self.status not in ("", "no_fake")


def build_media(name: str, sha256: str = "", duration: float = 0.0) -> Media | None:
    """Return a `Media` with what a label file says about its clip, or None if all three values are empty."""
    return Media(name, sha256, duration) if name or sha256 or duration else None
