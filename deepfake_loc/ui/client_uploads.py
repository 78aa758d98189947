"""The files that `gradio_client` uploads. Each is a clip of its own that exists only until its call has ended."""

import threading
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fastapi import HTTPException

from deepfake_loc.store import Clip
from deepfake_loc.store.attachments import Attachments
from deepfake_loc.ui.dependencies import AppServices
from deepfake_loc.ui.routes.public import LIMITS, apply_limits, check_capacity

UNUSED_TIMEOUT_SECONDS = 600  # until an upload that no call has claimed is deleted

# With a unique suffix, this owner keeps an upload apart from any clip with the same content on the visitor's pages.
_OWNER_PREFIX = "client-upload:"
_MAX_FILES_PER_CALL = 2


@dataclass
class _Upload:
    clip: Clip
    owner: str  # the visitor's
    is_claimed: bool = False


class ClientUploads:
    """Tracks the uploads of one running app. All methods block, and are thread-safe."""

    def __init__(self, services: AppServices) -> None:
        self._services = services
        self._uploads: dict[str, _Upload] = {}  # by clip id
        self._lock = threading.RLock()

    def check_upload_capacity(self, owner: str) -> None:
        """In public mode, raise 429 if `owner` may not upload another file now."""
        check_capacity(self._services, owner)
        with self._lock:
            upload_count = sum(upload.owner == owner for upload in self._uploads.values())
        if self._services.is_public and upload_count >= _MAX_FILES_PER_CALL * LIMITS.queued_each:
            raise HTTPException(429, f"You have {upload_count} uploaded files waiting. Try again in a few minutes.")

    def add_upload(self, owner: str, path: Path, name: str, sha256: str) -> str:
        """Move the file at `path` into the project as `name`, and return the reference by which `owner` can use it."""
        with self._lock:
            self.check_upload_capacity(owner)
            clip = self._services.store.add_clip(_OWNER_PREFIX + uuid.uuid4().hex, path, name, True, sha256)
            self._uploads[clip.id] = _Upload(clip, owner)
        apply_limits(self._services, clip, is_new=True)
        return clip.id

    def claim_uploads(self, owner: str, references: Sequence[object]) -> list[Clip]:
        """Return the clip of each of `references`, which the caller must pass to `delete_uploads` afterwards.

        Raises 404, and deletes the valid ones, if any is not an unclaimed upload of `owner`.
        """
        with self._lock:
            clips = []
            for reference in references:
                upload = self._uploads.get(str(reference))
                if upload and upload.owner == owner and not upload.is_claimed:
                    upload.is_claimed = True
                    clips.append(upload.clip)
        if len(clips) < len(references):
            self.delete_uploads(clips)
            raise HTTPException(
                404, "Pass each file as handle_file(path) of a local file. URLs and paths on the server are not opened."
            )
        return clips

    def submit_job(self, owner: str, clip: Clip, original: Clip | None = None) -> str:
        """Queue the analysis of the claimed `clip`, or its comparison with `original`, and return the job's kind.

        In public mode, raises 429 if the queue is full or `owner` has too many jobs here and on the pages together.
        """
        services, kind = self._services, "compare" if original else "analysis"
        with self._lock:
            check_capacity(services, owner, clip)
            if services.is_public:
                uploaded_clips = [upload.clip for upload in self._uploads.values() if upload.owner == owner]
                own_clips = uploaded_clips + services.store.list_clips(owner)
                if sum(services.store.queue.has_active_job(own.id) for own in own_clips) >= LIMITS.queued_each:
                    raise HTTPException(429, f"You have {LIMITS.queued_each} clips in the queue. Wait for one.")
            if original:
                Attachments(clip).add_reference(original.media_path, original.name)
            services.jobs.submit_job(clip, kind)
        return kind

    def delete_uploads(self, clips: Sequence[Clip]) -> None:
        """Stop the jobs of `clips`, and delete them with everything derived from them."""
        for clip in clips:
            self._services.jobs.delete_clip(clip)
            with self._lock:
                self._uploads.pop(clip.id, None)

    def delete_unused_uploads(self) -> None:
        """Delete the uploads that no call has claimed within `UNUSED_TIMEOUT_SECONDS`."""
        cutoff_time = time.time() - UNUSED_TIMEOUT_SECONDS
        with self._lock:
            unclaimed_clips = [upload.clip for upload in self._uploads.values() if not upload.is_claimed]
            self.delete_uploads([clip for clip in unclaimed_clips if clip.added < cutoff_time])

    def delete_all_uploads(self) -> None:
        """Delete every upload in the project, including those that a killed app left behind."""
        all_clips = self._services.store.list_all_clips()
        self.delete_uploads([clip for clip in all_clips if clip.owner.startswith(_OWNER_PREFIX)])
