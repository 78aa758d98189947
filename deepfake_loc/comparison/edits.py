"""From per-frame offsets to matched pieces, and from the pieces to a list of edits. Times are in seconds."""

from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from deepfake_loc.analysis.compare import Change, Difference, EditKind, Piece
from deepfake_loc.intervals import find_runs
from deepfake_loc.timeline import Curve, Gap, Track

_SAME_EDIT_TOLERANCE_SECONDS = 0.2  # between the edges of one edit in audio and in video
_CUT_CONTEXT_SECONDS = 0.3


@dataclass(frozen=True)
class TrackComparison:
    """The result for audio or for video alone. It has no pieces if nothing of the reference was found."""

    pieces: list[Piece] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    uncompared: list[Gap] = field(default_factory=list)
    speed: float = 1.0


@dataclass(frozen=True, eq=False)
class Alignment:
    """The position in the reference of each frame of one track of the query."""

    track: Track
    frame_rate: int
    offsets: np.ndarray  # (frames,), NaN where the frame is not in the reference
    similarities: np.ndarray  # (frames,), to the best position, from 0 to 1
    speed: float
    reference_duration: float
    min_edit_seconds: float  # a shorter gap or jump is not an edit

    def find_pieces(self) -> list[Piece]:
        """Return the runs of matched frames, split wherever the offset jumps."""
        pieces = []
        for run_start, run_end in find_runs(~np.isnan(self.offsets)):
            is_jump = np.abs(np.diff(self.offsets[run_start:run_end])) >= self.min_edit_seconds
            jump_frames = np.flatnonzero(is_jump) + run_start + 1
            for start_frame, end_frame in pairwise([run_start, *jump_frames.tolist(), run_end]):
                start, end = start_frame / self.frame_rate, end_frame / self.frame_rate
                reference_times = self.offsets[[start_frame, end_frame - 1]] + self.speed * np.array([start, end])
                reference_start, reference_end = reference_times.clip(0, self.reference_duration).round(3).tolist()
                pieces.append(Piece(start, end, reference_start, reference_end, self.track))
        return pieces

    def find_differences(self) -> list[Difference]:
        """Return the edits in time order, taking the longest series of pieces in the reference's order as unedited."""
        pieces = self.find_pieces()
        if not pieces:
            return []
        in_order = _find_longest_ordered_series(pieces)
        moved = [piece for piece in pieces if piece not in in_order]
        edits = [self._classify_moved_piece(piece, in_order) for piece in moved]
        for before, after in pairwise(pieces):
            if before in in_order and after in in_order:
                edits += self._classify_boundary(before, after, moved)
            elif after.start - before.end >= 2 * self.min_edit_seconds:
                position = before.original_end
                edits.append(self.create_difference("inserted", before.end, after.start, position, position))
        for before, after in pairwise(in_order):
            if pieces.index(after) - pieces.index(before) > 1:
                edits += self._find_removals(before.end, before.original_end, after.original_start, moved)
        edits += self._classify_unmatched_ends(pieces[0], pieces[-1])
        return sorted(edits, key=lambda edit: (edit.start, edit.end))

    def create_difference(
        self, kind: EditKind, start: float, end: float, reference_start: float, reference_end: float, note: str = ""
    ) -> Difference:
        """Return a scored edit from `start` to `end` of the query.

        New material scores its dissimilarity to the reference. A cut, a move or a repeat scores the similarity of
        the material in and around it.
        """
        similarities = Curve(self.frame_rate, self.similarities)
        is_repeat = kind == "inserted" and reference_end > reference_start
        if kind in ("removed", "reordered") or is_repeat:
            score = similarities.between(start - _CUT_CONTEXT_SECONDS, end + _CUT_CONTEXT_SECONDS).values.mean()
        else:
            score = 1 - similarities.between(start, end).values.mean()
        return Difference(
            start=round(start, 3),
            end=round(end, 3),
            score=round(float(score), 3),
            track=self.track,
            note=note,
            kind=kind,
            original_start=round(reference_start, 3),
            original_end=round(reference_end, 3),
        )

    def _classify_moved_piece(self, piece: Piece, in_order: list[Piece]) -> Difference:
        """Return an out-of-order `piece` as a repeat if `in_order` covers most of its source, else as reordered."""
        times = piece.start, piece.end, piece.original_start, piece.original_end
        repeated_seconds = sum(_compute_reference_overlap(piece, other) for other in in_order)
        if repeated_seconds > (piece.original_end - piece.original_start) / 2:
            return self.create_difference("inserted", *times, note="It repeats another part of the clip.")
        return self.create_difference("reordered", *times)

    def _classify_boundary(self, before: Piece, after: Piece, moved: list[Piece]) -> list[Difference]:
        """Return the insertion, removals or replacement between consecutive in-order pieces `before` and `after`."""
        start, end = before.end, after.start
        reference_start, reference_end = before.original_end, after.original_start
        if reference_end - reference_start < self.min_edit_seconds:
            # Both pieces may match the same part of the reference, such as a pause. One of the two copies is new.
            end = min(end + max(0, reference_start - reference_end) / self.speed, after.end)
            if end - start < self.min_edit_seconds:
                return []
            return [self.create_difference("inserted", start, end, reference_start, reference_start)]
        if end - start < self.min_edit_seconds:
            return self._find_removals((start + end) / 2, reference_start, reference_end, moved)
        return [self.create_difference("replaced", start, end, reference_start, reference_end)]

    def _find_removals(
        self, time: float, reference_start: float, reference_end: float, moved: list[Piece]
    ) -> list[Difference]:
        """Return a removal at the query's `time` for each part of the skipped reference span that is not in `moved`."""
        missing_spans = []
        min_seconds = self.min_edit_seconds
        for piece in sorted(moved, key=lambda piece: piece.original_start):
            if piece.original_start < reference_end and piece.original_end > reference_start:
                missing_spans.append((reference_start, piece.original_start))
                reference_start = piece.original_end
                min_seconds = 2 * self.min_edit_seconds
        missing_spans.append((reference_start, reference_end))
        return [
            self.create_difference("removed", time, time, start, end)
            for start, end in missing_spans
            if end - start >= min_seconds
        ]

    def _classify_unmatched_ends(self, first: Piece, last: Piece) -> list[Difference]:
        """Return what precedes `first` and follows `last`: replaced if the reference extends there, else inserted."""
        duration = len(self.offsets) / self.frame_rate
        earliest = max(0, first.original_start - first.start * self.speed)
        latest = min(self.reference_duration, last.original_end + (duration - last.end) * self.speed)
        head = 0, first.start, earliest, first.original_start
        tail = last.end, duration, last.original_end, latest
        edits = []
        for start, end, reference_start, reference_end in (head, tail):
            if end - start < self.min_edit_seconds:
                continue
            if reference_end - reference_start >= self.min_edit_seconds:
                edits.append(self.create_difference("replaced", start, end, reference_start, reference_end))
            else:
                edits.append(self.create_difference("inserted", start, end, reference_start, reference_start))
        return edits


