"""Write a report on each clip: one HTML file that opens offline.

DIR/<file name>.report/ gets report.html, the excerpts, the key frames, timeline.png and result.json. An earlier report
on other content is kept under a suffixed name. A still image gets DIR/<file name>.provenance.html. A directory keeps
its relative paths, and its other files are listed as skipped. A clip that fails is named on stderr, and the exit status
is then 1. A transcript is included if its model is on this machine. DEEPFAKE_LOC_WHISPER names that model, by hub name
or directory.
"""

import argparse
import sys
from datetime import date
from pathlib import Path

from deepfake_loc.cli._label_map import add_label_map_option
from deepfake_loc.cli._passage import add_passage_options
from deepfake_loc.errors import InputError
from deepfake_loc.files import replace_invalid_unicode


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("clips", type=Path, nargs="+", metavar="CLIP_OR_DIRECTORY")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the parent directory for the reports")
    parser.add_argument("--original", type=Path, metavar="FILE", help="also compare each clip with this recording")
    parser.add_argument(
        "--corrections", type=Path, metavar="LABELS", help="your version of one clip's segments, in any label format"
    )
    parser.add_argument("--notes", default="", metavar="TEXT", help="your own notes")
    add_label_map_option(parser)
    add_passage_options(parser)
    analysis_source = parser.add_mutually_exclusive_group()
    analysis_source.add_argument(
        "--result",
        type=Path,
        metavar="PATH",
        help="what `analyze` wrote: one clip's JSON, or its --out directory; default: analyse now",
    )
    analysis_source.add_argument(
        "--weights", type=Path, help="a checkpoint or a training run's directory; default: the shipped checkpoint"
    )
    transcript_options = parser.add_mutually_exclusive_group()
    transcript_options.add_argument(
        "--download", action="store_true", help="fetch the transcript model from huggingface.co if it is missing"
    )
    transcript_options.add_argument("--no-transcript", action="store_true", help="omit the transcript")
    evidence = parser.add_argument_group("evidence")
    evidence.add_argument(
        "--bundle",
        action="store_true",
        help="also write DIR/<file name>.evidence.zip, with the report, the unmodified file and SHA256SUMS",
    )
    evidence.add_argument("--source", default="", metavar="TEXT", help="where the clip came from")
    evidence.add_argument("--received", type=_parse_date, metavar="YYYY-MM-DD", help="the date on which it arrived")
    evidence.add_argument("--checker", default="", metavar="NAME", help="who checked it")


def run(args: argparse.Namespace) -> int:
    """Write a report on each of `args.clips` into `args.out`, print its headline, and return 1 if any failed."""
    from deepfake_loc.cli._reporting import ReportBatch

    batch = ReportBatch(args)
    failed_count = 0
    for path in batch.paths:
        try:
            print(replace_invalid_unicode("\n".join(batch.write_outputs(path))), flush=True)
        except InputError as error:
            failed_count += 1
            print(replace_invalid_unicode(f"{path}: {error}"), file=sys.stderr)
    if len(batch.paths) + batch.skipped_count > 1:
        reported_count = len(batch.paths) - failed_count
        print(f"{reported_count} reported, {failed_count} failed, {batch.skipped_count} skipped.", file=sys.stderr)
    return int(failed_count > 0)


def _parse_date(text: str) -> str:
    """Return the ISO 8601 date `text` as YYYY-MM-DD."""
    try:
        return date.fromisoformat(text.strip()).isoformat()
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 2026-05-03") from error
