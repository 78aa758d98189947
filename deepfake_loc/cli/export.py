"""Export an annotation project's final labels, or every review.

The suffix of OUT selects the format, as for `convert`. The app may be running meanwhile.
"""

import argparse

from deepfake_loc.cli._label_output import add_output_arguments, write_output
from deepfake_loc.cli.app import add_project_option, get_project_directory
from deepfake_loc.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `export` to `parser`."""
    add_output_arguments(parser)
    parser.add_argument(
        "--all-reviews", action="store_true", help="each annotator's reviews and drafts, and the leads' decisions"
    )
    add_project_option(parser)


def run(args: argparse.Namespace) -> int:
    """Write the project's labels to `args.target`, print what was exported and omitted, and return the exit status."""
    from deepfake_loc.annotation.exchange import collect_final_labels, collect_reviews
    from deepfake_loc.labels.exchange import select_format
    from deepfake_loc.store import Store
    from deepfake_loc.store.project import DATABASE_FILE_NAME

    project_directory = get_project_directory(args)
    if not (project_directory / DATABASE_FILE_NAME).is_file():
        raise InputError(f"There is no project in {project_directory}. Name its directory with --project.")
    store = Store(project_directory)
    if args.all_reviews:
        label_sets, omitted_counts = collect_reviews(store, select_format(args.to, args.target).keeps_status)
    else:
        labels_by_clip, omitted_counts = collect_final_labels(store)
        label_sets = list(labels_by_clip.values())
    noun = "reviews" if args.all_reviews else "final clips"
    reasons = ", ".join(f"{reason.replace('_', ' ')}: {count}" for reason, count in omitted_counts.items())
    omissions = f" Left out, {reasons}." if reasons else ""
    if not label_sets:
        raise InputError(f"There are no {noun} to export.{omissions}")
    write_output(label_sets, args, by_annotator=args.all_reviews)
    print(f"Wrote {args.target}, {noun}: {len(label_sets)}.{omissions}")
    return 0
