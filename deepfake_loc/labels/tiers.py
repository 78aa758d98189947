"""Tiers of Praat and ELAN, in which intervals cannot overlap and must have a positive length."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from heapq import heappop, heappush

from deepfake_loc.labels.fields import MS_PER_SECOND
from deepfake_loc.labels.vocabulary import Label, format_label, get_heading_polarity
from deepfake_loc.timeline import Segment

_POINT_TIER_NAME = re.compile(r"(audio|visual|both) points( \d+)?")


@dataclass(frozen=True)
class Tier:
    """A named list of (start in ms, end in ms, text) intervals."""

    name: str
    intervals: list[tuple[int, int, str]] = field(default_factory=list)


def is_point_tier(tier_name: str) -> bool:
    """Return whether `build_tiers` uses `tier_name` for segments of zero length."""
    return _POINT_TIER_NAME.fullmatch(tier_name) is not None


def create_tier_label(text: str, tier_name: str, optional: bool = False) -> Label:
    """Return the label of an annotation. An empty one on a tier such as "genuine" takes the tier's class."""
    return Label(text.strip() or get_heading_polarity(tier_name) or "", tier_name, optional)


def build_tiers(segments: list[Segment]) -> list[Tier]:
    """Distribute `segments` over tiers so that none overlap within a tier.

    "audio" and "visual" always exist. Added as needed are "both", numbered tiers such as "audio 2" for overlaps, and
    "audio points" for segments of zero length, which get a length of 1 ms.
    """
    tiers = {name: Tier(name) for name in ("audio", "visual")}
    occupied: dict[str, list[tuple[int, int]]] = defaultdict(list)  # per base name, a heap of (end_ms, tier number)
    free: dict[str, list[int]] = defaultdict(list)  # per base name, a heap of tier numbers
    for segment in sorted(segments, key=lambda segment: segment.start):
        start_ms = round(segment.start * MS_PER_SECOND)
        end_ms = round(segment.end * MS_PER_SECOND)
        base_name = segment.track if end_ms > start_ms else f"{segment.track} points"
        end_ms = max(end_ms, start_ms + 1)

        while occupied[base_name] and occupied[base_name][0][0] <= start_ms:
            heappush(free[base_name], heappop(occupied[base_name])[1])
        number = heappop(free[base_name]) if free[base_name] else len(occupied[base_name]) + 1
        heappush(occupied[base_name], (end_ms, number))

        name = base_name if number == 1 else f"{base_name} {number}"
        tiers.setdefault(name, Tier(name)).intervals.append((start_ms, end_ms, format_label(segment, with_track=False)))
    return list(tiers.values())
