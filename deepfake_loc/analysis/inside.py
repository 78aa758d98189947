"""Both models' intermediate outputs for one clip, and their decoding under other settings. This needs no torch.

Proposals are arrays of rows (score, start, end), with times in seconds.
"""

import json
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np

from deepfake_loc.errors import InputError
from deepfake_loc.files import write_atomically
from deepfake_loc.intervals import SOFT_NMS_IOU_THRESHOLD, SOFT_NMS_SIGMA, soft_nms
from deepfake_loc.models.hbmnet.decode import select_top_cells
from deepfake_loc.timeline import Curve, Segment, pack_timed_arrays, read_timed_arrays

MAX_CANDIDATES = 10_000  # the most rows that go into Soft-NMS, which bounds its cost on a long clip
EMPTY_ROWS = np.zeros((0, 3))
_INITIAL_CONTEXT_SECONDS = 5.0
_CONTEXT_GROWTH_FACTOR = 8


@dataclass(frozen=True)
class Decoding:
    """The settings of Soft-NMS."""

    threshold: float = 0.1  # the minimum score, after decay, of a span that is kept
    sigma: float = SOFT_NMS_SIGMA
    above: float = SOFT_NMS_IOU_THRESHOLD  # only a span whose IoU with a kept one is above this is decayed
    keep: int = 100  # the maximum number of spans

    def __post_init__(self) -> None:
        if not (self.sigma > 0 and 0 <= self.above <= 1 and 0 <= self.threshold <= 1):
            raise InputError(
                "Soft-NMS needs a sigma above 0, and a threshold and an overlap from 0 to 1, not "
                f"sigma={self.sigma:g}, threshold={self.threshold:g} and above={self.above:g}."
            )

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Apply Soft-NMS to `rows` of (score, start, end), and return the kept rows with decayed scores, best first."""
        rows = rows[rows[:, 0] >= self.threshold]  # a lower row would be taken too late to decay one that is kept
        indices, scores = soft_nms(rows[:, 1:], rows[:, 0], self.keep, self.sigma, self.above)
        return np.c_[scores, rows[indices, 1:]][scores >= self.threshold]


@dataclass(frozen=True, eq=False)
class Inside:
    """The named curves, boundary maps and proposals (`spans`) that the models computed for one clip."""

    about: dict[str, Any]  # the clip's name, sha256 and duration, and the weights_sha256
    curves: Mapping[str, Curve]
    maps: Mapping[str, Curve]
    spans: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def duration(self) -> float:
        """The clip's duration in seconds."""
        return self.about["duration"]

    @property
    def branches(self) -> list[str]:
        """The HBMNet branches that ran: audio, visual and fused, then visual2 and fused2 for a second face, etc."""
        names = [name.removeprefix("hbmnet.") for name in self.maps if name.count(".") == 1]
        return sorted(names, key=lambda name: (name.lstrip(ascii_lowercase), name.startswith("fused"), name))

    def resolve_branch(self, name: str | None = None) -> str:
        """Return `name` if that HBMNet branch ran, or for None the main stem or else the first branch that ran.

        Raises InputError if there is no such branch.
        """
        branches = self.branches
        if name is None and branches:
            return "fused" if "fused" in branches else branches[0]
        if name is None or name not in branches:
            alternatives = f"The branches that did are {', '.join(branches)}." if branches else "No branch did."
            raise InputError(f"HBMNet's {name or 'main'} branch did not run on this clip. {alternatives}")
        return name

    def hbmnet_proposals(
        self, branch: str | None = None, decoding: Decoding | None = None, start: float = 0, end: float | None = None
    ) -> np.ndarray:
        """Decode the map of an HBMNet `branch`, by default the main stem, with eq. 9 and Soft-NMS.

        Returns the best rows of (score, start, end) that overlap the seconds from `start` to `end`, best first. A
        row's score does not depend on that range.
        """
        name = f"hbmnet.{self.resolve_branch(branch)}"
        scored_map, column_maxima = self.maps[f"{name}.scored"], self.curves[f"{name}.best"]
        max_span_seconds = len(scored_map.values) / scored_map.rate

        def find_candidates(window_start: float, window_end: float) -> np.ndarray:
            window = window_start - max_span_seconds, window_end
            # The best cells lie in at most as many of the best columns.
            maxima = np.nan_to_num(column_maxima.between(*window).values[None])
            columns = select_top_cells(maxima, MAX_CANDIDATES)[0][:, 0]
            window_map = scored_map.between(*window)
            cell_scores = np.nan_to_num(window_map.values[:, columns].astype(np.float32))
            cells, scores = select_top_cells(cell_scores, MAX_CANDIDATES)
            # Frames count from the map's start, so that rounding, and with it the IoU, is the same in any window.
            first_frame = round((window_map.start - scored_map.start) * scored_map.rate)
            frames = cells - cells[:, :1] + columns[cells[:, :1]] + first_frame
            return np.c_[scores, scored_map.start + frames / scored_map.rate]

        return self._decode_range(find_candidates, decoding or Decoding(), start, end)

    def tracer_proposals(
        self, decoding: Decoding | None = None, start: float = 0, end: float | None = None
    ) -> np.ndarray:
        """Apply Soft-NMS to the spans that T3-Tracer's PRN refined.

        Returns the best rows of (score, start, end) that overlap the seconds from `start` to `end`, best first. A
        row's score does not depend on that range.
        """
        refined = self.spans.get("t3tracer.refined", EMPTY_ROWS)

        def find_candidates(window_start: float, window_end: float) -> np.ndarray:
            return select_top_rows(select_rows_in_range(refined, window_start, window_end), MAX_CANDIDATES)

        return self._decode_range(find_candidates, decoding or Decoding(), start, end)

    def save(self, path: str | Path) -> None:
        """Write everything to `path` as an `.npz` archive, which NumPy reads without this package."""
        arrays: dict[str, Any] = pack_timed_arrays(self.curves, self.maps)
        arrays |= {f"spans/{name}": rows for name, rows in self.spans.items()}
        arrays["about/json"] = json.dumps(self.about)
        with write_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, **arrays)

    @classmethod
    def load(cls, path: str | Path, arrays: bool = True) -> Inside:
        """Read the archive that `save` wrote to `path`. If `arrays` is false, the curves and maps are left out."""
        try:
            with np.load(path) as archive:
                about = json.loads(archive["about/json"].item())
                spans = {key.removeprefix("spans/"): archive[key] for key in archive if key.startswith("spans/")}
            groups = read_timed_arrays(Path(path)) if arrays else {}
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{Path(path).name} was not saved by looking inside a clip ({error!r}).") from error
        return cls(about, groups.get("curves", {}), groups.get("maps", {}), spans)

    def _decode_range(
        self, find_candidates: Callable[[float, float], np.ndarray], decoding: Decoding, start: float, end: float | None
    ) -> np.ndarray:
        """Return decoded rows that overlap `start` to `end`, with the scores that decoding the whole clip gives them.

        `find_candidates` returns the best `MAX_CANDIDATES` rows that overlap a window. Decay spreads along chains of
        overlapping rows, so the window grows until every chain that reaches into the range ends inside it.
        """
        end = self.duration if end is None else end
        context_seconds = _INITIAL_CONTEXT_SECONDS
        while True:
            window_start, window_end = start - context_seconds, end + context_seconds
            candidates = find_candidates(window_start, window_end)
            min_score = decoding.threshold
            if len(candidates) == MAX_CANDIDATES:  # below this score, a row that was left out could come first
                min_score = max(min_score, candidates[:, 0].min())
            decoded = decoding(candidates)
            decoded = decoded[decoded[:, 0] >= min_score]
            if 0 < len(decoded) == decoding.keep:
                min_score = decoded[-1, 0]
            chain_start, chain_end = _extend_over_overlaps(candidates[candidates[:, 0] >= min_score], start, end)
            is_start_enclosed = window_start < chain_start or window_start <= 0
            is_end_enclosed = chain_end < window_end or window_end >= self.duration
            if is_start_enclosed and is_end_enclosed:
                return select_rows_in_range(decoded, start, end)
            context_seconds *= _CONTEXT_GROWTH_FACTOR


