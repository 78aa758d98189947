"""Convert a label file to another format.

The suffixes select the formats: .json, .csv, .txt (Audacity), .TextGrid, .eaf and .rttm. An OUT such as
labels.eaf.zip gets a file for each clip. If OUT already holds other labels, they are kept as OUT.~1~.
"""

import argparse
from pathlib import Path

from deepfake_loc.cli._label_map import add_label_map_option
from deepfake_loc.cli._label_output import add_output_arguments, write_output
from deepfake_loc.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `convert` to `parser`."""
    parser.add_argument("source", metavar="IN", type=Path, help="a label file, a result, or a .zip of them")
    add_output_arguments(parser)
    parser.add_argument("--clip", metavar="NAME", help="the clip to take from IN, or its name if IN gives none")
    add_label_map_option(parser)


def run(args: argparse.Namespace) -> int:
    """Convert `args.source` to `args.target`, and return the exit status."""
    from deepfake_loc.labels.exchange import read_label_sets, with_default_clip_name

    if args.target.exists() and args.target.samefile(args.source):
        raise InputError(f"{args.target.name} is both IN and OUT. Give OUT another name.")
    label_sets = [
        with_default_clip_name(label_set, args.clip or args.source.stem)
        for label_set in read_label_sets(args.source, args.label_map)
    ]
    if args.clip:
        label_sets = [label_set for label_set in label_sets if label_set.name == args.clip]
        if not label_sets:
            raise InputError(f"{args.source.name} has no clip named {args.clip}.")

    write_output(label_sets, args)
    return 0
