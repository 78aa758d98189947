"""Expansion of the clips and directories that `analyze` and `report` take, with an account of every other file."""

import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

from deepfake_loc.files import replace_invalid_unicode
from deepfake_loc.media.container import SkippedFile, scan_directory
from deepfake_loc.media.non_media import ADVICE_BY_DESCRIPTION, IMAGE
from deepfake_loc.output_directory import format_output_name, is_output_file
from deepfake_loc.reporting.directory import RESULT_NAME, is_report_file_name

_MAX_LISTED_PER_REASON = 20  # skipped files on stderr


def collect_clips(
    input_paths: Sequence[Path], suffix: str = ".json", include_images: bool = False
) -> tuple[dict[Path, str], list[SkippedFile]]:
    """Expand `input_paths`, and return each clip's relative output path, which ends in `suffix`, and the skipped files.

    An output path that is already taken, even on a file system that ignores case or Unicode form, gets a hash of the
    clip's real path. A directory without media is returned as a clip, so that it fails. Outputs of earlier runs, such
    as the excerpts of a report, are neither clips nor listed as skipped. `include_images` makes still images clips.
    """
    relative_paths: dict[Path, Path] = {}
    skipped_files: list[SkippedFile] = []
    for input_path in input_paths:
        media_files = []
        if input_path.is_dir():
            scan = scan_directory(input_path)
            images = [file.path for file in scan.skipped if include_images and file.reason == IMAGE.description]
            media_files = [path for path in scan.media_files + images if not _is_report_file(path, input_path)]
            skipped_files += [
                file
                for file in scan.skipped
                if not (is_output_file(file.path) or _is_report_file(file.path, input_path))
            ]
        for clip_path in media_files:
            relative_paths.setdefault(clip_path, clip_path.relative_to(input_path))
        if not media_files:
            relative_paths.setdefault(input_path, Path(input_path.name))

    output_names: dict[Path, str] = {}
    clips_by_real_path: dict[bytes, Path] = {}
    taken_names: set[str] = set()
    for clip_path, relative_path in relative_paths.items():
        real_path = os.fsencode(os.path.realpath(clip_path))
        if (first_path := clips_by_real_path.setdefault(real_path, clip_path)) != clip_path:
            skipped_files.append(SkippedFile(clip_path, f"the same file as {first_path}"))
            continue
        unique_key = None
        while True:
            name = (relative_path.parent / format_output_name(relative_path.name, suffix, unique_key)).as_posix()
            if (folded_name := normalize("NFC", name).casefold()) not in taken_names:
                break
            unique_key = (unique_key or b"") + real_path
        taken_names.add(folded_name)
        output_names[clip_path] = name
    return output_names, [file for file in dict.fromkeys(skipped_files) if file.path not in output_names]


def _is_report_file(path: Path, input_directory: Path) -> bool:
    """Return whether `path` is one of a report's own files, in a report's directory below `input_directory`."""
    directory = path.parent
    return (
        directory != input_directory
        and directory.suffix == ".report"
        and is_report_file_name(path.name)
        and is_output_file(directory / RESULT_NAME)
    )


def print_skipped_files(skipped_files: Sequence[SkippedFile], max_listed: float = _MAX_LISTED_PER_REASON) -> None:
    """List `skipped_files` on stderr by reason, each group with its advice. Past `max_listed`, a group is counted."""
    paths_by_reason = defaultdict(list)
    for file in skipped_files:
        paths_by_reason[file.reason].append(file.path)
    for reason, paths in paths_by_reason.items():
        listed_count = int(min(len(paths), max_listed))
        for path in paths[:listed_count]:
            print(replace_invalid_unicode(f"{path}: skipped: {reason}."), file=sys.stderr)
        if unlisted_count := len(paths) - listed_count:
            print(f"{unlisted_count:,} more files are skipped as {reason}. The summary lists them.", file=sys.stderr)
        if advice := ADVICE_BY_DESCRIPTION.get(reason):
            print(f"  {advice}", file=sys.stderr)
        if reason == IMAGE.description:
            print("  `deepfake-loc report IMAGE --out DIR` writes its provenance.", file=sys.stderr)
