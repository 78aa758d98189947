"""The clips of a project, and the results that jobs have computed for each."""

import json
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from deepfake_loc.files import compute_sha256
from deepfake_loc.store.arrays import ArrayStore
from deepfake_loc.store.database import Database
from deepfake_loc.store.edits import EditStore
from deepfake_loc.store.filesystem import is_file_in_use, remove_path, retry_while_in_use
from deepfake_loc.store.manifest import ManifestWriter
from deepfake_loc.store.queue import JobQueue
from deepfake_loc.store.users import UserStore
from deepfake_loc.timeline import Analysis, Media

DATABASE_FILE_NAME = "project.sqlite"
CLIPS_DIRECTORY_NAME = "clips"
TEMPORARY_DIRECTORY_PREFIX = "deepfake-loc-"
DELETION_MARKER_NAME = ".deleted-by-deepfake-loc"  # in a clip's directory, from the request to delete it onwards
PROJECT_OWNER = "project"  # the owner of the annotation project's clips

_PRIVATE_DIRECTORY_MODE = 0o700
_DEFAULT_THRESHOLD = 0.5  # for a track that has no report


@dataclass(frozen=True)
class Clip:
    """One owner's copy of a media file. Everything derived from it is in its directory or in rows with its `id`."""

    id: str
    owner: str
    sha256: str
    name: str  # as the user gave it; never part of a path
    size: int  # in bytes
    added: float  # Unix time
    directory: Path

    @property
    def media_path(self) -> Path:
        """The unmodified media file. It keeps a plain suffix, by which alone FFmpeg detects headerless formats."""
        suffix = re.search(r"\.[A-Za-z0-9]{1,5}\Z", self.name)
        return self.directory / (self.id + (suffix[0] if suffix else ""))

    @property
    def transcoded_path(self) -> Path:
        """The copy for the browser, which exists only if the original does not play as it is."""
        return self.directory / "playable.mp4"

    @property
    def analysis_path(self) -> Path:
        return self.directory / "analysis.json"

    @property
    def arrays(self) -> ArrayStore:
        return ArrayStore(self.directory / "arrays")