def _compute_reference_overlap(first: Piece, second: Piece) -> float:
    """Return the seconds of the reference that both pieces contain."""
    return max(0, min(first.original_end, second.original_end) - max(first.original_start, second.original_start))


def _find_longest_ordered_series(pieces: list[Piece]) -> list[Piece]:
    """Return the subsequence of `pieces` that runs forward through the reference and covers the most seconds of it."""
    best_by_last_piece: list[tuple[float, list[Piece]]] = []
    for piece in pieces:
        prefixes = [
            (covered_seconds - _compute_reference_overlap(series[-1], piece), series)
            for covered_seconds, series in best_by_last_piece
            if series[-1].original_start < piece.original_start and series[-1].original_end < piece.original_end
        ]
        covered_seconds, series = max(prefixes, key=lambda prefix: prefix[0], default=(0.0, []))
        best_by_last_piece.append((covered_seconds + piece.original_end - piece.original_start, [*series, piece]))
    return max(best_by_last_piece, key=lambda candidate: candidate[0])[1]


def merge_differences(audio_edits: list[Difference], video_edits: list[Difference]) -> list[Difference]:
    """Return both tracks' edits in time order, with ids. One found in both is listed once, with the audio's times."""
    edits = []
    unmatched_video_edits = list(video_edits)
    for edit in audio_edits:
        for video_edit in unmatched_video_edits:
            edge_error = max(abs(video_edit.start - edit.start), abs(video_edit.end - edit.end))
            if video_edit.kind == edit.kind and edge_error <= _SAME_EDIT_TOLERANCE_SECONDS:
                unmatched_video_edits.remove(video_edit)
                edit = replace(edit, track="both", note=edit.note or video_edit.note)
                break
        edits.append(edit)
    ordered = sorted(edits + unmatched_video_edits, key=lambda edit: (edit.start, edit.end))
    return [replace(edit, id=f"d{number}") for number, edit in enumerate(ordered, 1)]
