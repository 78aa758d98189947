"""The Check page's files in a clip's directory: notes, transcript, report, and the original to compare with."""

import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from deepfake_loc.store.database import StaleRevisionError
from deepfake_loc.store.filesystem import read_json, remove_when_unused, retry_while_in_use, write_json
from deepfake_loc.store.project import Clip, Store


@dataclass(frozen=True)
class Notes:
    revision: int = 0
    text: str = ""


@dataclass(frozen=True)
class Reference:
    """The recording that a clip is compared with, which the pages call its original."""

    clip: Clip  # not a row of the database; its `sha256` is empty

    @property
    def comparison_path(self) -> Path:
        return self.clip.directory / "comparison.json"

    def get_playable_path(self) -> Path | None:
        """Return the file that a browser can play, or None until it is complete."""
        file_name = read_json(self.clip.directory / "playable.json")
        return self.clip.directory / file_name if file_name else None

    def set_playable_path(self, path: Path) -> None:
        write_json(self.clip.directory / "playable.json", path.name)


class Attachments:
    """The files that a user adds to `clip` or requests for it. Deleting the clip deletes them."""

    def __init__(self, clip: Clip) -> None:
        self._clip = clip
        self.transcript_path = clip.directory / "transcript.json"
        self.report_directory = clip.directory / "report"
        self.report_archive_path = clip.directory / "report.zip"
        self._notes_path = clip.directory / "notes.json"
        self._reference_directory = clip.directory / "original"
        self._replacement_directory = clip.directory / "original-replacement"

    def read_notes(self) -> Notes:
        """Return the notes. Release 0.3.0 stored the bare text, which counts as revision 1."""
        document = read_json(self._notes_path)
        return Notes(1, document) if isinstance(document, str) else Notes(**document or {})

    def save_notes(self, store: Store, text: str, revision: int | None) -> int:
        """Save `text`, which is based on `revision`, under the write lock of `store`, and return the new revision.

        Raises StaleRevisionError if other text has been saved since. A `revision` of None overwrites any text.
        """
        with store.transaction():
            current = self.read_notes()
            if text == current.text:
                return current.revision
            if revision not in (None, current.revision):
                raise StaleRevisionError
            write_json(self._notes_path, asdict(Notes(current.revision + 1, text)))
        return current.revision + 1

    def get_reference(self) -> Reference | None:
        return self._read_reference(self._reference_directory)

    def get_replacement(self) -> Reference | None:
        """Return the uploaded file that will replace the reference once it has been compared, or None."""
        return self._read_reference(self._replacement_directory)

    def read_comparison(self) -> dict[str, Any] | None:
        """Return the comparison with the reference, as `Comparison.to_dict` gives it, or None if there is none."""
        reference = self.get_reference()
        return read_json(reference.comparison_path) if reference else None

    def add_reference(self, upload_path: Path, name: str) -> None:
        """Move the file at `upload_path` in as the reference, or as its replacement if one has been compared."""
        self.discard_replacement()
        current = self.get_reference()
        if current and current.comparison_path.exists():
            directory = self._replacement_directory
        else:
            self.remove_reference()
            directory = self._reference_directory
        directory.mkdir()
        size = upload_path.stat().st_size
        shutil.move(upload_path, self._describe_reference(directory, name, size).clip.media_path)
        write_json(directory / "about.json", {"name": name, "size": size})

    @retry_while_in_use
    def promote_replacement(self) -> None:
        """Make the replacement the reference. The earlier reference goes, with the report that holds its excerpts."""
        self.remove_report()
        remove_when_unused(self._reference_directory)
        self._replacement_directory.rename(self._reference_directory)

    def discard_replacement(self) -> None:
        remove_when_unused(self._replacement_directory)

    def remove_reference(self) -> None:
        """Remove the reference, any replacement, and the report, which holds excerpts of the reference."""
        self.remove_report()
        self.discard_replacement()
        remove_when_unused(self._reference_directory)

    def remove_report(self) -> None:
        remove_when_unused(self.report_archive_path)
        remove_when_unused(self.report_directory)

    def _read_reference(self, directory: Path) -> Reference | None:
        description = read_json(directory / "about.json")
        return description and self._describe_reference(directory, description["name"], description["size"])

    def _describe_reference(self, directory: Path, name: str, size: int) -> Reference:
        """Return the Reference for a file called `name`, of `size` bytes, that is stored in `directory`."""
        return Reference(
            replace(self._clip, id=f"{self._clip.id}-original", sha256="", name=name, size=size, directory=directory)
        )