class Store:
    """A project directory, created on first use. It can be pickled for another process, which opens it anew."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self.clips_directory = self.directory / CLIPS_DIRECTORY_NAME
        self.temporary_root = self.directory / "scratch"
        self.directory.mkdir(_PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
        self.database = Database(self.directory / DATABASE_FILE_NAME)
        for subdirectory in (self.clips_directory, self.temporary_root):
            subdirectory.mkdir(_PRIVATE_DIRECTORY_MODE, exist_ok=True)
        self.transaction = self.database.transaction
        self.manifests = ManifestWriter(self.database, self.clips_directory)
        self.edits = EditStore(self.database, self.manifests)
        self.queue = JobQueue(self.database)
        self.users = UserStore(self.database)
        self._directories_to_delete: set[Path] = set()

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Store, (self.directory,)

    @contextmanager
    def create_temporary_directory(self) -> Iterator[Path]:
        """Yield a private, empty directory inside the project, and remove it when the `with` block ends."""
        with TemporaryDirectory(prefix=TEMPORARY_DIRECTORY_PREFIX, dir=self.temporary_root) as directory:
            yield Path(directory)

    def add_clip(self, owner: str, path: Path, name: str | None = None, move: bool = False, sha256: str = "") -> Clip:
        """Copy the file at `path` into the project, or `move` it, and return its clip.

        If `owner` already has a clip with the same content, under any name, that clip is returned. `name` defaults
        to the file's name, and `sha256` is computed unless it is given.
        """
        sha256 = sha256 or compute_sha256(path)
        existing = self.find_clip_by_hash(owner, sha256)
        if existing and existing.media_path.exists():
            return existing
        row = {
            "id": uuid.uuid4().hex,
            "owner": owner,
            "sha256": sha256,
            "name": name or path.name,
            "size": path.stat().st_size,
            "added": time.time(),
        }
        with self.create_temporary_directory() as temporary_directory:
            source_path = path if move else shutil.copyfile(path, temporary_directory / "copy")
            with self.transaction():
                self.database.insert_if_absent("clips", row)
                (clip,) = self._select_clips("owner = ? AND sha256 = ?", owner, sha256)
                if not clip.media_path.exists():
                    clip.directory.mkdir(exist_ok=True)
                    (clip.directory / DELETION_MARKER_NAME).unlink(missing_ok=True)
                    self.manifests.write(clip.id)
                    shutil.move(source_path, clip.media_path)
        return clip

    def get_clip(self, clip_id: str) -> Clip | None:
        """Return the clip with this id, whoever owns it, or None."""
        return next(iter(self._select_clips("id = ?", clip_id)), None)

    def find_clip_by_hash(self, owner: str, sha256: str) -> Clip | None:
        return next(iter(self._select_clips("owner = ? AND sha256 = ?", owner, sha256)), None)

    def list_clips(self, owner: str) -> list[Clip]:
        """Return the clips of `owner`, newest first."""
        return self._select_clips("owner = ? ORDER BY added DESC", owner)

    def list_all_clips(self) -> list[Clip]:
        return self._select_clips("TRUE")

    def delete_clip(self, clip: Clip) -> None:
        """Delete the clip's rows and its directory. The caller must have stopped its jobs.

        A marker file records the request first, so that the next start finishes a deletion that was interrupted.
        """
        with suppress(OSError):  # deleting is how a full disk is freed
            (clip.directory / DELETION_MARKER_NAME).touch()
        try:
            self._delete_rows(clip)
        except OSError:  # on a full disk, the database can be written only once the files are gone
            self.remove_clip_directory(clip.directory)
            self._delete_rows(clip)
        self.remove_clip_directory(clip.directory)

    def remove_clip_directory(self, directory: Path) -> None:
        """Remove a deleted clip's `directory`, its marker last. Files in use are left to `retry_deletions`."""
        self._directories_to_delete.discard(directory)
        try:
            for path in directory.glob("*"):
                if path.name != DELETION_MARKER_NAME:
                    remove_path(path)
            remove_path(directory)
        except OSError as error:
            if not is_file_in_use(error):
                raise
            self._directories_to_delete.add(directory)

    def retry_deletions(self) -> None:
        """Remove the directories of deleted clips whose files were still open, as when a browser was playing one."""
        for directory in list(self._directories_to_delete):
            self.remove_clip_directory(directory)

    def get_results(self, clip: Clip) -> dict[str, Any]:
        """Return the small JSON document that each kind of job has saved for `clip`, by kind."""
        rows = self.database.execute("SELECT kind, document FROM results WHERE clip = ?", clip.id)
        return {kind: json.loads(document) for kind, document in rows}

    def list_clip_ids_with_result(self, owner: str, kind: str) -> set[str]:
        """Return the ids of the clips of `owner` that have a result of this `kind`."""
        query = "SELECT clip FROM results JOIN clips ON clips.id = clip WHERE owner = ? AND kind = ?"
        return {clip_id for (clip_id,) in self.database.execute(query, owner, kind)}

    def save_result(self, clip: Clip, kind: str, document: dict[str, Any]) -> None:
        """Store `document` as the clip's result of this `kind`, and update its duration and track count."""
        document_json = json.dumps(document, allow_nan=False)
        with self.transaction():
            self.database.execute(
                "REPLACE INTO results (clip, kind, document) VALUES (?, ?, ?)", clip.id, kind, document_json
            )
            if kind in ("preview", "analysis") and (media := self.get_media(clip)):
                track_count = media.has_audio + media.has_video
                self.database.execute(
                    "UPDATE clips SET duration = ?, tracks = ? WHERE id = ?", media.duration, track_count, clip.id
                )
            self.manifests.write_after_commit(clip.id)

    def get_media(self, clip: Clip) -> Media | None:
        """Return the clip's duration and tracks from its analysis, or else its preview; None before either."""
        results = self.get_results(clip)
        if analysis := results.get("analysis"):
            return Media(**analysis["media"])
        if preview := results.get("preview"):
            return Media(clip.name, clip.sha256, preview["duration"], preview["has_audio"], preview["has_video"])
        return None

    def load_analysis(self, clip: Clip) -> Analysis | None:
        """Load the clip's complete analysis, or return None if it has none."""
        return Analysis.load(clip.analysis_path) if clip.analysis_path.exists() else None

    @retry_while_in_use
    def save_analysis(self, clip: Clip, analysis: Analysis) -> None:
        """Store `analysis` as a file, as arrays that can be read by range, and as a summary in the database."""
        array_groups = {
            "scores": {track: curve for track, curve in analysis.scores.items() if curve},
            "curves": analysis.curves,
            "maps": analysis.maps,
            "faces": {str(face_id): boxes for face_id, boxes in analysis.faces.items()},
        }
        with clip.arrays.replace_groups(array_groups):
            analysis.save(clip.analysis_path)
        self.save_analysis_summary(clip, analysis)

    def save_analysis_summary(self, clip: Clip, analysis: Analysis) -> None:
        """Store `analysis` without its scores and proposals as the result "analysis", with the queue's sort keys."""
        summary = {key: value for key, value in analysis.to_dict().items() if key not in ("scores", "proposals")}
        score, uncertainty = compute_score_and_uncertainty(analysis)
        with self.transaction():
            self.save_result(clip, "analysis", summary)
            self.database.execute(
                "UPDATE clips SET score = ?, uncertainty = ? WHERE id = ?", score, uncertainty, clip.id
            )

    def _delete_rows(self, clip: Clip) -> None:
        self.database.execute("DELETE FROM clips WHERE id = ?", clip.id)
        self.database.truncate_log()

    def _select_clips(self, condition: str, *parameters: str) -> list[Clip]:
        """Return the clips that match the SQL `condition`, whose placeholders are bound to `parameters`."""
        rows = self.database.execute(
            f"SELECT id, owner, sha256, name, size, added FROM clips WHERE {condition}", *parameters
        )
        return [Clip(**dict(row), directory=self.clips_directory / row["id"]) for row in rows]


def compute_score_and_uncertainty(analysis: Analysis) -> tuple[float | None, float]:
    """Return the best candidate's score (None without candidates) and the clip's uncertainty, from 0 to 1.

    A track's uncertainty is 1 when its best score is at its threshold, and falls linearly to 0 at scores of 0 and 1.
    The clip's is the higher of the two tracks', or 1 if the verdict is inconclusive.
    """
    candidates = [*analysis.segments, *analysis.proposals]
    uncertainties = [float(analysis.verdict == "inconclusive")]
    for track in ("audio", "visual"):
        best_score = max((segment.score or 0 for segment in candidates if segment.track in (track, "both")), default=0)
        threshold = analysis.tracks[track].threshold if track in analysis.tracks else _DEFAULT_THRESHOLD
        if best_score < threshold:
            uncertainties.append(best_score / threshold)
        else:
            uncertainties.append((1 - best_score) / max(1 - threshold, 1e-9))
    return max((segment.score or 0 for segment in candidates), default=None), max(uncertainties)
