"""Read and write label files in any supported format, for one clip or many."""

import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from deepfake_loc.errors import InputError
from deepfake_loc.files import replace_invalid_unicode, write_atomically
from deepfake_loc.labels import audacity, elan, elan_text, label_studio, metadata, native, rttm, table, textgrid, vad
from deepfake_loc.labels.label_set import LabelSet
from deepfake_loc.labels.reading import (
    MAX_BYTES,
    check_estimated_label_count,
    collect_label_sets,
    error_location,
    limit_count,
    read_json,
    read_text,
)
from deepfake_loc.labels.vocabulary import LabelClassifier, LabelMap, collect_unknown_labels
from deepfake_loc.timeline import Media


@dataclass(frozen=True)
class Format:
    """A label format that can be written."""

    title: str
    suffix: str
    serialize: Callable[[list[LabelSet]], str]
    supports_multiple_clips: bool = True  # if false, several clips need a .zip
    keeps_status: bool = True  # if false, a clip without segments reads as genuine

    @property
    def keeps_annotators(self) -> bool:
        """Whether one file can hold several annotators' labels of a clip, each with its status."""
        return self.supports_multiple_clips and self.keeps_status


FORMATS = {
    "json": Format("JSON", ".json", native.serialize),
    "csv": Format("CSV", ".csv", table.serialize),
    "audacity": Format("Audacity", ".txt", audacity.serialize, supports_multiple_clips=False, keeps_status=False),
    "textgrid": Format(
        "Praat TextGrid", ".TextGrid", textgrid.serialize, supports_multiple_clips=False, keeps_status=False
    ),
    "eaf": Format("ELAN", ".eaf", elan.serialize, supports_multiple_clips=False),
    "rttm": Format("RTTM", ".rttm", rttm.serialize, keeps_status=False),
    "label-studio": Format("Label Studio", ".json", label_studio.serialize),
    "lav-df": Format("LAV-DF metadata", ".json", metadata.serialize_lav_df, keeps_status=False),
    "av-deepfake1m": Format("AV-Deepfake1M metadata", ".json", metadata.serialize_av_deepfake1m, keeps_status=False),
}


def parse_json(document: object, label_map: LabelMap | None = None) -> list[LabelSet]:
    """Parse a decoded JSON `document` in any of the JSON label formats. `label_map` is as for `read_label_sets`."""
    with collect_unknown_labels(label_map) as classifier:
        return collect_label_sets(_parse_json_document(document, classifier))


def _parse_json_document(document: object, classifier: LabelClassifier) -> Iterable[LabelSet]:
    """Detect the format of a JSON `document` by its keys, and parse it."""
    items = document if isinstance(document, list) else [document]
    if not items or metadata.is_entry(items[0]):
        return metadata.parse_entries(items)
    if label_studio.is_task(items[0]) or any(map(label_studio.is_flat_task, items)):
        return label_studio.parse_tasks(items, classifier)
    if isinstance(document, dict) and document.keys() & {"segments", "clips"}:
        return native.parse_document(document, classifier)
    if isinstance(items[0], dict) and table.has_time_headings(list(items[0])):
        return table.parse_records(items, classifier)
    raise InputError('there are no "segments", Label Studio tasks, or LAV-DF or AV-Deepfake1M entries in it.')


def _read_delimited_file(path: Path, classifier: LabelClassifier) -> Iterable[LabelSet]:
    """Read a .csv, .tsv or .txt file, detecting its format by its first rows."""
    text = read_text(path)
    may_be_label_track = path.suffix.lower() == ".txt"
    if may_be_label_track and audacity.is_label_track(text):
        return audacity.parse_text(text, classifier)
    if table.find_header(text):
        return table.parse_text(text, classifier)
    if elan_text.has_tier_columns(text):
        return elan_text.parse_tier_columns(text, classifier)
    if label_studio.find_csv_header(text):
        return label_studio.parse_csv_export(text, classifier)
    if path.suffix.lower() != ".csv" and elan_text.has_annotation_rows(text):
        return elan_text.parse_annotation_rows(text, classifier)
    return audacity.parse_text(text, classifier) if may_be_label_track else table.parse_text(text, classifier)