def select_rows_in_range(rows: np.ndarray, start: float, end: float) -> np.ndarray:
    """Return the `rows` of (score, start, end) that overlap or touch the seconds from `start` to `end`."""
    return rows[(rows[:, 2] >= start) & (rows[:, 1] <= end)]


def select_top_rows(rows: np.ndarray, count: int) -> np.ndarray:
    """Return the `count` highest-scoring `rows` of (score, start, end), best first."""
    return rows[np.argsort(-rows[:, 0], kind="stable")[:count]]


def select_branch_truth(branch: str, truth: Sequence[Segment]) -> list[Segment]:
    """Return the fakes in `truth` that an HBMNet `branch` is trained to find: its own track's, or all for "fused"."""
    return [fake for fake in truth if fake.track == "both" or branch.startswith(("fused", fake.track))]


def _extend_over_overlaps(rows: np.ndarray, start: float, end: float) -> tuple[float, float]:
    """Extend the range from `start` to `end` over each chain of overlapping `rows` that reaches into it."""
    spans = np.r_[rows[:, 1:], [[start, end]]]
    starts, ends = np.sort(spans, axis=0).T
    # With starts and ends sorted separately, time is uncovered exactly where a start comes after the previous end.
    has_gap = starts[1:] > ends[:-1]
    chain_starts, chain_ends = starts[np.r_[True, has_gap]], ends[np.r_[has_gap, True]]
    index = np.searchsorted(chain_starts, start, side="right") - 1
    return chain_starts[index], chain_ends[index]
