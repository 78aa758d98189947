"""A directory of clips with labels in any exchange format: in one file, or in a sidecar file beside each clip."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from deepfake_loc.errors import InputError
from deepfake_loc.evaluation.clips import Dataset, LabelledClip
from deepfake_loc.labels import LabelSet
from deepfake_loc.labels.exchange import READERS_BY_SUFFIX, get_only_label_set, read_with_classifier
from deepfake_loc.labels.reading import error_location, read_json
from deepfake_loc.labels.vocabulary import LabelClassifier
from deepfake_loc.media.container import MEDIA_SUFFIXES, scan_directory

_TIME_DECIMALS = 3  # every label format keeps milliseconds


def find_label_files(directory: Path) -> list[Path]:
    """Return the files in `directory` named `labels.*` with the suffix of a label format."""
    return sorted(path for path in directory.glob("labels.*") if path.suffix.lower() in (*READERS_BY_SUFFIX, ".zip"))


def find_label_sources(directory: Path) -> list[Path]:
    """Return the first of `find_label_files`, as a list."""
    return find_label_files(directory)[:1]


def read_label_file(source: Path, classifier: LabelClassifier, report_unlisted: bool) -> Dataset:
    """Read the clips that the label file `source` lists. If it names no clip, its own stem is the clip's name.

    If `report_unlisted` is true, media files under its directory that it does not list count as unlabelled.
    """
    root = source.parent
    paths_by_stem: dict[str, list[Path]] = defaultdict(list)  # RTTM names clips without their suffix
    for path in sorted(root.iterdir()):
        if path.suffix.lower() in MEDIA_SUFFIXES:
            paths_by_stem[path.stem].append(path)

    clips, skipped, listed_paths = [], {}, set()
    for label_set in read_with_classifier(source, classifier):
        name = label_set.name or source.stem
        path, *other_paths = paths_by_stem.get(name, [root / name])
        if other_paths:
            raise InputError(f"{source.name}: {name} could be {path.name} or {other_paths[0].name}. Add the suffix.")
        listed_paths.add(path)
        if label_set.is_undecided:
            skipped[name] = _describe_undecided(label_set)
        else:
            clips.append(_create_clip(path, name, label_set))
    for path in scan_directory(root).media_files if report_unlisted else ():
        if path not in listed_paths:
            skipped[path.relative_to(root).as_posix()] = f"not listed in {source.name}"
    return Dataset(clips, unlabelled_count=len(skipped), skipped=skipped)


def read_sidecars(directory: Path, classifier: LabelClassifier) -> Dataset:
    """Read the clips under `directory` whose labels are beside them, as `clip.wav.TextGrid` or `clip.TextGrid`.

    A clip without a label file is unlabelled, never genuine. Every file that is not used is in `Dataset.skipped`.
    """
    scan = scan_directory(directory)
    reasons = {entry.path: entry.reason for entry in scan.skipped}
    sidecars_by_clip: dict[Path, list[Path]] = defaultdict(list)
    for path in reasons:
        if path.suffix.lower() not in READERS_BY_SUFFIX or path.name.startswith("."):
            continue
        if _is_model_output(path):
            reasons[path] = "a result, which is not ground truth"
        else:
            reasons[path] = "not the label file of any clip"
            sidecars_by_clip[path.with_suffix("")].append(path)

    clips = []
    for path in scan.media_files:
        sidecars = sidecars_by_clip.get(path) or sidecars_by_clip.get(path.with_suffix(""))
        if not sidecars:
            reasons[path] = "no label file"
            continue
        for sidecar in sidecars:
            reasons.pop(sidecar, None)
        label_set = _read_agreeing_sidecars(sidecars, classifier)
        if label_set.is_undecided:
            reasons[path] = _describe_undecided(label_set)
        else:
            clip = _create_clip(path, path.relative_to(directory).as_posix(), label_set)
            clips.append(replace(clip, groups={"folder": path.parent.name}))
    skipped = {path.relative_to(directory).as_posix(): reason for path, reason in sorted(reasons.items())}
    return Dataset(clips, unlabelled_count=len(scan.media_files) - len(clips), skipped=skipped)


def _is_model_output(path: Path) -> bool:
    """Return whether `path` is a result or a comparison, by the arrays beside it or by its keys."""
    if path.suffix.lower() != ".json":
        return False
    if path.with_suffix(".npz").exists():
        return True
    try:
        document = read_json(path)
    except InputError, OSError:
        return False  # the label reader reports the cause if a clip needs this file
    return isinstance(document, dict) and {"format_version", "verdict"} <= document.keys()


def _read_agreeing_sidecars(paths: list[Path], classifier: LabelClassifier) -> LabelSet:
    """Return the labels in the first of one clip's label files. Raise `InputError` if another has different spans."""
    label_sets = [get_only_label_set(read_with_classifier(path, classifier), path) for path in paths]
    spans = [
        {(round(segment.start, _TIME_DECIMALS), round(segment.end, _TIME_DECIMALS)) for segment in label_set.segments}
        for label_set in label_sets
    ]
    for path, other_spans in zip(paths, spans, strict=True):
        if other_spans != spans[0]:
            with error_location(path.name):
                classifier.raise_for_unknown_labels()
            raise InputError(f"{paths[0].name} and {path.name} label the same clip differently. Keep one.")
    return label_sets[0]


def _describe_undecided(label_set: LabelSet) -> str:
    """Return why a clip with the undecided `label_set` is left out."""
    return f"no segments, and its status is {label_set.status}"


def _create_clip(path: Path, name: str, label_set: LabelSet) -> LabelledClip:
    """Return the clip at `path` with the segments, duration and hash in `label_set`."""
    duration, sha256 = (label_set.media.duration, label_set.media.sha256) if label_set.media else (0, "")
    return LabelledClip(path, name, label_set.segments, duration=duration or None, sha256=sha256)