READERS_BY_SUFFIX: dict[str, Callable[[Path, LabelClassifier], Iterable[LabelSet]]] = {
    ".json": lambda path, classifier: _parse_json_document(read_json(path), classifier),
    ".csv": _read_delimited_file,
    ".tsv": _read_delimited_file,
    ".txt": _read_delimited_file,
    ".textgrid": textgrid.read_file,
    ".eaf": elan.read_file,
    ".rttm": rttm.read_file,
    ".vad": lambda path, _: vad.read_file(path),
}


def read_labels(path: str | Path, label_map: LabelMap | None = None) -> LabelSet:
    """Read a file that holds the labels of exactly one clip. The arguments are those of `read_label_sets`."""
    return get_only_label_set(read_label_sets(path, label_map), Path(path))


def get_only_label_set(label_sets: list[LabelSet], path: Path) -> LabelSet:
    """Return the single item of `label_sets`, or raise an `InputError` that names `path`."""
    if len(label_sets) != 1:
        raise InputError(f"{path.name} holds {len(label_sets)} sets of labels, and one was expected.")
    return label_sets[0]


def read_label_sets(path: str | Path, label_map: LabelMap | None = None) -> list[LabelSet]:
    """Read a label set for each clip and annotator from a label file, or from a .zip of label files.

    `label_map` maps label texts to "fake", "real" or "ignore". Labels that are neither in it nor built-in words raise
    one `UnknownLabelsError` that lists them all. Any other defect raises `InputError`.
    """
    path = Path(path)
    classifier = LabelClassifier(label_map)
    label_sets = read_with_classifier(path, classifier)
    with error_location(path.name):
        classifier.raise_for_unknown_labels()
    return label_sets


def read_with_classifier(path: Path, classifier: LabelClassifier) -> list[LabelSet]:
    """Read like `read_label_sets`, but leave unknown labels in `classifier`, so that one error can cover many files."""
    with error_location(path.name):
        try:
            _check_size(path.stat().st_size)
            read = _read_archive if path.suffix.lower() == ".zip" else _read_file
            return collect_label_sets(read(path, classifier))
        except OSError as error:
            raise InputError(f"the file cannot be read ({error.strerror}).") from error


def _check_size(size_bytes: int) -> None:
    """Raise `InputError` if `size_bytes` exceeds MAX_BYTES."""
    if size_bytes > MAX_BYTES:
        raise InputError(f"the labels are larger than the limit of {MAX_BYTES // 10**6} MB.")


def _read_file(path: Path, classifier: LabelClassifier) -> list[LabelSet]:
    """Read one label file with the reader for its suffix."""
    if path.suffix.lower() not in READERS_BY_SUFFIX:
        raise InputError(f"the name of a label file ends in {', '.join(READERS_BY_SUFFIX)} or .zip.")
    check_estimated_label_count(path)
    return collect_label_sets(READERS_BY_SUFFIX[path.suffix.lower()](path, classifier))


def _read_archive(path: Path, classifier: LabelClassifier) -> Iterator[LabelSet]:
    """Yield the label sets in a ZIP archive. A member `clip.mp4.txt` that names no clip is about `clip.mp4`."""
    label_set_count = 0
    try:
        with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as temporary_directory:
            members = [member for member in archive.infolist() if _is_label_member(PurePosixPath(member.filename))]
            _check_size(sum(member.file_size for member in members))
            for member in limit_count(members):
                name = PurePosixPath(member.filename)
                extracted_path = Path(temporary_directory, f"labels{name.suffix}")
                extracted_path.write_bytes(_read_member(archive, member))
                with error_location(str(name)):
                    label_sets = _read_file(extracted_path, classifier)
                label_set_count += len(label_sets)
                yield from (with_default_clip_name(label_set, str(name.with_suffix(""))) for label_set in label_sets)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, UnicodeDecodeError) as error:
        raise InputError(f"the archive cannot be opened ({error}).") from error
    if not label_set_count:
        raise InputError("there are no label files in the archive.")


