"""Imports labels into the annotation project, and collects its final labels or all reviews for export."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import PurePosixPath
from typing import cast
from unicodedata import normalize
from uuid import uuid4

from deepfake_loc.annotation.team import Team
from deepfake_loc.errors import InputError
from deepfake_loc.labels import LabelSet
from deepfake_loc.store import DECISION, PROJECT_OWNER, Clip, Edit, Store
from deepfake_loc.store.edits import Status, is_status_consistent
from deepfake_loc.timeline import Media, Segment, Track

END_TOLERANCE_SECONDS = 0.25  # tools disagree about where a clip ends
_MAX_STEM_BYTES = 220  # leaves room within a file name's 255 bytes for a hash, a media suffix and a label suffix
_HASH_PREFIX_LENGTH = 8
_SEGMENT_ID_LENGTH = 16
_MIN_TYPO_SIMILARITY = 0.8


def _normalize_name(name: str) -> str:
    """Return `name` in Unicode NFC. macOS stores the accents of a file name as separate characters."""
    return normalize("NFC", name)


class ClipNameIndex:
    """Gives each of the project's clips a unique name, and finds the clip that a label set describes."""

    def __init__(self, store: Store) -> None:
        self.clips = store.list_clips(PROJECT_OWNER)[::-1]
        self._name_counts = Counter(clip.name for clip in self.clips)
        self._clips_by_hash = {clip.sha256: clip for clip in self.clips}
        self._clips_by_unique_name = {self.get_unique_name(clip): clip for clip in self.clips}
        # An alias is the name with or without its directories, and with or without its suffix, as in RTTM.
        self._clips_by_alias: dict[str, set[Clip]] = defaultdict(set)
        for clip in self.clips:
            full_name = _normalize_name(clip.name)
            for name in (full_name, full_name.rpartition("/")[2]):
                self._clips_by_alias[name].add(clip)
                self._clips_by_alias[name.rpartition(".")[0]].add(clip)

    def get_unique_name(self, clip: Clip) -> str:
        """Return the clip's name, with a prefix of its hash before the suffix if other clips share that name."""
        if self._name_counts[clip.name] == 1:
            return clip.name
        suffix = PurePosixPath(clip.name).suffix
        directory, separator, stem = clip.name.removesuffix(suffix).rpartition("/")
        short_stem = stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore")
        return f"{directory}{separator}{short_stem}-{clip.sha256[:_HASH_PREFIX_LENGTH]}{suffix}"

    def find_clip(self, labels: LabelSet) -> Clip | None:
        """Return the clip with the hash that `labels` give or, without one, their name; None if there is no such clip.

        Raises InputError if the name matches several clips.
        """
        if labels.media and labels.media.sha256:
            return self._clips_by_hash.get(labels.media.sha256.lower())
        if not labels.name or labels.name in self._clips_by_unique_name:
            return self._clips_by_unique_name.get(labels.name)
        # A bare name matches a name in a directory and vice versa, but two different directories never match.
        full_name = _normalize_name(labels.name)
        base_name = full_name.rpartition("/")[2]
        matches = self._clips_by_alias.get(full_name) or {
            clip for clip in self._clips_by_alias.get(base_name, ()) if _normalize_name(clip.name) == base_name
        }
        if len(matches) > 1:
            raise InputError(f"{labels.name} could be any of {len(matches)} clips. Give its folder or its hash.")
        return next(iter(matches), None)


def collect_final_labels(store: Store) -> tuple[dict[Clip, LabelSet], Counter[str]]:
    """Return the labels of each final clip, and the number of the other clips by outcome."""
    team, name_index = Team(store), ClipNameIndex(store)
    labels_by_clip, omitted_counts = {}, Counter[str]()
    for clip in name_index.clips:
        outcome, final = team.resolve_labels(clip.id)
        if final is None:
            omitted_counts[outcome] += 1
            continue
        media = _describe_media(store, clip, name_index)
        labels_by_clip[clip] = LabelSet(final.segments, media, final.status, final.annotator, final.note)
    return labels_by_clip, omitted_counts


def collect_reviews(store: Store, keeps_status: bool = True) -> tuple[list[LabelSet], Counter[str]]:
    """Return a label set for each review, draft and decision on the project's clips.

    A decision's annotator is "NAME (decision)". Unless the target format `keeps_status`, drafts and unsure reviews
    would read as definite labels, so they are omitted. The second value counts the omitted ones by status.
    """
    name_index = ClipNameIndex(store)
    label_sets, omitted_counts = [], Counter[str]()
    for clip in name_index.clips:
        media = _describe_media(store, clip, name_index)
        for author, edit in store.edits.read_all(clip.id).items():
            if not keeps_status and edit.status in ("not_reviewed", "unsure"):
                omitted_counts[edit.status] += 1
                continue
            annotator = f"{edit.deciding_lead} {DECISION}" if author == DECISION else author
            segments = sorted(edit.segments or [], key=lambda segment: segment.start)
            label_sets.append(LabelSet(segments, media, edit.status, annotator, edit.note))
    return label_sets, omitted_counts


def _describe_media(store: Store, clip: Clip, name_index: ClipNameIndex) -> Media:
    """Return the hash, duration and tracks of `clip` under its unique name in `name_index`."""
    return replace(store.get_media(clip) or Media("", clip.sha256, 0), name=name_index.get_unique_name(clip))


