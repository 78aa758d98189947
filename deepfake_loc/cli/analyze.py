"""Say which seconds of each clip show signs of synthesis.

Writes DIR/<file name>.json for each clip, its curves and maps beside it as .npz, and DIR/summary.csv with a row for
every file. A directory keeps its relative paths, and its files that are not media are listed as skipped. A clip that
fails is named on stderr, and the exit status is then 1. A complete result in DIR for the same bytes and weights is
reused, so the same command resumes a batch. A file in DIR that deepfake-loc did not write is never replaced.
The result for --start or --end is DIR/<file name>.passage-START-END.json, with the times of the whole clip.
"""

import argparse
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from deepfake_loc.cli._passage import add_passage_options
from deepfake_loc.errors import InputError
from deepfake_loc.files import replace_invalid_unicode

if TYPE_CHECKING:
    from deepfake_loc.jobs.batch_messages import BatchJob, Outcome


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("clips", type=Path, nargs="+", metavar="CLIP_OR_DIRECTORY")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the directory for the results")
    parser.add_argument(
        "--weights", type=Path, help="a checkpoint or a training run's directory; default: the shipped checkpoint"
    )
    parser.add_argument("--device", help="cpu, cuda or mps; default: a GPU if there is one")
    add_passage_options(parser)
    parallelism = parser.add_mutually_exclusive_group()
    parallelism.add_argument("--workers", type=int, metavar="N", help="clips at a time; default: one for each core")
    parallelism.add_argument(
        "--scheduler", metavar="ADDRESS", help="the scheduler of a Dask cluster whose workers see the same files"
    )
    parser.add_argument(
        "--patience", type=float, metavar="SECONDS", help="the timeout for a clip that makes no progress"
    )


def run(args: argparse.Namespace) -> int:
    """Analyse `args.clips` into `args.out`, and return 1 if any clip failed."""
    from deepfake_loc.analysis.passage import check_passage_times
    from deepfake_loc.cli._clips import collect_clips, print_skipped_files
    from deepfake_loc.jobs.batch import BatchJob, BatchSettings, run_local_batch
    from deepfake_loc.jobs.cluster import run_cluster_batch
    from deepfake_loc.output_directory import SUMMARY_FILE_NAME, format_passage_suffix, write_summary
    from deepfake_loc.reporting.batch_rows import build_unanalysed_row, get_sort_key

    for option in ("workers", "patience"):
        if (value := getattr(args, option)) is not None and not value > 0:
            raise InputError(f"--{option} must be more than 0, not {value}.")
    check_passage_times(args.start, args.end)
    settings = BatchSettings(args.weights, args.device, args.patience or BatchSettings.timeout_seconds)
    result_names, skipped_files = collect_clips(args.clips, f"{format_passage_suffix(args.start, args.end)}.json")
    jobs = [BatchJob(clip_path, args.out / name, args.start, args.end) for clip_path, name in result_names.items()]
    args.out.mkdir(parents=True, exist_ok=True)
    print_skipped_files(skipped_files)

    rows = [build_unanalysed_row(file.path, "skipped", file.reason) for file in skipped_files]
    failed_count = reused_count = 0
    if args.scheduler:
        outcomes = run_cluster_batch(jobs, settings, args.scheduler)
    else:
        outcomes = run_local_batch(jobs, settings, args.workers)
    with closing(outcomes):
        for job, outcome in outcomes:
            _print_outcome(job, outcome)
            failed_count += outcome.failed
            reused_count += outcome.reused
            if outcome.failed:
                rows.append(build_unanalysed_row(job.clip_path, "failed", outcome.message))
            else:
                rows.append({"file": str(job.clip_path), "result": result_names[job.clip_path], **outcome.summary_row})
    for row in rows:
        for declaration in row.get("declarations", ()):
            print(replace_invalid_unicode(f"{row['file']}: {declaration}"))
    if failed_count or reused_count or skipped_files:
        analysed_count = len(jobs) - failed_count - reused_count
        counts = f"{analysed_count} analysed, {reused_count} reused, {failed_count} failed"
        print(f"{counts}, {len(skipped_files)} skipped." if skipped_files else f"{counts}.", file=sys.stderr)
    if kept_path := write_summary(args.out / SUMMARY_FILE_NAME, sorted(rows, key=get_sort_key)):
        print(f"The earlier {SUMMARY_FILE_NAME} is now {kept_path.name}.", file=sys.stderr)
    return int(failed_count > 0)


def _print_outcome(job: BatchJob, outcome: Outcome) -> None:
    """Print the line for `job`: on stdout, or on stderr if it failed."""
    line = replace_invalid_unicode(f"{job.clip_path}: {outcome.message}")
    print(line, file=sys.stderr if outcome.failed else sys.stdout, flush=True)
    if outcome.kept_path:
        print(f"The earlier {job.result_path.name} is now {outcome.kept_path.name}.", file=sys.stderr)
