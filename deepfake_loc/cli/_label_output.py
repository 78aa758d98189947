"""The label file that `convert` and `export` write, which never replaces another file without a backup."""

import argparse
import itertools
import re
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from deepfake_loc.errors import InputError
from deepfake_loc.files import write_atomically

if TYPE_CHECKING:
    from deepfake_loc.labels import LabelSet

_EAF_DATE = re.compile(rb'(<ANNOTATION_DOCUMENT [^>]*?)DATE="[^"]*"')


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    """Add OUT, `--to` and `--force` to `parser`."""
    parser.add_argument("target", metavar="OUT", type=Path, help="the label file to write")
    parser.add_argument(
        "--to", metavar="FORMAT", help="for the other JSON formats: label-studio, lav-df or av-deepfake1m"
    )
    parser.add_argument("--force", action="store_true", help="replace OUT whatever it holds, without a backup")


def write_output(label_sets: list[LabelSet], args: argparse.Namespace, by_annotator: bool = False) -> None:
    """Write `label_sets` as the arguments of `add_output_arguments` say. `by_annotator` is for `write_label_sets`."""
    from deepfake_loc.labels import write_label_sets

    with tempfile.TemporaryDirectory() as temporary_directory:
        converted_path = Path(temporary_directory, args.target.name)
        write_label_sets(label_sets, converted_path, args.to, by_annotator)
        if args.target.exists() and args.target.stat().st_size and not args.force:
            _check_is_label_file(args.target)
            if _read_contents(args.target) != _read_contents(converted_path):
                print(f"The previous {args.target.name} is kept as {_back_up_file(args.target).name}.", file=sys.stderr)
        with write_atomically(args.target) as temporary_path:
            shutil.copyfile(converted_path, temporary_path)


def _check_is_label_file(path: Path) -> None:
    """Raise `InputError` unless `path` is a label file. A result or a comparison does not count as one."""
    from deepfake_loc.labels import read_label_sets
    from deepfake_loc.labels.reading import read_json

    refusal = InputError(f"{path.name} exists and is not a label file. Give OUT another name, or pass --force.")
    try:
        read_label_sets(path)
    except InputError as error:
        raise refusal from error
    if path.suffix.lower() == ".json" and "verdict" in read_json(path):
        raise refusal


def _read_contents(path: Path) -> dict[str, bytes]:
    """Return the bytes of a label file, or of each member of a .zip, without the time at which they were written."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            contents = {name: archive.read(name) for name in archive.namelist()}
    else:
        contents = {"": path.read_bytes()}
    return {name: _EAF_DATE.sub(rb"\1", content) for name, content in contents.items()}


def _back_up_file(path: Path) -> Path:
    """Copy `path` to the first free name of the form `NAME.~1~`, and return that path."""
    candidates = (path.with_name(f"{path.name}.~{number}~") for number in itertools.count(1))
    backup_path = next(candidate for candidate in candidates if not candidate.exists(follow_symlinks=False))
    shutil.copy2(path, backup_path)
    return backup_path
