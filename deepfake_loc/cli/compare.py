"""Show how a suspect clip differs from its original.

Writes DIR/<the suspect's file name>.json, whose `segments` are the differences. An earlier output with that name,
such as the result of `analyze`, is kept under a suffixed name. Any other file is never replaced.
"""

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suspect", type=Path, metavar="SUSPECT", help="the clip in question")
    parser.add_argument("original", type=Path, metavar="ORIGINAL", help="the recording that it may come from")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the directory for the result")


def run(args: argparse.Namespace) -> int:
    """Compare `args.suspect` with `args.original`, save the comparison in `args.out`, and print its differences."""
    from tqdm import tqdm

    from deepfake_loc.comparison.pipeline import compare
    from deepfake_loc.output_directory import check_output_path, format_output_name, prepare_output_path

    output_path = args.out / format_output_name(args.suspect.name, ".json")
    check_output_path(output_path, "comparison")
    with tqdm(total=1.0, bar_format="{l_bar}{bar}| {elapsed}", leave=False, disable=None) as progress_bar:
        comparison = compare(
            args.suspect, args.original, lambda fraction: progress_bar.update(fraction - progress_bar.n)
        )
    kept_path = prepare_output_path(output_path, "comparison", comparison.media.sha256, comparison.original.sha256)
    comparison.save(output_path)

    print(f"{comparison.media.name}: {comparison.verdict.replace('_', ' ')}. {comparison.reason}".strip())
    for edit in comparison.segments:
        span = f"{edit.start:.2f} to {edit.end:.2f} s"
        original_span = f"{edit.original_start:.2f} to {edit.original_end:.2f} s of the original"
        print(f"  {span}, {edit.track}: {edit.kind} ({original_span}). {edit.note}".rstrip())
    for change in comparison.changes:
        print(f"  Not an edit: {change.description}")
    for gap in comparison.uncompared:
        print(f"  Not compared, {gap.start:.2f} to {gap.end:.2f} s: {gap.reason}")
    print(f"Saved {output_path}")
    if kept_path:
        print(f"The earlier {output_path.name} is now {kept_path.name}.")
    return 0
