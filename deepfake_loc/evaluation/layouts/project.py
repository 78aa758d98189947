"""An annotation project's directory."""

from pathlib import Path

from deepfake_loc.annotation.exchange import collect_final_labels
from deepfake_loc.evaluation.clips import Dataset, LabelledClip
from deepfake_loc.store import Store
from deepfake_loc.store.project import DATABASE_FILE_NAME


def find_label_sources(directory: Path) -> list[Path]:
    """Return the project database in `directory` as a list, which is empty if there is none."""
    return list(directory.glob(DATABASE_FILE_NAME))


def read_database(database_path: Path) -> Dataset:
    """Read the clips whose labels are final. All other clips of the project count as unlabelled."""
    final_labels, excluded_counts = collect_final_labels(Store(database_path.parent))
    clips = [
        LabelledClip(
            clip.media_path, labels.name, labels.segments, duration=labels.duration or None, sha256=clip.sha256
        )
        for clip, labels in final_labels.items()
    ]
    return Dataset(clips, unlabelled_count=excluded_counts.total())