def _is_label_member(name: PurePosixPath) -> bool:
    """Return whether the archive member `name` has a label suffix and is not hidden."""
    return name.suffix.lower() in READERS_BY_SUFFIX and not name.name.startswith(".")


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """Decompress `member` up to its declared size. `zipfile` can bound only stored and deflated data."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError("the archive has an unsupported compression. Create it again with Deflate, the ZIP default.")
    with archive.open(member) as file:
        return file.read(member.file_size + 1)


def with_default_clip_name(labels: LabelSet, name: str) -> LabelSet:
    """Return `labels` with the clip name `name`, unless they already name their clip."""
    if labels.name:
        return labels
    return replace(labels, media=replace(labels.media or Media("", "", 0), name=replace_invalid_unicode(name)))


def write_labels(labels: LabelSet, path: str | Path, format: str | None = None) -> None:
    """Write one clip's labels atomically. `format` is a key of FORMATS; by default the suffix of `path` decides."""
    write_label_sets([labels], path, format)


def write_label_sets(
    label_sets: Iterable[LabelSet], path: str | Path, format: str | None = None, by_annotator: bool = False
) -> None:
    """Write `label_sets` atomically to one file or, if `path` ends in .zip, to one archive member per clip.

    `format` is a key of FORMATS; by default the suffix decides, which for an archive is the one before ".zip".
    With `by_annotator`, an archive has a directory for each annotator, and a single file must name the annotators.
    """
    path, label_sets = Path(path), list(label_sets)
    is_archive = path.suffix.lower() == ".zip"
    with error_location(path.name):
        output_format = select_format(format, path)
        if by_annotator and not (is_archive or output_format.keeps_annotators):
            raise InputError(f"{output_format.title} cannot keep annotators apart. Write to {path.name}.zip instead.")
        _check_representable(output_format, label_sets, path)
        with write_atomically(path) as temporary_path:
            if not is_archive:
                temporary_path.write_bytes(output_format.serialize(label_sets).encode(errors="replace"))
                return
            with zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive:
                for name, label_set in zip(_generate_member_names(label_sets, by_annotator), label_sets, strict=True):
                    content = output_format.serialize([label_set]).encode(errors="replace")
                    archive.writestr(name + output_format.suffix, content)


def _check_representable(output_format: Format, label_sets: list[LabelSet], path: Path) -> None:
    """Raise `InputError` if a file at `path` in `output_format` would merge clips or call an undecided clip genuine.

    An empty Audacity or Praat file for one clip is allowed, as a starting point for annotation.
    """
    is_archive = path.suffix.lower() == ".zip"
    title = output_format.title
    advice = f"Write to {path.name}.zip to get a file for each."
    if not (is_archive or output_format.supports_multiple_clips or len(label_sets) == 1):
        raise InputError(f"{title} holds one clip, and there are {len(label_sets)}. {advice}")
    if output_format.keeps_status:
        return
    if not is_archive and len({label_set.name for label_set in label_sets}) < len(label_sets):
        raise InputError(f"{title} cannot tell apart two sets of labels with one clip name. {advice}")
    for label_set in label_sets:
        if label_set.is_undecided and (is_archive or output_format.supports_multiple_clips):
            status = "fake at unknown times" if label_set.status == "has_fakes" else label_set.status.replace("_", " ")
            raise InputError(f"{label_set.name or 'the clip'} is {status}, and {title} would call it genuine.")


def select_format(name: str | None, path: Path) -> Format:
    """Return `FORMATS[name]` or, if `name` is None, the first format with the suffix of `path`, before any ".zip"."""
    suffix = (Path(path.stem) if path.suffix.lower() == ".zip" else path).suffix
    for format_name, candidate in FORMATS.items():
        if format_name == name or (name is None and candidate.suffix.lower() == suffix.lower()):
            return candidate
    suffixes = ", ".join(dict.fromkeys(candidate.suffix for candidate in FORMATS.values()))
    raise InputError(f"end the name in {suffixes}, or name one of the formats {', '.join(FORMATS)}.")


def _generate_member_names(label_sets: list[LabelSet], by_annotator: bool) -> Iterator[str]:
    """Yield each clip's name as a path that stays inside the archive and is unique regardless of letter case.

    With `by_annotator`, the path starts with a directory that has the annotator's name.
    """
    used_names: set[str] = set()
    for label_set in label_sets:
        full_name = f"{label_set.annotator}/{label_set.name}" if by_annotator else label_set.name
        parts = [part.lstrip(".").replace(":", "_") for part in re.split(r"[/\\]", full_name)]
        name = base_name = "/".join(filter(None, parts)) or "clip"
        copy_number = 1
        while name.casefold() in used_names:
            copy_number += 1
            name = f"{copy_number}/{base_name}"
        used_names.add(name.casefold())
        yield name