def prepare_imported_segments(store: Store, clip: Clip, labels: LabelSet, author: str) -> list[Segment]:
    """Return the segments of `labels` for `clip`, each with a unique id and, unless it is a proposal, an author.

    `author` is used where the file names none. Raises InputError if a segment lies outside the clip or its tracks.
    """
    media = store.get_media(clip)
    source_name = labels.name or "the file"
    is_reviewed = labels.status in ("has_fakes", "no_fake")
    segments, used_ids = [], {""}
    for segment in labels.segments:
        if media and media.duration and segment.end > media.duration + END_TOLERANCE_SECONDS:
            raise InputError(
                f"A segment of {source_name} ends at {segment.end:g} s, and the clip at "
                f"{media.duration:g} s. Are these the labels of another clip?"
            )
        segment_id = uuid4().hex[:_SEGMENT_ID_LENGTH] if segment.id in used_ids else segment.id
        used_ids.add(segment_id)
        is_proposal = segment.origin == "model" and not is_reviewed
        segment_author = segment.author or ("" if is_proposal else author)
        track = _fit_track(segment, media, source_name) if media else segment.track
        segments.append(replace(segment, id=segment_id, author=segment_author, track=track))
    return segments


def _fit_track(segment: Segment, media: Media, source_name: str) -> Track:
    """Return the segment's track, with "both" narrowed to that of `media`; raise InputError if `media` lacks it."""
    if media.has_audio == media.has_video:
        return segment.track
    only_track: Track = "audio" if media.has_audio else "visual"
    if segment.track not in (only_track, "both"):
        missing = "video" if media.has_audio else "audio"
        raise InputError(
            f"The segment of {source_name} at {segment.start:g} s is on the {missing} track, and the clip has no "
            f"{missing}. Correct its track, or check that these are this clip's labels."
        )
    return only_track


def is_likely_mistyped(store: Store, name: str) -> bool:
    """Return whether `name` is probably a mistake as the author of an import.

    It is if no user or reviewer has it, and the project either has users or has a similar name with the same digits.
    """
    known_names = list_annotator_names(store)
    if name in known_names:
        return False
    digits = re.findall(r"\d", name)
    comparable_names = [known.casefold() for known in known_names if re.findall(r"\d", known) == digits]
    similar_names = get_close_matches(name.casefold(), comparable_names, cutoff=_MIN_TYPO_SIMILARITY)
    return bool(store.users.list_all() or similar_names)


def list_annotator_names(store: Store) -> list[str]:
    """Return, sorted, the names that can work in the project or have work in it."""
    team = Team(store)
    return sorted(team.get_active_names() | team.count_clips_by_reviewer().keys())


@dataclass
class ImportCounts:
    clips: int = 0  # whose labels were imported
    kept: int = 0  # clips whose existing work by the author was kept instead
    unknown: int = 0  # label sets whose clip is not in the project
    unreviewed: int = 0  # of `clips`, those that have no status
    untimed: int = 0  # clips that were left unchanged, as the file calls them fake and gives no segment


def import_labels(
    store: Store, label_sets: Sequence[LabelSet], author: str, reviewed: bool = False, overwrite: bool = False
) -> ImportCounts:
    """Save `label_sets` as the work of `author`: all of them or, if one raises InputError, none.

    Labels without a status become a draft, unless `reviewed` says that they are complete. Existing work is replaced
    only with `overwrite`, or if it is a draft that equals the labels, as after an import without `reviewed`.
    From a file with several annotators' labels for one clip, only those of `author` are taken.
    """
    team, name_index = Team(store), ClipNameIndex(store)
    if len({labels.name for labels in label_sets}) < len(label_sets):
        label_sets = [labels for labels in label_sets if labels.annotator == author] or label_sets
    counts, seen_clips = ImportCounts(), set()
    with store.transaction():
        for labels in label_sets:
            clip = name_index.find_clip(labels)
            if clip is None:
                counts.unknown += 1
                continue
            if clip in seen_clips:
                raise InputError(
                    f"The file has several sets of labels for {clip.name}. Import one annotator's at a time, "
                    "as the work of the name that the file gives them."
                )
            seen_clips.add(clip)
            if labels.is_untimed_fake:  # an empty draft would hide the proposals, and then be finished as "no_fake"
                counts.untimed += 1
                continue
            if reviewed and not labels.status:
                labels = replace(labels, status="has_fakes" if labels.segments else "no_fake")
            segments = prepare_imported_segments(store, clip, labels, author)
            current = store.edits.read(clip.id, author)
            if current.revision and not overwrite and not _is_draft_of(current, segments, labels.note):
                counts.kept += 1
                continue
            status = cast(Status, labels.status if is_status_consistent(labels.status, segments) else "not_reviewed")
            team.save_review(clip.id, author, current.revision, segments, status, labels.note)
            counts.clips += 1
            counts.unreviewed += status == "not_reviewed"
    return counts


def _is_draft_of(edit: Edit, segments: list[Segment], note: str) -> bool:
    """Return whether `edit` has no status and holds exactly these `segments` and this `note`, ids and authors aside."""

    def strip_identity(segments: list[Segment]) -> list[Segment]:
        return [replace(segment, id="", author="") for segment in segments]

    has_same_segments = strip_identity(edit.segments or []) == strip_identity(segments)
    return edit.status == "not_reviewed" and edit.note == note and has_same_segments
