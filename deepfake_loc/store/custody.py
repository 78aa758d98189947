"""The user's record of where a clip came from and who checked it, which its report and evidence bundle quote."""

from dataclasses import asdict, dataclass

from deepfake_loc.store.database import StaleRevisionError
from deepfake_loc.store.filesystem import read_json, write_json
from deepfake_loc.store.project import Clip, Store

_FILE_NAME = "custody.json"  # in the clip's directory


@dataclass(frozen=True)
class Custody:
    source: str = ""
    received: str = ""  # an ISO 8601 date
    checker: str = ""


def read_custody(clip: Clip) -> tuple[int, Custody]:
    """Return the revision of the clip's record, which is 0 before the first save, and the record."""
    fields = read_json(clip.directory / _FILE_NAME) or {"revision": 0}
    return fields.pop("revision"), Custody(**fields)


def save_custody(store: Store, clip: Clip, custody: Custody, revision: int | None) -> int:
    """Save `custody`, which is based on `revision`, under the write lock of `store`, and return the new revision.

    Raises StaleRevisionError if another record has been saved since. A `revision` of None overwrites any record.
    """
    with store.transaction():
        current_revision, current = read_custody(clip)
        if custody == current:
            return current_revision
        if revision not in (None, current_revision):
            raise StaleRevisionError
        write_json(clip.directory / _FILE_NAME, {"revision": current_revision + 1, **asdict(custody)})
    return current_revision + 1
