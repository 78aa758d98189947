"""The annotation project: its settings, who reviews which clip, and the outcome of each clip's reviews."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

from deepfake_loc.annotation.agreement import AgreementCounts
from deepfake_loc.errors import InputError
from deepfake_loc.store import DECISION, PROJECT_OWNER, Edit, StaleRevisionError, Store
from deepfake_loc.store.edits import Status, is_status_consistent
from deepfake_loc.timeline import Segment

Outcome = Literal["not_reviewed", "waiting", "disputed", "unsure", "final"]

_DEFAULT_SETTINGS = {"revision": 0, "blind": False, "iou": 0.5, "threshold": None, "annotator": "annotator"}
_GUIDELINES_SCOPE = "(guidelines)"  # in place of a person's name, so that the text has a revision of its own


@dataclass(frozen=True)
class FinalLabels:
    segments: list[Segment]  # in time order
    status: Status
    note: str
    annotator: str  # the lead who decided, or the reviewers who agree, separated by commas


class Team:
    """The reviews of the clips in `store` that PROJECT_OWNER owns. Every change also updates the stored outcomes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._execute = store.database.execute

    def get_settings(self, name: str = "") -> dict[str, Any]:
        """Return the settings of the annotator `name`, or of the project if `name` is empty, with defaults."""
        rows = self._execute("SELECT key, value FROM settings WHERE person = ?", name)
        return _DEFAULT_SETTINGS | {key: json.loads(value) for key, value in rows}

    def update_settings(self, name: str = "", revision: int | None = None, **changes: Any) -> int:
        """Apply `changes` to the settings of the annotator `name`, or of the project, and return their revision.

        Raises StaleRevisionError if a `revision` is given and is not the current one, unless nothing would change.
        """
        with self._store.transaction():
            current = self.get_settings(name)
            if changes.items() <= current.items():
                return current["revision"]
            if revision not in (None, current["revision"]):
                raise StaleRevisionError
            new_revision = current["revision"] + 1
            for key, value in (changes | {"revision": new_revision}).items():
                self._execute(
                    "REPLACE INTO settings (person, key, value) VALUES (?, ?, ?)", name, key, json.dumps(value)
                )
            if "iou" in changes:
                for clip_id in self._find_clips_with_several_reviews():
                    self._update_outcome(clip_id)
        return new_revision

    def get_guidelines(self) -> tuple[str, int]:
        """Return the text of the project's annotation guidelines, and its revision."""
        settings = self.get_settings(_GUIDELINES_SCOPE)
        return settings.get("text", ""), settings["revision"]

    def save_guidelines(self, text: str, revision: int) -> int:
        """Save `text` as the guidelines, based on `revision`, as `update_settings` does."""
        return self.update_settings(_GUIDELINES_SCOPE, revision, text=text)

    def get_assignees(self, clip_id: str) -> set[str]:
        return {name for (name,) in self._execute("SELECT annotator FROM assignments WHERE clip = ?", clip_id)}

    def assign_clips(self, clip_ids: Sequence[str], names: Sequence[str], overlap: int = 1) -> None:
        """Assign each clip to `overlap` of the annotators in `names`, balancing their loads.

        An annotator who already has the clip, or has reviewed it, is chosen first.
        """
        loads = dict.fromkeys(names, 0)
        if not 1 <= overlap <= len(loads):
            raise InputError(f"Choose at least as many annotators as each clip is to have reviews ({overlap}).")
        with self._store.transaction():
            for index, clip_id in enumerate(self._filter_project_clips(clip_ids)):
                involved = self.get_assignees(clip_id) | self._store.edits.read_reviews(clip_id).keys()
                # Partners rotate, so that every pair has clips in common on which agreement is measured.
                least_loaded, *partners = sorted(loads, key=loads.__getitem__)
                shift = index // len(loads) % max(1, len(partners))
                candidates = [least_loaded, *partners[shift:], *partners[:shift]]
                candidates.sort(key=lambda name: (name not in involved, loads[name] // 2))
                for name in candidates[:overlap]:
                    loads[name] += 1
                    self._execute("INSERT OR IGNORE INTO assignments (clip, annotator) VALUES (?, ?)", clip_id, name)
                self._update_outcome(clip_id)

    def unassign(self, clip_ids: Sequence[str], names: Sequence[str]) -> None:
        """Take the clips back from the annotators in `names`. Their finished reviews still count."""
        with self._store.transaction():
            for clip_id in self._filter_project_clips(clip_ids):
                for name in names:
                    self._execute("DELETE FROM assignments WHERE clip = ? AND annotator = ?", clip_id, name)
                self._update_outcome(clip_id)

    def remove_user(self, name: str) -> None:
        """Delete the user `name` and their assignments, so that no clip waits for them. Their reviews stay."""
        with self._store.transaction():
            self._store.users.remove(name)
            rows = self._execute("SELECT clip FROM assignments WHERE annotator = ?", name)
            self.unassign([clip_id for (clip_id,) in rows], [name])

    def count_clips_by_reviewer(self) -> dict[str, int]:
        """Return, for each name that has saved work on the project's clips, the number of those clips."""
        rows = self._execute(
            "SELECT author, COUNT(*) AS clip_count FROM edits JOIN clips ON clip = id "
            "WHERE owner = ? AND author != ? GROUP BY author",
            *(PROJECT_OWNER, DECISION),
        )
        return {row["author"]: row["clip_count"] for row in rows}

    def get_active_names(self) -> set[str]:
        """Return the names that can work in the app: the users or, if there are none, this machine's annotator."""
        return {user.name for user in self._store.users.list_all()} or {self.get_settings()["annotator"]}

    def remove_reviewer(self, name: str) -> int:
        """Delete all work under `name`, as after an import under a mistyped name, and return the clip count."""
        with self._store.transaction():
            if name in self.get_active_names():
                raise InputError(f"{name} works in this project, so their reviews cannot be removed.")
            if name not in self.count_clips_by_reviewer():
                raise InputError(f"There is no reviewer named {name}.")
            rows = self._execute(
                "DELETE FROM edits WHERE author = ? AND clip IN (SELECT id FROM clips WHERE owner = ?) RETURNING clip",
                *(name, PROJECT_OWNER),
            )
            for (clip_id,) in rows:
                self._update_outcome(clip_id)
        return len(rows)

    def save_review(
        self,
        clip_id: str,
        author: str,
        revision: int,
        segments: list[Segment],
        status: Status,
        note: str,
        saved_by: str = "",
    ) -> int:
        """Save a review as `EditStore.save` does, update the clip's outcome, and return the new revision."""
        if not is_status_consistent(status, segments):
            raise InputError("A clip that has fakes needs a segment, and one with no fake can have none.")
        with self._store.transaction():
            new_revision = self._store.edits.save(clip_id, author, revision, segments, status, note, saved_by)
            self._update_outcome(clip_id)
        return new_revision

    def compute_outcome(self, clip_id: str) -> tuple[Outcome, dict[str, Edit]]:
        """Return the clip's outcome and the reviews that it rests on, by author: a decision alone, if there is one."""
        reviews = self._store.edits.read_reviews(clip_id)
        if DECISION in reviews:
            reviews = {DECISION: reviews[DECISION]}
        elif not reviews:
            return "not_reviewed", reviews
        elif self.get_assignees(clip_id) - reviews.keys():
            return "waiting", reviews
        statuses = {review.status for review in reviews.values()}
        if statuses == {"unsure"}:
            return "unsure", reviews
        min_iou = self.get_settings()["iou"]
        segment_pairs = combinations((review.segments or [] for review in reviews.values()), 2)
        f1_scores = (AgreementCounts(min_iou).add_clip(*pair).f1 for pair in segment_pairs)
        is_agreed = len(statuses) == 1 and all(f1 in (1, None) for f1 in f1_scores)
        return "final" if is_agreed else "disputed", reviews

    def resolve_labels(self, clip_id: str) -> tuple[Outcome, FinalLabels | None]:
        """Return the clip's outcome and, if that is "final", its labels: the decision, or the first review by name."""
        outcome, reviews = self.compute_outcome(clip_id)
        if outcome != "final":
            return outcome, None
        review = next(iter(reviews.values()))
        annotator = review.deciding_lead if DECISION in reviews else ", ".join(reviews)
        segments = sorted(review.segments or [], key=lambda segment: segment.start)
        return outcome, FinalLabels(segments, review.status, review.note, annotator)

    def list_queue(self) -> list[dict[str, Any]]:
        """Return one row for each of the project's clips, oldest first.

        Beside the clip's columns, a row has `job` (the state of its analysis), `assigned` (names), `reviews` (the
        status of each name that has the clip or has reviewed it), `decided` (whether a lead has decided), `authors`
        (the names with saved work, drafts included) and `save_count` (as `EditStore.count_saves` gives it).
        """
        statuses_by_clip: dict[str, dict[str, str]] = defaultdict(dict)
        assignees_by_clip: dict[str, list[str]] = defaultdict(list)
        for clip_id, name in self._execute("SELECT clip, annotator FROM assignments"):
            statuses_by_clip[clip_id][name] = "not_reviewed"
            assignees_by_clip[clip_id].append(name)
        revisions_by_clip: dict[str, dict[str, int]] = defaultdict(dict)
        for clip_id, name, status, revision in self._execute("SELECT clip, author, status, revision FROM edits"):
            revisions_by_clip[clip_id][name] = revision
            if status != "not_reviewed":
                statuses_by_clip[clip_id][name] = status
        clip_rows = self._execute(
            "SELECT id, name, duration, score, uncertainty, outcome, final, jobs.state AS job FROM clips "
            "LEFT JOIN jobs ON jobs.clip = id AND kind = 'analysis' WHERE owner = ? ORDER BY added",
            PROJECT_OWNER,
        )
        rows: list[dict[str, Any]] = []
        for row in clip_rows:
            statuses = statuses_by_clip[row["id"]]
            is_decided = statuses.pop(DECISION, None) is not None
            revisions = revisions_by_clip[row["id"]]
            work = {"authors": sorted(revisions), "save_count": sum(revisions.values())}
            rows.append(dict(row, reviews=statuses, assigned=assignees_by_clip[row["id"]], decided=is_decided, **work))
        return rows

    def compute_agreement(self) -> dict[tuple[str, str], AgreementCounts]:
        """Return the agreement of each pair of annotators, over the clips that both reviewed with neither unsure."""
        min_iou = self.get_settings()["iou"]
        counts_by_pair: dict[tuple[str, str], AgreementCounts] = defaultdict(lambda: AgreementCounts(min_iou))
        for clip_id, track_seconds in self._find_clips_with_several_reviews().items():
            segments_by_name = {
                name: review.segments or []
                for name, review in self._store.edits.read_reviews(clip_id).items()
                if name != DECISION and review.status != "unsure"
            }
            for first, second in combinations(segments_by_name, 2):
                counts_by_pair[first, second].add_clip(segments_by_name[first], segments_by_name[second], track_seconds)
        return dict(sorted(counts_by_pair.items()))

    def refresh_outcomes(self, clip_ids: Sequence[str] = ()) -> None:
        """Recompute the stored outcome of `clip_ids` and of all waiting clips, after a recovery or a migration."""
        with self._store.transaction():
            waiting_ids = [clip_id for (clip_id,) in self._execute("SELECT id FROM clips WHERE outcome = 'waiting'")]
            for clip_id in self._filter_project_clips([*clip_ids, *waiting_ids]):
                self._update_outcome(clip_id)

    def _find_clips_with_several_reviews(self) -> dict[str, float]:
        """Return the ids of those clips, each with its duration in seconds times its track count."""
        rows = self._execute(
            "SELECT id, COALESCE(duration * tracks, 0) AS track_seconds FROM clips JOIN edits ON clip = id "
            "WHERE status != 'not_reviewed' GROUP BY id HAVING COUNT(*) > 1"
        )
        return {row["id"]: row["track_seconds"] for row in rows}

    def _filter_project_clips(self, clip_ids: Sequence[str]) -> list[str]:
        """Return those of `clip_ids` that PROJECT_OWNER owns, in their order and without duplicates."""
        project_ids = {clip_id for (clip_id,) in self._execute("SELECT id FROM clips WHERE owner = ?", PROJECT_OWNER)}
        return [clip_id for clip_id in dict.fromkeys(clip_ids) if clip_id in project_ids]

    def _update_outcome(self, clip_id: str) -> None:
        """Store the outcome in the clip's row, so that listing the queue compares no segments."""
        outcome, final_labels = self.resolve_labels(clip_id)
        final_status = final_labels.status if final_labels else None
        self._execute("UPDATE clips SET outcome = ?, final = ? WHERE id = ?", outcome, final_status, clip_id)
        self._store.manifests.write_after_commit(clip_id)
