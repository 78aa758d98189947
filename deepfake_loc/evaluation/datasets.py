"""Read a labelled data set in any supported layout."""

from collections import Counter
from pathlib import Path

from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.clips import Dataset, LabelledClip, has_media
from deepfake_loc.evaluation.layouts import entries, had, partialspoof, plain, project
from deepfake_loc.labels import LabelMap, metadata
from deepfake_loc.labels.reading import error_location, pause_garbage_collection, read_json
from deepfake_loc.labels.vocabulary import LabelClassifier

__all__ = ["Dataset", "LabelledClip", "has_media", "read_dataset"]

_LAYOUTS = (project, entries, partialspoof, had, plain)  # in order of precedence


def read_dataset(path: str | Path, *, need_media: bool = True, label_map: LabelMap | None = None) -> Dataset:
    """Read the clips that the directory or label file at `path` lists.

    If `need_media` is true, clips without a media file are left out and counted in `Dataset.missing_media_count`.
    `label_map` is as for `read_labels`, and one `UnknownLabelsError` lists the unknown labels of all files.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    classifier = LabelClassifier(label_map)
    sources = _find_label_sources(path) if path.is_dir() else [path]
    parts = [_read_source(source, classifier, path.is_dir()) for source in sources]
    parts = parts or [plain.read_sidecars(path, classifier)]
    with error_location(path.name or str(path)):
        classifier.raise_for_unknown_labels()

    clips = [clip for part in parts for clip in part.clips]
    if not clips:
        raise InputError(f"{path} holds no labelled clips in any of the layouts that docs/evaluate.md lists.")
    (_, name), count = Counter((clip.split, clip.name) for clip in clips).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path.name} has {count} sets of labels for {name}. Keep one for each clip.")

    skipped = {name: reason for part in parts for name, reason in part.skipped.items()}
    unused_sources = [source for source in plain.find_label_files(path) if source not in sources]
    skipped |= {source.name: f"the labels were read from {sources[0].name}" for source in unused_sources}
    available_clips = [clip for clip in clips if not need_media or has_media(clip)]
    return Dataset(
        available_clips,
        missing_media_count=len(clips) - len(available_clips),
        unlabelled_count=sum(part.unlabelled_count for part in parts),
        has_labels=parts[0].has_labels,
        skipped=skipped,
    )


def _find_label_sources(directory: Path) -> list[Path]:
    """Return the label files of the first layout that `directory` matches, or an empty list."""
    return next(filter(None, (layout.find_label_sources(directory) for layout in _LAYOUTS)), [])


@pause_garbage_collection()
def _read_source(source: Path, classifier: LabelClassifier, report_unlisted: bool) -> Dataset:
    """Read one label file, or a directory of `.vad` files, with the reader that its name and content select.

    If `report_unlisted` is true, clips beside a plain label file that it does not list are reported as skipped.
    """
    suffix = source.suffix.lower()
    with error_location(source.name):
        if source.name == project.DATABASE_FILE_NAME:
            return project.read_database(source)
        if suffix == ".npy" or source.is_dir():
            return Dataset(partialspoof.read_clips(source))
        if source.name.lower().endswith("_files.txt"):
            return Dataset(entries.read_test_list(source), has_labels=False)
        if suffix == ".txt" and had.is_label_file(source):
            return Dataset(had.read_clips(source))
        if suffix == ".json":
            document = read_json(source)
            if isinstance(document, list) and document and metadata.is_entry(document[0]):
                return Dataset(entries.parse_clips(document, source.parent))
    return plain.read_label_file(source, classifier, report_unlisted)
